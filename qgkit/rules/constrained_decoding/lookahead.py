"""An estimate of the probability that the hard rules will be satisfied, from a state and the tokens left.

The token mask says what is still possible, and this says what is still likely. It is a backward pass under a
proxy model, which draws tokens independently. States at one distance from acceptance are merged, so the pass
costs the same for an automaton of any size. With hazard π(d), the probability that a token reduces the
distance d, and with n tokens left:

    h(0, n) = 1,    h(d, n) = π(d) h(d - 1, n - 1) + (1 - π(d)) (1 - stop) h(d, n - 1)

A *cost* is -log h.
"""

import re
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from qgkit.devices import copy_to_device
from qgkit.rules.automata.product_automaton import UNREACHABLE
from qgkit.rules.constrained_decoding.mask_tables import MaskTables
from qgkit.rules.tokens import TokenTable
from qgkit.text.english import load_word_list

# The proxy model. Its tokens are uniform, except for those that end a sentence.
_STOP_PROBABILITY = 0.06
_TERMINATOR_PROBABILITY = 0.1
# A token that a rule requires is usually in the prompt or the passage, so it is likelier than a random one.
_MIN_HAZARD = 0.01
_MAX_PENDING_HAZARD = 0.5  # above this, as for a minimum length, the model needs no guidance
_MIN_ALLOWED_MASS = 0.05  # below this, as for a prescribed first word, the mask is guidance enough
# In nats: for going on after the end of a sentence, and for extending a word that the model meant to end.
_SENTENCE_END_COST = 3.0
_OPEN_WORD_COST = 8.0

_SENTENCE_END = re.compile(rb"""((?<!\.)\.|[?!\n])[ "')]*\Z""")  # an ellipsis leaves it unfinished
_PUNCTUATION = re.compile(rb" ?[!-/:-@]+")
# The English word list has only words that inflect.
_FUNCTION_WORDS = (
    "a an the and or but if of to in on at by for from with as that this these those it its he she we you "
    "they me him us them my his her our your their what which who when where why how not"
)
_MAX_DISTANCE = 32  # greater distances cost the same as this one
OPEN_WORD_CANDIDATES = 4  # how many of a row's best tokens to test with `compute_open_word_costs`


class _ProxyModel(NamedTuple):
    space_id: int | None  # a token that only ends the current word
    probabilities: Tensor  # (V,)
    ends_sentence: Tensor  # (V + 1,): the last entry is for ids outside the vocabulary
    sentence_end_ids: Tensor
    is_comma: Tensor  # (V + 1,)
    is_word: Tensor  # (V + 1,): a space and a lower-case English word
    punctuation_ids: Tensor


