"""Detects edits to a FAQ's files, so that edited work is never overwritten by accident.

Generated output contains a stamp: the checksum of its own text. A file with a valid stamp is unedited.
"""

import re
from collections.abc import Container, Iterable
from hashlib import sha256
from pathlib import Path

from qgkit.documents.policy import PolicyPassage
from qgkit.errors import QgkitError
from qgkit.files import read_text

_STAMP_PREFIX = "qgkit-unedited-"
BLANK_STAMP = _STAMP_PREFIX + "0" * 16
_LAST_STAMP = re.compile(rf"(?s)\A(.*{_STAMP_PREFIX})[0-9a-f]{{16}}")


def compute_checksum(value: object) -> str:
    return sha256(ascii(value).encode()).hexdigest()[:16]


def compute_policy_checksum(passages: Iterable[PolicyPassage]) -> str:
    """Return a checksum of the policy's words. Stored FAQs contain it, so its definition is fixed."""
    return compute_checksum(
        [(passage.heading, passage.text, *(note.text for note in passage.footnotes)) for passage in passages]
    )


def insert_stamp(text: str) -> str:
    """Set the last stamp in `text` to the checksum of everything else."""
    if (match := _LAST_STAMP.match(text)) is None:
        return text
    prefix, suffix = match[1], text[match.end() :]
    return prefix + compute_checksum(prefix + suffix) + suffix


def has_valid_stamp(text: str) -> bool:
    return bool(_LAST_STAMP.match(text)) and insert_stamp(text) == text


def get_journal_path(path: Path) -> Path:
    """Return the file in which the review server keeps a second copy of the history of `path`."""
    return path.with_name(f"{path.name}.journal")


def check_replaceable(path: Path, known_checksums: Container[str | None] = ()) -> None:
    """Raise unless `path` is missing, empty or unedited, or its checksum is in `known_checksums`."""
    if not path.is_file():
        return
    text = read_text(path)
    is_unedited = has_valid_stamp(text) and not get_journal_path(path).exists()
    if text and not is_unedited and compute_checksum(text) not in known_checksums:
        raise QgkitError(
            f"{path}: the file was edited, or was not written by this version of qgkit, so it was not "
            "replaced. Choose another path, or pass --overwrite (overwrite=True) to discard it. To carry a "
            "review over to a new policy, pass its JSON as --previous-faq."
        )
