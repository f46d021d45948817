"""Converts the headings, paragraphs, lists and tables of an HTML tree to blocks."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import attrs
from lxml.html import HtmlElement

from qgkit.documents.annotated_text import annotate_text, get_footnotes, join_text, slice_text
from qgkit.documents.blocks import (
    ENUMERATOR,
    NUMBERED_LEVEL,
    TERM_LEVEL,
    Block,
    classify_line,
    decode_symbol_font,
    format_counter,
    has_list_marker,
    is_heading_candidate,
    normalize_characters,
)
from qgkit.documents.footnotes import format_superscript
from qgkit.documents.html.elements import BLOCK_TAGS, HEADING_TAGS, get_style
from qgkit.documents.html.inline import get_linked_footnote
from qgkit.documents.plain import parse_plain_text
from qgkit.documents.policy import ALLOWED_URL, Footnote, Link
from qgkit.documents.tables import TableCell, convert_table, join_cell_lines
from qgkit.text.sentences import continues_sentence, ends_clause

_PROMINENT_TAGS = {"b", "strong", "u", "summary", "button"}
_PROMINENT_CLASS = re.compile(r"title|heading|headline|\bbold\b", re.I)
_SUPERSCRIPT_CLASS = re.compile(r"\b(sup|superscript|(foot|fn|end)(note)?-?ref(erence)?)\b", re.I)
_CLAUSE_NUMBER = re.compile(r"\d+(\.\d+)+\.? [A-Z]")
_DECORATION = re.compile(r"[-–—_=*~|·•.,#\s]*")
_COUNTER_STYLES = {
    **dict.fromkeys(("lower-alpha", "lower-latin"), "a"),
    **dict.fromkeys(("upper-alpha", "upper-latin"), "A"),
    **{"lower-roman": "i", "upper-roman": "I", "decimal": "1"},
    **dict.fromkeys(("none", "disc", "circle", "square"), ""),
}
_MAX_HEADING_WORDS = 30
_MAX_COLUMN_SPAN = 50
_MAX_CELL_CHARACTERS = 3000


class _InlineStyle(NamedTuple):
    is_prominent: bool = False
    is_superscript: bool = False
    url: str = ""
    font_name: str = ""


class _TextRun(NamedTuple):
    text: str
    style: _InlineStyle
    footnote: Footnote | None = None


class _InlineLine(NamedTuple):
    text: str
    is_prominent: bool
    is_anchor_link: bool


_DEFAULT_STYLE = _InlineStyle()


def convert_element(element: HtmlElement, style: _InlineStyle = _DEFAULT_STYLE) -> Iterator[Block]:
    if element.tag in HEADING_TAGS or element.get("role") == "heading":
        yield from _convert_heading(element)
    elif element.tag == "table" and _is_data_table(element):
        yield from _convert_data_table(element)
    elif element.tag == "pre" and not len(element.xpath(".//a")):
        yield from parse_plain_text(element.text_content())
    elif element.tag in ("ol", "ul"):
        _label_items(element)
        is_nested = element.getparent().tag in ("ol", "ul")
        for block in _convert_children(element, style):
            yield block._replace(level=block.level + is_nested) if block.kind == "item" else block
    elif element.tag == "hr":
        yield Block("break", "")
    elif element.tag == "li":
        yield from _convert_item(element, style)
    elif element.tag == "dt":
        for block in _convert_children(element, style):
            yield Block("heading", block.text, TERM_LEVEL) if is_heading_candidate(block.text) else block
    elif element.tag in ("dl", "details"):
        yield from _close_sections(list(_convert_children(element, style)))
    else:
        yield from _convert_children(element, style)


def _close_sections(blocks: list[Block]) -> list[Block]:
    """Append a marker that stops the inferred headings in `blocks` from applying to later text."""
    levels = [block.level for block in blocks if block.kind == "heading" and block.level >= NUMBERED_LEVEL]
    return [*blocks, Block("heading", "", min(levels))] if levels else blocks


def _convert_heading(element: HtmlElement) -> Iterator[Block]:
    level = int(element.tag[1]) if element.tag in HEADING_TAGS else _parse_integer(element, "aria-level", 2)
    blocks = [block for block in _convert_children(element, _DEFAULT_STYLE) if block.text]
    text = join_text([block.text for block in blocks], " ")
    if len(text.split()) > _MAX_HEADING_WORDS:
        yield from blocks
    elif text:
        yield Block("heading", text, min(max(level, 1), NUMBERED_LEVEL - 1))


def _convert_children(element: HtmlElement, style: _InlineStyle) -> Iterator[Block]:
    for part in _iterate_content(element, style):
        if not isinstance(part, _InlineLine):
            yield from convert_element(*part)
        elif (
            get_footnotes(part.text)
            or not _DECORATION.fullmatch(part.text)
            or element.xpath("ancestor-or-self::td")
        ):
            yield classify_line(part.text, part.is_prominent)._replace(is_anchor_link=part.is_anchor_link)


def _iterate_content(
    element: HtmlElement, style: _InlineStyle
) -> Iterator[_InlineLine | tuple[HtmlElement, _InlineStyle]]:
    """Yield the lines of text in `element`, and its block-level children with their inherited styles."""
    runs: list[list[_TextRun]] = [[]]
    for part in [*_flatten_inline(element, style), None]:
        if isinstance(part, _TextRun):
            runs[-1].append(part)
        elif part and part[0].tag == "br":
            runs.append([])
        else:
            yield from _merge_wrapped_lines([_build_line(line_runs) for line_runs in runs])
            runs = [[]]
            if part:
                yield part


def _flatten_inline(
    element: HtmlElement, style: _InlineStyle
) -> Iterator[_TextRun | tuple[HtmlElement, _InlineStyle]]:
    style = _inherit_style(element, style)
    yield _TextRun(element.text or "", style, get_linked_footnote(element))
    for child in element:
        if child.tag in BLOCK_TAGS or child.tag == "br" or child.get("role") == "heading":
            yield child, style
        else:
            yield from _flatten_inline(child, style)
        yield _TextRun(child.tail or "", style)


def _inherit_style(element: HtmlElement, style: _InlineStyle) -> _InlineStyle:
    weight = get_style(element, "font-weight")
    is_marked = element.tag in _PROMINENT_TAGS or (
        len(element) <= 2
        and bool(_PROMINENT_CLASS.search(element.get("class", "")))
        and len(element.text_content()) < 200
    )
    is_raised = (
        element.tag == "sup"
        or get_style(element, "vertical-align") == "super"
        or bool(_SUPERSCRIPT_CLASS.search(element.get("class", "")))
    )
    return _InlineStyle(
        bool(re.match(r"bold|[6-9]00", weight)) if weight else style.is_prominent or is_marked,
        style.is_superscript or is_raised,
        element.get("href", style.url),
        element.get("face") or get_style(element, "font-family").strip("'\"") or style.font_name,
    )


def _build_line(runs: list[_TextRun]) -> _InlineLine:
    parts: list[str] = []
    worded_styles, ends_with_space = [], True
    for (style, footnote), group in groupby(runs, key=lambda run: (run.style, run.footnote)):
        text = normalize_characters(decode_symbol_font("".join(run.text for run in group), style.font_name))
        text = format_superscript(text) if style.is_superscript else text
        text = text.lstrip() if ends_with_space else text
        ends_with_space = text.endswith(" ") if text else ends_with_space
        link = Link(len(text) - len(text.lstrip()), len(text.rstrip()), style.url.replace(" ", "%20"))
        links = [link] if text.strip() and ALLOWED_URL.fullmatch(link.url) else []
        parts.append(annotate_text(text, links, [footnote] if footnote else []))
        if re.search(r"[^\W\d]", text):
            worded_styles.append(style)
    line = join_text(parts)
    end = len(line.rstrip())
    notes = [attrs.evolve(note, offset=min(note.offset, end)) for note in line.footnotes]
    return _InlineLine(
        annotate_text(line[:end], line.links, notes),
        bool(worded_styles) and all(style.is_prominent for style in worded_styles),
        bool(worded_styles) and all(style.url.startswith("#") for style in worded_styles),
    )


def _merge_wrapped_lines(lines: list[_InlineLine]) -> list[_InlineLine]:
    """Join the lines that a `<br>` separates in the middle of a sentence, and drop blank lines."""
    merged: list[_InlineLine] = []
    for previous, line in zip([None, *lines], lines, strict=False):
        if not line.text:
            if notes := get_footnotes(line.text):
                merged += [_InlineLine(f"[{note.label}] {note.text}", False, False) for note in notes]
            continue
        if previous and previous.text and not has_list_marker(line.text):
            is_long = len(previous.text.split()) >= 7 and previous.is_prominent == line.is_prominent
            # Short lines after a colon are a list, even in lowercase.
            is_item = (
                len(merged) > 1
                and any(earlier.text.endswith(":") for earlier in merged[-9:-1])
                and not is_long
            )
            is_wrapped = continues_sentence(previous.text, line.text) or (
                is_long and not ends_clause(previous.text)
            )
            if is_wrapped and not (is_item and not line.text.endswith(".")):
                text = join_text([merged[-1].text, line.text], " ")
                merged[-1] = _InlineLine(text, merged[-1].is_prominent and line.is_prominent, False)
                continue
        merged.append(line)
    return merged


def _label_items(element: HtmlElement) -> None:
    """Store the label that a browser displays for each item of a list in its `data-label` attribute."""
    items = element.xpath("li|*[not(self::ol or self::ul or self::li)]/li")
    step = 1 if element.get("reversed") is None else -1
    number = _parse_integer(element, "start", 1 if step > 0 else len(items))
    for item in items:
        number = _parse_integer(item, "value", number)
        style = "1" if element.tag == "ol" else ""
        for source in (element, item):
            keywords = [*source.get("class", "").split(), *get_style(source, "list-style(?:-type)?").split()]
            style = source.get("type") if source.get("type") in tuple("1aAiI") else style
            style = next(
                (_COUNTER_STYLES[word] for word in reversed(keywords) if word in _COUNTER_STYLES), style
            )
        item.set("data-label", style and f"{format_counter(number, style)}.")
        number += step


def _convert_item(element: HtmlElement, style: _InlineStyle) -> Iterator[Block]:
    blocks, label = (
        [block for block in _convert_children(element, style) if block.kind != "break"],
        element.get("data-label"),
    )
    # A stylesheet hides the counter of an item that has a typed label.
    if blocks and label and not (ENUMERATOR.match(blocks[0].text) or _CLAUSE_NUMBER.match(blocks[0].text)):
        blocks[0] = blocks[0]._replace(text=join_text([label, blocks[0].text], " "))
    if len(blocks) > 1 and any(block.kind == "heading" for block in blocks) and blocks[1].kind != "item":
        yield from _close_sections(blocks)  # a numbered section
        return
    # Nesting is either structural or, in a flat list, given by `aria-level`.
    base_level = (
        0 if element.xpath("ancestor::li") else min(max(_parse_integer(element, "aria-level", 1), 1), 9) - 1
    )
    for index, block in enumerate(block for block in blocks if block.text):
        level = base_level + (0 if index == 0 else block.level + 1 if block.kind == "item" else 1)
        yield block if block.kind == "row" else block._replace(kind="item", level=level)


def _list_rows(table: HtmlElement) -> list[list[HtmlElement]]:
    """Return the cells of each row in display order, without those of nested tables."""
    rows = [row for row in table.iter("tr") if next(row.iterancestors("table")) is table]
    rows.sort(key=lambda row: {"thead": -1, "tfoot": 1}.get(row.getparent().tag, 0))
    return [[cell for cell in row.iter("td", "th") if next(cell.iterancestors("tr")) is row] for row in rows]


def _is_data_table(table: HtmlElement) -> bool:
    """Return whether `table` holds data, as opposed to laying out the page."""
    rows = _list_rows(table)
    if sum(len(row) > 1 for row in rows) < 2 or table.get("role") == "presentation":
        return False
    has_long_cell = any(len(cell.text_content()) >= _MAX_CELL_CHARACTERS for row in rows for cell in row)
    if rows[0] and all(cell.tag == "th" for cell in rows[0]):
        return not (has_long_cell and table.xpath(".//td//*[self::h2 or self::h3 or self::h4 or self::h5]"))
    return not (has_long_cell or table.xpath(".//table|.//h1|.//td[count(*) > 1]/h2"))


def _convert_data_table(table: HtmlElement) -> Iterator[Block]:
    rows = _list_rows(table)
    grid: list[dict[int, TableCell]] = [{} for _ in rows]
    for row_index, row in enumerate(rows):
        column = 0
        for element in row:
            while column in grid[row_index]:
                column += 1
            cell = _convert_cell(element)
            column_span = min(max(_parse_integer(element, "colspan", 1), 1), _MAX_COLUMN_SPAN)
            row_span = max(_parse_integer(element, "rowspan", 1), 0) or len(rows)
            for spanned_row in grid[row_index : row_index + row_span]:
                spanned_row.update(
                    {index: cell for index in range(column, column + column_span) if index not in spanned_row}
                )
            element[:], element.text = [], ""
    # What remains is the caption, and any text that malformed markup left outside the cells.
    yield from (
        Block("paragraph", block.text) for block in _convert_children(table, _DEFAULT_STYLE) if block.text
    )
    yield from convert_table(
        [[row.get(index, TableCell()) for index in range(max(row, default=-1) + 1)] for row in grid]
    )


def _convert_cell(element: HtmlElement) -> TableCell:
    runs = [
        run
        for run in _list_runs(element, _inherit_style(element.getparent(), _DEFAULT_STYLE))
        if run.text.strip()
    ]
    is_bold = all(run.style.is_prominent for run in runs if re.search(r"[^\W\d]", run.text)) and any(
        run.style.is_prominent for run in runs
    )
    is_header = element.tag == "th" or element.getparent().getparent().tag == "thead" or is_bold
    lines = []
    for block in _convert_children(element, _DEFAULT_STYLE):
        lines += [slice_text(block.text, *match.span()) for match in re.finditer(".+", block.text)]
    return TableCell(join_cell_lines(lines), is_header)


def _list_runs(element: HtmlElement, style: _InlineStyle) -> Iterator[_TextRun]:
    for part in _flatten_inline(
        element, style._replace(is_prominent=style.is_prominent or element.tag in HEADING_TAGS)
    ):
        yield from [part] if isinstance(part, _TextRun) else _list_runs(*part)


def _parse_integer(element: HtmlElement, attribute: str, default: int) -> int:
    value = element.get(attribute, "").strip()
    return int(value) if re.fullmatch(r"-?\d{1,6}", value) else default
