"""Groups the blocks of a section into passages: a paragraph, a list with its lead-in, or a table row."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby

from qgkit.documents.annotated_text import get_footnotes, get_links, join_text, slice_text
from qgkit.documents.blocks import Block, strip_bullet
from qgkit.documents.policy import BULLET, INDENT, LIST_INTRODUCTION, PolicyPassage
from qgkit.text.discourse import NEGATION, QUALIFICATION, RUN_IN_LABEL
from qgkit.text.sentences import continues_sentence, find_sentence_spans, split_into_windows

_MAX_FRAGMENT_WORDS = 12
_MAX_PASSAGE_CHARACTERS = 6000


def build_passages(section: list[Block], heading: str) -> Iterator[PolicyPassage]:
    groups: list[list[Block]] = []
    for block in _infer_nesting(_infer_labelled_lists([_strip_item_bullet(block) for block in section])):
        if groups and (continuation := _convert_to_continuation(groups[-1], block)):
            groups[-1].append(continuation)
        else:
            groups.append([block])
    negated_lead_in: list[str] = []
    for group in groups:
        text, is_row = join_text(_format_lines(group), "\n"), group[0].kind == "row"
        for part in [join_text([*negated_lead_in, text], "\n")] if is_row else _split_long_passage(text):
            yield PolicyPassage(str(part), heading, is_row, get_links(part), get_footnotes(part))
        if not is_row:
            # Without a lead-in such as "We never collect:", a row would state the opposite.
            negated_lead_in = [sentence for sentence in _find_lead_in(text) if NEGATION.search(sentence)]


def _find_lead_in(text: str) -> list[str]:
    """Return a list of the last sentence of `text` if it introduces a list or table, else an empty list."""
    follows_list = BULLET in text.rpartition("\n")[2] and not text.endswith(":")
    sentences = [slice_text(text, start) for start, _ in find_sentence_spans(text)[-1:]]
    return [sentence for sentence in sentences if LIST_INTRODUCTION.search(sentence) and not follows_list]


def _split_long_passage(text: str) -> Iterator[str]:
    """Split `text` between sentences. Each part of a list repeats the lead-in."""
    windows = split_into_windows(text, lambda window: len(window) <= _MAX_PASSAGE_CHARACTERS)
    lead_in = _find_lead_in(slice_text(text, 0, max(windows[0].find(f"\n{BULLET}"), 0)))
    end = 0
    for window in windows:
        start = text.index(window, end)
        end = start + len(window)
        yield join_text([*(lead_in if start else ()), slice_text(text, start, end)], "\n")


def merge_split_sentences(blocks: list[Block]) -> list[Block]:
    """Rejoin the sentences that a paragraph boundary interrupts, and drop the breaks."""
    merged = blocks[:1]
    for block in blocks[1:]:
        previous = merged[-1]
        # Consecutive lowercase fragments are a list without bullets.
        is_sentence = previous.text[:1].isupper() and (
            block.text.endswith((".", ":")) or len(previous.text) > 50
        )
        if (
            previous.kind == block.kind == "paragraph"
            and is_sentence
            and continues_sentence(previous.text, block.text)
        ):
            merged[-1] = previous._replace(text=join_text([previous.text, block.text], " "))
        else:
            merged.append(block)
    return [block for block in merged if block.kind != "break"]


def _strip_item_bullet(block: Block) -> Block:
    return block._replace(text=strip_bullet(block.text)) if block.kind == "item" else block


def _infer_labelled_lists(section: list[Block]) -> Iterator[Block]:
    """Convert three or more consecutive paragraphs with run-in labels to list items."""
    for is_labelled, run in groupby(
        section, key=lambda block: block.kind == "paragraph" and _classify_shape(block.text) == "labelled"
    ):
        blocks = list(run)
        yield from (
            (block._replace(kind="item") for block in blocks) if is_labelled and len(blocks) > 2 else blocks
        )


def _infer_nesting(section: Iterable[Block]) -> Iterator[Block]:
    """Indent the items that another item introduces, where the document gives them the same level."""
    parent = None
    for block in section:
        if parent and block.kind == "item" and block.level == parent.level:
            is_fragment = block.text[0].islower() or block.text[0] == "("
            if is_fragment or (_has_run_in_label(parent.text) and not _has_run_in_label(block.text)):
                yield block._replace(level=block.level + 1)
                continue
        parent = block if block.kind == "item" and block.text.endswith(":") else None
        yield block


def _has_run_in_label(text: str) -> bool:
    return bool(RUN_IN_LABEL.match(re.sub(r"^\w{1,3}\. ", "", text)))


def _is_standalone_clause(block: Block) -> bool:
    """Return whether an item is a full paragraph, such as a numbered clause."""
    is_prose = block.text.endswith((".", ":")) and len(block.text.split()) > _MAX_FRAGMENT_WORDS
    return block.kind == "item" and is_prose and not _has_run_in_label(block.text)


def _format_lines(group: list[Block]) -> Iterator[str]:
    outdent = _is_standalone_clause(group[0])
    for block in group:
        depth = block.level - outdent if block.kind == "item" else -1
        yield block.text if depth < 0 else join_text([INDENT * depth, BULLET, block.text])


def _convert_to_continuation(group: list[Block], block: Block) -> Block | None:
    """Return `block` as the next line of the passage `group`, or `None` if it starts a new passage."""
    last = group[-1]
    if "row" in (last.kind, block.kind):
        return None
    if QUALIFICATION.match(block.text):
        return block
    if block.kind == "item":
        is_sibling = last.kind == "item" and not (block.level or last.text.endswith(":"))
        if is_sibling and block.is_tabular != last.is_tabular:
            return None  # a list's lead-in does not govern an adjacent table
        if not _is_standalone_clause(group[0]) or block.level:
            return block
        return block._replace(level=1) if last.text.endswith(":") else None
    if last.text.endswith("?") and len(group) == 1 and not block.text.endswith("?"):
        return block  # an answer such as "No." needs its question
    # A list without bullets: the line after a colon, and each following line of the same shape.
    if last.text.endswith(":") and not block.text.endswith(":"):
        return Block("item", block.text, last.level + (last.kind == "item"))
    if last.kind == "item" and (shape := _classify_shape(last.text)) and shape == _classify_shape(block.text):
        return Block("item", block.text, last.level)
    return None


def _classify_shape(text: str) -> str | None:
    if RUN_IN_LABEL.match(text) and len(text.split()) > _MAX_FRAGMENT_WORDS:
        return "labelled"
    is_short = len(text.split()) <= _MAX_FRAGMENT_WORDS and not text.endswith((".", ":"))
    return "fragment" if is_short or text[0].islower() or text.endswith((";", "; and", "; or")) else None
