"""The result of reading a policy document."""

import re

import attrs

BULLET = "• "  # starts each line of a passage that is a list item
INDENT = "  "  # before the bullet, once for each level of nesting
LINE = re.compile(rf"^((?:{INDENT})*{BULLET})?(.+)$", re.M)  # groups: bullet prefix, text
HEADING_SEPARATOR = " › "
LINK_SCHEMES = ("http", "https", "mailto", "tel")
ALLOWED_URL = re.compile(rf"(?!https?:(?!//.))(?:{'|'.join(LINK_SCHEMES)}):[^\x00-\x1f]+", re.I)
LIST_INTRODUCTION = re.compile(r"[^.!?]$|\b(following|below|follows|these)\b", re.I)


@attrs.frozen
class Link:
    """`text[start:end]` of a passage links to `url`, whose scheme is one of `LINK_SCHEMES`."""

    start: int
    end: int
    url: str


@attrs.frozen
class Footnote:
    """A note cited at character `offset` of a passage. Its `label` is not part of the passage's text."""

    offset: int
    label: str
    text: str
    links: tuple[Link, ...] = ()  # into this note's `text`


@attrs.frozen
class PolicyPassage:
    """A paragraph, a list with its lead-in, or a table row."""

    text: str
    heading: str = ""  # the enclosing headings, outermost first
    row: bool = False  # a table row has one cell per line, and is quoted only in full
    links: tuple[Link, ...] = ()
    footnotes: tuple[Footnote, ...] = ()

    @property
    def headings(self) -> list[str]:
        return self.heading.split(HEADING_SEPARATOR)


@attrs.frozen
class Omission:
    """Text of the document that is in no passage."""

    text: str
    reason: str


@attrs.frozen
class Policy:
    title: str
    passages: tuple[PolicyPassage, ...]
    effective_date: str | None = None  # verbatim, as in "Last updated 3 May 2026"
    omissions: tuple[Omission, ...] = ()
