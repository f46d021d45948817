"""Scores whether a passage answers a question, with an answer selector as the judge."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

from rapidfuzz.distance import LCSseq

from qgkit.api.answer_selectors import AnswerCandidate, AnswerQuery, AnswerSelector
from qgkit.fields import FieldValue, RowLike, create_row
from qgkit.registry import DEFAULT_ANSWER_SELECTOR, create_plugin
from qgkit.text.sentences import find_sentence_spans, split_into_windows
from qgkit.text.stemming import stem_word
from qgkit.text.words import split_words

# A selector's probabilities are calibrated on a policy's best sentences, so unrelated text gets about 0.25.
# Raising the odds, relative to its threshold, to this power maps that to 0.03 and the threshold to 0.5.
_ODDS_EXPONENT = 3
_MAX_WINDOW_WORDS = 100  # the local selector's judge truncates at 110
_MIN_COPIED_FRACTION = 0.7  # of a question's words, in the passage's order

_QUESTION_WORDS = frozenset(["who", "whom", "whose", "what", "when", "where", "why", "how", "which"])
_AUXILIARIES = frozenset(
    split_words(
        "am is are was were do does did has have had can could will would shall should may might must"
    )
)
_ANAPHORS = frozenset(split_words("he she it they him her them his its their this that these those"))
_STOP_WORDS = (_AUXILIARIES | _ANAPHORS).union(
    split_words("a an the and or but of to in on at by for from with as be been so because not yes no s"),
    split_words("we you i our your my me us"),
)


class _SegmentedPassage(NamedTuple):
    sentences: list[str]
    sentence_words: list[list[str]]
    windows: list[str]


class AnswerabilityScorer:
    """The selector's models load on first use. The copy check and the stop words are English."""

    def __init__(
        self, selector: str = DEFAULT_ANSWER_SELECTOR, selector_options: Mapping[str, Any] | None = None
    ) -> None:
        defaults = {"size": "small"} if selector == DEFAULT_ANSWER_SELECTOR else {}
        self.selector_options = {**defaults, **(selector_options or {})}
        self._selector: AnswerSelector = create_plugin("answer_selector", selector, self.selector_options)

    def score_questions(self, row: RowLike, questions: Sequence[str]) -> list[float]:
        """Return, in [0, 1], how well the passage answers each question, with the row's `answer` if any."""
        row = create_row(row)
        passage = _segment_passage(row.passage)
        answer_stems = _extract_content_stems(row.fields.get("answer", ""))
        # A question that contains the answer asks for something else.
        weights = {
            question: 0 if _is_copied(question, passage) else 1 - _compute_coverage(answer_stems, question)
            for question in questions
        }
        evidence, answer_weight = passage.windows, 1.0
        if answer_stems:
            evidence = _find_answer_evidence(answer_stems, passage)
            # An answer that the passage does not contain may be implied by it, which cannot be verified.
            answer_weight = (1 + _compute_coverage(answer_stems, row.passage)) / 2
        judged = [question for question, weight in weights.items() if weight]
        probabilities = dict(zip(judged, self._judge_questions(judged, evidence), strict=True))
        return [answer_weight * weights[question] * probabilities.get(question, 0) for question in questions]

    def compute_probabilities(self, passage: str, questions: Sequence[str]) -> list[float]:
        """Return the judge's probability that `passage` answers each question, without any discount."""
        return self._judge_questions(questions, _segment_passage(passage).windows)

    def _judge_questions(self, questions: Sequence[str], texts: Sequence[str]) -> list[float]:
        if not questions or not texts:
            return [0.0] * len(questions)
        queries = [AnswerQuery(question, "team") for question in questions]
        selections = self._selector.select_answers(queries, [AnswerCandidate(text) for text in texts])
        return [
            _rescale_probability(max(selection.values(), default=0.0), self._selector.get_threshold(query))
            for query, selection in zip(queries, selections, strict=True)
        ]


def _rescale_probability(probability: float, threshold: float) -> float:
    positive = (probability * (1 - threshold)) ** _ODDS_EXPONENT
    negative = ((1 - probability) * threshold) ** _ODDS_EXPONENT
    return positive / (positive + negative) if positive + negative else probability


@lru_cache(maxsize=1024)
def _segment_passage(text: str) -> _SegmentedPassage:
    sentences = [text[start:end] for start, end in find_sentence_spans(text)]
    return _SegmentedPassage(sentences, list(map(_extract_words, sentences)), _split_windows(text))


def _split_windows(text: str) -> list[str]:
    windows = split_into_windows(text, lambda window: len(window.split()) <= _MAX_WINDOW_WORDS)
    return list(filter(str.strip, windows))


def _extract_words(text: str) -> list[str]:
    return [word for word in split_words(text) if word[0].isalnum()]


def _extract_content_stems(value: FieldValue) -> set[str]:
    words = _extract_words(value if isinstance(value, str) else " ".join(value))
    return {stem_word(word) for word in words if word not in _STOP_WORDS}


def _compute_coverage(stems: set[str], text: str) -> float:
    return len(stems & _extract_content_stems(text)) / len(stems) if stems else 0.0


def _find_answer_evidence(answer_stems: set[str], passage: _SegmentedPassage) -> list[str]:
    """Return the sentences that contain most of the answer, with the previous one if they have a pronoun."""
    coverages = [_compute_coverage(answer_stems, sentence) for sentence in passage.sentences]
    if not (max_coverage := max(coverages, default=0)):
        return passage.windows
    evidence = []
    for index, coverage in enumerate(coverages):
        if coverage == max_coverage:
            start = index if _ANAPHORS.isdisjoint(passage.sentence_words[index]) else max(0, index - 1)
            evidence += _split_windows(" ".join(passage.sentences[start : index + 1]))
    return evidence


def _is_copied(question: str, passage: _SegmentedPassage) -> bool:
    """Return whether `question` is text from the passage, which a reranker would rate highest."""
    words = _extract_words(question)
    if not words:
        return True
    passage_words = [word for sentence in passage.sentence_words for word in sentence]
    # A question word inside a copied word pair is a relative pronoun.
    new_pairs = set(pairwise([*words, ""])).difference(pairwise(passage_words))
    if words[0] not in _AUXILIARIES and _QUESTION_WORDS.isdisjoint(
        [words[0], *(word for word, _ in new_pairs)]
    ):
        return LCSseq.similarity(words, passage_words) >= _MIN_COPIED_FRACTION * len(words)
    # A question may reuse a clause ("who had seven sons"), but not a sentence's start or a whole sentence.
    offset = 0
    for sentence in passage.sentence_words:
        if passage_words[offset : offset + len(words)] == words:
            return True
        offset += len(sentence)
        if LCSseq.similarity(words, sentence) == len(sentence) >= _MIN_COPIED_FRACTION * len(words):
            return True
    return False
