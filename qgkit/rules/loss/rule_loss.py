"""The rules' loss along the labels of a padded batch, for use in any training loop."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qgkit.devices import copy_to_device
from qgkit.errors import QgkitError
from qgkit.fields import RowLike
from qgkit.rules.loss.objective import UNLIMITED_TOKENS, RuleObjective, RuleTerms, TokenSequences
from qgkit.rules.loss.rewards import RewardScorer
from qgkit.rules.passage_use import check_passage_independence
from qgkit.rules.ruleset import RuleSet
from qgkit.rules.tokens import TokenTable

_IGNORE_INDEX = -100


class RuleLoss(torch.nn.Module):
    """The mean over examples of Σ weight × -Σₜ log Zₜ, along `labels`. Add it to your cross-entropy.

    `logits` is (B, T, V). `labels` is (B, T), with -100 at the positions to ignore. With `is_causal`, the
    logits at t predict the label at t + 1. A reward adds its value times the example's cross-entropy.
    """

    def __init__(self, rules: RuleSet, table: TokenTable) -> None:
        super().__init__()
        self._rules, self._table = rules, table
        self._objective, self._reward_scorer = RuleObjective(rules, table), RewardScorer(rules)

    def forward(
        self,
        logits: Tensor,
        *positional: Any,
        labels: Tensor | None = None,
        passages: Sequence[RowLike] | None = None,
        is_causal: bool = False,
        mask: Any = None,
    ) -> Tensor:
        if positional or mask is not None or labels is None:
            raise QgkitError(
                "call loss(logits, labels=labels, passages=passages), with -100 in labels at the positions "
                "to ignore. The rules follow the labels' tokens, so a mask does not suffice."
            )
        terms, examples, label_ids = self._compute_terms(logits, labels, passages, is_causal)
        total = terms.nll[:0].sum()  # connects the graph even if no rule has a weight
        for rule, log_masses in zip(self._objective.rules, terms.log_masses, strict=True):
            total = total - rule.weight * log_masses.sum()
        if self._reward_scorer:
            texts = list(map(self._decode_labels, label_ids))
            rewards = self._reward_scorer.compute_rewards(texts, _list_passages(passages, len(logits)))
            total = total + (terms.nll * copy_to_device(np.float32(rewards), logits.device)[examples]).sum()
        return total / max(len(logits), 1)

    def compute_log_weights(
        self,
        logits: Tensor,
        *,
        labels: Tensor,
        passages: Sequence[RowLike] | None = None,
        is_causal: bool = False,
    ) -> dict[str, Tensor]:
        """Return each weighted rule's Σₜ log Zₜ (B,), with -inf for labels that its mask rejects.

        For labels that were sampled under the mask, the mean of its exponential estimates P(rule).
        """
        terms, examples, _ = self._compute_terms(logits, labels, passages, is_causal)
        values = terms.log_masses.masked_fill(~terms.is_allowed, -torch.inf)
        totals = values.new_zeros(len(values), len(logits)).index_add(1, examples, values)
        return {rule.name: total for rule, total in zip(self._objective.rules, totals, strict=True)}

    def _compute_terms(
        self, logits: Tensor, labels: Tensor, passages: Sequence[RowLike] | None, is_causal: bool
    ) -> tuple[RuleTerms, Tensor, list[np.ndarray]]:
        """Return the terms of the labelled positions, the example of each, and each example's labels."""
        host_labels = self._validate_arguments(logits, labels, passages)[:, int(is_causal) :]
        # Collators that pad with the end token leave labels after the end of the text.
        is_end = np.isin(host_labels, self._table.end_ids)
        is_scored = (host_labels != _IGNORE_INDEX) & (is_end.cumsum(1) == is_end)
        examples, columns = is_scored.nonzero()
        lengths = is_scored.sum(1)
        is_text = np.arange(lengths.max(initial=1)) < lengths[:, None]
        tokens = np.zeros(is_text.shape, np.int64)
        tokens[is_text] = host_labels[is_scored]
        arrays = (
            tokens,
            is_text,
            np.arange(len(tokens)),
            np.flatnonzero(is_text),
            np.full(len(examples), UNLIMITED_TOKENS),
        )
        sequences = TokenSequences(*(copy_to_device(array, logits.device) for array in arrays))
        rows = logits.flatten(0, 1)
        if len(examples) < len(rows):
            rows = rows.index_select(0, copy_to_device(examples * logits.shape[1] + columns, logits.device))
        if len(examples):
            tables = self._objective.build_tables(_list_passages(passages, len(logits)), logits.device)
            terms = self._objective.compute_terms(rows, sequences, tables)
        else:
            empty = rows.float().sum(1).expand(len(self._objective.rules), 0)
            terms = RuleTerms(rows.float().sum(1), empty, empty.bool())
        label_ids = [ids[:length] for ids, length in zip(tokens, lengths, strict=True)]
        return terms, copy_to_device(examples, logits.device), label_ids

    def _validate_arguments(
        self, logits: Tensor, labels: Tensor, passages: Sequence[RowLike] | None
    ) -> np.ndarray:
        """Return `labels` on the host. Labels that are already there save a wait for the device."""
        if logits.ndim != 3 or labels.shape != logits.shape[:2]:
            raise QgkitError(
                "logits must be (B, T, V) and labels (B, T), "
                f"not {tuple(logits.shape)} and {tuple(labels.shape)}."
            )
        if passages is None:
            check_passage_independence(rule for rule in self._rules.rules if rule.weight)
        elif isinstance(passages, str | Mapping) or len(passages) != len(logits):
            raise QgkitError(
                f"passages must be a list with one passage for each of the {len(logits)} examples."
            )
        if labels.is_floating_point() or labels.dtype == torch.bool:
            raise QgkitError(f"labels must hold token ids, but its dtype is {labels.dtype}.")
        host_labels, width = labels.cpu().numpy(), logits.shape[2]
        if max(self._table.end_ids) >= width:
            raise QgkitError(
                f"logits has {width} columns, but the end token's id is {max(self._table.end_ids)}. "
                "Pass the model's own tokenizer to rules.loss."
            )
        if len(
            invalid := host_labels[
                (host_labels >= width) | ((host_labels < 0) & (host_labels != _IGNORE_INDEX))
            ]
        ):
            raise QgkitError(f"labels must be -100 or from 0 to {width - 1}, but one is {invalid[0]}.")
        return host_labels

    def _decode_labels(self, ids: np.ndarray) -> str:
        texts = self._table.texts
        return b"".join(texts[token] for token in ids if token < len(texts)).decode(errors=self._table.errors)


def _list_passages(passages: Sequence[RowLike] | None, count: int) -> list[RowLike]:
    return [""] * count if passages is None else list(passages)
