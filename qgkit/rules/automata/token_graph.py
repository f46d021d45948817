"""The phrase matcher's transitions on tokens, stored sparsely.

A state's transitions are split by kind of token. Each part is a *row* that lists exceptions to its parent,
the row of the state's failure link (as in Aho-Corasick). A root row lists exceptions to the transitions that
a token's shape implies.

As signed entries (+1 for an exception, -1 for the transition that it overrides), a state's transitions are
the sum over its chain of rows. A passage adds entries, so all passages share the fixed graph.
"""

import gc
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from qgkit.errors import QgkitError
from qgkit.rules.automata.implicit_changes import ImplicitChanges, find_shared_nodes
from qgkit.rules.automata.matcher import (
    Letters,
    MatcherState,
    PhraseMatcher,
    analyze_text,
    create_root_state,
    follow_failure_link,
    prune_partial_matches,
)
from qgkit.rules.automata.token_index import DecodedTokenIndex, Reading, TokenIndex
from qgkit.rules.automata.trie import EMPTY_TRIE, Trie
from qgkit.rules.automata.utf8 import Pending
from qgkit.rules.automata.word_classes import BETWEEN_WORDS, DECIDED

Transition = tuple[Letters, int]  # the emitted letters, and the target state or row
GraphState = tuple[MatcherState, Pending]


# While a phrase is partly matched, each combination of its words' classes is a state.
_MAX_DELAYED_WORDS = 6
_MAX_DELAYED_STATES = 50_000

# Text that starts no word does not read the tries' roots, so passages with a word in common share the result.
_read_within_word = lru_cache(1 << 17)(PhraseMatcher.read_text)


