"""Hard rules as a logits processor for transformers' `generate`."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from qgkit.errors import QgkitError
from qgkit.fields import RowLike
from qgkit.rules.automata.product_automaton import UNREACHABLE
from qgkit.rules.constrained_decoding.lookahead import OPEN_WORD_CANDIDATES, Lookahead
from qgkit.rules.constrained_decoding.mask_tables import MaskTables
from qgkit.rules.constrained_decoding.token_mask import TokenMask

logger = logging.getLogger(__name__)

_RESTORED_SCORE = -20.0  # finite, but low enough that beam search prefers a beam with unmodified scores


class _GenerationStep(NamedTuple):
    length: int  # of `input_ids`, including the prompt
    rows: dict[tuple[int, int], int]  # by passage index and hash of the row's tokens
    state: Tensor
    remaining_tokens: int
    is_alive: Tensor  # (R,): the row has not ended, and can still satisfy the rules
    previous_distances: Tensor | None = None  # (R,): from acceptance, before the last token


class RuleProcessor:
    """Each row's state follows from its tokens, so beams may be reordered and draft tokens rejected.

    `input_ids` continues a generation if every row extends a row of an earlier call by one token, and some
    row is still alive. Otherwise it is a new prompt.

    The look-ahead adds to each score the change in the estimated log-probability of satisfying the rules.
    Over a finished text the changes cancel, so beam search still ranks texts as the model does.
    """

    def __init__(
        self, mask: TokenMask, passages: Sequence[RowLike], max_new_tokens: int, has_lookahead: bool = True
    ) -> None:
        if mask.unenforced:
            raise QgkitError(
                f"the hard rule '{mask.unenforced[0]}' compares words or calls a predicate, and of those "
                "a mask can enforce only `forall i: word(i) != word(i + 1)`. Use `rules.generate`."
            )
        if mask.needs_check:
            logger.warning(
                "A hard rule uses a label of a tagger that has no patterns, so an output can violate it. "
                "Filter the outputs with `rules.check`, or use `rules.generate`."
            )
        if isinstance(passages, str | Mapping) or not len(passages):
            raise QgkitError(
                f"passages must be a list with one passage for each prompt, not {passages!r:.60}."
            )
        if max_new_tokens < 1:
            raise QgkitError(f"max_new_tokens must be at least 1, not {max_new_tokens}.")
        for number, reason in enumerate(mask.find_failure_reasons(passages, max_new_tokens), 1):
            if reason:
                raise QgkitError(f"passage {number}: {reason}.")
        self._mask, self._passages, self._max_new_tokens = mask, list(passages), max_new_tokens
        self._has_lookahead = has_lookahead
        self._tables: MaskTables | None = None
        # By logits width, since an assistant model with another vocabulary calls this processor too.
        self._histories: defaultdict[int, list[_GenerationStep]] = defaultdict(list)

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        (row_count, width), token_table = scores.shape, self._mask.token_table
        if row_count % len(self._passages):
            raise QgkitError(
                f"passages has {len(self._passages)} entries, and input_ids has {row_count} rows. "
                "Pass one passage for each prompt."
            )
        if max(token_table.end_ids) >= width:
            raise QgkitError(
                f"scores has {width} columns, but the end token's id is {max(token_table.end_ids)}. "
                "The model, and any assistant_model, must use the tokenizer given to logits_processor."
            )
        if self._tables is None:
            self._tables, _ = self._mask.build_tables(self._passages, self._max_new_tokens, scores.device)
            device, texts = scores.device, token_table.texts
            self._is_special = torch.tensor([*(not text for text in texts), False], device=device)
            self._is_special[list(token_table.end_ids)] = False
            self._special_ids = self._is_special.nonzero()[:, 0]
            state = self._tables.create_state(torch.arange(len(self._passages), device=device))
            self._lookahead = Lookahead.from_tables(self._tables, token_table, state, self._max_new_tokens)
        step = self._update_history(self._tables, self._histories[width], input_ids)
        allowed = self._compute_allowed_tokens(self._tables, step, scores).to(scores.device)
        masked_scores = scores.masked_fill(~allowed, -torch.inf)
        if self._has_lookahead:
            masked_scores = self._apply_lookahead(self._tables, step, masked_scores)
        # An earlier processor may have removed every allowed token.
        is_empty = masked_scores.amax(1, keepdim=True).isneginf()
        return (
            masked_scores.masked_fill_(allowed & is_empty, _RESTORED_SCORE)
            if is_empty.any()
            else masked_scores
        )

    def _update_history(
        self, tables: MaskTables, history: list[_GenerationStep], input_ids: Tensor
    ) -> _GenerationStep:
        """Replace the steps that `input_ids` rolls back by the step for `input_ids`, and return it."""
        sequences, device = input_ids.cpu().numpy(), tables.initial_states.device
        passage_indices = [row * len(self._passages) // len(sequences) for row in range(len(sequences))]

        def compute_keys(length: int) -> list[tuple[int, int]]:
            return [
                (i, hash(row[:length].tobytes())) for i, row in zip(passage_indices, sequences, strict=True)
            ]

        length = sequences.shape[1]
        rows = {key: row for row, key in enumerate(compute_keys(length))}
        while history and history[-1].length >= length:
            history.pop()
        parents = [history[-1].rows.get(key) for key in compute_keys(length - 1)] if history else [None]
        if None in parents:
            history.clear()
        else:
            parent, index = history[-1], torch.tensor(parents, device=device)
            tokens, remaining_tokens = input_ids[:, -1].to(device), parent.remaining_tokens - 1
            is_special = self._is_special[tokens.clamp(max=len(self._is_special) - 1), None]
            state = torch.where(
                is_special, parent.state[index], tables.advance_state(parent.state[index], tokens)
            )
            is_alive = parent.is_alive[index] & (
                tables.get_distance(state) <= min(remaining_tokens, UNREACHABLE - 1)
            )
            if is_alive.any():
                distances = tables.get_distance(parent.state[index])
                history.append(_GenerationStep(length, rows, state, remaining_tokens, is_alive, distances))
                return history[-1]
        state = tables.create_state(torch.tensor(passage_indices, device=device))
        is_alive = torch.ones(len(state), dtype=torch.bool, device=device)
        history.append(_GenerationStep(length, rows, state, self._max_new_tokens - 1, is_alive))
        return history[-1]

    def _apply_lookahead(self, tables: MaskTables, step: _GenerationStep, scores: Tensor) -> Tensor:
        lookahead, state, (row_count, width) = self._lookahead, step.state, scores.shape
        if width < len(self._mask.token_table):  # an assistant's vocabulary, to which the tables do not apply
            return scores
        biased, remaining_tokens = scores.to(state.device), step.remaining_tokens
        if lookahead.costs is not None:
            passages = torch.arange(row_count, device=state.device) * len(self._passages) // row_count
            distances = tables.get_distance(state)
            is_progress = tables.compute_progress_mask(state, distances.new_full((), remaining_tokens), width)
            biased = lookahead.add_progress_biases(biased, is_progress, passages, distances, remaining_tokens)
            changes = -lookahead.get_costs(passages, distances, remaining_tokens)
            if step.previous_distances is not None:
                # The last step charged the row for this distance, whatever its token then led to.
                charged = torch.minimum(step.previous_distances, distances)
                changes += lookahead.get_costs(passages, charged, remaining_tokens + 1)
            biased += changes[:, None]
        if lookahead.proxy_model.space_id is not None:
            tokens = biased.topk(min(OPEN_WORD_CANDIDATES, width)).indices
            costs = lookahead.compute_open_word_costs(tables, state, tokens)
            biased = biased.scatter_add(1, tokens, -costs.to(biased.dtype))
        return torch.where(step.is_alive[:, None].to(scores.device), biased.to(scores.device), scores)

    def _compute_allowed_tokens(self, tables: MaskTables, step: _GenerationStep, scores: Tensor) -> Tensor:
        token_table, device, width = self._mask.token_table, step.state.device, scores.shape[1]
        remaining_tokens = torch.where(step.is_alive, step.remaining_tokens, -1)
        allowed = tables.compute_token_mask(step.state, remaining_tokens, width)
        if len(dead_ends := (step.is_alive & ~allowed.view(torch.uint8).amax(1).bool()).nonzero()):
            raise QgkitError(
                f"passage {int(dead_ends[0]) * len(self._passages) // len(allowed) + 1}: the hard rules can "
                "be satisfied after this prefix only by repeating a word, which a no-repeat rule forbids. "
                "Raise max_new_tokens, or relax the rules that fix the length or the last words."
            )
        # A special token adds no text. But the model may stop at one that is not among `end_ids`, so it needs
        # an accepted text, unless it is known not to end the text or `generate` forces it as the first token.
        special_ids = self._special_ids[self._special_ids < width]
        distance = tables.get_distance(step.state)[:, None]
        is_safe = torch.isin(special_ids, special_ids.new_tensor(token_table.non_terminal_ids)) | (
            distance == 0
        )
        if step.remaining_tokens == self._max_new_tokens - 1:
            is_finite = scores.to(device).isfinite()
            is_safe |= is_finite[:, special_ids] & (is_finite.sum(1, keepdim=True) == 1)
        allowed[:, special_ids] = is_safe & (distance < remaining_tokens[:, None])
        # Finished rows, and the beams that pad a search, still need some token.
        allowed[:, token_table.end_id] |= ~step.is_alive
        return allowed
