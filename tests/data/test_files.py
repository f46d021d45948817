import os
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qgkit.errors import QgkitError
from qgkit.files import read_json, read_lines, read_text, read_toml

SHORT_TEXTS = ["café", "naïve\n", "£5", "§ 5", "We don’t sell data.\n", "à la carte", "Acme™", "Größe"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_read_text_decodes_short_files(tmp_path, encoding):
    for text in SHORT_TEXTS:
        (path := tmp_path / "short.txt").write_bytes(text.encode(encoding))
        assert read_text(path) == text


@given(st.text(st.characters(codec="utf-8", exclude_characters="\r\0\ufeff")))
def test_read_text_decodes_valid_utf8_as_utf8(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "utf8.txt"
    for content in (text, f'<meta charset="windows-1252">{text}'):
        path.write_bytes(content.encode())
        assert read_text(path) == content


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("offset", [2**16 - 1, 2**20])
def test_read_text_decodes_character_after_long_ascii_prefix(tmp_path, encoding, offset):
    text = ("We keep logs.\n" * offset)[:offset] + "’"
    (path := tmp_path / "long.txt").write_bytes(text.encode(encoding))
    assert read_text(path) == text


@pytest.mark.skipif(not Path("/dev/fd").is_dir(), reason="needs /dev/fd")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_read_text_decodes_pipe(encoding):
    read_descriptor, write_descriptor = os.pipe()
    os.write(write_descriptor, "We don’t sell data.\n".encode(encoding))
    os.close(write_descriptor)
    assert read_text(Path(f"/dev/fd/{read_descriptor}")) == "We don’t sell data.\n"
    os.close(read_descriptor)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", "\r\r\n"])
def test_read_text_normalizes_line_endings(tmp_path, newline):
    (path := tmp_path / "lines.txt").write_bytes(f"one{newline}two{newline}".encode())
    assert read_text(path) == "one\ntwo\n"


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_stray_carriage_return_does_not_split_line(tmp_path, newline):
    (path := tmp_path / "lines.txt").write_bytes(f"keep\rmy logs{newline}".encode())
    assert list(read_lines(path)) == ["keep my logs\n"]


def test_read_lines_uses_constant_memory(tmp_path):
    (path := tmp_path / "large.txt").write_text(("We don’t sell data. " * 50 + "\n") * 20_000)
    next(read_lines(path))  # loads the detector
    tracemalloc.start()
    line_count = sum(1 for _ in read_lines(path))
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert line_count == 20_000
    assert peak_bytes < path.stat().st_size / 10


@pytest.mark.parametrize(
    ("read_file", "content", "message"),
    [
        (read_text, b"\x89PNG\r\n\x1a\n\0\0", "binary"),
        (read_json, b'{"a": 1,\n"b"}', "line 2, column 4: not valid JSON"),
        (read_json, b"[1]", "expected a JSON object"),
        (read_json, b'{"a": 1, "a": 2}', "the key 'a' twice"),
        (read_json, b"[" * 1_000_000, "nested too deeply"),
        (read_toml, "a = “b”".encode(), "not valid TOML.*line 1.*straight quotes"),
    ],
    ids=["binary", "json-syntax", "json-array", "json-duplicate-key", "json-depth", "toml-syntax"],
)
def test_corrupt_file_error_names_path_and_cause(tmp_path, read_file, content, message):
    (path := tmp_path / "corrupt").write_bytes(content)
    with pytest.raises(QgkitError, match=f"corrupt.*{message}"):
        read_file(path)