class TransitionRow(NamedTuple):
    kind: DecodedTokenIndex
    matcher_state: MatcherState
    parent: Transition | None
    exceptions: dict[int, Transition]  # by spelling
    by_shape: dict[int, Transition]  # in roots


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """A graph is many small tuples that all survive, so collections while it is built only cost time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class TokenGraph:
    """The fixed graph, or one passage's additions to it. State 0 is the start.

    A symbol is a spelling, or the number of spellings plus a shape. An emission indexes a tuple of letters.
    """

    @_pause_garbage_collection()
    def __init__(
        self, matcher: PhraseMatcher, token_index: TokenIndex, base: TokenGraph | None = None
    ) -> None:
        self.matcher, self.token_index, self.base = matcher, token_index, base
        self._empty_matcher = matcher._replace(fixed=EMPTY_TRIE, changed=EMPTY_TRIE)
        self.emissions: dict[Letters, int] = base.emissions if base else {(): 0}
        self.state_count: int = base.state_count if base else 0
        self.row_count: int = base.row_count if base else 0
        self._chains: dict[int, list[Transition]] = {}
        self._rows: dict[int, TransitionRow] = {}
        self._state_indices: dict[GraphState, int] = {}
        self._row_indices: dict[tuple[DecodedTokenIndex, MatcherState], int] = {}
        self._rows_by_exception: dict[tuple[DecodedTokenIndex, bool, int], list[int]] = defaultdict(list)
        self._rows_by_last_node: dict[Trie, list[int]] = defaultdict(list)
        self._unexplored: list[GraphState] = []
        self._shared_nodes: set[Trie] = base._shared_nodes if base else find_shared_nodes(matcher.fixed)
        self._implicit = ImplicitChanges(matcher.fixed, matcher.changed, self._shared_nodes)
        self._delayed_state_count = 0

        self.roots: list[int] = base.roots if base else self._create_roots()
        if base:
            self._patch_phrase_starts(base)
            self._patch_implicit_nodes(base)
        endings = [self._link_state(state) for state in self._unexplored]

        self.endings = np.array([self.get_emission_index(letters) for letters in endings], dtype=int)
        """By state: the emission at the end of the text."""
        links = [
            (state, self.get_emission_index(letters), row)
            for state, chain in self._chains.items()
            for letters, row in chain
        ]
        self.links = np.array(links, dtype=int).reshape(-1, 3).T
        """State, emission, row."""
        self.link_continues_word = np.array(
            [not self.get_row(row).kind.starts_word for _, _, row in links], dtype=bool
        )
        self.entries = np.array(self._list_signed_entries(), dtype=int).reshape(-1, 5).T
        """Row, symbol, sign, emission, state."""
        if base:  # only a base's rows are read again, and cached ones would slow every garbage collection
            for table in (self._chains, self._rows, self._row_indices):
                table.clear()

    @property
    def size(self) -> int:
        return self.entries.shape[1] + self.links.shape[1] + 1

    @property
    def parts(self) -> list[TokenGraph]:
        return [self.base, self] if self.base else [self]

    def list_states(self) -> list[GraphState]:
        """Return the states by index, including the fixed graph's."""
        return [
            (self._implicit.restore_node(state), pending)
            for part in self.parts
            for state, pending in part._state_indices
        ]

    def get_row(self, row_index: int) -> TransitionRow:
        return (
            self.base._rows[row_index] if self.base and row_index not in self._rows else self._rows[row_index]
        )

    def _find_transition(self, row: int, spelling: int) -> Transition | None:
        for graph in (self, self.base):
            if graph and row in graph._rows and (transition := graph._rows[row].exceptions.get(spelling)):
                return transition
        return self._find_inherited_transition(row, spelling)

    def _find_inherited_transition(self, row_index: int, spelling: int) -> Transition | None:
        row = self.get_row(row_index)
        if row.parent is None:
            return row.by_shape.get(self.token_index.spelling_shapes[spelling])
        transition = self._find_transition(row.parent[1], spelling)
        return transition and (row.parent[0] + transition[0], transition[1])

    def _create_roots(self) -> list[int]:
        self._intern_state((create_root_state(BETWEEN_WORDS), b""))
        kinds = [
            *self.token_index.ordinary_kinds,
            *(kind for kinds in self.token_index.fragment_kinds.values() for kind in kinds),
        ]
        return [
            self._intern_row(kind, create_root_state(word_state))
            for kind in kinds
            for word_state in range(1 if kind.starts_word else self.matcher.classifier.state_count)
        ]

    def _intern_state(self, state: GraphState) -> int:
        if (index := self._state_indices.get(state)) is not None:
            return index
        if self.base and (index := self.base._state_indices.get(state)) is not None:
            return index
        index = self._state_indices[state] = self.state_count
        self.state_count += 1
        self._unexplored.append(state)
        if len(state[0].attempts) > _MAX_DELAYED_WORDS:
            self._delayed_state_count += 1
            if self._delayed_state_count > _MAX_DELAYED_STATES:
                raise QgkitError(
                    f"a phrase of over {_MAX_DELAYED_WORDS} words, together with a word class or a pattern, "
                    f"would need over {_MAX_DELAYED_STATES:,} states. Shorten it, or use separate soft rules."
                )
        return index

    def _intern_row(self, kind: DecodedTokenIndex, matcher_state: MatcherState) -> int:
        key = kind, matcher_state
        if self.base and key in self.base._row_indices:
            return self.base._row_indices[key]
        if key in self._row_indices:
            return self._row_indices[key]
        parent, by_shape, index = None, {}, kind.first_words
        explicit_state = self._implicit.restore_node(matcher_state)
        if not matcher_state.is_root:
            letters, parent_state = follow_failure_link(matcher_state)
            parent = letters, self._intern_row(kind, parent_state)
            exception_spellings = [
                *index.empty,
                *(match for trie in explicit_state.oldest_tries for match in index.find_matches(trie)),
            ]
        elif kind.has_shapes:
            exception_spellings = self._find_phrase_starts(kind, matcher_state, self.matcher.fixed)
            by_shape = {
                shape: self._compute_transition(self._empty_matcher, matcher_state, kind.readings[example])
                for shape, example in self.token_index.shape_examples.items()
                if example in kind.readings
            }
        else:
            exception_spellings = index.spellings
        row_index = self._row_indices[key] = self.row_count
        self.row_count += 1
        transitions = {
            spelling: self._compute_transition(self.matcher, explicit_state, kind.readings[spelling])
            for spelling in exception_spellings
        }
        self._rows[row_index] = TransitionRow(kind, matcher_state, parent, transitions, by_shape)
        if parent and not self.base:
            for spelling in transitions:
                self._rows_by_exception[kind, matcher_state.in_word, spelling].append(row_index)
            for _, node, _ in matcher_state.attempts[-1:]:
                self._rows_by_last_node[node].append(row_index)
        return row_index

    def _compute_transition(
        self, matcher: PhraseMatcher, matcher_state: MatcherState, reading: Reading
    ) -> Transition:
        text, pending = reading
        if matcher_state.word_state and " " not in text[:-1]:
            letters, matcher_state = _read_within_word(self._empty_matcher, matcher_state, text)
        else:
            letters, matcher_state = matcher.read_text(matcher_state, text)
        if pending:
            pruned_letters, matcher_state = prune_partial_matches(
                matcher_state, self.token_index.get_next_characters(pending)
            )
            letters += pruned_letters
        matcher_state = self._implicit.omit_node(matcher.restrict_suffixes(matcher_state))
        return letters, self._intern_state((matcher_state, pending))

    def _patch_phrase_starts(self, base: TokenGraph) -> None:
        """Recompute every fixed transition in which one of the passage's phrases can start."""
        for root in self.roots:
            kind, matcher_state, *_ = base.get_row(root)
            for spelling in self._find_phrase_starts(kind, matcher_state, self.matcher.changed):
                # The other rows start the same attempts as the root, so they differ only if it does.
                if self._patch_transition(base, root, spelling) != base._find_transition(root, spelling):
                    for row_index in base._rows_by_exception.get((kind, matcher_state.in_word, spelling), ()):
                        self._patch_transition(base, row_index, spelling)

    def _patch_implicit_nodes(self, base: TokenGraph) -> None:
        """Recompute every fixed transition that continues a changed phrase from an implicit node."""
        for fixed, changed in self._implicit.nodes.items():
            spellings_by_kind: dict[DecodedTokenIndex, set[int]] = {}
            for row_index in base._rows_by_last_node.get(fixed, ()):
                kind, matcher_state, _, exceptions, _ = base._rows[row_index]
                if kind not in spellings_by_kind:
                    spellings_by_kind[kind] = {
                        *kind.first_words.empty,
                        *kind.first_words.find_matches(changed),
                    }
                spellings = spellings_by_kind[kind]
                # A row with an older attempt or with suffixes inherits the other spellings from its parent.
                is_inherited = (
                    len(matcher_state.forbidden_attempts + matcher_state.attempts) > 1
                    or matcher_state.suffixes
                )
                for spelling in exceptions.keys() & spellings if is_inherited else spellings:
                    self._patch_transition(base, row_index, spelling)

    def _patch_transition(self, base: TokenGraph, row_index: int, spelling: int) -> Transition:
        if row_index not in self._rows:
            kind, matcher_state, parent, _, by_shape = base._rows[row_index]
            explicit_state = self._implicit.restore_node(matcher_state)
            self._rows[row_index] = TransitionRow(kind, explicit_state, parent, {}, by_shape)
        row = self._rows[row_index]
        transition = self._compute_transition(self.matcher, row.matcher_state, row.kind.readings[spelling])
        row.exceptions[spelling] = transition
        return transition

    def _link_state(self, state: GraphState) -> Letters:
        """Build the chain of rows of `state`, and return the letters that the end of the text emits."""
        matcher_state, pending = state
        chain = self._chains[self._intern_state(state)] = []

        def add_links(
            kinds: tuple[DecodedTokenIndex, ...], prefix_letters: Letters, start: MatcherState
        ) -> None:
            for kind in (kind for kind in kinds if kind.readings):
                boundary_letters, row_state = (
                    _read_within_word(self._empty_matcher, start, " ") if kind.starts_word else ((), start)
                )
                chain.append((prefix_letters + boundary_letters, self._intern_row(kind, row_state)))
                while parent := self.get_row(chain[-1][1]).parent:
                    chain.append((chain[-1][0] + parent[0], parent[1]))

        # Any other token, or the end, shows that an incomplete character was invalid.
        invalid_letters, flushed_state = self.matcher.read_text(
            matcher_state, self.token_index.invalid_text if pending else ""
        )
        add_links(self.token_index.ordinary_kinds, invalid_letters, flushed_state)
        add_links(self.token_index.fragment_kinds[pending], (), matcher_state)
        boundary_letters, final_state = _read_within_word(self._empty_matcher, flushed_state, " ")
        return invalid_letters + boundary_letters + tuple(bits for bits, _, _ in final_state.attempts)

    def _list_signed_entries(self) -> list[int]:
        """Return the five fields of each entry, flattened. Equal transitions of opposite signs cancel."""
        fields: list[int] = []

        def add_entry(row_index: int, symbol: int, sign: int, transition: Transition | None) -> None:
            if transition:
                fields.extend(
                    (row_index, symbol, sign, self.get_emission_index(transition[0]), transition[1])
                )

        for row_index, row in self._rows.items():
            patched_graph = self.base if self.base and row_index < self.base.row_count else None
            for spelling, transition in row.exceptions.items():
                added: list[Transition | None] = [transition]
                removed = [self._find_inherited_transition(row_index, spelling)]
                if patched_graph:
                    added.append(patched_graph._find_inherited_transition(row_index, spelling))
                    removed.append(patched_graph._rows[row_index].exceptions.get(spelling) or added[1])
                for candidate in added:
                    if candidate in removed:
                        removed.remove(candidate)
                    else:
                        add_entry(row_index, spelling, 1, candidate)
                for candidate in removed:
                    add_entry(row_index, spelling, -1, candidate)
            for shape, transition in () if patched_graph else row.by_shape.items():
                add_entry(row_index, len(self.token_index.tokens) + shape, 1, transition)
        return fields

    def get_emission_index(self, letters: Letters) -> int:
        return self.emissions.setdefault(letters, len(self.emissions))

    def _find_phrase_starts(
        self, kind: DecodedTokenIndex, matcher_state: MatcherState, trie: Trie
    ) -> list[int]:
        """Return the spellings in which a phrase of `trie` starts, unless its sets are ignored there."""
        first_words = [] if matcher_state.in_word else kind.first_words.find_matches(trie)
        if self.matcher.gates:
            first_words = [
                spelling
                for spelling in first_words
                if self._is_tested(kind.readings[spelling][0].lstrip(), trie)
            ]
        return kind.later_words.find_matches(trie) + first_words

    def _is_tested(self, text: str, trie: Trie) -> bool:
        analysis = analyze_text(self.matcher.classifier, self.matcher.gates, BETWEEN_WORDS, text[0])
        set_bits = trie.children[analysis.folded_text].descendant_bits
        return analysis.word_state > DECIDED or not set_bits or bool(set_bits & ~analysis.word_starts[0][0])
