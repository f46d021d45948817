"""`qgkit.Rules`: the rules language as a library, for anyone's model and training loop."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from qgkit.errors import QgkitError
from qgkit.fields import RowLike
from qgkit.registry import DEFAULT_TAGGER, create_plugin
from qgkit.rules.passage_use import check_passage_independence
from qgkit.rules.ruleset import RuleSet
from qgkit.rules.tokens import EndIds, TokenTable
from qgkit.tagging import Tagger
lazy from qgkit.decoding.text_generation import generate_texts
lazy from qgkit.rules.constrained_decoding.logits_processor import RuleProcessor
lazy from qgkit.rules.constrained_decoding.token_mask import TokenMask
lazy from qgkit.rules.loss.rewards import RewardFunction
lazy from qgkit.rules.loss.rule_loss import RuleLoss


class Rules:
    """`tagger` is an installed tagger's name, which takes `tagger_options`, or a tagger object."""

    def __init__(self, rules: RuleSet) -> None:
        rules.validate()
        self._rules = rules
        self._cached_mask: tuple[tuple, TokenMask] | None = None

    @classmethod
    def load(
        cls,
        *paths: str | PathLike[str],
        tagger: str | Tagger = DEFAULT_TAGGER,
        tagger_options: Mapping[str, Any] | None = None,
    ) -> Rules:
        return cls(RuleSet.load([Path(path) for path in paths], _resolve_tagger(tagger, tagger_options)))

    @classmethod
    def parse(
        cls,
        text: str,
        *,
        tagger: str | Tagger = DEFAULT_TAGGER,
        tagger_options: Mapping[str, Any] | None = None,
    ) -> Rules:
        return cls(RuleSet.parse(text, _resolve_tagger(tagger, tagger_options)))

    @property
    def names(self) -> list[str]:
        return self._rules.names

    def check(self, question: str, passage: str = "") -> dict[str, bool]:
        """Return whether each rule is satisfied. A reward is satisfied when all of its terms are."""
        return self._rules.check(question, passage)

    def reference_weight(self, question: str, passage: str = "") -> float:
        """Return a factor for this reference's cross-entropy: 1, or less if it violates trained rules."""
        return self._rules.compute_reference_weight(question, passage)

    def loss(self, tokenizer: Any, end_id: EndIds | None = None) -> RuleLoss:
        """Return a `torch.nn.Module`, called as `loss(logits, labels=..., passages=..., is_causal=...)`."""
        return RuleLoss(self._rules, _create_token_table(tokenizer, end_id))

    def generate(
        self,
        model: Any,
        tokenizer: Any,
        prompts: Sequence[str],
        max_new_tokens: int = 32,
        passages: Sequence[RowLike] | None = None,
        end_id: EndIds | None = None,
        **decode: Any,
    ) -> list[str]:
        """Return a text that satisfies the hard rules for each prompt. `decode` takes `[decode]` keys."""
        end_id = model.generation_config.eos_token_id if end_id is None else end_id
        mask = self._get_mask("generate", tokenizer, passages, end_id)
        return generate_texts(
            model, tokenizer, prompts, mask, self._rules.hard, passages, max_new_tokens, decode
        )

    def create_reward_function(self) -> RewardFunction:
        """Return a function for `reward_funcs` of TRL's `GRPOTrainer`: the weights of the satisfied rules."""
        return RewardFunction(self._rules)

    def logits_processor(
        self,
        tokenizer: Any,
        passages: Sequence[RowLike] | None = None,
        max_new_tokens: int = 32,
        end_id: EndIds | None = None,
        lookahead: bool = True,
    ) -> RuleProcessor:
        """Return a processor that enforces the hard rules in `generate`, given the same `max_new_tokens`."""
        mask = self._get_mask("logits_processor", tokenizer, passages, end_id)
        return RuleProcessor(mask, [""] if passages is None else passages, max_new_tokens, lookahead)

    def _get_mask(
        self, method_name: str, tokenizer: Any, passages: Sequence[RowLike] | None, end_id: EndIds | None
    ) -> TokenMask:
        if not (hard_rules := self._rules.hard):
            raise QgkitError(
                f"{method_name} enforces only hard rules, and none of {self.names} is hard. "
                "Write `hard rule` for each rule that every output must satisfy."
            )
        if passages is None:
            check_passage_independence(hard_rules.rules)
        key = tokenizer, len(tokenizer), repr(end_id)  # each batch needs new tables, but not a new mask
        if self._cached_mask is None or self._cached_mask[0] != key:
            table = _create_token_table(tokenizer, end_id)
            self._cached_mask = key, TokenMask(hard_rules, table, guard_word_boundaries=True)
        return self._cached_mask[1]


def _resolve_tagger(tagger: str | Tagger, options: Mapping[str, Any] | None) -> Tagger:
    if isinstance(tagger, str):
        return create_plugin("tagger", tagger, options)
    if options:
        raise QgkitError(
            f"tagger_options requires tagger to be a name, not a {type(tagger).__name__} object."
        )
    return tagger


def _create_token_table(tokenizer: Any, end_id: EndIds | None) -> TokenTable:
    if not isinstance(tokenizer, TokenTable):
        return TokenTable.from_tokenizer(tokenizer, end_id)
    if end_id is None:
        return tokenizer
    return TokenTable(tokenizer.texts, end_id, tokenizer.non_terminal_ids, tokenizer.errors)
