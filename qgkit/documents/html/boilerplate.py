"""Removes the boilerplate around a policy on a web page: navigation, banners and footers.

An element is removed only on positive evidence, and never from inside a line of text.
"""

import re
from collections import Counter
from collections.abc import Iterator

from lxml.html import HtmlElement

from qgkit.documents.html.elements import (
    HEADING_TAGS,
    count_words,
    extract_text,
    get_class_words,
    is_inside_line,
    remove_elements,
)
from qgkit.documents.policy import Omission

_NAVIGATION_ROLES = {"navigation", "search", "menu", "menubar"}
_MARGIN_ROLES = {"banner", "contentinfo"}
_MENU = re.compile(r"\b(nav|navbar|navigation|menu|breadcrumbs?|sidebar|masthead|toc|table of contents)\b")
_WIDGET = re.compile(
    r"\b(modal|popup|skip link|onetrust|cookiebot|cybot|didomi|usercentrics"
    r"|(cookies?|consent|gdpr|cc) ?(banner|bar)"
    r"|(newsletter|subscribe) (form|signup|box)|(social|share) (links|icons|buttons))\b"
)
_CONSENT_BUTTON = re.compile(r"\s*(accept|allow|agree|i agree|i accept|got it|ok|reject|decline)\b", re.I)
_MIN_PROSE_WORDS = 8  # in one text node
_MAX_BOILERPLATE_RATIO = 0.4  # an element with more of the page's prose is the policy, whatever its name

type WordCounts = Counter[HtmlElement]


def remove_boilerplate(root: HtmlElement) -> list[Omission]:
    prose = _count_prose_words(root)
    omissions = remove_elements((banner, "cookie banner") for banner in _find_cookie_banners(root, prose))
    omissions += remove_elements(
        (element, reason)
        for element in root.iterdescendants()
        if prose[element] <= _MAX_BOILERPLATE_RATIO * prose[root]
        and (reason := _classify_boilerplate(element, prose[element]))
        and not is_inside_line(element)
    )
    return omissions + remove_elements((element, "navigation") for element in _find_peripheral_elements(root))


def _count_prose_words(root: HtmlElement) -> WordCounts:
    """Return the number of words of running text, outside links, in each element."""
    counts: WordCounts = Counter()
    for element in reversed(list(root.iter())):
        own_count = len(" ".join([element.text or "", *(child.tail or "" for child in element)]).split())
        if element.tag != "a":
            counts[element] = sum(counts[child] for child in element) + own_count * (
                own_count >= _MIN_PROSE_WORDS
            )
    return counts


def _has_high_link_density(element: HtmlElement) -> bool:
    link_texts = element.xpath("descendant-or-self::*[self::a[@href] or self::button or self::label]//text()")
    return 2 * len("".join("".join(link_texts).split())) >= len("".join(element.text_content().split()))


def _is_in_content(element: HtmlElement) -> bool:
    """Return whether `element` is in the main content, between paragraphs, or one of several sections."""
    return element.xpath(
        "ancestor::*[self::main or self::article or self::section or @role='main']"
        " or (preceding-sibling::p and following-sibling::*[self::p or self::h2 or self::h3])"
        " or ((h2|h3|h4) and (../p or count(../*[h2|h3|h4]) > 2))"
    )


