"""Rewrites the inline elements of an HTML tree whose meaning is not in their text."""

import json
import re
from urllib.parse import unquote, urljoin

from lxml.html import HtmlElement

from qgkit.documents.blocks import normalize_text
from qgkit.documents.html.elements import (
    BLOCK_TAGS,
    HEADING_TAGS,
    extract_text,
    get_class_words,
    is_inside_line,
)
from qgkit.documents.html.visibility import remove_invisible_text
from qgkit.documents.policy import ALLOWED_URL, Footnote, Link, Omission

_NOTE_ATTRIBUTE = "data-qgkit-note"
_CHECK_MARK = re.compile(r"\b(check ?(mark)?|tick|yes)\b")
_CROSS_MARK = re.compile(r"\b(cross|times|x ?mark|x|close|no|ban)\b")
_ICON_NAME = re.compile(r"icon|\b(fa|bi|check|tick|cross|yes|no)\b")
_NOTE_LABEL = re.compile(r"[\[(]?(\d{1,3}|[a-z]|[ivx]{2,5}|[*†‡]+)[\])]?")
_MAX_NOTE_WORDS = 500


def resolve_links(root: HtmlElement) -> None:
    """Decode Cloudflare's obfuscated email addresses, and make links absolute if the page states its URL."""
    for element in root.xpath("//*[@data-cfemail]"):
        if address := _decode_cloudflare_email(element.get("data-cfemail")):
            element[:], element.text = [], address
            if element.tag == "a":
                element.set("href", f"mailto:{address}")
    base_urls = [
        *root.xpath("//base/@href"),
        *root.xpath("//link[@rel='canonical']/@href|//meta[@property='og:url']/@content"),
    ]
    base_url = next((url for url in base_urls if url.startswith("http")), "")
    for anchor in root.xpath("//a[@href]"):
        url = re.sub(r"[\t\r\n]", "", anchor.get("href")).strip()
        if address := _decode_cloudflare_email(url.partition("/email-protection#")[2]):
            url = f"mailto:{address}"
        try:
            # A "complete" saved page makes its in-page links absolute.
            url = urljoin(base_url, url) if url else url
            anchor.set("href", url.removeprefix(base_url) if url.startswith(f"{base_url}#") else url)
        except ValueError:
            del anchor.attrib["href"]
        if url.startswith(f"{base_url}#") and anchor.text_content().strip() in ("#", "¶", "§", "🔗"):
            anchor.drop_tree()  # a heading's permalink


def _decode_cloudflare_email(encoded: str) -> str:
    """Decode hexadecimal bytes that are XORed with the first byte. Return "" for any other input."""
    if not re.fullmatch(r"([\da-fA-F]{2}){2,}", encoded):
        return ""
    key, *data = bytes.fromhex(encoded)
    return normalize_text(bytes(byte ^ key for byte in data).decode(errors="replace"))


def replace_icons(root: HtmlElement) -> None:
    """Replace each image, icon or control that is part of a statement with equivalent text."""
    for element in root.xpath(
        "//img|//svg|//input|//*[self::i or self::span][not(*)][not(normalize-space())]"
    ):
        if text := _find_icon_text(element):
            element.attrib.clear()
            element.tag, element[:], element.text = "span", [], text


def _find_icon_text(element: HtmlElement) -> str:
    if element.tag == "input":
        if element.get("type") == "checkbox" and element.xpath("ancestor::td|ancestor::li|ancestor::p"):
            return "☐ " if element.get("checked") is None else "☑ "
        return (
            element.get("value", "")
            if element.get("type") in ("button", "submit") and is_inside_line(element)
            else ""
        )
    labels = element.xpath("@alt|@aria-label|@title|title/text()|../self::span/@aria-label")
    label = normalize_text(next(iter(labels), ""))
    file_names = [url.rpartition("/")[2][:80] for url in element.xpath("@src|use/@href|@data-icon")]
    names = " ".join([get_class_words(element), *re.findall("[a-z]+", " ".join(file_names).lower())])
    if element.tag in ("i", "span") and not (label or _ICON_NAME.search(names)):
        return ""
    symbol = "✓" if _CHECK_MARK.search(names) else "✗" if _CROSS_MARK.search(names) else ""
    container = next(
        ancestor for ancestor in element.iterancestors() if ancestor.tag in BLOCK_TAGS | {"html"}
    )
    cell = next(element.iterancestors("td", "th"), None)
    if cell is not None and not cell.text_content().strip():
        return label or symbol or "[image]"
    if element.xpath("ancestor::a|ancestor::button") or container.tag in HEADING_TAGS:
        return ""
    is_boolean = symbol or re.fullmatch(r"(?i)yes|no|check|tick|cross|\W+", label)
    if is_boolean and (container.tag == "li" or cell is not None):
        return f"{label or symbol} "
    return label if element.tag == "img" and is_inside_line(element) and len(label.split()) <= 5 else ""


