"""The positioned text and graphics of a PDF page. Coordinates are points, and y increases downward."""

from collections.abc import Iterable
from typing import NamedTuple

import attrs

type Interval = tuple[float, float]


class Box(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float


class SpanStyle(NamedTuple):
    is_bold: bool = False
    is_struck: bool = False
    is_superscript: bool = False
    url: str = ""


class TextSpan(NamedTuple):
    text: str
    style: SpanStyle


@attrs.define(eq=False)
class PdfLine:
    """Horizontally contiguous text on one baseline."""

    spans: list[TextSpan]
    left: float
    right: float
    baseline: float
    size: float
    page_index: int
    order: int  # position in the page's content stream
    has_hanging_marker: bool = False  # preceded by a drawn bullet, or by a separately positioned label
    right_margin: float = 0.0  # of its column

    @property
    def text(self) -> str:
        """The text without a trailing footnote marker, which would hide the end of a sentence."""
        spans = self.spans
        while len(spans) > 1 and (spans[-1].style.is_superscript or spans[-1].text.isspace()):
            spans = spans[:-1]
        return "".join(span.text for span in spans).strip()

    @property
    def is_bold(self) -> bool:
        worded_spans = [span for span in self.spans if any(map(str.isalpha, span.text))]
        return all(span.style.is_bold for span in worded_spans or self.spans)

    @property
    def stream_position(self) -> tuple[int, int]:
        return self.page_index, self.order


type Band = list[PdfLine]  # lines that overlap vertically


@attrs.define
class PageContent:
    lines: list[PdfLine]
    horizontal_rules: list[Box]
    vertical_rules: list[Box]
    icons: list[Box]  # small images and curved shapes
    graphics_area_ratio: float  # of the page's area, covered by images and curved shapes
    rotated_lines: list[PdfLine]  # not in the page's main direction
    asides: list[list[PdfLine]] = attrs.Factory(list)  # footnotes, and other text outside the main flow
    is_skipped: bool = False


def group_bands(lines: Iterable[PdfLine]) -> list[Band]:
    """Group the lines of one page into bands, from top to bottom."""
    bands: list[Band] = []
    bottom = 0.0
    for line in sorted(lines, key=lambda line: (line.baseline, line.left)):
        if not bands or line.baseline - 0.7 * line.size >= bottom:
            bands.append([])
        bands[-1].append(line)
        bottom = line.baseline + 0.2 * line.size
    return bands


def merge_intervals(intervals: Iterable[Interval], tolerance: float = 0.0) -> list[Interval]:
    merged: list[Interval] = []
    for start, end in sorted(intervals):
        if merged and start <= merged[-1][1] + tolerance:
            merged[-1] = (merged[-1][0], max(merged[-1][1], end))
        else:
            merged.append((start, end))
    return merged


def find_columns(lines: Iterable[PdfLine]) -> list[Interval]:
    """Return the disjoint horizontal intervals that `lines` cover."""
    return merge_intervals((line.left, line.right) for line in lines)
