"""Reads DOCX with mammoth, after rewriting the WordprocessingML that mammoth would ignore or misread."""

import io
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from xml.parsers.expat import ExpatError
from zipfile import BadZipFile, ZipFile
from zlib import error as DecompressionError

import mammoth
from lxml import etree

from qgkit.documents.blocks import ParsedDocument, decode_symbol_font, format_counter, normalize_text
from qgkit.documents.html.reader import parse_html
from qgkit.documents.policy import Omission
from qgkit.errors import QgkitError

MAX_UNPACKED_MEGABYTES = 100

_LEVEL_COUNT = 9
_COUNTER_STYLES = {"lowerLetter": "a", "upperLetter": "A", "lowerRoman": "i", "upperRoman": "I"}
# `_rewrite_paragraph` and `_rewrite_run` assign these style ids.
_STYLE_MAP = "\n".join(
    [
        *(f"p.Heading{level} => h{min(level, 6)}:fresh" for level in range(1, _LEVEL_COUNT + 2)),
        *(f"p.Item{level} => li[aria-level='{level + 1}']:fresh" for level in range(_LEVEL_COUNT)),
        "r.Struck => del",
        "r.Hidden => span[hidden='hidden']",
        "r.Bold => strong",
        "r.Superscript => sup",
        "br[type='page'] => br:fresh",
        "br[type='column'] => br:fresh",
    ]
)

type XmlElement = etree._Element


def read_docx(path: Path) -> ParsedDocument:
    try:
        with ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_MEGABYTES * 10**6:
                raise QgkitError(
                    f"{path}: uncompressed size exceeds {MAX_UNPACKED_MEGABYTES} MB. Remove its images."
                )
            package, omissions = _rewrite_package(archive, path)
        markup = mammoth.convert_to_html(
            package,
            style_map=_STYLE_MAP,
            include_default_style_map=False,
            include_embedded_style_map=False,
            convert_image=mammoth.images.img_element(lambda image: {}),
        ).value
    except BadZipFile, DecompressionError, ExpatError, LookupError, ValueError, etree.XMLSyntaxError:
        raise QgkitError(
            f"{path}: the file is not a Word document, or is corrupt or encrypted. "
            "Save it again as .docx without a password."
        ) from None
    document = parse_html(markup)
    return document._replace(omissions=[*document.omissions, *omissions])


def _rewrite_package(archive: ZipFile, path: Path) -> tuple[io.BytesIO, list[Omission]]:
    """Return a copy of `archive` with its text parts rewritten, and the text of its margins and comments."""
    parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True)
    names = [name for name in archive.namelist() if re.fullmatch(r"word/[^/]+\.xml", name)]
    parts = {name: etree.fromstring(archive.read(name), parser) for name in names}
    # stylesWithEffects.xml has the same root element as styles.xml.
    roots = {etree.QName(root).localname: root for name, root in parts.items() if "Effects" not in name}
    if roots["document"].find(".//{*}altChunk") is not None:
        raise QgkitError(
            f"{path}: embeds another file's text (w:altChunk). Open it in Word and save it again."
        )
    formatting = _DocumentFormatting(roots)
    omissions = []
    for root in parts.values():
        name = etree.QName(root).localname
        if name in ("document", "footnotes", "endnotes"):
            _rewrite_part(root, formatting)
        elif name in ("hdr", "ftr", "comments"):
            texts = ["".join(paragraph.itertext("{*}t", "{*}tab")) for paragraph in root.iter("{*}p")]
            if text := normalize_text(" ".join(texts)):
                omissions.append(Omission(text, "comment" if name == "comments" else "page header or footer"))
    for root in parts.values():
        if etree.QName(root).localname in ("styles", "numbering"):
            del root[:]  # already applied, and slow for mammoth to parse
    package = io.BytesIO()
    with ZipFile(package, "w") as output:
        for name in archive.namelist():
            output.writestr(name, etree.tostring(parts[name]) if name in parts else archive.read(name))
    return package, omissions


def _get_attribute(element: XmlElement | None, name: str = "val") -> str | None:
    # The namespace differs between transitional and strict documents.
    return None if element is None else element.get(f"{{{etree.QName(element).namespace}}}{name}")


def _find_element(sources: list[XmlElement], path: str) -> XmlElement | None:
    """Return the element at `path`, such as "rPr/vanish", under the first of `sources` that has one."""
    matches = (source.find("{*}" + path.replace("/", "/{*}")) for source in sources)
    return next((match for match in matches if match is not None), None)


def _find_value(sources: list[XmlElement], path: str) -> str | None:
    return _get_attribute(_find_element(sources, path))


