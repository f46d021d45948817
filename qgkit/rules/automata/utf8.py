"""Incremental UTF-8 decoding, for characters that byte-level tokens split.

Tracking every incomplete character would multiply an automaton's size by several hundred. Only Latin-1,
general punctuation and the blocks of 64 code points that contain the rules' characters are tracked byte by
byte. The mask forbids any other split character.
"""

import codecs
import unicodedata
from collections.abc import Iterable

_ALWAYS_TRACKED = "¡é’"
_AMBIGUOUS_LEAD_BYTES = b"\xe0\xe3\xed\xef\xf0\xf4"  # their block is unknown until the second byte


Pending = bytes


def get_replacement(errors: str) -> str:
    """Return what an invalid byte sequence decodes to, under the `errors` argument of `bytes.decode`."""
    return b"\xff".decode(errors=errors)


def starts_inside_character(data: bytes) -> bool:
    return b"\x80" <= data[:1] < b"\xc0"


def compute_tracked_prefixes(phrases: Iterable[str]) -> frozenset[bytes]:
    text = " ".join(phrase for phrase in phrases if not phrase.isascii())
    characters = {*_ALWAYS_TRACKED, *text, *unicodedata.normalize("NFC", f"{text} {text.upper()}")}
    encoded = [character.encode(errors="replace") for character in characters]
    return frozenset(data[:end] for data in encoded for end in range(len(data)))


def decode_incrementally(
    pending: Pending, data: bytes, tracked_prefixes: frozenset[bytes], errors: str
) -> tuple[str, Pending] | None:
    """Return the characters that `data` completes, and the incomplete character at its end.

    Return None if that character is not tracked.
    """
    text, consumed = codecs.utf_8_decode(pending + data, errors, False)
    remainder = (pending + data)[consumed:]
    if remainder in tracked_prefixes or (len(remainder) == 1 and remainder in _AMBIGUOUS_LEAD_BYTES):
        return text, remainder
    if len(invalid := remainder.decode(errors="replace")) > 1:  # Python buffers the start of a surrogate
        return text + get_replacement(errors) * len(invalid), b""
    return None
