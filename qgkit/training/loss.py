"""The loss of one batch: `collate_batch` runs on the host, and `compute_loss` on tensors.

It is Σ (aₜ + sₜ) × -log pₜ + Σ bₜ × -log Zₜ over the tokens of references and of the model's own samples. The
host computes the coefficients a, s and b.
"""

from collections.abc import Sequence
from typing import NamedTuple

import attrs
import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from qgkit.api.batch import Batch, BatchShape
from qgkit.api.models import Seq2Seq
from qgkit.api.vocabulary import QuestionCodec, TokenTable
from qgkit.devices import copy_to_device, create_autocast_context
from qgkit.rules.constrained_decoding.mask_tables import MaskTables
from qgkit.rules.loss.objective import UNLIMITED_TOKENS, RuleObjective, TokenSequences
from qgkit.rules.loss.rewards import RewardScorer
from qgkit.rules.loss.softmax import reduce_softmax
from qgkit.rules.ruleset import RuleSet
from qgkit.training.examples import Example, Target

# Normalizes the loss of a passage with no references, as the number of reference tokens does otherwise.
_TOKENS_PER_PASSAGE = 16
_UNKNOWN_WORD = b" qgkitunknownword"


@attrs.frozen(kw_only=True)
class SampledTarget(Target):
    """One of the model's own samples. Its `weight` is that of the regularization loss."""

    score_weight: float  # of -log p, in the estimates of the rule's and the rewards' gradients
    rule_index: int | None  # the rule under whose mask it was drawn
    log_mass_weight: float  # of that rule's -Σ log Zₜ
    is_complete: bool  # whether the end token was sampled
    max_tokens: int


class RuleInputs(NamedTuple):
    tables: list[MaskTables]
    weights: Tensor  # (rules, N): b
    is_text: Tensor  # (N,): false for padding and for forced start tokens
    is_reference: Tensor | None  # (N,); None if there are only samples, and so only their rule's tables
    remaining_tokens: Tensor  # (N,)


class TrainingBatch(NamedTuple):
    batch: Batch
    token_weights: Tensor  # (N,): a, the cross-entropy's coefficient; 0 for padding
    score_weights: Tensor  # (N,): s, from rewards and from the estimate of ∇log P(rule)
    counts: Tensor  # the weighted tokens, the questions, and the weighted tokens of the whole step
    is_sampled: Tensor | None = None  # (N,); None if the batch has no samples
    rules: RuleInputs | None = None


