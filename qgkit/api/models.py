"""The protocol for trainable models. Training, rules and every search work for any class that follows it."""

from abc import abstractmethod
from pathlib import Path
from typing import Any, Self

from safetensors.torch import load_model, save_model
from torch import Tensor, nn

from qgkit.api.baselines import Model, TrainingData
from qgkit.api.batch import Batch, Sources
from qgkit.api.vocabulary import Vocabulary
from qgkit.api.word_options import WordOptions
from qgkit.api.word_vocabulary import WordPassages, WordQuestions, Words, WordVocabulary
from qgkit.errors import QgkitError

WEIGHTS_FILE = "model.safetensors"


class Seq2Seq(nn.Module, Model):
    """While decoding, a state holds R rows, each one partial question. Rows stay in passage order."""

    vocabulary: Vocabulary

    @abstractmethod
    def forward(self, batch: Batch) -> Tensor:
        """Teacher-forced logits for `batch.targets`, flat: (N, V)."""

    @abstractmethod
    def start(self, sources: Sources) -> Any:
        """Encode the passages, and return a state with one row for each."""

    @abstractmethod
    def step(self, state: Any, tokens: Tensor) -> tuple[Tensor, Any]:
        """Feed each row one token (R,). Return the next token's logits (R, V), and the new state."""

    @abstractmethod
    def select(self, state: Any, rows: Tensor) -> Any:
        """The state whose row k is `rows[k]` of this one. Rows may repeat or be dropped."""

    def attended(self, state: Any) -> Tensor | None:
        """Each row's most attended source position (R,), if that word should replace an unknown one."""
        return None

    @property
    def copies_words(self) -> bool:
        return type(self).attended is not Seq2Seq.attended

    def allocate_state(self, state: Any, rows_per_passage: int, max_tokens: int) -> Any:
        """Return a state of fixed shapes, with each row of `state` repeated and room for `max_tokens` steps.

        A model that defines this runs as CUDA graphs. Its `step` and `select` on the returned state, and its
        `forward` on a padded batch, must then read no tensor's value on the host. `select` only permutes or
        repeats rows within a passage. No method may modify the state that `start` returned.
        """
        raise NotImplementedError

    @property
    def supports_static_shapes(self) -> bool:
        return type(self).allocate_state is not Seq2Seq.allocate_state

    @property
    def supports_int8(self) -> bool:
        return False

    @property
    def prefers_int8(self) -> bool:
        """Whether int8 preserves this model's quality, so that `decode.precision = "auto"` may select it."""
        return False

    def optimize_for_inference(self, use_int8: bool = False) -> None:
        """Called once, on a CPU, before a stored model decodes. It is not trained or saved afterwards."""

    def enable_gradient_checkpointing(self) -> None:
        raise QgkitError("train.gradient_checkpointing: this model does not support it. Remove the key.")


class WordModel(Seq2Seq):
    """A model over a word vocabulary. Building, saving and loading are done for it."""

    vocabulary: WordVocabulary

    def __init__(self, options: Any, vocabulary: WordVocabulary) -> None:
        super().__init__()
        self.vocabulary = vocabulary

    @classmethod
    def build(cls, options: WordOptions, data: TrainingData) -> Self:
        texts = (passage.text for passage in data.passages)
        source = Words.count(texts, data.pretokenized, options.min_passage_count, options.max_passage_words)
        target = Words.count(
            data.questions, data.pretokenized, options.min_question_count, options.max_question_words
        )
        passages = WordPassages(source, list(data.labels), options.max_source_tokens)
        return cls(options, WordVocabulary(passages, WordQuestions(target)))

    def save(self, directory: Path) -> None:
        self.vocabulary.save(directory)
        save_model(self, str(directory / WEIGHTS_FILE))

    @classmethod
    def load(cls, options: WordOptions, directory: Path) -> Self:
        model = cls(options, WordVocabulary.load(directory, options.max_source_tokens))
        load_model(model, directory / WEIGHTS_FILE)
        return model
