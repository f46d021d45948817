"""Reads plain text, whether its paragraphs are hard-wrapped or one per line."""

import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from qgkit.documents.blocks import (
    Block,
    ParsedDocument,
    classify_line,
    has_list_marker,
    is_heading_candidate,
    normalize_text,
    strip_bullet,
)
from qgkit.documents.tables import TableCell, convert_table
from qgkit.files import read_text
from qgkit.text.sentences import continues_sentence, ends_clause

_HORIZONTAL_RULE = re.compile(r"^\s*[-=_*~]{3,}\s*$")
_MIN_WRAP_WIDTH, _MAX_WRAP_WIDTH = 40, 130


def read_plain_text(path: Path) -> ParsedDocument:
    return ParsedDocument(list(parse_plain_text(read_text(path))))


def parse_plain_text(text: str) -> Iterator[Block]:
    lines = [_HORIZONTAL_RULE.sub("", line).rstrip() for line in text.splitlines()]
    pending: list[str] = []
    for has_cells, group in groupby(lines, key=_has_tab_separated_cells):
        if len(run := list(group)) > 1 and has_cells:
            yield from _convert_lines(pending)
            yield from convert_table(
                [[TableCell(normalize_text(cell)) for cell in line.split("\t")] for line in run]
            )
            pending = []
        else:
            pending += run
    yield from _convert_lines(pending)


def _has_tab_separated_cells(line: str) -> bool:
    """Return whether `line` has a tab other than after indentation, a list marker or a section number."""
    first_cell, _, remainder = line.strip().partition("\t")
    return bool(remainder) and not has_list_marker(line.strip()) and not re.fullmatch(r"[\d.]+", first_cell)


def _convert_lines(lines: list[str]) -> Iterator[Block]:
    lengths = sorted(len(line) for line in lines if line)
    width = lengths[len(lengths) * 9 // 10] if lengths else 0
    paragraphs: list[list[str]] = []
    follows_blank_line: list[bool] = []
    for previous, line in zip(["", *lines], lines, strict=False):
        if not normalize_text(line):
            continue
        if paragraphs and normalize_text(previous) and _is_wrapped(previous, line.strip(), width):
            paragraphs[-1].append(line)
        else:
            paragraphs.append([line])
            follows_blank_line.append(not previous)
    texts = [
        normalize_text(re.sub(r"(?<=\w-)\n\s*(?!(and|or) )", "", "\n".join(parts))) for parts in paragraphs
    ]
    is_in_list, has_blank_lines, previous = False, any(follows_blank_line[1:]), ""
    for text, following, is_separated in zip(texts, [*texts[1:], ""], follows_blank_line, strict=False):
        # Short lines after a colon are a list. Elsewhere, a short line above prose is its heading.
        is_short = len(text.split()) <= 12 and not text.endswith((".", ":"))
        precedes_prose = (
            len(following.split()) > 4 or following.endswith((".", ":")) or has_list_marker(following)
        )
        ends_list = precedes_prose and (is_separated or not has_blank_lines)
        is_in_list = (is_in_list and is_short and not ends_list) or previous.endswith(":")
        yield classify_line(
            text, is_short and not is_in_list and (precedes_prose or is_heading_candidate(following))
        )
        previous = text


def _is_wrapped(previous: str, line: str, width: int) -> bool:
    """Return whether `line` continues the paragraph of `previous`, in a text wrapped at `width`."""
    is_full = (
        _MIN_WRAP_WIDTH <= width <= _MAX_WRAP_WIDTH and len(previous) + len(line.split()[0]) >= 0.9 * width
    )
    if has_list_marker(line):
        # "... for" followed by "30. We ..." is a wrapped number, not a list label.
        return (
            is_full
            and strip_bullet(line) == line
            and not (ends_clause(previous) or has_list_marker(previous.strip()))
        )
    return is_full or continues_sentence(previous, line)
