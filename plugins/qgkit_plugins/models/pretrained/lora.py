"""LoRA adapters, in peft's format. A stored adapter names its base checkpoint, at a pinned revision."""

from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save_file
from transformers.pytorch_utils import Conv1D
lazy import peft

from qgkit.api import QgkitError, read_json
from qgkit.api.hub import PinnedCheckpoint

CONFIG_FILE = "adapter_config.json"
_WEIGHTS_FILE = "adapter_model.safetensors"
# With a constant alpha, the best learning rate is nearly independent of the rank.
_ALPHA = 32


class LoraAdapter:
    """Freezes `network`, and adds a trainable low-rank update to each linear layer but the output layer."""

    def __init__(self, network: Any, rank: int, base: PinnedCheckpoint) -> None:
        has_pooler = any(".pooler." in name for name, _ in network.named_modules())  # which nothing calls
        config = peft.LoraConfig(
            task_type="SEQ_2_SEQ_LM" if network.config.is_encoder_decoder else "CAUSAL_LM",
            r=rank,
            lora_alpha=_ALPHA,
            target_modules="all-linear",
            exclude_modules=r".*\.pooler\..*" if has_pooler else None,
            fan_in_fan_out=any(isinstance(module, Conv1D) for module in network.modules()),
            revision=base.revision,
        )
        try:
            self._model: Any = peft.get_peft_model(network, config)
        except ValueError as error:
            raise QgkitError(f"model.lora_rank: peft cannot adapt '{base.name}': {error}") from None
        self._model.active_peft_config.base_model_name_or_path = base.name

    def save_weights(self, directory: Path) -> None:
        # `save_pretrained` would also write a model card, and request the base's config from the hub.
        self._model.active_peft_config.save_pretrained(directory)
        weights = peft.get_peft_model_state_dict(self._model, save_embedding_layers=False)
        save_file(weights, directory / _WEIGHTS_FILE, {"format": "pt"})

    def load_weights(self, directory: Path) -> None:
        weights = load_file(directory / _WEIGHTS_FILE)
        expected = peft.get_peft_model_state_dict(self._model, save_embedding_layers=False)
        if names := sorted(weights.keys() ^ expected.keys()):
            raise QgkitError(f"{directory / _WEIGHTS_FILE}: it and the base model differ in {names[0]}.")
        peft.set_peft_model_state_dict(self._model, weights)

    def merge_weights(self) -> None:
        """Add each update to its layer's weight, and restore the network's original modules."""
        self._model.merge_and_unload()


def read_base_checkpoint(directory: Path, rank: int | None) -> PinnedCheckpoint:
    """Return the base of the adapter in `directory`. peft never reads the config, which can name a module."""
    config = read_json(directory / CONFIG_FILE)
    if config.get("r") != rank:
        raise QgkitError(
            f"model.lora_rank is {rank}, but the adapter in {directory} has rank {config.get('r')}."
        )
    return PinnedCheckpoint(str(config.get("base_model_name_or_path")), str(config.get("revision")))
