"""Checks for authors of answer selectors. Subclass it in a test file, set `name`, and run pytest:

class TestMySelector(AnswerSelectorConformance):
    name = "my-selector"
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import pytest

from qgkit.api.answer_selectors import AnswerCandidate, AnswerQuery, AnswerSelector
from qgkit.registry import create_plugin

_QUERY = AnswerQuery("How long do you keep server logs?", "team")
_SENTENCES = (
    "Our office is closed on public holidays.",
    "We keep server logs for 30 days.",
    "You can choose a profile picture.",
)


def _score_texts(selector: AnswerSelector, texts: Sequence[str]) -> dict[int, float]:
    return selector.select_answers([_QUERY], [AnswerCandidate(text, "", text) for text in texts])[0]


def _select_indices(selector: AnswerSelector, texts: Sequence[str]) -> list[int]:
    probabilities = _score_texts(selector, texts)
    return [index for index in probabilities if probabilities[index] >= selector.get_threshold(_QUERY)]


class AnswerSelectorConformance:
    name: ClassVar[str]
    options: ClassVar[Mapping[str, Any]] = {}

    @pytest.fixture
    def selector(self) -> AnswerSelector:
        return create_plugin("answer_selector", self.name, self.options)

    def test_select_answers_finds_the_answer_in_consecutive_policies(self, selector: AnswerSelector) -> None:
        assert _select_indices(selector, _SENTENCES) == [1]
        assert _select_indices(selector, _SENTENCES[1:]) == [0]

    def test_select_answers_abstains_when_no_candidate_is_relevant(self, selector: AnswerSelector) -> None:
        assert _select_indices(selector, _SENTENCES[::2]) == []

    def test_select_answers_returns_valid_indices_and_probabilities(self, selector: AnswerSelector) -> None:
        texts = [*_SENTENCES, _SENTENCES[1], "İ ﬁ 🙂 " * 200, "?"]
        probabilities = _score_texts(selector, texts)
        assert set(probabilities) <= set(range(len(texts)))
        assert all(0 <= probability <= 1 for probability in probabilities.values())
