"""Assembles the text runs of a PDF page into lines, without joining adjacent table cells or columns."""

import re
from collections import defaultdict

from qgkit.documents.blocks import BULLET_CHARACTERS
from qgkit.documents.pdf.geometry import Box, PdfLine, TextSpan

_LIST_MARKER = re.compile(
    rf"[{BULLET_CHARACTERS}·*o–−-]|\(?(\d{{1,3}}|[a-zA-Z]|[ivxIVX]{{2,5}})[.)]|\d\d?(\.\d\d?)+\.?"
)
# Gaps, as multiples of the font size.
_MIN_SPACE, _MAX_SPACE, _MAX_JUSTIFIED_SPACE, _MAX_MARKER_GAP = 0.12, 0.7, 2.0, 4.0


def assemble_lines(runs: list[PdfLine], vertical_rules: list[Box], icons: list[Box]) -> list[PdfLine]:
    """Merge `runs`, given in content stream order."""
    runs = _merge_blank_runs(runs)
    # Some producers position each word and draw no space glyphs. There, a narrow gap is not evidence.
    has_space_glyphs = sum(" " in run.text for run in runs) > len(runs) / 10
    # Runs that start at the same x after a gap are the cells of one column.
    starts: dict[int, list[PdfLine]] = defaultdict(list)
    for previous, run in zip([None, *runs], runs, strict=False):
        if previous is None or not _is_adjacent(previous, run) or _has_gap(previous, run, has_space_glyphs):
            starts[round(run.left)].append(run)

    # Justification stretches all the spaces of a line equally.
    justified_runs = {
        run
        for first, second, third in zip(runs, runs[1:], runs[2:], strict=False)
        if _is_adjacent(first, second)
        and _is_adjacent(second, third)
        and _has_space(first, second)
        and abs((second.left - first.right) - (third.left - second.right)) < 0.1 * second.size
        and second.left - first.right < 5 * second.size
        and not (first.text[0].isupper() and second.text[0].isupper() and third.text[0].isupper())
        and len({first.text, second.text, third.text}) == 3
        for run in (second, third)
    }

    def is_cell_boundary(previous: PdfLine, run: PdfLine) -> bool:
        if any(
            previous.right - 1 < rule.left < run.left + 1 and rule.top < run.baseline < rule.bottom
            for rule in vertical_rules
        ):
            return True
        if (
            run in justified_runs
            or _is_list_marker(previous, run)
            or not _has_gap(previous, run, has_space_glyphs)
        ):
            return False
        if run.left - previous.right > _MAX_JUSTIFIED_SPACE * run.size:
            return True
        # A bold header is often centered, so that its column starts anywhere in the gap.
        min_left = previous.right if previous.is_bold and run.is_bold else run.left - 0.3
        return any(
            min_left < other.left < run.left + 0.3 and 0 < abs(other.baseline - run.baseline) < 12 * run.size
            for x in range(round(min_left), round(run.left) + 2)
            for other in starts[x]
        )

    fragments: list[PdfLine] = []
    for run in runs:
        if fragments and _is_adjacent(fragments[-1], run) and not is_cell_boundary(fragments[-1], run):
            _append_run(fragments[-1], run)
        else:
            fragments.append(run)
    lines = _merge_displaced_fragments(fragments, vertical_rules)
    for line in lines:
        line.has_hanging_marker |= any(_is_drawn_bullet(icon, line) for icon in icons)
    return lines


def _merge_blank_runs(runs: list[PdfLine]) -> list[PdfLine]:
    visible: list[PdfLine] = []
    for run in runs:
        if run.text:
            visible.append(run)
        elif visible:
            visible[-1].spans.append(TextSpan(" ", visible[-1].spans[-1].style))
    return visible


def _has_space(previous: PdfLine, run: PdfLine) -> bool:
    return previous.spans[-1].text[-1].isspace() or run.spans[0].text[0].isspace()


def _has_gap(previous: PdfLine, run: PdfLine, has_space_glyphs: bool) -> bool:
    """Return whether the distance between two runs is more than their text accounts for."""
    is_unexplained = (
        has_space_glyphs and not _has_space(previous, run) and abs(previous.size - run.size) < 0.5
    )
    limit = _MIN_SPACE if is_unexplained else _MAX_SPACE
    return run.left - previous.right > limit * run.size


def _is_adjacent(previous: PdfLine, run: PdfLine) -> bool:
    """Return whether `run` is to the right of `previous`, on its baseline or as a superscript."""
    size, is_resized = max(previous.size, run.size), abs(previous.size - run.size) > 0.5
    is_level = abs(run.baseline - previous.baseline) < (0.6 if is_resized else 0.25) * size
    return is_level and run.left > previous.right - size / 2


def _is_list_marker(previous: PdfLine, run: PdfLine) -> bool:
    return run.left - previous.right < _MAX_MARKER_GAP * run.size and bool(
        _LIST_MARKER.fullmatch(previous.text)
    )


def _append_run(line: PdfLine, run: PdfLine) -> None:
    for small, large in ((line, run), (run, line)):
        if small.size < 0.9 * large.size and large.baseline - small.baseline > 0.15 * large.size:
            small.spans = [TextSpan(text, style._replace(is_superscript=True)) for text, style in small.spans]
            line.size, line.baseline = large.size, large.baseline
            break
    else:
        if len(run.text) > len(line.text):
            line.size, line.baseline = run.size, run.baseline
    gap = run.left - line.right
    line.has_hanging_marker |= gap > 0.45 * run.size and _is_list_marker(line, run)
    if gap > _MIN_SPACE * line.size and not _has_space(line, run):
        line.spans.append(TextSpan(" ", line.spans[-1].style._replace(is_struck=False)))
    line.spans += run.spans
    line.right = run.right


def _merge_displaced_fragments(fragments: list[PdfLine], vertical_rules: list[Box]) -> list[PdfLine]:
    """Merge the list markers and inline elements that a producer draws separately from their lines."""
    rows: list[list[PdfLine]] = []
    for fragment in sorted(fragments, key=lambda line: line.baseline):
        if not rows or fragment.baseline - rows[-1][-1].baseline > 0.2 * fragment.size:
            rows.append([])
        rows[-1].append(fragment)
    lines: list[PdfLine] = []
    for fragment in (fragment for row in rows for fragment in sorted(row, key=lambda line: line.left)):
        if lines and _is_adjacent(previous := lines[-1], fragment):
            limit = 0.45 if _has_space(previous, fragment) else _MIN_SPACE
            is_ruled = any(
                previous.right < rule.left < fragment.left and rule.top < fragment.baseline < rule.bottom
                for rule in vertical_rules
            )
            if not is_ruled and (
                _is_list_marker(previous, fragment) or fragment.left - previous.right < limit * fragment.size
            ):
                previous.order = max(previous, fragment, key=lambda line: len(line.text)).order
                _append_run(previous, fragment)
                continue
        lines.append(fragment)
    return lines


def _is_drawn_bullet(icon: Box, line: PdfLine) -> bool:
    """Return whether `icon` is the bullet of `line`. Browsers draw bullets as shapes, not as glyphs."""
    is_level = line.baseline - 0.8 * line.size < icon.top and icon.bottom < line.baseline + 0.1 * line.size
    return (
        is_level and icon.right - icon.left < 0.6 * line.size and 0 < line.left - icon.right < 2 * line.size
    )
