"""The questions that readers bring to any policy. `standard.toml` lists them and explains each key."""

import re
import tomllib
from collections.abc import Iterable
from functools import cache, lru_cache
from importlib.resources import files

import attrs

from qgkit.options import structure_options
from qgkit.text.discourse import NEGATION
from qgkit.text.stemming import stem_word
from qgkit.text.words import split_words

_TERM_GAP = r"(?: \w+){0,12} "


@attrs.frozen
class StandardQuestion:
    question: str
    topic: str
    heading: str
    example_answers: tuple[str, ...]
    required_terms: tuple[tuple[str, ...], ...]
    excluded_terms: tuple[str, ...] = ()
    decisive_terms: tuple[str, ...] = ()
    high_risk: bool = False
    essential: bool = False
    broad: bool = False
    regional: bool = False

    def matches_topic(self, sentence: str, context: str) -> bool:
        """The first list of `required_terms` must match `sentence`; the others may match its `context`."""
        sentence_terms, *context_terms = self.required_terms
        return (
            contains_term(sentence, sentence_terms)
            and all(contains_term(context, terms) for terms in context_terms)
            and (bool(NEGATION.search(sentence)) or not contains_term(sentence, self.excluded_terms))
        )


@attrs.frozen
class _StandardQuestionFile:
    standard: tuple[StandardQuestion, ...]


@cache
def load_standard_questions() -> tuple[StandardQuestion, ...]:
    table = tomllib.loads(files("qgkit.faq.questions").joinpath("standard.toml").read_text())
    return structure_options(_StandardQuestionFile, table).standard


def contains_term(text: str, terms: Iterable[str]) -> bool:
    """Return whether `text` contains one of the words or phrases in `terms`, compared by stem."""
    return any(_compile_term(term).search(_stem_text(text)) for term in terms)


@cache
def _compile_term(term: str) -> re.Pattern[str]:
    pattern = _TERM_GAP.join(_stem_text(part).strip() for part in term.split("..."))
    return re.compile(f" {pattern} ")


@lru_cache(maxsize=1 << 14)
def _stem_text(text: str) -> str:
    """Return the stems of `text`, each between spaces, so that a substring test matches whole words."""
    return f" {' '.join(stem_word(word) for word in split_words(text) if word.isalnum())} "
