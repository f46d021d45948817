"""Character tries of phrases."""

from collections.abc import Mapping
from typing import Any
from weakref import WeakValueDictionary


class Trie:
    """A space terminates each word. Equal subtrees are one object, in all tries."""

    __slots__ = ("__weakref__", "bits", "children", "descendant_bits", "extensions")

    def __init__(self, bits: int, children: dict[str, Trie], extensions: Trie | None = None) -> None:
        self.bits, self.children = bits, children  # the sets with a phrase that ends here
        self.extensions = (
            extensions  # after a banned phrase: the suffixes that make its last word another word
        )
        self.descendant_bits: int = 0
        for child in children.values():
            self.descendant_bits |= child.bits | child.descendant_bits


EMPTY_TRIE = Trie(0, {})
_interned_nodes: WeakValueDictionary[tuple, Trie] = WeakValueDictionary({(0, None): EMPTY_TRIE})


def build_trie(phrases: Mapping[str, int], extensions: Mapping[str, Trie] = frozendict()) -> Trie:
    root: dict[Any, Any] = {}
    branches = [root]
    for phrase in sorted({*phrases, *extensions}):
        branch = parent = root
        for character in phrase + " ":
            if character not in branch:
                branch[character] = {}
                branches.append(branch[character])
            parent, branch = branch, branch[character]
        branch[""], parent[None] = phrases.get(phrase, 0), extensions.get(phrase)
    nodes: dict[int, Trie] = {}
    for branch in reversed(branches):
        bits, suffixes = branch.pop("", 0), branch.pop(None, None)
        children = {character: nodes[id(child)] for character, child in branch.items()}
        if (node := _interned_nodes.get(key := (bits, suffixes, *children.items()))) is None:
            node = _interned_nodes[key] = Trie(bits, children, suffixes)
        nodes[id(branch)] = node
    return nodes[id(root)]
