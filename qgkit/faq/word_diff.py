"""Word-level differences, for the review page and the update summary."""

from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Literal

from qgkit.faq.entries import TextChange


def diff_words(change: TextChange) -> Iterator[tuple[Literal["equal", "delete", "insert"], str]]:
    """Yield each run of words with the operation that turns `change.before` into `change.after`."""
    before, after = change.before.split(), change.after.split()
    for tag, old_start, old_end, new_start, new_end in SequenceMatcher(
        None, before, after, False
    ).get_opcodes():
        if old_start < old_end:
            yield "equal" if tag == "equal" else "delete", " ".join(before[old_start:old_end])
        if new_start < new_end and tag != "equal":
            yield "insert", " ".join(after[new_start:new_end])
