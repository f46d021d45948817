"""Parses HTML, and runs the passes that convert it to blocks."""

import re
from pathlib import Path

import lxml.html
from lxml.html import HtmlElement

from qgkit.documents.blocks import ParsedDocument, normalize_text
from qgkit.documents.html.boilerplate import remove_boilerplate
from qgkit.documents.html.conversion import convert_element
from qgkit.documents.html.elements import get_style
from qgkit.documents.html.inline import replace_icons, resolve_linked_footnotes, resolve_links
from qgkit.documents.html.visibility import inline_stylesheets, remove_invisible_text
from qgkit.files import read_text

# lxml parses control characters, but raises an error when a text that contains one is modified.
_CONTROL_CHARACTER = re.compile(
    r"[\x00-\x08\x0e-\x1f\ufffe\uffff]|&#(0*([0-8]|1[4-9]|2\d|3[01])|x0*([0-8ef]|1[\da-f]|fff[ef]))(;|\b)",
    re.I,
)
_VERTICAL_WHITESPACE = re.compile(r"[\v\f]|&#0*(1[12]|x0*[bc]);", re.I)
_REGIONAL_CHARSET = re.compile(
    rb"""<meta[^>]*charset=["']?(iso-8859-(?:[2-9]|1[3-6])|windows-125[013-8]|koi8-[ru]|macintosh|shift_jis|euc-(?:jp|kr)|big5)\b""",
    re.I,
)
_ARIA_TAGS = {"table": "table", "row": "tr", "columnheader": "th", "rowheader": "th", "cell": "td"}


def read_html(path: Path) -> ParsedDocument:
    # lxml decodes undeclared UTF-8 as Latin-1, so only a declared regional charset overrides `read_text`.
    charset = _REGIONAL_CHARSET.search(content := path.read_bytes(), 0, 2048)
    markup = content.decode(charset[1].decode(), "replace") if charset else read_text(path)
    return parse_html(markup, is_web_page=True)


def parse_html(markup: str, is_web_page: bool = False) -> ParsedDocument:
    """Convert `markup` to blocks. Navigation, banners and footers are removed only if `is_web_page`."""
    root = _build_tree(markup)
    title = normalize_text(root.findtext("head/title") or "")
    for element in root.xpath("//*[@role]"):
        element.tag = _ARIA_TAGS.get(element.get("role"), element.tag)
    inline_stylesheets(root)
    for element in root.iter("div"):
        if get_style(element, "display").startswith("inline") and (element.tail or "").strip():
            element.tag = "span"
    resolve_links(root)
    replace_icons(root)
    omissions = resolve_linked_footnotes(root) + remove_invisible_text(root)
    if is_web_page:
        omissions += remove_boilerplate(root)
    return ParsedDocument(list(convert_element(root)), title, omissions)


def _build_tree(markup: str) -> HtmlElement:
    markup = _VERTICAL_WHITESPACE.sub(" ", _CONTROL_CHARACTER.sub("", markup))
    # Unlike a browser, libxml2 discards text after </html>, and closes <s> at the next <p>.
    markup = re.sub(r"(?i)</(body|html)\s*>", "", markup)
    markup = re.sub(r"(?i)<(/?)(?:s|strike)(?=[\s>])", r"<\1del", markup)
    parser = lxml.html.HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True, huge_tree=True)
    # The final tag prevents a syntax error on an empty document.
    return lxml.html.document_fromstring(f"{markup}<p>".encode(), parser)
