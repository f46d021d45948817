"""Text transformations for model input, for display and for scoring."""

import re
from collections.abc import Iterable
from typing import Literal

import attrs

from qgkit.data.passages import Passage
from qgkit.tagging import Tagger
from qgkit.text.words import split_words

Style = Literal["standard", "chapter-4", "chapter-5"]

# The two corrections that Lamba (2021) applies to PolicyQA.
_SPELLINGS = {"parities": "parties", "info": "information"}
# Not inside an address such as info@example.com or example.info.
_MISSPELLING = re.compile(rf"(?<![\w@])(?<!\w\.)(?a:{'|'.join(_SPELLINGS)})(?![\w@]|\.\w)", re.IGNORECASE)

# The spaces that a word-level tokenizer adds.
_TOKENIZER_SPACE = re.compile(
    r"""
      \ (?=[?,!;:)\]%”°]) | \ (?=\.(?!\w)) | (?<=[(\[$€£“])[ ]
    | (?<=\w)\ (?=['’]\ ?(?:s|t|d|m|re|ve|ll)\b) | (?<=\w\ ['’])\ (?=(?:s|t|d|m|re|ve|ll)\b)
    | (?<=\w)\ (?=[-/]\ \w) | (?<=\w\ [-/])\ (?=\w)
    | (?<=\d\ \.)\ (?=\d) | (?<=\d\ ,)\ (?=\d{3}\b)
    | (?<=\w\ \.)\ (?=(?:com|org|net|gov|edu)\b) | (?<=www\ \.)\  | (?<=\b[a-z]\ \.)\ (?=[a-z]\ \.)
    """,
    re.VERBOSE | re.IGNORECASE,
)
_PLURAL_POSSESSIVE = re.compile(r"^([^'’]*s) (?=['’] [^'’]*$)")
_QUOTED = re.compile(r'" ?([^"]*?) ?"')
_PRONOUN_I = re.compile(r"(?<!\S)i(?![\w@-]|\.\w)")
_FIRST_LETTER = re.compile(r"^(\W*)([^\W\d_])(?![A-Z])")


@attrs.frozen
class Preprocessor:
    """`standard` changes as little as it can. The chapters are the dissertation's (4.5.2 and 5.4.2)."""

    style: Style
    tagger: Tagger  # finds the entities that chapter 5 hyphenates
    fix_spelling: bool = False  # whether `standard` applies PolicyQA's spelling fixes; the chapters always do

    @property
    def pretokenized(self) -> bool:
        """Whether a word vocabulary should split on whitespace alone."""
        return self.style != "standard"

    def preprocess_passage(self, text: str) -> str:
        if self.style == "standard":
            return text
        text = _fix_spelling(text)
        # Entities are found before lower-casing, since a tagger may rely on capitals.
        return (self._join_entities(text, "-") if self.style == "chapter-5" else text).lower()

    def preprocess_question(self, text: str) -> str:
        text = self.preprocess_passage(_fix_spelling(text) if self.fix_spelling else text)
        return _split_question_mark(text) if self.style == "chapter-5" else text

    def format_question(self, text: str) -> str:
        """Format a generated question for display, preserving the words that hard rules were checked on."""
        formatted = _detokenize_text(text)
        if self.style == "chapter-5":
            formatted = self._join_entities(formatted, " ")
        formatted = _PRONOUN_I.sub("I", formatted)
        capitalized = _FIRST_LETTER.sub(lambda match: match[1] + match[2].title(), formatted)
        # Capitalizing some letters, such as the dotless ı, changes the word.
        return capitalized if split_words(capitalized) == split_words(formatted) else formatted

    def _join_entities(self, text: str, separator: str) -> str:
        """Put `separator` between the words of each two-word entity."""
        pieces, offset = [], 0
        for start, end, _ in self.tagger.mentions(text):
            if len(split_words(text[start:end])) == 2:
                pieces += [text[offset:start], re.sub(r"[\s‐-]+", separator, text[start:end])]
                offset = end
        return "".join(pieces) + text[offset:]


def is_policyqa(passages: Iterable[Passage]) -> bool:
    """Recognize PolicyQA under any file name, by its `|||`-separated types or its recurring typo."""
    references = (reference for passage in passages for reference in passage.references)
    return any("|||" in (item.type or "") or "third parities" in item.text.lower() for item in references)


def normalize_question(text: str, split_question_mark: bool = True, fix_spelling: bool = True) -> str:
    """Return the form in which outputs and references are scored.

    It detokenizes as `format_question` does, so that a tokenized reference can equal an output.
    """
    text = _detokenize_text(text)
    text = (_fix_spelling(text) if fix_spelling else text).lower().replace("’", "'")
    return _split_question_mark(text) if split_question_mark else text


def _fix_spelling(text: str) -> str:
    def correct_match(match: re.Match[str]) -> str:
        correction = _SPELLINGS[match[0].lower()]
        return correction.upper() if match[0].isupper() else match[0][0] + correction[1:]

    return _MISSPELLING.sub(correct_match, text)


def _split_question_mark(text: str) -> str:
    return " ".join(text.replace("?", " ? ").split())


def _detokenize_text(text: str) -> str:
    text = _QUOTED.sub(r'"\1"', _TOKENIZER_SPACE.sub("", " ".join(text.split())))
    return _PLURAL_POSSESSIVE.sub(r"\1", text)