class TrainingLoss(nn.Module):
    """Each question's cross-entropy plus its rules' penalty, summed, and divided by the number of tokens.

    Added to the mean token's cross-entropy, a rule would be ten times as strong, and harm fluency.
    """

    def __init__(self, model: Seq2Seq, rules: RuleSet, dtype: torch.dtype) -> None:
        super().__init__()
        self.model, self.rules, self.dtype = model, rules, dtype
        codec = model.vocabulary.questions
        self.objective = RuleObjective(rules, _add_unknown_word(codec))
        self.reward_scorer = RewardScorer(rules)
        self._forced_count = max(len(codec.start_ids) - 1, 0)
        self.total_names = ["cross_entropy", "tokens", "questions"]
        self.total_names += [f"loss/{rule.name}" for rule in self.objective.rules]

    def measure_shape(self, examples: Sequence[Example]) -> BatchShape:
        return BatchShape.measure_shape(*_split_examples(examples), self.model.vocabulary)

    def collate_batch(
        self, examples: Sequence[Example], step_examples: Sequence[Example], shape: BatchShape | None = None
    ) -> TrainingBatch:
        """`examples` is a part of `step_examples`. The losses of all the parts add up to the step's."""
        device = next(self.model.parameters()).device
        batch = Batch.collate(*_split_examples(examples), self.model.vocabulary, device, shape)
        pairs = [(target, example) for example in examples for target in example.targets]
        samples = [target for target, _ in pairs if isinstance(target, SampledTarget)]
        rule_indices = list(range(len(self.objective.rules))) if self.training else []
        if len(samples) == len(pairs):
            rule_indices = sorted({each.rule_index for each in samples if each.rule_index is not None})
        rewards = [0.0] * len(pairs)
        if self.training and len(samples) < len(pairs):
            rewards = self.reward_scorer.compute_rewards(
                [target.text for target, _ in pairs], [example.passage for _, example in pairs]
            )
        columns = np.hstack(
            [
                self._list_coefficients(target, reward, rule_indices)
                for (target, _), reward in zip(pairs, rewards, strict=True)
            ]
        )
        reference_tokens = self._count_reference_tokens(step_examples)
        counts = [
            columns[0].sum(),
            len(pairs) - len(samples) if reference_tokens else len(samples),
            reference_tokens or _TOKENS_PER_PASSAGE * len(step_examples),
        ]
        columns = np.pad(columns, ((0, 0), (0, len(batch.targets) - columns.shape[1])))
        values = copy_to_device(columns, device)
        token_weights, score_weights, is_text, is_sampled, remaining_tokens = values[:5]
        rules = None
        if rule_indices:
            passages = [example.passage for example in examples]
            passages += passages[:1] * (shape.passage_count - len(passages) if shape else 0)
            tables = self.objective.build_tables(passages, device, rule_indices)
            if shape:  # a graph's inputs are overwritten, and the tables are shared with later batches
                tables = tree_map_only(Tensor, Tensor.clone, tables)
            is_reference = is_sampled == 0 if len(samples) < len(pairs) else None
            rules = RuleInputs(tables, values[5:], is_text > 0, is_reference, remaining_tokens.long())
        counts_tensor = copy_to_device(np.float32(counts), device)
        return TrainingBatch(
            batch, token_weights, score_weights, counts_tensor, is_sampled if samples else None, rules
        )

    def compute_loss(self, inputs: TrainingBatch) -> tuple[Tensor, Tensor]:
        """Return the loss, and the values of `total_names`."""
        batch, rules = inputs.batch, inputs.rules
        logits = self._compute_logits(self.model, batch)
        rule_totals = inputs.counts.new_zeros(len(self.objective.rules))
        if rules is None:
            nll, loss = reduce_softmax(logits, batch.targets)[0], logits.new_zeros((), dtype=torch.float32)
        else:
            layout = batch.questions
            sequences = TokenSequences(
                layout.pad(batch.targets),
                layout.pad(rules.is_text),
                batch.passages.group,
                layout.slots,
                rules.remaining_tokens,
            )
            nll, log_masses, _ = self.objective.compute_terms(logits, sequences, rules.tables)
            loss = -(log_masses * rules.weights).sum()
            if rules.is_reference is not None:
                rule_totals -= (log_masses.detach() * rules.is_reference).sum(1)
        if inputs.is_sampled is not None:
            nll = nll - self.objective.compute_end_log_ratios(logits, batch.targets) * inputs.is_sampled
        weights = inputs.token_weights + inputs.score_weights
        nll = nll.where((weights != 0) | (inputs.token_weights != 0), 0.0)  # an unscored one may be infinite
        cross_entropy = (nll.detach() * inputs.token_weights).sum(0, keepdim=True)
        loss = (loss + (nll * weights).sum()) / inputs.counts[2]
        return loss, torch.cat([cross_entropy, inputs.counts[:2], rule_totals])

    @torch.no_grad()
    def compute_log_probabilities(self, model: Seq2Seq, examples: Sequence[Example]) -> np.ndarray:
        """Return log p of each target under `model`, as the sampler defines it."""
        batch = Batch.collate(*_split_examples(examples), model.vocabulary, next(model.parameters()).device)
        logits = self._compute_logits(model, batch)
        nll = reduce_softmax(logits, batch.targets)[0] - self.objective.compute_end_log_ratios(
            logits, batch.targets
        )
        return -batch.questions.pad(nll)[:, self._forced_count :].sum(1).cpu().double().numpy()

    def _compute_logits(self, model: Seq2Seq, batch: Batch) -> Tensor:
        with create_autocast_context(self.dtype, batch.targets.device):
            return model(batch)

    def _list_coefficients(self, target: Target, reward: float, rule_indices: Sequence[int]) -> np.ndarray:
        """Return the rows a, s, `is_text`, `is_sampled`, `remaining_tokens` and each rule's b, by token."""
        columns = np.zeros((5 + len(rule_indices), self._forced_count + len(target.ids) + 1), np.float32)
        text = columns[:, self._forced_count :]
        if isinstance(target, SampledTarget):
            rule_weights = [target.log_mass_weight * (index == target.rule_index) for index in rule_indices]
            text.T[:] = target.weight, target.score_weight, 1, 1, 0, *rule_weights
            text[4] = target.max_tokens - 1 - np.arange(text.shape[1])
            text[:, -1] *= target.is_complete
        else:
            rule_weights = [target.weight * self.objective.rules[index].weight for index in rule_indices]
            text.T[:] = 0, target.weight * reward, 1, 0, UNLIMITED_TOKENS, *rule_weights
            columns[0] = target.weight
        return columns

    def _count_reference_tokens(self, examples: Sequence[Example]) -> float:
        references = (t for example in examples for t in example.targets if not isinstance(t, SampledTarget))
        return sum(each.weight * (self._forced_count + len(each.ids) + 1) for each in references)


def _add_unknown_word(codec: QuestionCodec) -> TokenTable:
    """In a reference, and in the output of a model that copies, the unknown token stands for some word."""
    table = codec.table
    if codec.unknown_id is None or codec.unknown_id in table.end_ids:
        return table
    texts = [text or _UNKNOWN_WORD * (token == codec.unknown_id) for token, text in enumerate(table.texts)]
    return TokenTable(texts, table.end_ids, table.non_terminal_ids, table.errors)


def _split_examples(examples: Sequence[Example]) -> tuple[list, list]:
    return [each.source for each in examples], [[target.ids for target in each.targets] for each in examples]
