"""Hard rules, applied to the scores of one decoding step."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import attrs
import numpy as np
import torch
from torch import Tensor

from qgkit.api.vocabulary import EncodedSource, QuestionCodec, TokenTable
from qgkit.devices import copy_to_device
from qgkit.fields import RowLike
from qgkit.rules.constrained_decoding.lookahead import Lookahead
from qgkit.rules.constrained_decoding.mask_tables import MaskTables
from qgkit.rules.constrained_decoding.token_mask import TokenMask
from qgkit.rules.ruleset import RuleSet

# In nats: how far the best allowed token may trail the model's own choice before the row counts as stalled.
_STALL_MARGIN = 3.0


class RowScores(NamedTuple):
    scores: Tensor  # (R, V): next-token log-probabilities, -inf for a forbidden token
    slot_rows: Tensor  # (B,): each slot's row
    live_slots: Tensor | slice  # the slots that have a row of their own prefix
    passages: Tensor  # (R,)
    rule_state: Any  # (R, ...), or None without hard rules
    previous_rule_state: Any  # the same before the row's last token
    copy_ids: Tensor | None  # (R,): see `Constraints.get_copy_ids`
    remaining_tokens: Tensor  # (): how many tokens may still precede the end token


def encode_copied_word(word: str) -> bytes:
    return f" {word}".encode(errors="replace")


def detokenize(tokens: Iterable[int], codec: QuestionCodec, source: EncodedSource) -> str:
    """Return the text of `tokens`, in which -1 - n stands for a copy of word n of `source`."""
    texts = codec.table.texts
    pieces = [texts[token] if token >= 0 else encode_copied_word(source.words[~token]) for token in tokens]
    return b"".join(pieces).decode(errors=codec.table.errors)


class ConstraintCompiler:
    """Compiles hard rules for a question vocabulary, extended by the source words that the model can copy."""

    def __init__(
        self, rules: RuleSet | TokenMask, codec: QuestionCodec, copied_words: frozenset[str] = frozenset()
    ) -> None:
        self.codec, table = codec, codec.table
        self._copy_ids = {word: index for index, word in enumerate(sorted(copied_words), len(table))}
        if copied_words:
            table = TokenTable(
                [*table.texts, *map(encode_copied_word, self._copy_ids)], table.end_ids, errors=table.errors
            )
        self.mask = (
            rules if isinstance(rules, TokenMask) else TokenMask(rules, table, guard_word_boundaries=True)
        )

    def build_constraints(
        self,
        passages: Sequence[RowLike],
        sources: Sequence[EncodedSource],
        max_tokens: int,
        device: torch.device,
    ) -> Constraints:
        tables, reasons = self.mask.build_tables(passages, max_tokens, device)
        copy_ids = None
        if self._copy_ids:
            padded = np.full(
                (len(sources), max(len(source.ids) for source in sources)), self.codec.unknown_id
            )
            for row, source in zip(padded, sources, strict=True):
                row[: len(source.words)] = [self._copy_ids[word] for word in source.words]
            copy_ids = copy_to_device(padded, device)
        return Constraints(tables, reasons, self.mask.token_table, copy_ids, self.codec.unknown_id)


@attrs.frozen
class Constraints:
    """The hard rules of one batch of passages."""

    tables: MaskTables
    reasons: list[str | None]  # for each passage, why the rules cannot be satisfied
    _token_table: TokenTable  # extended by the copied words
    _copy_ids: Tensor | None  # (P, S): each source word's id in the extended vocabulary
    _unknown_id: int | None
    lookahead: Lookahead | None = None

    def add_lookahead(self, max_tokens: int, device: torch.device, is_pessimistic: bool = False) -> Self:
        state = self.tables.create_state(torch.arange(len(self.reasons), device=device))
        lookahead = Lookahead.from_tables(self.tables, self._token_table, state, max_tokens, is_pessimistic)
        return attrs.evolve(self, lookahead=lookahead)

    def get_copy_ids(self, passages: Tensor, attended: Tensor | None) -> Tensor | None:
        """Return the extended token that the unknown token stands for in each row, if the model copies."""
        return None if self._copy_ids is None or attended is None else self._copy_ids[passages, attended]

    def compute_mask(self, rows: RowScores, progress_only: bool = False) -> Tensor:
        """Return the allowed tokens (R, V), or only those that reduce the distance to acceptance."""
        compute = self.tables.compute_progress_mask if progress_only else self.tables.compute_token_mask
        width = rows.scores.shape[1]
        if rows.copy_ids is None:
            return compute(rows.rule_state, rows.remaining_tokens, width)
        mask = compute(rows.rule_state, rows.remaining_tokens, max(width, len(self._token_table)))
        mask[:, self._unknown_id] = mask.gather(1, rows.copy_ids[:, None])[:, 0]
        return mask[:, :width]

    def resolve_copies(self, rows: RowScores, parent_rows: Tensor, tokens: Tensor) -> Tensor:
        """Return `tokens`, with each unknown one replaced by the word that its parent row copies."""
        if rows.copy_ids is None or self._unknown_id is None:
            return tokens.clone()
        return torch.where(tokens == self._unknown_id, rows.copy_ids[parent_rows], tokens)

    def compute_next_distances(self, rows: RowScores, tokens: Tensor) -> Tensor:
        """Return the distance from acceptance after each of `tokens` (R, C)."""
        parent_rows = torch.arange(tokens.numel(), device=tokens.device) // tokens.shape[1]
        resolved = self.resolve_copies(rows, parent_rows, tokens.flatten())
        next_states = self.tables.advance_state(rows.rule_state[parent_rows], resolved)
        return self.tables.get_distance(next_states).view_as(tokens)

    def mask_scores(self, rows: RowScores) -> None:
        """Set the scores of forbidden tokens to -inf, in place."""
        rows.scores.masked_fill_(~self.compute_mask(rows), -torch.inf)

    def find_stalled_rows(self, rows: RowScores, best_scores: Tensor, best_allowed_scores: Tensor) -> Tensor:
        """Return the rows (R,) in which a pending constraint forces a token that the model finds improbable.

        Typically the model would end the text, and what followed would be filler up to the required words.
        """
        is_forced = best_scores > best_allowed_scores + _STALL_MARGIN
        return is_forced & (self.tables.get_distance(rows.rule_state) > 0)
