"""Removes the text of an HTML tree that is hidden or struck out."""

import re
from collections import defaultdict
from itertools import islice

from lxml.html import HtmlElement

from qgkit.documents.html.elements import (
    BLOCK_TAGS,
    count_words,
    get_class_words,
    get_style,
    is_inside_line,
    remove_elements,
)
from qgkit.documents.policy import Omission

_CODE_TAGS = ("title", "script", "style")
_UNRENDERED_TAGS = {"template", "svg", "canvas", "iframe", "object", "video", "audio", "select", "noscript"}
_CONDITIONAL_RULES = re.compile(r"@[^{};]*\{(?:[^{}]*+\{[^{}]*+\})*+[^{}]*+\}|@[^{};]*;")
_RULE = re.compile(r"(?<![^{}])([^{}]++)\{([^{}]*+)\}")
_SUPPORTED_SELECTOR = re.compile(r"(?:[\w.#-]++(?:\s*>\s*|\s+)){0,4}[\w.#-]+")
_SELECTOR_TOKEN = re.compile(r"[.#]?[\w-]+")
_LIST_NUMBERING = re.compile(r"list-style.*(alpha|latin|roman)")
_TEXT_PROPERTY = re.compile(
    r"(?:display|visibility|text-decoration|font-weight|list-style|vertical-align)[\w-]*\s*:[^;]*"
)
_SCREEN_READER_ONLY = re.compile(
    r"\b((?<!not )sr only|visually ?hidden|screen reader|tooltip ?(text|content|body))\b"
)
_PANEL = re.compile(r"accordion|collaps|expand|panel|\btab|toggle|faq|region|until-found")
_MAX_FALLBACK_WORDS = 100  # a longer <noscript> or <template> is the page's content


def inline_stylesheets(root: HtmlElement) -> None:
    """Copy the declarations of unconditional tag, class and id rules into `style` attributes."""
    css = re.sub(
        r"(?s)/\*.*?\*/|<!--|-->|\\", "", " ".join(root.xpath("//style[not(@media='print')]/text()"))
    )
    rules = [
        (selector.strip(), declaration)
        for selectors, body in _RULE.findall(_CONDITIONAL_RULES.sub("", css))
        for declaration in _TEXT_PROPERTY.findall(body)
        for selector in re.split(r",(?![^(]*\))", selectors)
        if _SUPPORTED_SELECTOR.fullmatch(selector.strip())
    ]
    rules.sort(key=lambda rule: (rule[0].count("#"), rule[0].count("."), len(rule[0].split())))  # specificity
    rule_indices: dict[str, list[int]] = defaultdict(list)  # by the last token of the selector
    for index, (selector, declaration) in enumerate(rules):
        # A rule for a bare tag is usually a reset, which an external stylesheet overrides.
        for token in _SELECTOR_TOKEN.findall(selector)[-1:]:
            if token[0] in ".#" or _LIST_NUMBERING.match(declaration):
                rule_indices[token].append(index)
    # An element that any rule can display, for example at another screen width, is not known to be hidden.
    displayed = {
        name
        for selectors, body in _RULE.findall(css)
        if re.search(r"display\s*:\s*+(?!none)|visibility\s*:\s*visible", body)
        for name in re.findall(r"[.#][\w:-]+", selectors)
    }
    for element in root.iter() if rule_indices else ():
        tokens = _list_selector_tokens(element)
        texts = [
            rules[index][1]
            for index in sorted(index for token in tokens for index in rule_indices[token])
            if _matches_selector(element, re.findall(r">|[^\s>]+", rules[index][0]))
        ]
        if not displayed.isdisjoint(tokens):
            texts = [text for text in texts if not text.startswith(("display", "visibility"))]
        element.set("style", ";".join([*texts, element.get("style", "")]))


def _list_selector_tokens(element: HtmlElement) -> set[str]:
    return {element.tag, f"#{element.get('id')}", *(f".{name}" for name in element.get("class", "").split())}


def _matches_selector(element: HtmlElement, parts: list[str]) -> bool:
    """Return whether `element` matches `parts`, which are compound selectors and ">" combinators."""
    if not _list_selector_tokens(element).issuperset(_SELECTOR_TOKEN.findall(parts[-1])):
        return False
    is_child = parts[-2:-1] == [">"]
    ancestors = islice(element.iterancestors(), 1 if is_child else None)
    return len(parts) == 1 or any(_matches_selector(outer, parts[: -1 - is_child]) for outer in ancestors)


def remove_invisible_text(root: HtmlElement) -> list[Omission]:
    for element in list(root.iter(*_CODE_TAGS)):
        element.drop_tree()
    controlled_ids = {name for names in root.xpath("//@aria-controls") for name in names.split()}
    page_word_count = count_words(root)

    def find_omission_reason(element: HtmlElement) -> str | None:
        if element.tag == "del" or "line-through" in get_style(element, "text-decoration(?:-line)?"):
            return "struck out"
        if element.tag in _UNRENDERED_TAGS:
            is_content = (
                element.tag in ("noscript", "template") and count_words(element) > _MAX_FALLBACK_WORDS
            )
            return None if is_content and count_words(element) > page_word_count / 2 else "hidden"
        if not _is_hidden(element):
            return None
        # Scripts reveal a page's main content, and a click reveals a collapsed panel.
        is_content = (
            count_words(element) > max(0.4 * page_word_count, 20) and element.find(".//p") is not None
        )
        return None if is_content or _is_collapsed_panel(element, controlled_ids) else "hidden"

    return remove_elements(
        (element, reason) for element in root.iterdescendants() if (reason := find_omission_reason(element))
    )


def _is_hidden(element: HtmlElement) -> bool:
    names = get_class_words(element)
    is_tooltip = element.get("role") == "tooltip" or (
        "tooltip" in names and element.get("aria-hidden") == "true"
    )
    if is_tooltip or _SCREEN_READER_ONLY.search(names):
        # As the only text of a cell, it is the text alternative of an icon.
        cell = next(element.iterancestors("td", "th"), None)
        return cell is None or count_words(cell) > count_words(element)
    return (
        element.get("hidden") is not None
        or get_style(element, "display") == "none"
        or (not len(element) and get_style(element, "font-size") in ("0", "0px", "0pt", "0em"))
        or get_style(element, "visibility") in ("hidden", "collapse")
    )


def _is_collapsed_panel(element: HtmlElement, controlled_ids: set[str]) -> bool:
    if element.get("id") in controlled_ids or (
        re.search(r"\bmore\b", get_class_words(element)) and count_words(element) > 3
    ):
        return True
    if is_inside_line(element) or element.tag not in BLOCK_TAGS:
        return False
    class_words = f"{get_class_words(element)} {get_class_words(element.getparent())}"
    names = f"{class_words} {element.get('role')} {element.get('hidden')}"
    title = element.getprevious()
    has_title = (
        title is not None and 0 < count_words(title) <= 12 and not title.text_content().strip().endswith(".")
    )
    return bool(_PANEL.search(names)) or (
        has_title and element.tag in ("div", "section", "dd") and count_words(element) >= 8
    )
