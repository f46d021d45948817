"""Any Hugging Face decoder-only model. It continues a prompt with one line, which is the question."""

from typing import Any

import torch
from torch import Tensor
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, MODEL_FOR_MASKED_LM_MAPPING, AutoModelForCausalLM

from qgkit.api import QgkitError
from qgkit.api.batch import Batch
from qgkit.api.vocabulary import Vocabulary
from qgkit_plugins.models.options import PretrainedOptions
from qgkit_plugins.models.pretrained.base import PretrainedModel
from qgkit_plugins.models.pretrained.cached_decoder import CachedDecoder
from qgkit_plugins.models.pretrained.packed_decoder import PACKED_MODEL_TYPES, PackedDecoder
from qgkit_plugins.models.pretrained.prompts import CompletionCodec, PromptCodec, PromptFormat

# The positions that a prompt leaves for its question: the most that training reads, and the end token.
_QUESTION_POSITIONS = 257
# Large enough to end the question, and finite so that a hard rule can still continue it.
_END_LOGIT_BONUS = 50.0


class CausalLm(PretrainedModel):
    auto_class = AutoModelForCausalLM

    @staticmethod
    def create_runner(network: Any) -> PackedDecoder | CachedDecoder:
        config = network.config
        # These rotary embeddings depend on the longest position of a call, which would couple passages.
        rope_parameters = str(getattr(config, "rope_parameters", ""))
        has_dynamic_rope = "dynamic" in rope_parameters or "longrope" in rope_parameters
        is_packed = config.model_type in PACKED_MODEL_TYPES and not has_dynamic_rope
        return (PackedDecoder if is_packed else CachedDecoder)(network)

    @staticmethod
    def _check_config(config: Any, checkpoint: str) -> None:
        is_encoder = type(config) in MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", False)
        if config.is_encoder_decoder or is_encoder or type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING:
            raise QgkitError(
                f"model.checkpoint: '{checkpoint}' is a {config.model_type} model, not a decoder-only one. "
                'Choose one such as HuggingFaceTB/SmolLM2-135M-Instruct, or set model.name = "hf" for an '
                "encoder-decoder."
            )

    def _create_vocabulary(self, options: PretrainedOptions) -> Vocabulary:
        max_tokens = options.max_source_tokens
        if position_count := getattr(self.network.config.get_text_config(), "max_position_embeddings", None):
            max_tokens = min(max_tokens, max(position_count - _QUESTION_POSITIONS, position_count // 2))
        prompt_format = PromptFormat.from_tokenizer(self.tokenizer)
        questions = CompletionCodec(
            self.tokenizer, prompt_format, self.network.generation_config.eos_token_id
        )
        line_end_ids = torch.tensor(questions.line_end_ids, dtype=torch.long)
        self.register_buffer("_line_end_ids", line_end_ids, persistent=False)
        return Vocabulary(PromptCodec(self.tokenizer, max_tokens, options.prefix, prompt_format), questions)

    def forward(self, batch: Batch) -> Tensor:
        return self._end_after_newline(super().forward(batch), batch.inputs)

    def step(self, state: Any, tokens: Tensor) -> tuple[Tensor, Any]:
        logits, state = super().step(state, tokens)
        return self._end_after_newline(logits, tokens), state

    def _end_after_newline(self, logits: Tensor, inputs: Tensor) -> Tensor:
        """Make the end token follow a token that has text before its newline, such as Qwen's `?\\n`."""
        if len(line_end_ids := self.get_buffer("_line_end_ids")):
            has_ended = (inputs[:, None] == line_end_ids).any(1)
            logits[:, self.vocabulary.questions.table.end_id] += _END_LOGIT_BONUS * has_ended
        return logits
