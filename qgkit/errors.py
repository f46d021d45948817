"""The root exception, and helpers for error messages."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
lazy from difflib import get_close_matches


class QgkitError(Exception):
    """A user error. The message names the location, the cause and the fix."""


@contextmanager
def prefix_errors(location: object) -> Iterator[None]:
    """Prefix the message of any `QgkitError` with `location`."""
    try:
        yield
    except QgkitError as error:
        raise QgkitError(f"{location}: {error}" if location else str(error)) from None


def suggest_name(name: str, known_names: Iterable[str]) -> str:
    """Return a sentence that suggests the closest of `known_names`, or lists all of them."""
    names_by_casefold = {option.casefold(): option for option in sorted(known_names)}
    if close_matches := get_close_matches(name.casefold(), names_by_casefold, n=1):
        return f"Did you mean '{names_by_casefold[close_matches[0]]}'?"
    return (
        f"Choose from: {', '.join(names_by_casefold.values())}."
        if names_by_casefold
        else "There are none to choose from."
    )
