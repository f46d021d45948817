"""The block structure that every reader produces, and the typographic conventions that formats share."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Literal, NamedTuple

lazy from mammoth.docx.dingbats import dingbats

from qgkit.documents.annotated_text import slice_text
from qgkit.documents.policy import Omission

# Levels 1 to 6 are explicit headings. Headings inferred from typography rank below them.
NUMBERED_LEVEL, INFERRED_LEVEL, TERM_LEVEL = 7, 12, 13

BULLET_CHARACTERS = "•◦▪▫■◼●⚫○‣⁃∙❖❑➢➤⮚►\uf0b7\uf0a7"
_COUNTER = r"(?:\d{1,3}|[a-z]|[ivx]{2,5})"
ENUMERATOR = re.compile(rf"\((?i:{_COUNTER})\)|{_COUNTER}[.)]\s|[A-Z]\)\s")
_BULLET = re.compile(rf"[{BULLET_CHARACTERS}]\s*(?=\S)|[-–−*+·o]\s+(?=\S)")
_SECTION_NUMBER = re.compile(r"(\d{1,2}(?:\.\d{1,2})*)[.)]?\s|[IVX]+\.\s")
_STATEMENT = re.compile(
    r"(yes|no|never|none)\W*$|(we|you) (?!.*[?:]$)|(?!(who|what|where|when|why|how|which|if)\b)"
    r"((?!(we|you|that|which|how|when|where|what)\b)[^\s\d]+ ){1,4}"
    r"(is|are|does|will|shall|never|cannot|may not)\b(?!.*[?:]$)",
    re.I,
)
_INVISIBLE = re.compile(
    "\x1b\\[[\\d;]*m|[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\xad\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff\ufffe]"
)
# Ligatures, and the symbols of dingbat fonts that few other fonts have.
_EQUIVALENTS = str.maketrans(
    {"ﬀ": "ff", "ﬁ": "fi", "ﬂ": "fl", "ﬃ": "ffi", "ﬄ": "ffl"} | dict(zip("🗸🗶🗴🗙🗹🗷🞎🞏", "✓✗✗✗☑☒☐☐", strict=True))
)
_SYMBOL_FONT = re.compile(r"(wingdings|webdings|\bsymbol(?=mt|$)) ?([23]?)", re.I)
_ROMAN_DIGITS = ("", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix")


class Block(NamedTuple):
    """A heading with empty `text` ends the sections of its `level`. No sentence continues across a break."""

    kind: Literal["heading", "paragraph", "item", "row", "break"]
    text: str  # possibly an `AnnotatedText`
    level: int = 0  # a heading's rank, or an item's nesting depth
    is_anchor_link: bool = False  # whether all of `text` links to a location in the same document
    is_tabular: bool = False  # whether an item is a row of a small table


class ParsedDocument(NamedTuple):
    blocks: list[Block]
    metadata_title: str = ""
    omissions: Sequence[Omission] = ()


def remove_invisible_characters(text: str) -> str:
    """Remove control characters, terminal color codes, soft hyphens and zero-width characters."""
    return _INVISIBLE.sub("", text)


def normalize_characters(text: str) -> str:
    """Remove invisible characters, compose accents, and replace each whitespace run with one space."""
    visible = unicodedata.normalize("NFC", remove_invisible_characters(text)).translate(_EQUIVALENTS)
    return re.sub(r"\s+", " ", visible)


def normalize_text(text: str) -> str:
    return normalize_characters(text).strip()


def decode_symbol_font(text: str, font_name: str) -> str:
    """Return the Unicode for `text` in a dingbat font, where "ü" is displayed as a check mark."""
    if not (match := _SYMBOL_FONT.search(font_name)):
        return text
    family = f"{match[1].title()} {match[2]}".strip()
    encoded = "[\uf021-\uf0ff]" if family == "Symbol" else "[!-~¡-ÿ\uf021-\uf0ff]"
    return re.sub(encoded, lambda code: chr(dingbats.get((family, ord(code[0]) % 256), ord(code[0]))), text)


def format_counter(number: int, style: str) -> str:
    """Format a list counter. `style` is a value of HTML's `type` attribute: 1, a, A, i or I."""
    if style in ("a", "A") and number > 0:
        repeat_count, index = divmod(number - 1, 26)
        return chr(ord(style) + index) * min(repeat_count + 1, 9)
    if style in ("i", "I") and 0 < number < 90:
        tens = _ROMAN_DIGITS[number // 10].replace("v", "l").replace("i", "x")
        numeral = tens + _ROMAN_DIGITS[number % 10]
        return numeral.upper() if style == "I" else numeral
    return str(number)


def has_list_marker(text: str) -> bool:
    return bool(_BULLET.match(text) or ENUMERATOR.match(text))


def strip_bullet(text: str) -> str:
    return slice_text(text, bullet.end()) if (bullet := _BULLET.match(text)) else text


def is_heading_candidate(text: str) -> bool:
    words = text.split()
    is_sentence = _STATEMENT.match(text) or (text.endswith((".", "!")) and len(words) > 4)
    has_contact_or_date = re.search(r"@|://|: \S*\d|\b(19|20)\d\d$", text)
    return (
        0 < len(words) <= 16
        and text[0].isalnum()
        and not (text[0].islower() or is_sentence or has_contact_or_date or text.endswith((",", ";")))
        and not (text.endswith(":") and (len(words) > 5 or re.search(r"\b(we|not|never)\b", text, re.I)))
    )


def classify_line(text: str, is_prominent: bool = False) -> Block:
    """Return `text` as a heading, an item or a paragraph. `is_prominent` means bold or a similar style."""
    if (is_prominent or text.isupper()) and is_heading_candidate(text):
        if number := _SECTION_NUMBER.match(text):
            return Block("heading", text, NUMBERED_LEVEL + min((number[1] or "").count("."), 3))
        return Block("heading", text, INFERRED_LEVEL - text.isupper())
    return Block("item" if has_list_marker(text) else "paragraph", text)
