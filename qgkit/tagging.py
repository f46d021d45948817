"""The tagger protocol."""

from collections.abc import Collection, Sequence
from typing import NamedTuple, Protocol


class Mention(NamedTuple):
    """`text[start:end]` is an entity of this label."""

    start: int
    end: int
    label: str


class Tagger(Protocol):
    """Constructed as `Implementation(options)`.

    A run stores a copy of every file named by an option of type `Path`. A tagger that needs other files to
    work offline also defines `save(directory)`, which returns the options that rebuild it from there.

    A tagger whose mentions are all fixed phrases or matches of word patterns also defines `patterns(label)`,
    which returns them in the syntax of `pattern("...")`. A mask then enforces its labels exactly.
    """

    @property
    def labels(self) -> Sequence[str]:
        """Every label that the tagger can assign. Each is available as a set in rules."""

    def phrases(self, label: str) -> Collection[str]:
        """Return the phrases that have `label` in any passage."""

    def mentions(self, text: str) -> Sequence[Mention]:
        """Return the entities in `text`, in order and non-overlapping."""
