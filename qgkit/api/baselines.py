"""The training data and base class of every model, and the protocol for models without gradients."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import attrs

from qgkit.api.vocabulary import Source
from qgkit.data.passages import Passage, Question
from qgkit.errors import QgkitError


@attrs.frozen
class TrainingData:
    passages: Sequence[Passage]  # preprocessed; each text is the whole rendered prompt
    labels: Sequence[str] = ()  # the tagger's labels; empty unless tags are model input
    pretokenized: bool = False  # whether words are split on whitespace only

    @property
    def questions(self) -> list[str]:
        return [reference.text for passage in self.passages for reference in passage.references]

    def require_questions(self) -> None:
        """Raise unless there are questions. Call it in `build` if the model's outputs come from them."""
        if not any(passage.references for passage in self.passages):
            raise QgkitError(
                "model.name: this model is built from training questions, and the data has none. Add them, "
                "set model.init_from_run, or choose a pretrained generator such as 't5'."
            )


class Model(ABC):
    @classmethod
    @abstractmethod
    def build(cls, options: Any, data: TrainingData) -> Self:
        """Return a baseline fitted to `data`, or an initialized seq2seq model."""

    @abstractmethod
    def save(self, directory: Path) -> None:
        """Write all state to `directory`, without pickles: loading a run must never execute code."""

    @classmethod
    @abstractmethod
    def load(cls, options: Any, directory: Path) -> Self: ...


class Baseline(Model):
    @abstractmethod
    def propose(self, sources: Sequence[Source]) -> list[list[Question]]:
        """Return candidates for each source, with scores that sum to at most 1, for filtering and ranking."""
