"""Records each review action as a patch, which can be undone, or reapplied to an older copy of the file.

A patch maps a key of the flattened review state to its values before and after. None means absent.
"""

import json
import logging
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import attrs

from qgkit.errors import QgkitError
from qgkit.faq.checksums import compute_policy_checksum
from qgkit.faq.entries import Entry, Faq, HistoryRecord, Quotation
from qgkit.files import read_json, write_json
from qgkit.options import structure_options

_QUESTION_LISTS = ("unanswered_questions", "confirmed_unanswered")
_ORDER_KEY = "order"

logger = logging.getLogger(__name__)


@attrs.frozen
class _Journal:
    checksum: str  # of the passages that the patches index
    history: tuple[HistoryRecord, ...]


def create_timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def record_action(before: Faq, after: Faq, description: str, reviewer: str, undoes: int | None = None) -> Faq:
    """Return `after`, with its difference from `before` appended to its history."""
    old_state, new_state = _flatten_state(before), _flatten_state(after)
    patch = {
        key: (old_state.get(key), new_state.get(key))
        for key in old_state | new_state
        if old_state.get(key) != new_state.get(key)
    }
    if len(before.entries) != len(after.entries):
        del patch[_ORDER_KEY]  # a new entry is always last
    if not patch:
        return after
    record = HistoryRecord(description, reviewer, create_timestamp(), patch, undoes)
    return attrs.evolve(after, history=(*after.history, record))


def list_undoable_indices(faq: Faq) -> list[int]:
    undone_indices = {record.undoes for record in faq.history}
    return [
        index
        for index, record in enumerate(faq.history)
        if record.patch and record.undoes is None and index not in undone_indices
    ]


def undo_action(faq: Faq, index: int, reviewer: str) -> Faq:
    if index not in list_undoable_indices(faq):
        raise QgkitError(f"history.{index} does not exist, or was already undone.")
    record = faq.history[index]
    reverted = _apply_patch(faq, {key: values[::-1] for key, values in record.patch.items()})
    return record_action(faq, reverted, f"Undid: {record.description}", reviewer, undoes=index)


def write_journal(faq: Faq, path: Path) -> None:
    write_json(path, attrs.asdict(_Journal(compute_policy_checksum(faq.passages), faq.history)))


def replay_journal(faq: Faq, path: Path) -> Faq:
    """Reapply the actions that `faq` lacks because a text editor saved an outdated copy of its file."""
    if not path.is_file():
        return faq
    journal, record_count = structure_options(_Journal, read_json(path), path.name), len(faq.history)
    if (
        journal.checksum != compute_policy_checksum(faq.passages)
        or journal.history[:record_count] != faq.history
    ):
        return faq
    for record in journal.history[record_count:]:
        try:
            faq = _apply_patch(faq, record.patch)
            logger.warning("Restored from %s (delete it to discard this): %s", path, record.description)
        except QgkitError:
            description = f"Superseded by an edit to the file: {record.description}"
            logger.warning("%s", description)
            record = attrs.evolve(record, description=description, patch={})
        faq = attrs.evolve(faq, history=(*faq.history, record))
    return faq


def _flatten_state(faq: Faq) -> dict[str, Any]:
    table = json.loads(json.dumps(attrs.evolve(faq, passages=(), history=()).to_table()))
    state = {
        f"entries/{entry['id']}/{key}": value for entry in table["entries"] for key, value in entry.items()
    }
    state |= {f"{name}/{question}": True for name in _QUESTION_LISTS for question in table[name]}
    return state | {"scope": table["scope"], _ORDER_KEY: [entry.id for entry in faq.entries]}


def _apply_patch(faq: Faq, patch: Mapping[str, Sequence[Any]]) -> Faq:
    state = _flatten_state(faq)
    for key, (before, after) in patch.items():
        if key == _ORDER_KEY:  # entries may have been added or deleted since
            is_current = [item for item in state[key] if item in before] == [
                item for item in before if item in state[key]
            ]
        else:
            is_current = state.get(key) in (before, after)
        if not is_current:
            raise QgkitError(f"`{key}` was changed again later. Undo the later action first.")
        state[key] = after
    tables: dict[str, dict[str, Any]] = {entry_id: {} for entry_id in state.pop(_ORDER_KEY)}
    scope = tuple(structure_options(Quotation, table) for table in state.pop("scope"))
    question_lists: dict[str, Any] = dict.fromkeys(_QUESTION_LISTS, ())
    for key, value in state.items():
        section, _, name = key.partition("/")
        if value is not None and section == "entries":
            entry_id, _, field = name.partition("/")
            tables.setdefault(entry_id, {})[field] = value
        elif value is not None:
            question_lists[section] += (name,)
    entries = tuple(structure_options(Entry, table) for table in tables.values() if "question" in table)
    return attrs.evolve(faq, entries=entries, scope=scope, **question_lists)
