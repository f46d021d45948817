"""Word segmentation and normalization, shared by rules, taggers and lexicons.

Each character is folded without context, so reading a text token by token gives the same words as reading it
whole. Equivalences that need context are handled on the phrase side, by `expand_canonical_equivalents`.
"""

import re
from collections.abc import Iterable
from functools import cache
from itertools import groupby, islice, permutations, product
from typing import Literal, NamedTuple
lazy import unicodedata

MAX_EQUIVALENT_SPELLINGS = 256

_REPLACEMENTS = {"’": "'", "ʼ": "'", "´": "'", "‐": " ", "-": " ", "\u2800": " "}
# These patterns match Unicode character names.
_IGNORABLE = re.compile(
    "VARIATION SELECTOR|GRAPHEME JOINER|^(HALFWIDTH )?HANGUL .*FILLER|KHMER VOWEL INHERENT"
)
_UNSPACED_SCRIPT = re.compile("CJK|IDEOGRAPHIC|HIRAGANA|KATAKANA|^(THAI|LAO|KHMER|MYANMAR) ")
_SPACE_BEFORE_KANA_MARK = re.compile(" (?=[\u3099\u309a])")
_REPEATED_SPACES = re.compile("  +")


class Word(NamedTuple):
    text: str  # folded
    start: int  # offsets into the original text
    end: int


@cache
def fold_character(character: str) -> str:
    """Return the normalized form of `character`, with a space at each word boundary that it implies."""
    name, decomposition = unicodedata.name(character, ""), unicodedata.decomposition(character)
    is_control = unicodedata.category(character) in ("Cc", "Cf") and not character.isspace()
    if is_control or _IGNORABLE.search(name):
        return ""
    # Kana stay composed: as a separate word, a voicing mark would let カート match inside カード.
    form: Literal["NFKC", "NFKD"] = "NFKC" if _UNSPACED_SCRIPT.search(name) else "NFKD"
    parts = unicodedata.normalize(form, _REPLACEMENTS.get(character, character)).casefold()
    folded = "".join(_pad_character(_REPLACEMENTS.get(part, part)) for part in parts)
    # ™ and ¹ normalize to letters and digits, which must not extend the previous word. The ₂ of CO₂ does.
    is_attached = is_word_character(character) or decomposition.startswith("<sub>")
    return folded if is_attached and not decomposition.startswith("<super>") else f" {folded} "


def _pad_character(character: str) -> str:
    """Surround `character` with spaces if it is a word by itself."""
    if is_word_character(character) and not _UNSPACED_SCRIPT.search(unicodedata.name(character, "")):
        return character
    return " " if character.isspace() else f" {character} "


@cache
def is_word_character(folded: str) -> bool:
    """Return whether `folded` is a letter, a combining mark or a digit."""
    category = unicodedata.category(folded)
    return category[0] in "LM" or category == "Nd"


class _FoldingTable(dict[int, str]):
    """A `str.translate` table of `fold_character`, filled on demand."""

    def __init__(self, keeps_case: bool) -> None:
        self._keeps_case = keeps_case

    def __missing__(self, code_point: int) -> str:
        folded = _REPEATED_SPACES.sub(" ", fold_character(chr(code_point)))
        if self._keeps_case and chr(code_point).istitle():
            folded = "".join(part.upper() if part.upper().casefold() == part else part for part in folded)
        return self.setdefault(code_point, folded)


_FOLDING_TABLE, _CASED_TABLE = _FoldingTable(keeps_case=False), _FoldingTable(keeps_case=True)


def split_words(text: str) -> list[str]:
    return text.translate(_FOLDING_TABLE).split()


def split_cased_words(text: str) -> list[str]:
    """Return the words of `split_words`, in upper case where `text` is."""
    return text.translate(_CASED_TABLE).split()


def normalize_phrase(text: str) -> str:
    """Return the words of `text`, joined by single spaces."""
    return " ".join(split_words(text))


def mark_word_boundaries(text: str, keep_case: bool = False) -> str:
    """Return folded `text` with one space at each word boundary, including a leading or trailing one."""
    return _REPEATED_SPACES.sub(" ", text.translate(_CASED_TABLE if keep_case else _FOLDING_TABLE))


def locate_words(text: str) -> list[Word]:
    """Return the words of `split_words`, each with its offsets in `text`."""
    words: list[Word] = []
    word, start, end = "", 0, 0
    for offset, character in enumerate(text + " "):
        for part in _FOLDING_TABLE[ord(character)]:
            if part != " ":
                if not word:
                    start = offset
                word, end = word + part, offset + 1
            elif word:
                words.append(Word(word, start, end))
                word = ""
    return words


def expand_canonical_equivalents(phrases: Iterable[str]) -> set[str]:
    """Return the normalized `phrases` with their other canonically equivalent orders of combining marks."""
    expanded = set(phrases)
    for phrase in [phrase for phrase in expanded if not phrase.isascii()]:
        decomposed = unicodedata.normalize("NFD", _SPACE_BEFORE_KANA_MARK.sub("", phrase))
        runs = groupby(decomposed, key=lambda character: unicodedata.combining(character) > 0)
        orders = [_list_mark_orders("".join(run)) if is_mark else ["".join(run)] for is_mark, run in runs]
        spellings = map("".join, islice(product(*orders), MAX_EQUIVALENT_SPELLINGS))
        expanded.update(map(normalize_phrase, [unicodedata.normalize("NFC", decomposed), *spellings]))
    return expanded


def _list_mark_orders(marks: str) -> list[str]:
    orders = dict.fromkeys(map("".join, islice(permutations(marks), MAX_EQUIVALENT_SPELLINGS)))
    return [order for order in orders if unicodedata.normalize("NFD", order) == marks]
