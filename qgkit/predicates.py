"""The predicate protocol."""

from collections.abc import Sequence
from typing import Protocol

from qgkit.fields import Row


class Predicate(Protocol):
    """A test of finished questions, which a rule calls as `predicate("name", key = value)`.

    Constructed as `Implementation(options)`. A class that reads fields of a row lists them in `field_names`.
    """

    def evaluate(self, questions: Sequence[str], rows: Sequence[Row]) -> Sequence[bool]:
        """Return whether each question passes, given the row at the same index."""
