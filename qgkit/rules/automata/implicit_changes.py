"""Omits a passage's trie node from a matcher state wherever the fixed trie's node determines it.

A passage that changes "forest" would otherwise duplicate every fixed state whose last word so far is "f" or
"fo", in every context. With the node implicit, it only patches the transitions that leave those states.
"""

from qgkit.rules.automata.matcher import MatcherState
from qgkit.rules.automata.trie import EMPTY_TRIE, Trie


def find_shared_nodes(trie: Trie) -> set[Trie]:
    """Return the nodes of `trie` that have several incoming edges, and `EMPTY_TRIE`."""
    visited, shared, stack = set(), {EMPTY_TRIE}, [trie]
    while stack:
        for child in stack.pop().children.values():
            if child in visited:
                shared.add(child)
            else:
                visited.add(child)
                stack.append(child)
    return shared


class ImplicitChanges:
    """`nodes` maps a node of `fixed` to the node of `changed` that has the same prefix.

    The fixed node must have only that prefix. The prefix must be a proper prefix of a first word, because a
    passage cannot patch the links and the ending of a fixed state, which read a word boundary.
    """

    def __init__(self, fixed: Trie, changed: Trie, shared_nodes: set[Trie]) -> None:
        self.nodes: dict[Trie, Trie] = {}
        stack = [(fixed, changed)]
        while stack:
            fixed, changed = stack.pop()
            for character, changed_child in changed.children.items():
                fixed_child = fixed.children.get(character, EMPTY_TRIE)
                if character != " " and fixed_child not in shared_nodes:
                    stack.append((fixed_child, changed_child))
                    if " " not in changed_child.children:
                        self.nodes[fixed_child] = changed_child

    def restore_node(self, state: MatcherState) -> MatcherState:
        """Return `state` with its implicit node, as `PhraseMatcher` reads it."""
        return self._replace_node(state, is_explicit=True)

    def omit_node(self, state: MatcherState) -> MatcherState:
        """Return `state` without its implicit node, as the graph stores it."""
        return self._replace_node(state, is_explicit=False)

    def _replace_node(self, state: MatcherState, is_explicit: bool) -> MatcherState:
        attempts = state.attempts
        if not attempts or attempts[-1][1] not in self.nodes:  # only the last attempt is in its first word
            return state
        bits, fixed, _ = attempts[-1]
        changed = self.nodes[fixed] if is_explicit else EMPTY_TRIE
        return state._replace(attempts=(*attempts[:-1], (bits, fixed, changed)))
