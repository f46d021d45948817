"""Experiment trackers, through accelerate's adapters."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

lazy from accelerate import tracking

from qgkit.errors import QgkitError


def resolve_trackers(names: Sequence[str]) -> list[Any]:
    """Return the tracker class for each of `names`."""
    if not names:
        return []
    try:
        available = tracking.filter_trackers(list(names), logging_dir=".")
    except ValueError as error:
        raise QgkitError(f"train.trackers: {error}") from None
    if missing_names := set(names) - {"all", *map(str, available)}:
        raise QgkitError(f"train.trackers: {min(missing_names)} is not installed. Install it, or remove it.")
    return [tracking.LOGGER_TYPE_TO_CLASS[str(name)] for name in available]


@contextmanager
def start_trackers(names: Sequence[str], log_directory: Path) -> Iterator[list[Any]]:
    with ExitStack() as stack:
        trackers = []
        for tracker_class in resolve_trackers(names):
            arguments = [log_directory.parent] if tracker_class.requires_logging_directory else []
            trackers.append(tracker := tracker_class(log_directory.name, *arguments))
            tracker.start()
            stack.callback(tracker.finish)
        yield trackers
