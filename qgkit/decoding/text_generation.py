"""qgkit's search on any transformers model: the implementation of `Rules.generate`."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch

from qgkit.api.vocabulary import EncodedSource, TokenTable, Vocabulary
from qgkit.cuda_graphs import GraphRunner
from qgkit.decoding.constraints import ConstraintCompiler
from qgkit.decoding.filtering import QuestionFilter
from qgkit.decoding.meanings import MeaningIndex
from qgkit.decoding.options import MAX_TOKENS, DecodeOptions
from qgkit.decoding.ranking import Ranker
from qgkit.decoding.search import Search, SearchRequest
from qgkit.errors import QgkitError
from qgkit.fields import RowLike, create_row
from qgkit.memory import translate_memory_errors
from qgkit.options import structure_options
from qgkit.registry import get_registry
from qgkit.rules.constrained_decoding.token_mask import TokenMask
from qgkit.rules.ruleset import RuleSet

# Without the two penalties, the most probable text with three required words is a list of them.
_DEFAULT_OPTIONS = {"strategy": "beam", "beams": 8, "length_penalty": 1.0, "list_penalty": 5.0}
_RESERVED_OPTIONS = ("count", "max_tokens", "precision")


class _Codec(NamedTuple):
    """The parts of `PassageCodec` and `QuestionCodec` that a search reads."""

    table: TokenTable
    start_ids: Sequence[int]
    pad_id: int
    unknown_id: None = None


class _NetworkAdapter:
    """The decoding half of `Seq2Seq`, over a network that belongs to the caller."""

    def __init__(self, network: Any, tokenizer: Any, table: TokenTable) -> None:
        plugin = get_registry().get_spec("model", "hf" if network.config.is_encoder_decoder else "causal-lm")
        self._runner, self.parameters = plugin.load().create_runner(network), network.parameters
        pad_id = table.end_id if tokenizer.pad_token_id is None else tokenizer.pad_token_id
        codec: Any = _Codec(table, _get_start_ids(network, pad_id), pad_id)
        self.vocabulary = Vocabulary(codec, codec)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._runner, name)

    def attended(self, state: Any) -> None:
        return None


def generate_texts(
    network: Any,
    tokenizer: Any,
    prompts: Sequence[str],
    mask: TokenMask,
    hard_rules: RuleSet,
    passages: Sequence[RowLike] | None,
    max_new_tokens: int,
    decode: Mapping[str, Any],
) -> list[str]:
    """Return, for each prompt, a text that satisfies `hard_rules`, from which `mask` was compiled."""
    options = _create_options(max_new_tokens, decode)
    requests = _create_requests(network, tokenizer, prompts, passages, max_new_tokens)
    for index, reason in enumerate(
        mask.find_failure_reasons([each.passage for each in requests], max_new_tokens)
    ):
        if reason:
            raise QgkitError(f"prompts[{index}]: {reason}.")

    # A decoder-only model's text continues the prompt, so its leading space is kept.
    question_filter = QuestionFilter(str.lstrip if network.config.is_encoder_decoder else str, hard_rules)
    model: Any = _NetworkAdapter(network, tokenizer, mask.token_table)
    graph_runner = GraphRunner() if network.device.type == "cuda" else None
    compiler = ConstraintCompiler(mask, model.vocabulary.questions)
    training_modules = [module for module in network.modules() if module.training]
    try:
        network.eval()
        with translate_memory_errors():
            candidates = Search(
                model, options, compiler, question_filter, graph_runner=graph_runner
            ).find_candidates(requests)
    finally:
        for module in training_modules:
            module.training = True
    ranked = Ranker(MeaningIndex({}), {}).rank_candidates(
        [each.questions for each in candidates],
        options,
        [each.passage for each in requests],
        question_filter.is_valid,
    )
    if [] in ranked:
        raise QgkitError(
            f"prompts[{ranked.index([])}]: the model generated no text that satisfies the hard rules "
            f"({', '.join(hard_rules.names)}). Raise max_new_tokens, or relax the rules."
        )
    return [questions[0].text for questions in ranked]


def _create_options(max_new_tokens: int, decode: Mapping[str, Any]) -> DecodeOptions:
    if reserved := [key for key in _RESERVED_OPTIONS if key in decode]:
        raise QgkitError(
            f"generate does not take {reserved[0]}: it returns one text of at most max_new_tokens "
            "for each prompt, in the model's own precision."
        )
    if not isinstance(max_new_tokens, int) or not 2 <= max_new_tokens <= MAX_TOKENS:
        raise QgkitError(
            f"max_new_tokens includes the end token, so it must be 2 to {MAX_TOKENS}, not {max_new_tokens!r}."
        )
    values = {**_DEFAULT_OPTIONS, **decode, "max_tokens": max_new_tokens}
    if values["strategy"] in ("sample", "mbr") and values.get("seed") is None:
        values["seed"] = int(torch.randint(2**31, (), device="cpu"))
    return structure_options(DecodeOptions, values, "generate")


def _create_requests(
    network: Any,
    tokenizer: Any,
    prompts: Sequence[str],
    passages: Sequence[RowLike] | None,
    max_new_tokens: int,
) -> list[SearchRequest]:
    if isinstance(prompts, str) or not all(isinstance(prompt, str) for prompt in prompts):
        raise QgkitError(f"prompts must be a list of strings, not {prompts!r:.60}.")
    passages = [""] * len(prompts) if passages is None else passages
    if isinstance(passages, str | Mapping) or len(passages) != len(prompts):
        raise QgkitError(
            f"passages must be a list with one passage for each of the {len(prompts)} prompts, "
            f"not {passages!r:.60}."
        )
    config, requests = network.config.get_text_config(), []
    # Rotary and relative positions have no table to overrun, but a model is no use past its limit either.
    position_count = getattr(config, "max_position_embeddings", None) or sys.maxsize
    limit = position_count - (0 if network.config.is_encoder_decoder else max_new_tokens - 1)
    for index, (prompt, passage) in enumerate(zip(prompts, passages, strict=True)):
        # A chat template writes the start token itself.
        has_start = not network.config.is_encoder_decoder and prompt.startswith(tokenizer.bos_token or "\0")
        ids = tokenizer(prompt, add_special_tokens=not has_start, verbose=False)["input_ids"]
        if not 0 < len(ids) <= limit:
            raise QgkitError(
                f"prompts[{index}] has {len(ids):,} tokens. With max_new_tokens = {max_new_tokens}, "
                f"it must have at least 1, and fit in the model's {position_count:,} positions."
            )
        requests.append(SearchRequest(EncodedSource(ids), create_row(passage), f" {index}"))
    return requests


def _get_start_ids(network: Any, pad_id: int) -> list[int]:
    """Return the decoder's forced prefix. A decoder-only model's first step ignores its token."""
    if not network.config.is_encoder_decoder:
        return [pad_id]
    config = network.generation_config
    start_ids = (
        config.decoder_start_token_id,
        getattr(network.config, "decoder_start_token_id", None),
        config.bos_token_id,
    )
    start_id = next((index for index in start_ids if index is not None), pad_id)
    return [start_id] if config.forced_bos_token_id is None else [start_id, config.forced_bos_token_id]