def _insert_element(parent: XmlElement, index: int, path: str, value: str | None = None) -> XmlElement:
    """Insert the nested elements of `path` at `index`, and return the innermost, with `value` as `w:val`."""
    namespace = f"{{{etree.QName(parent).namespace}}}"
    for name in path.split("/"):
        child = parent.makeelement(namespace + name)
        parent.insert(index, child)
        parent = child
    if value is not None:
        parent.set(f"{namespace}val", value)
    return parent


class _DocumentFormatting:
    """Resolves style inheritance, and counts numbered paragraphs in document order."""

    def __init__(self, roots: dict[str, XmlElement]) -> None:
        def index_definitions(part: str, tag: str, key: str) -> dict[str | None, XmlElement]:
            definitions = roots[part].iterfind(f"{{*}}{tag}") if part in roots else ()
            return {_get_attribute(element, key): element for element in definitions}

        self.styles = index_definitions("styles", "style", "styleId")
        self.numberings = index_definitions("numbering", "num", "numId")
        self.abstract_numberings = index_definitions("numbering", "abstractNum", "abstractNumId")
        self.counters: dict[XmlElement, dict[int, int]] = defaultdict(dict)
        self.applied_overrides: set[XmlElement] = set()

    def list_styles(self, style_id: str | None) -> list[XmlElement]:
        """Return the style `style_id` followed by the styles that it is based on."""
        chain: list[XmlElement] = []
        while (style := self.styles.get(style_id)) is not None and style not in chain:
            chain.append(style)
            style_id = _find_value([style], "basedOn")
        return chain

    def advance_counter(self, sources: list[XmlElement]) -> tuple[int, str] | None:
        """Return the level and label of a list paragraph, given it and its styles. A bullet's label is ""."""
        numbering = self.numberings.get(_find_value(sources, "pPr/numPr/numId"))
        if numbering is None or (abstract := self._find_abstract_numbering(numbering)) is None:
            return None
        definitions = {
            int(_get_attribute(level, "ilvl") or 0): level
            for root in (abstract, numbering)
            for level in root.iter("{*}lvl")
        }
        level = int(_find_value(sources, "pPr/numPr/ilvl") or 0)
        if level not in definitions or level >= _LEVEL_COUNT:
            return 0, ""
        counters = self.counters[abstract]
        starts = {
            index: int(_find_value([definition], "start") or 1) for index, definition in definitions.items()
        }
        counters[level] = counters.get(level, starts[level] - 1) + 1
        for override in numbering.iter("{*}startOverride"):
            if (
                _get_attribute(override.getparent(), "ilvl") == str(level)
                and override not in self.applied_overrides
            ):
                self.applied_overrides.add(override)
                counters[level] = int(_get_attribute(override) or 1)
        for deeper_level in range(level + 1, _LEVEL_COUNT):
            counters.pop(deeper_level, None)

        def format_placeholder(placeholder: re.Match[str]) -> str:
            index = int(placeholder[1]) - 1
            style = _find_value([definitions.get(index, abstract)], "numFmt") or ""
            is_decimal = definitions[level].find("{*}isLgl") is not None
            number = counters.setdefault(index, starts.get(index, 1))
            return format_counter(number, "1" if is_decimal else _COUNTER_STYLES.get(style, "1"))

        template = _find_value([definitions[level]], "lvlText") or ""
        if (number_format := _find_value([definitions[level]], "numFmt")) == "bullet":
            font_name = _get_attribute(_find_element([definitions[level]], "rPr/rFonts"), "ascii") or ""
            # A check mark or a cross carries meaning, unlike other bullets.
            return level, "".join(
                re.findall("[✓✔✗✘☑☒]", normalize_text(decode_symbol_font(template, font_name)))
            )
        if number_format == "none":
            return None
        return level, re.sub(r"%(\d)", format_placeholder, template)

    def _find_abstract_numbering(self, numbering: XmlElement) -> XmlElement | None:
        abstract = self.abstract_numberings.get(_find_value([numbering], "abstractNumId"))
        if abstract is not None and (style_id := _find_value([abstract], "numStyleLink")):
            linked = self.numberings.get(
                _find_value(self.list_styles(style_id), "pPr/numPr/numId"), numbering
            )
            return self.abstract_numberings.get(_find_value([linked], "abstractNumId"))
        return abstract