def resolve_linked_footnotes(root: HtmlElement) -> list[Omission]:
    """Replace each marker that links to a later note with an element that holds the note in an attribute."""
    for element in root.xpath(f"//*[@{_NOTE_ATTRIBUTE}]"):
        del element.attrib[_NOTE_ATTRIBUTE]  # the document's own value is not trusted
    positions = {element: index for index, element in enumerate(root.iter())}
    targets = {
        element.get("id") or element.get("name"): element for element in root.xpath("//*[@id]|//a[@name]")
    }
    notes, omissions = [], []
    for anchor in root.xpath("//a[starts-with(@href, '#')]"):
        marker = normalize_text(anchor.text_content())
        is_reference = re.search(r"noteref|footnote", f"{anchor.get('role')} {anchor.get('class')}")
        is_raised = anchor.xpath("ancestor::sup|.//sup") or marker.startswith(("[", "*", "†", "‡"))
        if marker.isdecimal() and not is_raised and anchor.xpath("string(preceding::text()[1])")[-1:].strip():
            anchor.set("style", "vertical-align: super")  # it directly follows a word or a number
            is_raised = True
        if not (is_reference or (is_raised and _NOTE_LABEL.fullmatch(marker))):
            continue
        target = targets.get(unquote(anchor.get("href")[1:]), root)
        note = next(
            element
            for element in [target, *target.iterancestors()]
            if element.tag in BLOCK_TAGS or element is root
        )
        if positions[note] <= positions[anchor] or any(True for _ in note.iter(*HEADING_TAGS)):
            continue
        label = marker.strip("[]()")
        omissions += remove_invisible_text(note)
        if len((text := _extract_note_text(note, label)).split()) in range(1, _MAX_NOTE_WORDS):
            notes.append(note)
            anchor.attrib.clear()
            anchor.set(_NOTE_ATTRIBUTE, json.dumps([label, text, _locate_links(note, text)]))
            anchor[:], anchor.text = [], ""
    for note in notes:
        # An empty item keeps the numbers of the items after it.
        note[:], note.text = [], ""
    return omissions


def get_linked_footnote(element: HtmlElement) -> Footnote | None:
    """Return the note that `resolve_linked_footnotes` stored in `element`."""
    if (stored := element.get(_NOTE_ATTRIBUTE)) is None:
        return None
    label, text, links = json.loads(stored)
    return Footnote(0, label, text, tuple(Link(*fields) for fields in links))


def _locate_links(note: HtmlElement, text: str) -> list[tuple[int, int, str]]:
    """Return the span in `text`, and the URL, of each link of `note`."""
    links: list[tuple[int, int, str]] = []
    for anchor in note.iter("a"):
        url, anchor_text = anchor.get("href", "").replace(" ", "%20"), normalize_text(anchor.text_content())
        match = re.compile(rf"(?<!\w){re.escape(anchor_text)}").search(text, links[-1][1] if links else 0)
        if anchor_text and match and ALLOWED_URL.fullmatch(url):
            links.append((*match.span(), url))
    return links


def _extract_note_text(note: HtmlElement, label: str) -> str:
    """Return the text of `note` without its leading `label` and its back-link."""
    text = re.sub(r"[↩↑]\ufe0e?\ufe0f?\d?|^\^", "", normalize_text(extract_text(note)))
    first_child = next((child for child in note.iter("a", "sup") if child.text_content().strip()), None)
    has_marker = first_child is not None and first_child.text_content().strip("[]() ") == label
    # Unless it is marked up, a leading number needs punctuation: "2 years is the limit" keeps its "2".
    suffix = r"[\]).:]*" if has_marker else r"(?:[\]).:]+ | (?=[A-Z]))"
    return re.sub(rf"^[\[(]?{re.escape(label)}{suffix}", "", text.strip()).strip()
