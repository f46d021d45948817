"""Each rule's log Zₜ along given token sequences.

Zₜ is the mass that the model gives, at step t, to the tokens after which the rule can still be satisfied.
If q samples under that mask, the probability that the model satisfies the rule is E_q[∏ Zₜ].
"""

from collections.abc import Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from qgkit.devices import copy_to_device
from qgkit.fields import RowLike
from qgkit.rules.automata.product_automaton import UNREACHABLE
from qgkit.rules.constrained_decoding.mask_tables import MaskTables
from qgkit.rules.constrained_decoding.token_mask import TokenMask
from qgkit.rules.loss.softmax import reduce_softmax
from qgkit.rules.ruleset import RuleSet
from qgkit.rules.tokens import TokenTable

UNLIMITED_TOKENS = UNREACHABLE


class TokenSequences(NamedTuple):
    """Q sequences, whose N scored positions have one row of logits each."""

    tokens: Tensor  # (Q, T), padded on the right
    is_text: Tensor  # (Q, T): false for padding and for forced start tokens
    passage_indices: Tensor  # (Q,)
    slots: Tensor  # (N,): each row's index among Q × T
    remaining_tokens: Tensor  # (N,): how many tokens may still precede the end token


class RuleTerms(NamedTuple):
    nll: Tensor  # (N,)
    log_masses: Tensor  # (rules, N): log Zₜ; 0 where the rule can no longer be satisfied
    is_allowed: Tensor  # (rules, N): whether the rule can still be satisfied after the row's token


class _TokenSets(NamedTuple):
    special_ids: Tensor  # tokens that add no text and do not end it
    is_special: Tensor  # (V,)
    end_ids: Tensor
    is_end: Tensor  # (V,)


class RuleObjective:
    """The masks of the rules that have a weight. A reward needs none."""

    def __init__(self, rules: RuleSet, table: TokenTable) -> None:
        self.rules = [rule for rule in rules.rules if rule.weight and rule.kind != "reward"]
        self.masks = [TokenMask(RuleSet([rule], rules.sets), table) for rule in self.rules]
        self._table = table
        self._get_token_sets = cache(partial(_build_token_sets, table))

    def build_tables(
        self, passages: Sequence[RowLike], device: torch.device, rule_indices: Sequence[int] | None = None
    ) -> list[MaskTables]:
        """Return the tables of each rule in `rule_indices`, by default all. This runs on the host."""
        masks = self.masks if rule_indices is None else [self.masks[index] for index in rule_indices]
        return [mask.build_tables(passages, UNLIMITED_TOKENS, device)[0] for mask in masks]

    def compute_terms(
        self, logits: Tensor, sequences: TokenSequences, tables: Sequence[MaskTables]
    ) -> RuleTerms:
        """This reads no tensor's value on the host, and has no data-dependent shape."""
        special_ids, is_special, _, is_end = self._get_token_sets(logits.shape[1], logits.device)
        targets, is_text = (part.take(sequences.slots) for part in (sequences.tokens, sequences.is_text))
        # A special token adds no text, so it is allowed, and leaves the automaton's state unchanged.
        advances = sequences.is_text & ~is_special[sequences.tokens]
        masks, is_scored, is_allowed = [], [], []
        for rule_tables in tables:
            states = _follow_tokens(rule_tables, sequences, advances)
            mask = rule_tables.compute_token_mask(states, sequences.remaining_tokens, logits.shape[1])
            masks.append(mask.index_fill_(1, special_ids, True))
            is_alive = rule_tables.get_distance(states) <= sequences.remaining_tokens.clamp_max(
                UNREACHABLE - 1
            )
            is_allowed.append(is_alive & mask.gather(1, targets[:, None])[:, 0])
            # Penalizing the end of a violating text would teach the model to append the missing words.
            is_scored.append(is_text & is_alive & (is_allowed[-1] | ~is_end[targets]))
        nll, log_masses = reduce_softmax(logits, targets, masks)
        if not tables:
            return RuleTerms(nll, log_masses, log_masses.bool())
        return RuleTerms(nll, log_masses * torch.stack(is_scored), torch.stack(is_allowed))

    def compute_end_log_ratios(self, logits: Tensor, targets: Tensor) -> Tensor | float:
        """Return log P(any end token) - log P(the first) in the rows whose target is an end token, else 0."""
        if len(self._table.end_ids) == 1:
            return 0.0
        end_ids = self._get_token_sets(logits.shape[1], logits.device).end_ids
        end_logits = logits.index_select(1, end_ids).float()
        return (end_logits.logsumexp(1) - end_logits[:, 0]) * (targets == self._table.end_id)


def _build_token_sets(table: TokenTable, width: int, device: torch.device) -> _TokenSets:
    is_end = np.isin(np.arange(width), table.end_ids)
    is_special = ~is_end & [token >= len(table) or not table.texts[token] for token in range(width)]
    arrays = np.flatnonzero(is_special), is_special, np.array(table.end_ids), is_end
    return _TokenSets(*(copy_to_device(array, device) for array in arrays))


def _follow_tokens(tables: MaskTables, sequences: TokenSequences, advances: Tensor) -> Tensor:
    """Return the automaton's state (N, K) before the token of each row."""
    states = [tables.create_state(sequences.passage_indices)]
    for tokens, is_advancing in zip(sequences.tokens.T[:-1], advances.T[:-1, :, None], strict=True):
        states.append(torch.where(is_advancing, tables.advance_state(states[-1], tokens), states[-1]))
    return torch.stack(states, 1).flatten(0, 1).index_select(0, sequences.slots)
