"""Attaches footnotes to the blocks that cite them, by matching typed markers such as ², [2] and †."""

import re
import unicodedata
from collections import defaultdict
from itertools import takewhile

import attrs

from qgkit.documents.annotated_text import annotate_text, get_footnotes, get_links, join_text, slice_text
from qgkit.documents.blocks import Block
from qgkit.documents.policy import Footnote

NOTES_HEADING = re.compile(r"(foot|end)?notes?:?", re.I)
_MARKER = r"[⁰¹²³⁴-⁹]+|\[(?:\d{1,3}|[a-z]|[ivx]{2,5})\]|\*{1,3}|[†‡]{1,2}"
_CITATION = re.compile(rf"(?<=[^\s*])(?: (?=\[))?({_MARKER})(?![\w*])")
_DEFINITION = re.compile(rf"({_MARKER})[.:)]? ?(?=[^\s*])")
_NUMBERED_DEFINITION = re.compile(r"\(?(\d{1,3})[.)]? ")
_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


def format_superscript(text: str) -> str:
    """Return raised `text` in a form that cannot merge with the word or number before it."""
    label = text.strip()
    if label.isdecimal():
        return text.translate(_SUPERSCRIPTS)
    if re.fullmatch(r"\d+(, ?\d+)+|[a-z]|[ivx]{2,5}|\(\d+\)|\d+\)", label):
        return text.replace(label, "".join(f"[{part}]" for part in re.findall(r"\w+", label)))
    return text


def attach_footnotes(blocks: list[Block]) -> list[Block]:
    """Move each cited note into the `footnotes` of the citing text. An uncited note stays a block."""
    definitions = _find_definitions(blocks)
    note_indices = {index for notes in definitions.values() for index in notes}
    cited_indices: set[int] = set()
    blocks = blocks.copy()
    for index, block in enumerate(blocks):
        parts: list[str] = []
        offset = 0
        # Asterisks on both sides of a phrase are emphasis.
        is_excluded = index in note_indices or re.search(r"(?<!\S)\*+\w", block.text)
        for citation in () if is_excluded else _CITATION.finditer(block.text):
            notes = definitions[label := _normalize_label(citation[1])]
            # Labels can restart on each page, so the next definition applies.
            if (note_index := next((later for later in notes if later > index), None)) is not None:
                footnote = Footnote(0, label, str(notes[note_index]), get_links(notes[note_index]))
                parts += [slice_text(block.text, offset, citation.start()), annotate_text("", (), [footnote])]
                offset = citation.end()
                cited_indices.add(note_index)
        if parts:
            blocks[index] = block._replace(text=join_text([*parts, slice_text(block.text, offset)]))
    return _move_heading_footnotes(
        [block for index, block in enumerate(blocks) if index not in cited_indices]
    )


def _normalize_label(marker: str) -> str:
    return unicodedata.normalize("NFKC", marker).strip("[]")


def _find_definitions(blocks: list[Block]) -> dict[str, dict[int, str]]:
    """Return the text of each possible note, by label and block index."""
    definitions: dict[str, dict[int, str]] = defaultdict(dict)
    is_notes_section, endnote_indices = False, _find_unheaded_endnotes(blocks)
    for index, block in enumerate(blocks):
        if block.kind == "heading":
            is_notes_section = bool(NOTES_HEADING.fullmatch(block.text))
            continue
        is_endnote = is_notes_section or index in endnote_indices
        match = _DEFINITION.match(block.text) or (is_endnote and _NUMBERED_DEFINITION.match(block.text))
        is_bullet = sum(other.text.startswith("* ") for other in blocks[max(index - 1, 0) : index + 2]) > 1
        if match and not is_bullet and block.kind != "row":
            end = len(block.text.rstrip(" ↩↑\ufe0e\ufe0f"))
            definitions[_normalize_label(match[1])][index] = slice_text(block.text, match.end(), end)
    return definitions


def _find_unheaded_endnotes(blocks: list[Block]) -> list[int]:
    """Return the indices of a final list that is numbered from 1, if markers cite each of its numbers."""
    indices = (index for index in reversed(range(len(blocks))) if blocks[index].text)
    trailing = list(takewhile(lambda index: _NUMBERED_DEFINITION.match(blocks[index].text), indices))
    cited = {_normalize_label(marker) for block in blocks for marker in _CITATION.findall(block.text)}
    labels = {
        blocks[index].text.split()[0].strip("().") for index in trailing if blocks[index].kind != "heading"
    }
    return trailing if "1" in labels and labels <= cited else []


def _move_heading_footnotes(blocks: list[Block]) -> list[Block]:
    """Attach the footnotes of a heading to the start of the first text below it."""
    pending: list[Footnote] = []
    for index, block in enumerate(blocks):
        if block.kind == "heading":
            pending += [attrs.evolve(note, offset=0) for note in get_footnotes(block.text)]
        elif pending:
            blocks[index] = block._replace(text=join_text([annotate_text("", (), pending), block.text]))
            pending = []
    return blocks
