"""Any Hugging Face encoder-decoder. A passage is encoded once, for all of its questions."""

from typing import Any, Self

import torch
from transformers import AutoModelForSeq2SeqLM

from qgkit.api import QgkitError
from qgkit.api.baselines import TrainingData
from qgkit.api.subword_vocabulary import SubwordPassages, SubwordQuestions
from qgkit.api.vocabulary import Vocabulary
from qgkit_plugins.models.options import PretrainedOptions
from qgkit_plugins.models.pretrained.base import PretrainedModel
from qgkit_plugins.models.pretrained.shared_encoder import SharedEncoder
from qgkit_plugins.models.pretrained.t5 import FAMILY, PackedT5


class PretrainedSeq2Seq(PretrainedModel):
    auto_class = AutoModelForSeq2SeqLM

    @staticmethod
    def create_runner(network: Any) -> PackedT5 | SharedEncoder:
        # In fp16, only transformers' own layers guard T5 against overflow.
        is_packed = network.config.model_type in FAMILY and network.dtype != torch.float16
        return (PackedT5 if is_packed else SharedEncoder)(network)

    @classmethod
    def build(cls, options: PretrainedOptions, data: TrainingData) -> Self:
        if options.lora_rank:  # an adapter leaves the base's vocabulary as it is
            return super().build(options, data)
        network, tokenizer = cls._load_network(options, options.checkpoint)
        SubwordPassages.add_labels(tokenizer, network, data.labels)
        return cls(options, network, tokenizer)

    @property
    def prefers_int8(self) -> bool:
        return self.supports_int8 and self.network.config.model_type == "t5"

    @staticmethod
    def _check_config(config: Any, checkpoint: str) -> None:
        if not config.is_encoder_decoder:
            raise QgkitError(
                f"model.checkpoint: '{checkpoint}' is a {config.model_type} model, not an encoder-decoder. "
                'Choose one such as google/flan-t5-small, or set model.name = "causal-lm" for a '
                "decoder-only model."
            )

    @classmethod
    def _load_network(cls, options: PretrainedOptions, checkpoint: str) -> tuple[Any, Any]:
        network, tokenizer = super()._load_network(options, checkpoint)
        # A BERT encoder's pooler is unused, and transformers never saves Marian's position embeddings.
        for name, parameter in network.named_parameters():
            if ".pooler." in name or name in (network._keys_to_ignore_on_save or ()):
                parameter.requires_grad_(False)
        # mBART's decoder starts from the target's last token: the language code, in mBART-cc25. It is
        # stored in the generation config so that transformers' `generate` uses it too.
        config, start_id = network.config, network.generation_config.decoder_start_token_id
        is_start_missing = start_id in (
            None,
            *(getattr(config, f"{key}_token_id", None) for key in ("bos", "eos")),
        )
        if config.model_type in ("mbart", "plbart") and is_start_missing:
            network.generation_config.decoder_start_token_id = tokenizer(text_target="")["input_ids"][-1]
        return network, tokenizer

    def _create_vocabulary(self, options: PretrainedOptions) -> Vocabulary:
        config, tokenizer = self.network.config, self.tokenizer
        encoder_config = getattr(config, "encoder", config)
        position_count = getattr(encoder_config, "max_position_embeddings", None) or options.max_source_tokens
        start_ids = (
            self.network.generation_config.decoder_start_token_id,
            tokenizer.bos_token_id,
            tokenizer.cls_token_id,
        )
        if (start_id := next((index for index in start_ids if index is not None), None)) is None:
            raise QgkitError(f"model.checkpoint: '{options.checkpoint}' has no decoder_start_token_id.")
        return Vocabulary(
            SubwordPassages(tokenizer, min(options.max_source_tokens, position_count), options.prefix),
            SubwordQuestions(tokenizer, start_id),
        )
