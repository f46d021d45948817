"""Queries and edits of an HTML tree that several passes use."""

import re
from collections.abc import Iterable

from lxml.html import HtmlElement

from qgkit.documents.blocks import normalize_text
from qgkit.documents.policy import Omission

HEADING_TAGS = ("h1", "h2", "h3", "h4", "h5", "h6")
BLOCK_TAGS = {
    *("address", "article", "aside", "blockquote", "body", "caption", "center", "dd", "details", "dialog"),
    *("div", "dl", "dt", "fieldset", "figcaption", "figure", "footer", "form", "header", "hgroup", "hr"),
    *("legend", "li", "main", "menu", "nav", "ol", "p", "pre", "section", "summary", "table", "tbody"),
    *("td", "tfoot", "th", "thead", "tr", "ul", *HEADING_TAGS),
}


def get_style(element: HtmlElement, name: str) -> str:
    """Return the last value, in lowercase, of the CSS properties that match the pattern `name`."""
    values = re.findall(rf"(?:^|;)\s*(?:{name})\s*:\s*([^;!]*)", element.get("style", "").lower())
    return values[-1].strip() if values else ""


def get_class_words(element: HtmlElement) -> str:
    """Return the words of the `class` and `id` attributes, in lowercase."""
    names = " ".join(element.get(key, "") for key in ("class", "id"))
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[-_]+", " ", names).lower()


def extract_text(element: HtmlElement) -> str:
    """Return the text of `element` on one line, with a space at each block boundary."""
    parts = [element.text or ""]
    for child in element:
        space = " " * (child.tag in BLOCK_TAGS or child.tag == "br")
        parts += [space, extract_text(child), space, child.tail or ""]
    return "".join(parts)


def count_words(element: HtmlElement) -> int:
    return len(extract_text(element).split())


def is_inside_line(element: HtmlElement) -> bool:
    """Return whether `element` is inline, and its line has text outside links and buttons."""
    while element.tag not in BLOCK_TAGS and (parent := element.getparent()) is not None:
        siblings = [other for other in parent if other is not element and other.tag not in BLOCK_TAGS]
        texts = [other.text_content() for other in siblings if other.tag not in ("a", "button")]
        if re.search(r"\w", "".join([*parent.xpath("text()"), *texts])):
            return True
        element = parent
    return False


def remove_elements(elements: Iterable[tuple[HtmlElement, str]]) -> list[Omission]:
    """Remove each `(element, reason)`, given in document order, and return the removed texts."""
    removed: set[HtmlElement] = set()
    omissions = []
    for element, reason in list(elements):
        if element not in removed and removed.isdisjoint(element.iterancestors()):
            removed.add(element)
            if text := normalize_text(extract_text(element)):
                omissions.append(Omission(text, reason))
            element.drop_tree()
    return omissions
