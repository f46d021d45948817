"""Loads a FAQ's JSON, and validates its quotations after any edit, by hand or on the review page."""

import logging
import re
from collections import Counter
from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from qgkit.documents.policy import ALLOWED_URL, LINK_SCHEMES, PolicyPassage
from qgkit.errors import QgkitError
from qgkit.faq.checksums import compute_checksum, compute_policy_checksum, get_journal_path, has_valid_stamp
from qgkit.faq.entries import Entry, Faq, Quotation
from qgkit.faq.history import replay_journal
from qgkit.faq.layout import find_quotation_span, list_sentence_spans
from qgkit.faq.quoting import expand_to_required_context, expand_to_sentences
from qgkit.files import parse_json, read_text
from qgkit.options import structure_options

# An id is part of a URL and of a CSS selector, and must differ from the ids of the page's own elements.
_VALID_ID = re.compile(
    r"(?!(top|query|found|search|results|questions|scope|unanswered|policy)$|source-)[\w-]+"
)

logger = logging.getLogger(__name__)


def read_faq(path: Path) -> Faq:
    """Return the validated FAQ in `path`, with any decisions that only its journal still holds."""
    text = read_text(path)
    table = parse_json(text, path)
    if not (isinstance(table, dict) and {"passages", "entries"} <= table.keys()):
        raise QgkitError(
            f"{path}: has no `passages` and `entries`. Use a file from `qgkit faq --format json`."
        )
    recorded_checksum = table.pop("checksum", None)
    table.pop("stamp", None)
    try:
        if isinstance(table["entries"], list):
            _reconcile_edits(table["entries"])
        faq = structure_options(Faq, {**table, "source_checksum": compute_checksum(text)})
        if recorded_checksum not in (None, compute_policy_checksum(faq.passages)):
            raise QgkitError(
                "`passages` does not match `checksum`. "
                "Revert the edit, or delete `checksum` if the edited text is the current policy."
            )
        if has_valid_stamp(text):
            faq.mark_unedited()
        faq = replay_journal(faq, get_journal_path(path))
        validate_faq(faq)
    except QgkitError as error:
        raise QgkitError("\n".join(f"{path}: {line}" for line in str(error).splitlines())) from None
    return faq


def _reconcile_edits(entries: list[Any]) -> None:
    """The first quotation is stored twice. Keep the copy that was edited, as `answer_checksum` shows."""
    id_counts = Counter(str(entry.get("id")) for entry in entries if isinstance(entry, dict))
    for index, entry in enumerate(entries):
        if not isinstance(entry, dict):
            continue
        checksum = entry.pop("answer_checksum", None)
        match entry.get("quotations"):
            case [{"passage": passage_index, "text": text}, *_]:
                quotation = [passage_index, text]
                answer = [entry.setdefault("passage", passage_index), entry.setdefault("answer", text)]
            case _:
                continue
        if checksum == compute_checksum(answer):
            entry["passage"], entry["answer"] = quotation
        elif answer != quotation and checksum != compute_checksum(quotation):
            raise QgkitError(
                f"entries.{index}: `answer` and `passage` differ from `quotations.0`. Make them equal."
            )
        # An edited copy of another entry does not inherit its link or its approval.
        if id_counts[str(entry.get("id"))] > 1 and checksum != compute_checksum(
            [entry["passage"], entry["answer"]]
        ):
            entry |= {"id": "", "decision": None}


def validate_faq(faq: Faq) -> None:
    """Raise `QgkitError`, with one line per problem, unless `faq` is safe to publish."""
    problems = [
        f'entries.{index} ("{entry.question}"): {problem}'
        for index, entry in enumerate(faq.entries)
        for problem in _find_entry_problems(entry, faq.passages)
    ]
    candidates = {f"answer_candidates.{question}": items for question, items in faq.answer_candidates.items()}
    problems += [
        f"{key}.{index}: {problem}"
        for key, quotations in {"scope": faq.scope, **candidates}.items()
        for index, quotation in enumerate(quotations)
        if (problem := find_quotation_problem(quotation, faq.passages))
    ]
    problems += [
        f"passages.{index}: the link {link.url!r} must use one of: {', '.join(LINK_SCHEMES)}."
        for index, passage in enumerate(faq.passages)
        for link in passage.links
        if not ALLOWED_URL.fullmatch(link.url)
    ]
    if problems:
        raise QgkitError("\n".join(problems))


def _find_entry_problems(entry: Entry, passages: tuple[PolicyPassage, ...]) -> Iterator[str]:
    if not (entry.question.strip() and entry.answer.strip()):
        yield "`question` and `answer` must be nonempty. Set them, or delete the entry."
    elif not 0 <= entry.score <= 1:
        yield f"`score` is {entry.score}. It must be from 0 to 1, or absent."
    elif not _VALID_ID.fullmatch(entry.id):
        yield f"`id` {entry.id!r} is reserved, or has characters other than letters, digits, - and _."
    elif entry.status != "removed":
        yield from filter(
            None, (find_quotation_problem(quotation, passages) for quotation in entry.quotations)
        )


def find_quotation_problem(quotation: Quotation, passages: tuple[PolicyPassage, ...]) -> str | None:
    """Return why `quotation` is not whole sentences of its passage, or None if it is."""
    index, text = quotation.passage, quotation.text
    if not text.strip():
        return "a quotation's `text` is empty. Set it, or delete the quotation."
    containing_indices = [number for number, passage in enumerate(passages) if text in passage.text]
    if containing_indices and index not in containing_indices:
        return f"the quotation is in passage {containing_indices[0]}, not {index}. Correct `passage`."
    if not 0 <= index < len(passages):
        return f"passage index {index} is out of range. Valid indices are 0 to {len(passages) - 1}."
    passage = passages[index]
    if not containing_indices:
        sentences = [passage.text[start:end] for start, end in list_sentence_spans(passage)]
        [nearest] = get_close_matches(text, [*sentences, passage.text], n=1, cutoff=0)
        return f'the text is not a quotation from passage {index}. Copy its words exactly: "{nearest}"'
    start, end = find_quotation_span(passage, text)
    whole_start, whole_end = expand_to_sentences(passage, (start, end))
    if whole_start < start or whole_end > end:
        return f'the quotation splits a sentence. Expected: "{passage.text[whole_start:whole_end]}"'
    return None


def find_omitted_context(entry: Entry, passages: tuple[PolicyPassage, ...]) -> Iterator[str]:
    """Yield a warning for each quotation of `entry` that omits text on which its meaning depends."""
    for quotation in entry.quotations if entry.is_published else ():
        passage = passages[quotation.passage]
        start, end = find_quotation_span(passage, quotation.text)
        safe_start, safe_end = expand_to_required_context(passage, (start, end))
        omitted = f"{passage.text[safe_start:start]} {passage.text[end:safe_end]}".strip(" \n•")
        if omitted and not any(omitted in other.text for other in entry.quotations):
            yield f'the answer omits a lead-in or an exception: "{omitted}"'
