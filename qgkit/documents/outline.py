"""Resolves a document's blocks into a title and sections, and removes its table of contents."""

import re
from collections.abc import Iterator
from itertools import groupby

from qgkit.documents.blocks import INFERRED_LEVEL, NUMBERED_LEVEL, Block, strip_bullet
from qgkit.documents.footnotes import NOTES_HEADING
from qgkit.documents.policy import HEADING_SEPARATOR, Omission

DEFAULT_TITLE = "Privacy policy"
_CONTENTS_HEADING = re.compile(r"((table of )?contents|(in|on) this (article|page)):?", re.I)
_CONTENTS_LEAD_IN = re.compile(r"\b(sections?|contents|policy|notice|statement|topics|page|jump)\b", re.I)
_PRACTICE_LEAD_IN = re.compile(
    r"(?i)\b(collect|share|sell|disclose|not|never)\b[^.]{0,40}(:|(following|below)[^.]*\.)$"
)
_NAVIGATION_LINK = re.compile(r"\W*((back|return|go|scroll) to (the )?top|top|skip to .*)\W*", re.I)
_SECTION_END = Block("heading", "")


def remove_table_of_contents(blocks: list[Block]) -> tuple[list[Block], list[Omission]]:
    """Remove each run of blocks that link to, or repeat, later headings."""
    heading_indices = {
        _normalize_entry(block.text): index for index, block in enumerate(blocks) if block.kind == "heading"
    }
    number_indices = {
        block.text.split()[0]: index
        for index, block in enumerate(blocks)
        if block.kind == "heading" and re.match(r"[\dIVX.]+\. ", block.text)
    }

    def is_contents_entry(index: int) -> bool:
        block = blocks[index]
        if (block.kind == "heading" and block.level < NUMBERED_LEVEL) or not block.text:
            return False
        is_link = block.is_anchor_link and not block.text.endswith(".")
        # A contents entry can be worded differently from the heading that has its number.
        is_numbered = block.kind == "heading" and number_indices.get(block.text.split()[0], 0) > index
        return is_link or is_numbered or heading_indices.get(_normalize_entry(block.text) or "#", 0) > index

    kept: list[Block] = []
    omissions: list[Omission] = []
    for are_entries, indices in groupby(range(len(blocks)), key=is_contents_entry):
        run, lead_in = [blocks[index] for index in indices], kept[-1].text if kept else ""
        # After "We collect:", the same list is a statement.
        are_links = all(block.is_anchor_link for block in run)
        completes_sentence = lead_in.endswith(":") and not _CONTENTS_HEADING.fullmatch(lead_in)
        is_statement = _PRACTICE_LEAD_IN.search(lead_in) or (
            completes_sentence and not (are_links and _CONTENTS_LEAD_IN.search(lead_in))
        )
        is_navigation = all(_NAVIGATION_LINK.fullmatch(block.text) for block in run)
        is_list = are_entries and len(run) >= (2 if are_links else 3)
        if (are_entries and is_navigation) or (is_list and not is_statement):
            run = [kept.pop(), *run] if _CONTENTS_HEADING.fullmatch(lead_in) else run
            omissions.append(Omission(" ".join(block.text for block in run), "table of contents"))
        else:
            kept += [
                Block("item", block.text) if is_list and block.kind == "heading" else block for block in run
            ]
    return kept, omissions


def _normalize_entry(text: str) -> str:
    """Return the words of a heading or contents entry, without its section number and page number."""
    return " ".join(re.findall(r"[^\W\d]+", re.sub(r"^\w{1,4}[.)]\s", "", strip_bullet(text)).lower()))


def extract_title(blocks: list[Block], metadata_title: str) -> tuple[str, list[Block]]:
    """Return the policy's title, and `blocks` without the heading that states it."""
    headings = [block for block in blocks if block.kind == "heading" and block.text]
    if headings and (first := headings[0]) in blocks[:3]:
        is_highest = all(other.level > first.level for other in headings[1:])
        names_policy = re.search(r"privacy (policy|notice|statement)", first.text, re.I)
        if names_policy or (is_highest and (len(headings) > 1 or first.level == 1)):
            # "Privacy policy" does not name the company, and a page's title often does.
            is_generic = len(first.text.split()) <= 2 and "privacy" in metadata_title.lower()
            title = metadata_title if is_generic else first.text
            return title.rstrip("."), [block for block in blocks if block is not first]
    return metadata_title.rstrip(".") or DEFAULT_TITLE, blocks


def split_sections(blocks: list[Block]) -> Iterator[tuple[list[str], list[Block]]]:
    """Yield each section's headings, outermost first, and its blocks."""
    headings: list[Block] = []
    section: list[Block] = []
    for block in [*_demote_empty_headings(blocks), _SECTION_END]:
        if block.kind != "heading":
            section.append(block)
        elif block.level == INFERRED_LEVEL and block.text and section and section[-1].text.endswith(":"):
            section.append(Block("item", block.text))  # a bold name that starts an address or a list
        elif block.text or block is _SECTION_END or (headings and headings[-1].level >= block.level):
            yield [heading.text.rstrip(":") for heading in headings if heading.text], section
            headings = [*(outer for outer in headings if outer.text and outer.level < block.level), block]
            section = []


def _demote_empty_headings(blocks: list[Block]) -> Iterator[Block]:
    """Convert headings that have no content to paragraphs, so that their text is kept."""
    runs = [
        list(run)
        for _, run in groupby(
            blocks, key=lambda block: block.kind == "heading" and (block.level, not block.text)
        )
    ]
    for previous, run, following in zip([[], *runs], runs, [*runs[1:], [_SECTION_END]], strict=False):
        if run[0].kind != "heading" or not run[0].text:
            yield from run
            continue
        has_content = following[0].kind != "heading" or following[0].level > run[0].level
        empty, last = (run[:-1], run[-1:]) if has_content else (run, [])
        empty = [block for block in empty if not NOTES_HEADING.fullmatch(block.text)]
        is_after_heading = previous and previous[-1].kind == "heading" and previous[-1].text
        if run[0].level >= NUMBERED_LEVEL and not is_after_heading:
            if len(empty) > 1:
                yield empty.pop(0)  # the short lines after it are its content
            elif empty and last and run[0].level <= INFERRED_LEVEL:
                last = [run[-1]._replace(text=empty.pop().text + HEADING_SEPARATOR + run[-1].text)]
        yield from (Block("paragraph", block.text) for block in empty)
        yield from last
