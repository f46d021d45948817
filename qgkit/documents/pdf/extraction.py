"""Extracts a page's text runs, rules, icons and links with PDFium, in the page's reading direction."""

import ctypes
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import NamedTuple

import pypdfium2 as pdfium
import pypdfium2.raw as pdfium_c

from qgkit.documents.blocks import decode_symbol_font
from qgkit.documents.pdf.geometry import Box, PageContent, PdfLine, SpanStyle, TextSpan, merge_intervals
from qgkit.documents.pdf.lines import assemble_lines

_MAX_RULE_THICKNESS = 3.0
_MAX_ICON_SIZE = 40.0
_BOLD_FONT = re.compile(r"bold|black|heavy|demi|medi(?!um)|cmbx|sfbx", re.I)


class _Font(NamedTuple):
    name: str
    size: float
    angle: int  # degrees, counterclockwise
    is_bold: bool


class _Glyph(NamedTuple):
    text: str
    left: float
    right: float
    baseline: float
    font: _Font
    segment_index: int  # increases at each gap that has no space glyph


class _Graphics(NamedTuple):
    horizontal_rules: list[Box]
    vertical_rules: list[Box]
    shapes: list[Box]  # images, and paths that are not rectilinear
    spaces: dict[int, list[float]]  # x by baseline, of the blank text objects that PDFium's text page omits