class Lookahead(NamedTuple):
    """The estimate for one batch. No method of an instance reads a tensor's value on the host."""

    proxy_model: _ProxyModel
    # These are None if no passage has a pending constraint.
    costs: Tensor | None = None  # (P, distances, tokens left)
    is_pending: Any = None  # (P,): whether any of the passage's costs is positive

    @classmethod
    def from_tables(
        cls,
        tables: MaskTables,
        token_table: TokenTable,
        state: Tensor,
        max_tokens: int,
        is_pessimistic: bool = False,
    ) -> Self:
        """`state` is the initial state of each passage.

        A passage has a pending constraint if it requires a word that the mask does not force at once. Models
        usually meet other requirements unaided, such as a final "?" or the conclusion of an implication.
        With `is_pessimistic`, those count too, and every passage has costs.
        """
        proxy_model = _build_proxy_model(token_table, state.device)
        hazards, is_pending = _compute_hazards(tables, proxy_model, state, max_tokens)
        if not (is_pending := is_pending | is_pessimistic).any():
            return cls(proxy_model)
        hazards = np.nan_to_num(hazards, nan=_MIN_HAZARD if is_pessimistic else 1)
        costs = _compute_costs(np.where(is_pending[:, None], hazards, 1), max_tokens)
        return cls(proxy_model, copy_to_device(costs, state.device), copy_to_device(is_pending, state.device))

    def get_costs(self, passages: Tensor, distances: Tensor, remaining_tokens: Tensor | int) -> Tensor:
        """Return the cost of each of `distances`. The arguments are broadcast."""
        assert self.costs is not None
        _, distance_count, length_count = self.costs.shape
        rows = passages * distance_count + distances.clamp(0, distance_count - 1)
        return self.costs.take(rows * length_count + remaining_tokens)

    def compute_stages(self, tokens: Tensor, distances: Tensor) -> Tensor:
        """Return 0 for a token that ends an accepted sentence, and otherwise 1 + the distance after it."""
        assert self.costs is not None
        is_final = self._ends_sentence(tokens) & (distances == 0)
        return distances.clamp_max(self.costs.shape[1] - 1) + ~is_final

    def get_stage_costs(self, remaining_tokens: Tensor) -> Tensor:
        """Return the costs (P, stages). Every stage but 0 must also end its sentence in time."""
        assert self.costs is not None
        ending_cost = -torch.log1p(-((1 - _STOP_PROBABILITY) ** (remaining_tokens + 1)))
        costs = self.costs.index_select(2, remaining_tokens[None])[..., 0]
        return torch.nn.functional.pad(costs + ending_cost * self.is_pending[:, None], (1, 0))

    def _ends_sentence(self, tokens: Tensor) -> Tensor:
        ends_sentence = self.proxy_model.ends_sentence
        return ends_sentence[tokens.clamp_max(len(ends_sentence) - 1)]

    def compute_sentence_end_costs(self, tokens: Tensor, costs: Tensor) -> Tensor:
        """Return the extra cost of `tokens` that end a sentence, where `costs` are still to be paid."""
        return costs.clamp_max(_SENTENCE_END_COST) * self._ends_sentence(tokens)

    def find_list_separators(
        self, tables: MaskTables, previous_state: Tensor, state: Tensor, tokens: Tensor, costs: Tensor
    ) -> Tensor:
        """Return which `tokens` (R, C) are a comma right after a required word, with `costs` still to pay."""
        is_comma = self.proxy_model.is_comma
        made_progress = tables.get_distance(state) < tables.get_distance(previous_state)
        return is_comma[tokens.clamp_max(len(is_comma) - 1)] & made_progress[:, None] & (costs > 0)

    def compute_open_word_costs(self, tables: MaskTables, state: Tensor, tokens: Tensor) -> Tensor:
        """Return the cost of `tokens` (R, C) that are whole words, but that the rules do not let end there.

        A ban on "the" allows the token " the", because "ory" can follow. The model seldom intends that. It
        does intend the first token of a name, which is why other tokens cost nothing.
        """
        is_word, space_id = self.proxy_model.is_word, self.proxy_model.space_id
        assert space_id is not None
        parent_rows = torch.arange(tokens.numel(), device=tokens.device) // tokens.shape[1]
        next_state = tables.advance_state(state[parent_rows], tokens.flatten())
        ended_state = tables.advance_state(next_state, torch.full_like(parent_rows, space_id))
        is_open = tables.get_distance(ended_state) >= UNREACHABLE
        is_open &= tables.get_distance(next_state) >= tables.get_distance(state)[parent_rows]
        return (is_open.view_as(tokens) & is_word[tokens.clamp_max(len(is_word) - 1)]) * _OPEN_WORD_COST

    def add_progress_biases(
        self,
        scores: Tensor,
        is_progress: Tensor,
        passages: Tensor,
        distances: Tensor,
        remaining_tokens: Tensor | int,
    ) -> Tensor:
        """Return `scores` (R, V) plus the cost that each token saves, in rows at `distances` (R,)."""
        current_costs = self.get_costs(passages, distances, remaining_tokens)[:, None]
        next_costs = self.get_costs(passages, distances - 1, remaining_tokens)[:, None]
        biased = torch.addcmul(scores, is_progress, (current_costs - next_costs).to(scores.dtype))
        ids = self.proxy_model.sentence_end_ids
        costs = torch.where(is_progress.index_select(1, ids), next_costs, current_costs)
        return biased.index_add_(1, ids, costs.clamp_max(_SENTENCE_END_COST).to(biased.dtype), alpha=-1)


