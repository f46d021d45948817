"""Text, JSON and TOML input with clear errors, and atomic output."""

import io
import logging
import os
import re
import sys
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
lazy import json
lazy import tomllib

lazy import chardet

from qgkit.errors import QgkitError, suggest_name

logger = logging.getLogger(__name__)

STDIN = Path("-")

# Windows-1252 is the only single-byte code page: short English text is often misdetected as any other.
_ENCODINGS = (
    "utf-8",
    "utf-8-sig",
    "utf-16",
    "utf-16-le",
    "utf-16-be",
    "utf-32",
    "cp1252",
    "cp932",
    "gb18030",
)
_BLOCK_SIZE = 1 << 16
_NON_ASCII_BYTE = re.compile(rb"[^\x01-\x7f]")
_CARRIAGE_RETURNS_AT_END = re.compile(r"\r+(?=\n|\Z)")
_SYNTAX_HINTS = (
    (r'"[^"\n]*\\\w', "Write paths with forward slashes."),
    ("[“”‘’]", 'Use straight quotes (").'),
    ("\xa0", "Replace any no-break space with an ordinary one."),
)


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Raise `QgkitError` for any failure to read `path`."""
    try:
        yield
    except FileNotFoundError:
        siblings = [entry.name for entry in path.parent.glob("*") if entry.suffix == path.suffix]
        hint = suggest_name(path.name, siblings) if 0 < len(siblings) <= 20 else "Check the path."
        raise QgkitError(f"{path}: no such file. {hint}") from None
    except UnicodeError:
        raise QgkitError(f"{path}: the file is binary or mixes text encodings. Save it as UTF-8.") from None
    except OSError as error:
        raise QgkitError(f"{path}: cannot be read: {error.strerror}.") from None


def read_lines(path: Path) -> Generator[str]:
    """Stream the decoded lines of `path`, or of stdin for `-`, with their line endings normalized to LF.

    Unless CR is the file's line ending, a CR inside a line is read as a space.
    """
    with translate_read_errors(path), sys.stdin.buffer if path == STDIN else path.open("rb") as source:
        stream = source if isinstance(source, io.BufferedReader) else io.BufferedReader(source)  # type: ignore[type-var]
        start, head = stream.tell() if stream.seekable() else 0, stream.peek()
        blocks = iter(partial(stream.read, _BLOCK_SIZE), b"") if stream.seekable() else [head]
        # ASCII blocks decode identically in every candidate, so the detector gets the first other block.
        sample = next(filter(_NON_ASCII_BYTE.search, blocks), b"")
        if stream.seekable():
            sample += stream.read(_BLOCK_SIZE)
            stream.seek(start)
        encoding = chardet.detect(sample, include_encodings=_ENCODINGS)["encoding"] if sample else None
        if encoding and not encoding.lower().startswith("utf"):
            logger.info("%s: decoded as %s.", path, encoding)
        newline = None if head.count(b"\r") > 2 * head.count(b"\n") else "\n"
        for line in io.TextIOWrapper(stream, encoding or "utf-8", newline=newline):
            yield _CARRIAGE_RETURNS_AT_END.sub("", line).replace("\r", " ") if "\r" in line else line


def read_text(path: Path) -> str:
    """Return the decoded content of `path`, as `read_lines` yields it."""
    return "".join(read_lines(path))


def parse_json(text: str, path: Path, first_line: int = 1, **options: Any) -> Any:
    """Parse `text`, which starts at line `first_line` of `path`. `options` go to `json.loads`."""

    def build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(mapping := dict(pairs)) < len(pairs):
            [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
            raise ValueError(f"an object has the key '{key}' twice")
        return mapping

    try:
        return json.loads(text, object_pairs_hook=build_object, **options)
    except json.JSONDecodeError as error:
        location = f"{path}, line {first_line + error.lineno - 1}, column {error.colno}"
        excerpt = repr(text[error.pos : error.pos + 20]) if error.pos < len(text) else "the end"
        raise QgkitError(
            f"{location}: not valid JSON at {excerpt}: {error.msg}. Look for a missing or extra comma, a "
            "curly quote or a comment. A .json file holds one value, and a .jsonl file one object per line."
        ) from None
    except (ValueError, RecursionError) as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise QgkitError(f"{path}, line {first_line}: the JSON value cannot be parsed: {cause}.") from None


def read_json(path: Path) -> dict[str, Any]:
    """Return the JSON object in `path`. A corrupt file raises `QgkitError` with the line and the cause."""
    if not isinstance(value := parse_json(read_text(path), path), dict):
        raise QgkitError(f"{path}: expected a JSON object, not {json.dumps(value)[:40]}.")
    return value


def read_toml(path: Path) -> dict[str, Any]:
    """Return the TOML table in `path`. A corrupt file raises `QgkitError` with the line and the cause."""
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        hints = (hint for pattern, hint in _SYNTAX_HINTS if re.search(pattern, text))
        raise QgkitError(
            f"{path}: not valid TOML: {error}. {next(hints, 'Check the syntax there.')}"
        ) from None


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, which is renamed to `path` on success."""
    temporary_path = path.with_name(f"{path.name}.partial")
    try:
        yield temporary_path
        with temporary_path.open("r+b") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        raise QgkitError(f"{path}: cannot be written: {error.strerror or error}.") from None
    finally:
        temporary_path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")