def _classify_boilerplate(element: HtmlElement, prose_count: int) -> str | None:
    """Return the kind of boilerplate that `element` is, or `None` for content."""
    tag, role, names = element.tag, element.get("role"), get_class_words(element)
    if tag == "nav" or role in _NAVIGATION_ROLES:
        return "navigation"
    if tag == "dialog" or role in ("dialog", "alertdialog"):
        return "dialog"
    if tag == "button":
        # An accordion's button is the title of its section.
        is_title = element.xpath("@aria-expanded|@aria-controls|.//h2|.//h3|.//h4|ancestor::td|parent::li")
        is_title = is_title or element.getparent().tag in HEADING_TAGS or _is_accordion_title(element, names)
        return None if is_title else "button"
    if tag in (*HEADING_TAGS, "p", "section", "table", "tr", "td", "th") or element.find(".//h1") is not None:
        return None
    if tag in ("header", "footer", "aside") or role in _MARGIN_ROLES or re.search(r"\bfooter\b", names):
        # These can also be a section's title, a call-out or a closing note.
        is_title = tag == "header" and element.xpath(".//h2|.//h3") and not element.xpath(".//a")
        is_content = (
            _is_in_content(element) or (tag == "aside" and prose_count)
        ) and not _has_high_link_density(element)
        return None if is_title or is_content else "page header or footer"
    if _MENU.search(names) and _has_high_link_density(element):
        return "navigation"
    if _WIDGET.search(names) and prose_count < 400:
        has_controls = element.xpath(".//button|.//input") or _has_high_link_density(element)
        is_section = element.xpath("h2|h3|h4") or not has_controls
        return None if is_section and _is_in_content(element) else "banner or widget"
    return _classify_duplicate(element, prose_count)


def _is_accordion_title(button: HtmlElement, names: str) -> bool:
    return button.getnext() is not None and bool(re.search(r"accordion|collaps|question", names))


def _classify_duplicate(element: HtmlElement, prose_count: int) -> str | None:
    """Detect the second copy that a responsive page holds for another screen width."""
    previous = element.getprevious()
    if prose_count and previous is not None and previous.get("class") != element.get("class"):
        return "duplicate" if extract_text(previous).split() == extract_text(element).split() else None
    return None


def _find_cookie_banners(root: HtmlElement, prose: WordCounts) -> Iterator[HtmlElement]:
    """Yield each short text about cookies that has a consent button and is outside the content."""
    for button in root.xpath("//button|//a[@role='button' or not(@href) or @href='#']"):
        if _CONSENT_BUTTON.match(button.text_content()):
            for box in button.iterancestors():
                is_policy = prose[box] > _MAX_BOILERPLATE_RATIO * prose[root] or _is_in_content(box)
                if is_policy or count_words(box) > 150 or box.xpath("self::p|self::li|self::td"):
                    break
                if "cookie" in box.text_content().lower() and count_words(box) > _MIN_PROSE_WORDS:
                    # A wrapper that adds only a few words adds the banner's title.
                    limit = count_words(box) + 3
                    yield [box, *(outer for outer in box.iterancestors() if count_words(outer) <= limit)][-1]
                    break


def _find_peripheral_elements(root: HtmlElement) -> Iterator[HtmlElement]:
    """Descend through the wrappers of the policy, and yield their siblings that are not policy text."""
    prose, wrapper = _count_prose_words(root), root
    while len(wrapper):
        inner = max(wrapper, key=prose.__getitem__)
        is_content = inner.tag in ("p", "ul", "ol", "table", "section") and not inner.xpath(".//h1")
        if is_content or prose[inner] <= 0.8 * prose[wrapper]:
            return
        is_main = inner.tag == "main" or inner.get("role") == "main"
        for sibling in wrapper:
            if sibling is inner or sibling.xpath("descendant-or-self::h1") or is_inside_line(sibling):
                continue
            text = extract_text(sibling).strip()
            is_statement = prose[sibling] or re.search(
                r"(?i)\b(we|updated|effective)\b|^(\S+ ){0,3}privacy", text
            )
            is_text = sibling.tag in ("p", *HEADING_TAGS) or sibling.xpath("descendant-or-self::table")
            has_menu = is_main or any(_MENU.search(get_class_words(element)) for element in sibling.iter())
            is_navigation = (_has_high_link_density(sibling) and not prose[sibling]) or (
                has_menu and not is_statement
            )
            if is_navigation and (is_main or not is_text):
                yield sibling
        wrapper = inner