def _compute_hazards(
    tables: MaskTables, proxy_model: _ProxyModel, state: Tensor, max_tokens: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return π (P, distances) along a shortest path, NaN beyond it, and which passages are pending (P,)."""
    distances = tables.get_distance(state).cpu().numpy()
    distances = np.where(distances < max_tokens, distances.clip(max=_MAX_DISTANCE), 0)
    # A power of two, so that batches have equal shapes.
    hazards = np.full((len(state), 1 << int(distances.max() + 3).bit_length()), np.nan)
    hazards[:, 0], is_pending = 1, np.zeros(len(state), bool)
    probabilities, remaining_tokens = proxy_model.probabilities, state.new_full((), max_tokens)
    for step in range(distances.max()):
        allowed = tables.compute_token_mask(state, remaining_tokens, len(probabilities)) * probabilities
        progress = tables.compute_progress_mask(state, remaining_tokens, len(probabilities)) * probabilities
        masses = torch.stack(
            [allowed.sum(1), progress.sum(1), progress[:, proxy_model.punctuation_ids].sum(1)]
        )
        rows = np.flatnonzero(distances > step)
        allowed_mass, progress_mass, punctuation_mass = masses.cpu().numpy()[:, rows]
        is_forced = allowed_mass < _MIN_ALLOWED_MASS
        hazard = np.where(is_forced, 1, progress_mass / allowed_mass.clip(_MIN_ALLOWED_MASS)).clip(
            _MIN_HAZARD, 1
        )
        hazards[rows, distances[rows] - step] = hazard
        is_pending[rows] |= (hazard < _MAX_PENDING_HAZARD) & (punctuation_mass == 0)
        state = tables.advance_state(state, progress.argmax(1))
    return hazards, is_pending


def _compute_costs(hazards: np.ndarray, max_tokens: int) -> np.ndarray:
    """Return -log h (P, distances, max_tokens). Where the mask would forbid the state, it is still finite."""
    estimates = np.ones((*hazards.shape, max_tokens))
    estimates[..., 0] = hazards.cumprod(1)
    survival = (1 - hazards[:, 1:]) * (1 - _STOP_PROBABILITY)
    for length in range(1, max_tokens):
        previous = estimates[..., length - 1]
        estimates[:, 1:, length] = hazards[:, 1:] * previous[:, :-1] + survival * previous[:, 1:]
    return -np.log(estimates).astype(np.float32)


@lru_cache(maxsize=8)
def _build_proxy_model(table: TokenTable, device: torch.device) -> _ProxyModel:
    texts = table.texts
    has_text = np.array([bool(text) for text in texts])
    is_terminator = np.array([text.strip() in (b".", b"?", b"!") for text in texts])
    ends_sentence = np.array([bool(_SENTENCE_END.search(text)) for text in (*texts, b"")])
    ends_sentence[list(table.end_ids)] = True
    is_comma = np.array([b"," in text for text in (*texts, b"")])
    known_words = (*load_word_list(), *_FUNCTION_WORDS.split()) if b" " in texts else ()
    words = {f" {word}".encode() for word in known_words}
    is_word = np.array([text in words for text in (*texts, b"")])
    punctuation_ids = np.flatnonzero([bool(_PUNCTUATION.fullmatch(text)) for text in texts])
    probabilities = has_text * (1 - _TERMINATOR_PROBABILITY) / max(has_text.sum(), 1)
    probabilities += is_terminator * _TERMINATOR_PROBABILITY / max(is_terminator.sum(), 1)
    arrays = (
        probabilities.astype(np.float32),
        ends_sentence,
        np.flatnonzero(ends_sentence),
        is_comma,
        is_word,
        punctuation_ids,
    )
    space_id = texts.index(b" ") if b" " in texts else None
    # The cache outlives the caller's inference mode.
    with torch.inference_mode(False):
        return _ProxyModel(space_id, *(copy_to_device(array, device) for array in arrays))