def extract_page(page: pdfium.PdfPage, page_index: int) -> PageContent:
    text_page = page.get_textpage()
    count = text_page.count_chars()
    indices = [
        index
        for index in range(0, count, count // 50 + 1)
        if not pdfium_c.FPDFText_IsGenerated(text_page, index)
    ]
    angles = Counter(_read_font(text_page, index).angle for index in indices)
    angle = max((0, 90, 180, 270), key=angles.__getitem__)
    if page.get_rotation() != angle:
        # PDFium orders the text objects of a line by their displayed position.
        page.set_rotation(angle)
        text_page = page.get_textpage()
    transform = _create_transform(angle)
    horizontal_rules, vertical_rules, shapes, spaces = _extract_graphics(page, transform)
    links, strikeouts = _extract_annotations(page, transform)
    runs: dict[int, list[PdfLine]] = defaultdict(list)
    glyphs = list(_extract_glyphs(text_page))
    strikeouts += _select_strikeouts(horizontal_rules, vertical_rules, glyphs)
    for order, ((font, *_), group) in enumerate(
        groupby(glyphs, key=lambda glyph: (glyph.font, glyph.segment_index))
    ):
        is_upright = font.angle == angle
        run = _build_run(list(group), links * is_upright, strikeouts * is_upright, page_index, order)
        if any(abs(x - run.right) < font.size / 4 for x in spaces[round(run.baseline)]):
            run.spans.append(TextSpan(" ", run.spans[-1].style._replace(is_struck=False)))
        runs[font.angle].append(run)
    icons = [box for box in shapes if max(box.right - box.left, box.bottom - box.top) <= _MAX_ICON_SIZE]
    lines = assemble_lines(runs.pop(angle, []), vertical_rules, icons)
    rotated_lines: list[PdfLine] = []
    for other_angle, other_runs in runs.items():
        for line in assemble_lines(other_runs, [], []):
            is_column_name = (other_angle - angle) % 360 == 90 and _rotate_into_cell(line, vertical_rules)
            (lines if is_column_name else rotated_lines).append(line)
    area = sum((box.right - box.left) * (box.bottom - box.top) for box in shapes)
    rules = [rule for rule in horizontal_rules if not any(_is_text_decoration(rule, line) for line in lines)]
    return PageContent(
        lines, rules, vertical_rules, icons, area / (math.prod(page.get_size()) or 1), rotated_lines
    )


def _create_transform(angle: int) -> pdfium.PdfMatrix:
    """Return the matrix from page space to coordinates in which text at `angle` runs left to right."""
    return pdfium.PdfMatrix().rotate(angle).scale(1, -1)


def _rotate_into_cell(line: PdfLine, vertical_rules: list[Box]) -> bool:
    """Give upward-running text upright coordinates if it lies between two rules. Return whether it does."""
    x, y = line.baseline, -line.left
    if len({rule.left < x for rule in vertical_rules if rule.top < y < rule.bottom}) < 2:
        return False
    line.left, line.right, line.baseline = x - 0.7 * line.size, x, y
    return True


def _select_strikeouts(rules: list[Box], vertical_rules: list[Box], glyphs: list[_Glyph]) -> list[Box]:
    """Return the rules that cross a line of text, end within it, and are not the edge of a box."""
    baselines: dict[tuple[float, float], list[_Glyph]] = defaultdict(list)
    for glyph in glyphs if rules else ():
        baselines[round(glyph.baseline, 1), glyph.font.size].append(glyph)
    return [
        rule
        for rule in rules
        for (baseline, size), line in baselines.items()
        if 0.15 < (baseline - rule.top) / size < 0.5
        and min(glyph.left for glyph in line) - size < rule.left
        and rule.right < max(glyph.right for glyph in line) + size
        and not any(
            min(abs(edge.left - rule.left), abs(edge.left - rule.right)) < 3
            and edge.top - 3 < rule.top < edge.bottom + 3
            for edge in vertical_rules
        )
    ]


def _is_text_decoration(rule: Box, line: PdfLine) -> bool:
    """Return whether `rule` underlines or strikes out `line`."""
    is_near = -0.6 * line.size < rule.top - line.baseline < 0.25 * line.size
    return is_near and rule.left > line.left - 1 and rule.right < line.right + line.size / 2


def _read_font(text_page: pdfium.PdfTextPage, index: int) -> _Font:
    matrix, name = pdfium_c.FS_MATRIX(), ctypes.create_string_buffer(256)
    pdfium_c.FPDFText_GetMatrix(text_page, index, matrix)
    pdfium_c.FPDFText_GetFontInfo(text_page, index, name, len(name), None)
    size = pdfium_c.FPDFText_GetFontSize(text_page, index)
    scale = abs(matrix.a * matrix.d - matrix.b * matrix.c) / (math.hypot(matrix.a, matrix.b) or 1)
    # Rounding to 15 degrees absorbs the skew of a scanned page's OCR layer.
    angle = round(math.degrees(math.atan2(matrix.b * size, matrix.a * size)) / 15) * 15 % 360
    font_name = name.value.decode(errors="replace")
    return _Font(font_name, round(abs(size) * scale, 1) or 1.0, angle, bool(_BOLD_FONT.search(font_name)))


def _extract_glyphs(text_page: pdfium.PdfTextPage) -> Iterator[_Glyph]:
    """Yield the glyphs in content stream order, each in the coordinates of its own direction."""
    handle, box, x, y = text_page.raw, pdfium_c.FS_RECTF(), ctypes.c_double(), ctypes.c_double()
    previous, current_address, segment_index = None, None, 0
    for index in range(text_page.count_chars()):
        if pdfium_c.FPDFText_IsGenerated(handle, index):
            segment_index += 1
            continue
        address = bytes(pdfium_c.FPDFText_GetTextObject(handle, index))
        if address != current_address:
            font, current_address = _read_font(text_page, index), address
            cosine, sine = math.cos(math.radians(font.angle)), math.sin(math.radians(font.angle))
        pdfium_c.FPDFText_GetCharOrigin(handle, index, x, y)
        pdfium_c.FPDFText_GetLooseCharBox(handle, index, box)
        left, baseline = x.value * cosine + y.value * sine, x.value * sine - y.value * cosine
        right = max(box.left * cosine, box.right * cosine) + max(box.top * sine, box.bottom * sine)
        if previous and (
            abs(baseline - previous.baseline) > 0.1 * font.size
            or not previous.left - font.size / 2 < left < previous.right + 0.4 * font.size
        ):
            segment_index += 1
        code = pdfium_c.FPDFText_GetUnicode(handle, index)
        # PDFium reports a hyphen at the end of a line as U+0002.
        text = "-" if code == 2 and pdfium_c.FPDFText_IsHyphen(handle, index) else chr(min(code, 0x10FFFF))
        yield (previous := _Glyph(text, left, right, baseline, font, segment_index))


def _build_run(
    glyphs: list[_Glyph], links: list[tuple[Box, str]], rules: list[Box], page_index: int, order: int
) -> PdfLine:
    font, baseline = glyphs[0].font, glyphs[0].baseline
    links = [(box, url) for box, url in links if box.top < baseline - 0.3 * font.size < box.bottom]
    rules = [rule for rule in rules if 0.15 < (baseline - rule.top) / font.size < 0.5]

    def find_style(glyph: _Glyph) -> tuple[bool, str]:
        center = (glyph.left + glyph.right) / 2
        url = next((url for box, url in links if box.left < center < box.right), "")
        return any(rule.left < center < rule.right for rule in rules), url

    spans = []
    for (is_struck, url), group in (
        groupby(glyphs, key=find_style) if links or rules else [((False, ""), glyphs)]
    ):
        text = (
            "".join(glyph.text for glyph in group)
            .encode("utf-16", "surrogatepass")
            .decode("utf-16", "replace")
        )
        spans.append(
            TextSpan(decode_symbol_font(text, font.name), SpanStyle(font.is_bold, is_struck, url=url))
        )
    visible = [glyph for glyph in glyphs if not glyph.text.isspace()] or glyphs
    return PdfLine(spans, visible[0].left, visible[-1].right, baseline, font.size, page_index, order)


def _transform_box(matrix: pdfium.PdfMatrix, bounds: tuple[float, ...]) -> Box:
    return Box(*matrix.on_rect(*bounds))


def _extract_annotations(
    page: pdfium.PdfPage, transform: pdfium.PdfMatrix
) -> tuple[list[tuple[Box, str]], list[Box]]:
    """Return each link's area and URL, and a rule for each line of each strikeout annotation."""
    links, strikeouts = [], []
    for index in range(pdfium_c.FPDFPage_GetAnnotCount(page)):
        annotation, rectangle, quad = (
            pdfium_c.FPDFPage_GetAnnot(page, index),
            pdfium_c.FS_RECTF(),
            pdfium_c.FS_QUADPOINTSF(),
        )
        if link := pdfium_c.FPDFAnnot_GetLink(annotation):
            url = ctypes.create_string_buffer(4096)
            pdfium_c.FPDFAction_GetURIPath(page.pdf, pdfium_c.FPDFLink_GetAction(link), url, len(url))
            pdfium_c.FPDFAnnot_GetRect(annotation, rectangle)
            box = _transform_box(
                transform, (rectangle.left, rectangle.bottom, rectangle.right, rectangle.top)
            )
            links.append((box, url.value.decode(errors="replace") or "#"))
        elif pdfium_c.FPDFAnnot_GetSubtype(annotation) == pdfium_c.FPDF_ANNOT_STRIKEOUT:
            for quad_index in range(pdfium_c.FPDFAnnot_CountAttachmentPoints(annotation)):
                pdfium_c.FPDFAnnot_GetAttachmentPoints(annotation, quad_index, quad)
                y = (quad.y1 + quad.y3) / 2
                strikeouts.append(_transform_box(transform, (quad.x1, y, quad.x2, y)))
        pdfium_c.FPDFPage_CloseAnnot(annotation)
    return links, strikeouts


def _extract_graphics(page: pdfium.PdfPage, transform: pdfium.PdfMatrix) -> _Graphics:
    horizontal, vertical, shapes = defaultdict(list), defaultdict(list), []
    spaces: dict[int, list[float]] = defaultdict(list)
    for element in page.get_objects(
        [pdfium_c.FPDF_PAGEOBJ_PATH, pdfium_c.FPDF_PAGEOBJ_IMAGE, pdfium_c.FPDF_PAGEOBJ_TEXT]
    ):
        matrix, container = pdfium.PdfMatrix(), element
        while container := container.container:
            matrix = matrix.multiply(container.get_matrix())
        matrix = matrix.multiply(transform)
        bounds = _transform_box(matrix, element.get_bounds())
        width, height = bounds.right - bounds.left, bounds.bottom - bounds.top
        if element.type == pdfium_c.FPDF_PAGEOBJ_TEXT:
            spaces[round(bounds.top)] += [bounds.left] * (width < 0.01)
            continue
        is_path = element.type == pdfium_c.FPDF_PAGEOBJ_PATH
        if (
            is_path
            and min(width, height) <= _MAX_RULE_THICKNESS
            and max(width, height) > 2 * min(width, height)
        ):
            edges: list[Box] | None = [bounds]
        elif not is_path or max(width, height) < 8 or (edges := _extract_edges(element, matrix)) is None:
            shapes.append(bounds)
            continue
        for edge in edges or ():
            if edge.right - edge.left > edge.bottom - edge.top:
                horizontal[round(edge.top + edge.bottom) / 2].append((edge.left, edge.right))
            else:
                vertical[round(edge.left + edge.right) / 2].append((edge.top, edge.bottom))
    return _Graphics(
        [
            Box(start, y, end, y)
            for y, parts in horizontal.items()
            for start, end in merge_intervals(parts, 2.5)
        ],
        [
            Box(x, start, x, end)
            for x, parts in vertical.items()
            for start, end in merge_intervals(parts, 2.5)
        ],
        shapes,
        spaces,
    )


def _extract_edges(path: pdfium.PdfObject, parent_matrix: pdfium.PdfMatrix) -> list[Box] | None:
    """Return the stroked segments of a rectilinear path, or `None` if it has curves or diagonals."""
    matrix, x, y = path.get_matrix().multiply(parent_matrix), ctypes.c_float(), ctypes.c_float()
    points = []
    for index in range(pdfium_c.FPDFPath_CountSegments(path)):
        segment = pdfium_c.FPDFPath_GetPathSegment(path, index)
        pdfium_c.FPDFPathSegment_GetPoint(segment, x, y)
        points.append((*matrix.on_point(x.value, y.value), pdfium_c.FPDFPathSegment_GetType(segment)))
    edges = [
        Box(min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2))
        for (x1, y1, _), (x2, y2, segment_type) in pairwise(points)
        if segment_type != pdfium_c.FPDF_SEGMENT_MOVETO
    ]
    fill_mode, is_stroked = ctypes.c_int(), ctypes.c_int()
    pdfium_c.FPDFPath_GetDrawMode(path, fill_mode, is_stroked)
    if any(min(edge.right - edge.left, edge.bottom - edge.top) > 1 for edge in edges):
        return None
    return edges if is_stroked.value else []
