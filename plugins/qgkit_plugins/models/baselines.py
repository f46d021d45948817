"""Baselines without gradients, for comparison with trained models."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from qgkit.api import Question, TfidfIndex, read_text
from qgkit.api.baselines import Baseline, TrainingData
from qgkit.api.vocabulary import Source
from qgkit_plugins.models.options import RetrievalOptions

_MAX_CANDIDATES = 200


class _JsonStateBaseline(Baseline):
    """A baseline whose whole state is one JSON value."""

    def __init__(self, options: Any, state: Any) -> None:
        self.options, self.state = options, state

    def save(self, directory: Path) -> None:
        (directory / "questions.json").write_text(json.dumps(self.state))

    @classmethod
    def load(cls, options: Any, directory: Path) -> Self:
        return cls(options, json.loads(read_text(directory / "questions.json")))


class ConstantBaseline(_JsonStateBaseline):
    @classmethod
    def build(cls, options: Any, data: TrainingData) -> Self:
        data.require_questions()
        return cls(options, Counter(data.questions))

    def propose(self, sources: Sequence[Source]) -> list[list[Question]]:
        return [_normalize_votes(self.state)] * len(sources)


class RetrievalBaseline(_JsonStateBaseline):
    """Scores the questions of the nearest training passages, weighted by TF-IDF similarity."""

    def __init__(self, options: RetrievalOptions, state: dict[str, list[str]]) -> None:
        super().__init__(options, state)
        self._index = TfidfIndex(list(state))
        self._questions = list(state.values())

    @classmethod
    def build(cls, options: RetrievalOptions, data: TrainingData) -> Self:
        data.require_questions()
        questions_by_passage: dict[str, list[str]] = {}
        for passage in data.passages:  # preprocessing can make two passages equal
            questions_by_passage.setdefault(passage.text, []).extend(item.text for item in passage.references)
        return cls(options, questions_by_passage)

    def propose(self, sources: Sequence[Source]) -> list[list[Question]]:
        proposals = []
        for similarity in self._index.compute_similarities([source.text for source in sources]):
            votes: dict[str, float] = Counter()  # type: ignore[assignment]
            for neighbour in (-similarity).argsort(kind="stable")[: self.options.neighbours]:
                questions = self._questions[neighbour]
                for question in questions:
                    votes[question] += max(float(similarity[neighbour]), 1e-9) / len(questions)
            proposals.append(_normalize_votes(votes))
        return proposals


def _normalize_votes(votes: Mapping[str, float]) -> list[Question]:
    total = sum(votes.values())
    return [Question(text, count / total) for text, count in Counter(votes).most_common(_MAX_CANDIDATES)]
