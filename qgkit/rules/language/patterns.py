"""Word patterns: regular expressions that each match one whole word, with its case and without accents.

The checker matches them with the `regex` package. The automata use Antimirov's partial derivatives, in which
a state is a set of term sequences that the rest of the word may match.
"""

import unicodedata
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import NamedTuple

lazy import regex

from qgkit.errors import QgkitError
from qgkit.text.words import is_word_character

MAX_PATTERN_WORDS = 8
_MAX_PATTERN_LENGTH = 500
_MAX_REPETITIONS = 40
_TOKEN = (
    r"\((?:\?i?:|(?!\?))|[)|]|[*+?]|\{\d+(?:,\d*)?\}"
    r"|(?P<atom>\[\^?\]?(?:\\.|[^\]\\])*\]|\\[pP]\{\w+\}|\\[dDwWS]|\\\W|[^\\(\[{^$])"
)
_QUANTIFIERS: dict[str, tuple[int, int | None]] = {"*": (0, None), "+": (1, None), "?": (0, 1)}


class Group(NamedTuple):
    alternatives: tuple[Terms, ...]
    min_count: int = 1
    max_count: int | None = 1


type Terms = tuple[str | Group, ...]  # a `str` is a regular expression for one character
type PatternState = frozenset[Terms]


def split_pattern(text: str) -> tuple[str, ...]:
    """Return the validated regular expression of each word of `text`, which separates them by spaces."""
    parts = tuple(_remove_accents(text).split())
    if not 0 < len(parts) <= MAX_PATTERN_WORDS or len(text) > _MAX_PATTERN_LENGTH:
        raise QgkitError(
            f"a pattern has 1 to {MAX_PATTERN_WORDS} words, and at most {_MAX_PATTERN_LENGTH} characters."
        )
    for part in parts:
        terms = parse_pattern(part)
        is_separator = (isinstance(term, str) and regex.fullmatch(r"\\\W|[^\w.]|_", term) for term in terms)
        if terms == ("-",) or (len(terms) > 1 and any(is_separator)):
            raise QgkitError(
                f'the pattern "{part}" can match no word: a hyphen separates words, and other punctuation is '
                r'a word by itself. Put spaces between words, as in pattern("\d+ \. \d+").'
            )
    return parts


@cache
def parse_pattern(pattern: str) -> Terms:
    try:
        regex.compile(pattern)
    except (regex.error, RecursionError) as error:
        raise QgkitError(f'the pattern "{pattern}" is not a regular expression: {error}.') from None
    stack: list[list[list[str | Group]]] = [[[]]]  # the alternatives of each open group
    flags, offset = [""], 0
    while offset < len(pattern):
        match = regex.match(_TOKEN, pattern, pos=offset)
        if not match or (not match["atom"] and regex.match(r"[*+?}][*+?]", pattern, pos=match.end() - 1)):
            raise QgkitError(
                f'the pattern "{pattern}" has unsupported syntax at "{pattern[offset:][:8]}". It always '
                "matches a whole word, and may use character classes, groups, |, (?i:...) and greedy repeats."
            )
        token, offset, terms = match[0], match.end(), stack[-1][-1]
        if match["atom"]:
            terms.append(flags[-1] + token)
        elif token[0] == "(":
            stack.append([[]])
            flags.append("(?i)" if "i" in token else flags[-1])
        elif token == "|":
            stack[-1].append([])
        elif token == ")":
            group, _ = Group(tuple(map(tuple, stack.pop()))), flags.pop()
            stack[-1][-1].append(group)
        else:
            terms.append(Group(((terms.pop(),),), *_parse_quantifier(token)))
    return tuple(stack[0][0]) if len(stack[0]) == 1 else (Group(tuple(map(tuple, stack[0]))),)


def _parse_quantifier(token: str) -> tuple[int, int | None]:
    if token in _QUANTIFIERS:
        return _QUANTIFIERS[token]
    bounds = token[1:-1].split(",")
    if any(int(bound) > _MAX_REPETITIONS for bound in bounds if bound):
        raise QgkitError(f"a pattern repeats a part at most {_MAX_REPETITIONS} times, not {token}.")
    return int(bounds[0]), int(bounds[-1]) if bounds[-1] else None


def _remove_accents(text: str) -> str:
    if text.isascii():
        return text
    return "".join(part for part in unicodedata.normalize("NFD", text) if not unicodedata.combining(part))


@lru_cache(1 << 16)
def match_word(pattern: str, cased_word: str) -> bool:
    return bool(regex.fullmatch(pattern, _remove_accents(cased_word)))


@lru_cache(1 << 16)
def can_match_word(pattern: str, folded_word: str) -> bool:
    """Return whether `pattern` matches `folded_word` in some combination of upper and lower case."""
    state = frozenset({parse_pattern(pattern)})
    for character in folded_word:
        state = advance_pattern(state, character) | advance_pattern(state, character.upper()[0])
    return is_pattern_complete(state)


def list_literal_words(pattern: str) -> list[str] | None:
    """Return the words that `pattern` matches, if it is a punctuation mark or has the form (?i:a|b)."""
    if match := regex.fullmatch(r"\(\?i:([a-z]+(?:\|[a-z]+)*)\)", pattern):
        return match[1].split("|")
    is_literal = regex.fullmatch(r"\\[^\w\s]|[^\w.]", pattern) and not is_word_character(pattern[-1])
    return [pattern[-1]] if is_literal else None


@lru_cache(1 << 16)
def advance_pattern(state: PatternState, character: str) -> PatternState:
    for base in _remove_accents(character):
        state = frozenset(rest for terms in state for rest in _iterate_derivatives(terms, base))
    return state


def is_pattern_complete(state: PatternState) -> bool:
    return any(all(map(_is_nullable, terms)) for terms in state)


def _is_nullable(term: str | Group) -> bool:
    return isinstance(term, Group) and (
        not term.min_count or is_pattern_complete(frozenset(term.alternatives))
    )


def _iterate_derivatives(terms: Terms, character: str) -> Iterator[Terms]:
    for index, term in enumerate(terms):
        rest = terms[index + 1 :]
        if isinstance(term, str):
            if regex.fullmatch(term, character):
                yield rest
        elif term.max_count != 0:
            if term.max_count != 1:
                max_count = term.max_count and term.max_count - 1
                rest = (Group(term.alternatives, max(term.min_count - 1, 0), max_count), *rest)
            for alternative in term.alternatives:
                yield from (head + rest for head in _iterate_derivatives(alternative, character))
        if not _is_nullable(term):
            return
