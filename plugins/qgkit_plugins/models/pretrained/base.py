"""What the pretrained models share: loading, LoRA, saving, and a runner that does the arithmetic."""

from abc import abstractmethod
from pathlib import Path
from typing import Any, ClassVar, Self

from torch import Tensor

from qgkit.api.baselines import TrainingData
from qgkit.api.batch import Batch, Sources
from qgkit.api.hub import (
    iterate_configs,
    load_checkpoint,
    load_config,
    locate_pinned_checkpoint,
    pin_checkpoint,
    save_checkpoint,
)
from qgkit.api.models import Seq2Seq
from qgkit.api.vocabulary import Vocabulary
from qgkit_plugins.models.options import PretrainedOptions
from qgkit_plugins.models.pretrained.lora import CONFIG_FILE, LoraAdapter, read_base_checkpoint

_DROPOUT_KEYS = ("dropout", "dropout_rate", "hidden_dropout", "hidden_dropout_prob", "resid_pdrop")


class PretrainedModel(Seq2Seq):
    auto_class: ClassVar[Any]

    def __init__(self, options: PretrainedOptions, network: Any, tokenizer: Any) -> None:
        super().__init__()
        network.config.task_specific_params = {"qgkit": {"prefix": options.prefix}}
        self.network, self.tokenizer = network, tokenizer
        self.vocabulary = self._create_vocabulary(options)
        self._runner = self.create_runner(network)
        self._adapter: LoraAdapter | None = None

    @staticmethod
    @abstractmethod
    def create_runner(network: Any) -> Any:
        """Return an object with the tensor methods of `Seq2Seq`, for any network of this kind."""

    @abstractmethod
    def _create_vocabulary(self, options: PretrainedOptions) -> Vocabulary: ...

    @staticmethod
    @abstractmethod
    def _check_config(config: Any, checkpoint: str) -> None: ...

    @classmethod
    def build(cls, options: PretrainedOptions, data: TrainingData) -> Self:
        return cls._load_checkpoint(options, options.checkpoint)

    def save(self, directory: Path) -> None:
        if self._adapter:
            self._adapter.save_weights(directory)
        else:
            save_checkpoint(self.network, self.tokenizer, directory)

    @classmethod
    def load(cls, options: PretrainedOptions, directory: Path) -> Self:
        if not (directory / CONFIG_FILE).exists():
            return cls._load_checkpoint(options, str(directory))
        base = read_base_checkpoint(directory, options.lora_rank)
        model = cls(options, *cls._load_network(options, locate_pinned_checkpoint(base)))
        model._adapter = LoraAdapter(model.network, options.lora_rank or 0, base)
        model._adapter.load_weights(directory)
        return model

    @classmethod
    def _load_checkpoint(cls, options: PretrainedOptions, checkpoint: str) -> Self:
        model = cls(options, *cls._load_network(options, checkpoint))
        if options.lora_rank:
            model._adapter = LoraAdapter(model.network, options.lora_rank, pin_checkpoint(checkpoint))
        return model

    @classmethod
    def _load_network(cls, options: PretrainedOptions, checkpoint: str) -> tuple[Any, Any]:
        cls._check_config(config := load_config(checkpoint), checkpoint)
        if options.dropout is not None:
            for part in iterate_configs(config):
                part.update({key: options.dropout for key in _DROPOUT_KEYS if hasattr(part, key)})
        network, tokenizer = load_checkpoint(cls.auto_class, checkpoint, config=config)
        return network, tokenizer

    @property
    def supports_int8(self) -> bool:
        """transformers' own code for another architecture may read a linear layer's weight."""
        return self._runner.supports_static_shapes

    def optimize_for_inference(self, use_int8: bool = False) -> None:
        if self._adapter:
            self._adapter.merge_weights()
            self._adapter = None
        if self.supports_int8:
            self._runner.optimize_weights(use_int8)

    def enable_gradient_checkpointing(self) -> None:
        self._runner.enable_checkpointing()

    def forward(self, batch: Batch) -> Tensor:
        return self._runner.forward(batch)

    def start(self, sources: Sources) -> Any:
        return self._runner.start(sources)

    def step(self, state: Any, tokens: Tensor) -> tuple[Tensor, Any]:
        return self._runner.step(state, tokens)

    def select(self, state: Any, rows: Tensor) -> Any:
        return self._runner.select(state, rows)

    def allocate_state(self, state: Any, rows_per_passage: int, max_tokens: int) -> Any:
        return self._runner.allocate_state(state, rows_per_passage, max_tokens)

    @property
    def supports_static_shapes(self) -> bool:
        return self._runner.supports_static_shapes