def _rewrite_part(root: XmlElement, formatting: _DocumentFormatting) -> None:
    for alternatives in list(root.iter("{*}AlternateContent")):
        # mammoth reads only the fallback, and finds a text box only in VML.
        for choice in alternatives.findall("{*}Choice"):
            if alternatives.find("{*}Fallback") is None:
                choice.tag = choice.tag.replace("Choice", "Fallback")
            else:
                alternatives.remove(choice)
    for drawing in list(root.iter("{*}drawing")):
        if text_boxes := list(drawing.iter("{*}txbxContent")):
            drawing.tag, drawing[:] = drawing.tag.removesuffix("drawing") + "pict", text_boxes
    for element in list(root.iter("{*}fldSimple", "{*}dir", "{*}bdo", "{*}ptab", "{*}cr", "{*}delText")):
        # mammoth discards these elements with their text, and reads the ones that replace them.
        name = etree.QName(element)
        replacement = {"ptab": "tab", "cr": "br", "delText": "t"}.get(name.localname, "smartTag")
        element.tag = f"{{{name.namespace}}}{replacement}"
    for skipped in root.iterfind(".//{*}trPr/{*}gridBefore"):
        if int(span := _get_attribute(skipped) or "0"):
            _insert_element(skipped.getparent().getparent(), 0, "tc/tcPr/gridSpan", span)
    for paragraph in list(root.iter("{*}p")):
        _rewrite_paragraph(paragraph, formatting)
    for deletion in root.iter("{*}del"):
        if len(deletion):
            deletion.tag = deletion.tag.removesuffix("del") + "smartTag"  # its runs are now marked as struck


def _rewrite_paragraph(paragraph: XmlElement, formatting: _DocumentFormatting) -> None:
    styles = formatting.list_styles(_find_value([paragraph], "pPr/pStyle"))
    run_styles = [_rewrite_run(run, styles, formatting) for run in _iterate_runs(paragraph)]
    is_removed = _find_element([paragraph], "pPr/rPr/del") is not None or set(run_styles) == {"Hidden"}
    item = None if is_removed else formatting.advance_counter([paragraph, *styles])
    names = "|".join((_find_value([style], "name") or "").lower() for style in styles)
    outline_level = _find_value([paragraph, *styles], "pPr/outlineLvl")
    style_id = (
        f"Item{item[0]}" if item else "Item0" if re.search("list (bullet|number)", names) else "Paragraph"
    )
    if heading := re.search(r"(?:^|\|)(?:title|heading (\d))(?:\||$)", names):
        outline_level = outline_level or str(int(heading[1] or 0) - 1)
    if outline_level and int(outline_level) < _LEVEL_COUNT:
        style_id = f"Heading{1 if names.startswith('title') else int(outline_level) + 2}"
    elif item and item[1] and set(run_styles) == {"Bold"}:
        style_id = "Paragraph"  # classified by its text, like a typed "1. Heading"
    if _find_element([paragraph], "pPr") is None:
        _insert_element(paragraph, 0, "pPr")
    _insert_element(_find_element([paragraph], "pPr"), 0, "pStyle", style_id)
    if item and item[1] and set(run_styles) - {"Struck", "Hidden"}:
        label = _insert_element(paragraph, 1, "r/t")
        label.text = f"{item[1]} "
        _insert_element(
            label.getparent(), 0, "rPr/rStyle", "Bold" if set(run_styles) == {"Bold"} else "Plain"
        )


def _iterate_runs(paragraph: XmlElement) -> Iterator[XmlElement]:
    """Yield the nonempty runs of `paragraph`, without those of its text boxes."""
    for run in paragraph.iter("{*}r"):
        if next(run.iterancestors("{*}p")) is paragraph and any(
            etree.QName(child).localname != "rPr" for child in run
        ):
            yield run


def _rewrite_run(run: XmlElement, paragraph_styles: list[XmlElement], formatting: _DocumentFormatting) -> str:
    """Replace the properties of `run` with one style id of `_STYLE_MAP`, and return that id."""
    sources = [run, *formatting.list_styles(_find_value([run], "rPr/rStyle")), *paragraph_styles]

    def is_enabled(name: str) -> bool:
        element = _find_element(sources, f"rPr/{name}")
        return element is not None and _get_attribute(element) not in ("0", "false", "off")

    # A superscript can also be a resized run that is raised by 3 points or more. The unit is a half-point.
    position = _find_value([run], "rPr/position") or ""
    is_raised = position.isdecimal() and int(position) >= 6 and bool(_find_value([run], "rPr/sz"))
    conditions = {
        "Struck": is_enabled("strike")
        or is_enabled("dstrike")
        or any(True for _ in run.iterancestors("{*}del")),
        "Hidden": is_enabled("vanish"),
        "Superscript": (is_raised or _find_value(sources, "rPr/vertAlign") == "superscript")
        and run.find("{*}t") is not None,
        "Bold": is_enabled("b"),
    }
    style_id = next((name for name, holds in conditions.items() if holds), "Plain")
    font_name = _get_attribute(_find_element(sources, "rPr/rFonts"), "ascii") or ""
    for text in run.iterfind("{*}t"):
        text.text = decode_symbol_font(text.text or "", font_name)
    for properties in run.findall("{*}rPr"):
        run.remove(properties)
    _insert_element(run, 0, "rPr/rStyle", style_id)
    return style_id
