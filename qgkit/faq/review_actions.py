"""The actions of the review page. Each one maps a `Faq` to a new one, and touches no file."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import attrs

from qgkit.documents.policy import PolicyPassage
from qgkit.errors import QgkitError
from qgkit.faq.checksums import compute_checksum
from qgkit.faq.entries import Entry, Faq, Quotation, ReviewDecision
from qgkit.faq.history import create_timestamp, record_action
from qgkit.faq.layout import find_quotation_span, list_sentence_spans
from qgkit.faq.quoting import expand_to_required_context

SCOPE_KEY = "scope"
# Each maps to the index of the end that it moves, and the number of sentences by which it moves it.
_RESIZE_ACTIONS = {
    "extend_start": (0, -1),
    "shorten_start": (0, 1),
    "shorten_end": (1, -1),
    "extend_end": (1, 1),
}
_DESCRIPTIONS = {
    **dict.fromkeys(("extend_start", "extend_end"), "Extended a quotation of"),
    **dict.fromkeys(("shorten_start", "shorten_end"), "Shortened a quotation of"),
    "replace": "Replaced the answer to",
    "append": "Added a quotation to",
    "remove": "Removed a quotation from",
    "approve": "Accepted",
    "reject": "Rejected",
    "no_answer": "Confirmed that there is no answer to",
    "move_up": "Moved up",
    "move_down": "Moved down",
}


class ReviewItem(NamedTuple):
    """One row of the review list: an entry, an unanswered question, or the scope."""

    key: str
    question: str
    state: Literal["to do", "accepted", "rejected", "no answer", ""]
    entry: Entry | None = None
    quotations: Sequence[Quotation] = ()

    @property
    def version(self) -> str:
        """Changes with the item, so that a request from an outdated page can be detected."""
        return compute_checksum(self)


def list_review_items(faq: Faq) -> list[ReviewItem]:
    items = []
    for entry in faq.entries:
        state: Any = "to do" if entry.decision is None else "rejected" if entry.is_rejected else "accepted"
        if entry.is_rejected and entry.question in faq.confirmed_unanswered:
            state = "no answer"
        quotations = () if entry.status == "removed" else entry.quotations
        items.append(ReviewItem(entry.id, entry.question, state, entry, quotations))
    items += [
        ReviewItem(f"?{question}", question, "no answer" if question in faq.confirmed_unanswered else "to do")
        for question in dict.fromkeys(faq.unanswered_questions + faq.confirmed_unanswered)
        if not any(entry.question == question for entry in faq.entries)
    ]
    return [*items, ReviewItem(SCOPE_KEY, "What this policy covers", "", quotations=faq.scope)]


def find_review_item(faq: Faq, key: str) -> ReviewItem | None:
    """An unanswered question's key keeps identifying it after it has become an entry."""
    items = list_review_items(faq)
    return next((item for item in items if key in (item.key, f"?{item.question}")), None)


def add_question(faq: Faq, question: str, reviewer: str) -> Faq:
    if not question:
        raise QgkitError("`question` is empty.")
    if find_review_item(faq, f"?{question}"):
        return faq
    edited = attrs.evolve(faq, unanswered_questions=(*faq.unanswered_questions, question))
    return record_action(faq, edited, f"Added “{question}”", reviewer)


def edit_fields(faq: Faq, entry: Entry, fields: Mapping[str, Any], reviewer: str) -> Faq:
    """Set the question, topic, summary and `partial` flag of `entry`."""
    edited = attrs.evolve(entry, **fields)
    if edited == entry:
        return faq
    if not edited.topic:
        raise QgkitError("`topic` is empty.")
    candidates = faq.answer_candidates
    if entry.question in candidates:
        candidates = candidates | {
            edited.question: candidates.get(edited.question, candidates[entry.question])
        }
    edited_faq = attrs.evolve(_replace_entry(faq, _clear_approval(edited)), answer_candidates=candidates)
    return record_action(faq, edited_faq, f"Edited “{edited.question}”", reviewer)


def apply_action(faq: Faq, item: ReviewItem, action: str, indices: Sequence[int], reviewer: str) -> Faq:
    """Apply `action` to `item`. `indices` identify a quotation, an answer candidate or a sentence."""
    if action not in _DESCRIPTIONS:
        raise QgkitError(f"Unknown action {action!r}.")
    if action in ("approve", "reject", "no_answer"):
        edited = _record_decision(faq, item, action, reviewer)
    elif action in ("move_up", "move_down"):
        entries, index = list(faq.entries), [entry.id for entry in faq.entries].index(item.key)
        entries.insert(max(index + (1 if action == "move_down" else -1), 0), entries.pop(index))
        edited = attrs.evolve(faq, entries=tuple(entries))
    else:
        edited = _set_quotations(faq, item, _edit_quotations(faq, item, action, indices))
    return record_action(faq, edited, f"{_DESCRIPTIONS[action]} “{item.question}”", reviewer)


def _record_decision(faq: Faq, item: ReviewItem, action: str, reviewer: str) -> Faq:
    if action == "approve" and not (item.entry and item.quotations):
        raise QgkitError("There is no quotation to accept. Choose one first.")
    if action != "no_answer":
        faq = _remove_unanswered_question(faq, item.question)
    elif item.question not in faq.confirmed_unanswered:
        faq = attrs.evolve(faq, confirmed_unanswered=(*faq.confirmed_unanswered, item.question))
    decision = ReviewDecision("approved" if action == "approve" else "rejected", reviewer, create_timestamp())
    return _replace_entry(faq, attrs.evolve(item.entry, decision=decision)) if item.entry else faq


def _edit_quotations(faq: Faq, item: ReviewItem, action: str, indices: Sequence[int]) -> list[Quotation]:
    quotations = list(item.quotations)
    match action, indices:
        case "remove", [index]:
            del quotations[index]
            return quotations
        case _, [index] if action in _RESIZE_ACTIONS:
            resized = resize_quotation(quotations[index], faq.passages, action)
            if resized is None:
                raise QgkitError("A quotation is at least one sentence, and lies within one passage.")
            quotations[index] = resized
            return quotations
        case _, [index]:
            selected = faq.answer_candidates[item.question][index]
        case _, [passage_index, sentence_index]:
            passage = faq.passages[passage_index]
            span = list_sentence_spans(passage)[sentence_index]
            selected = Quotation(
                passage_index, passage.text[slice(*expand_to_required_context(passage, span))]
            )
        case _:
            raise QgkitError("Select a sentence of the policy first.")
    return [selected] if action == "replace" else list(dict.fromkeys([*quotations, selected]))


def resize_quotation(
    quotation: Quotation, passages: Sequence[PolicyPassage], action: str
) -> Quotation | None:
    """Move one end of `quotation` by one sentence, or return None if that is not possible."""
    passage = passages[quotation.passage]
    (start, end), spans = find_quotation_span(passage, quotation.text), list_sentence_spans(passage)
    covered = [index for index, span in enumerate(spans) if span[0] < end and span[1] > start]
    bounds, (side, step) = [min(covered, default=0), max(covered, default=0)], _RESIZE_ACTIONS[action]
    bounds[side] += step
    if not 0 <= bounds[0] <= bounds[1] < len(spans):
        return None
    return Quotation(quotation.passage, passage.text[spans[bounds[0]][0] : spans[bounds[1]][1]])


def _set_quotations(faq: Faq, item: ReviewItem, quotations: list[Quotation]) -> Faq:
    if item.key == SCOPE_KEY:
        return attrs.evolve(faq, scope=tuple(quotations))
    if not quotations:
        raise QgkitError("An entry needs at least one quotation. Reject the entry instead.")
    if item.entry is None:
        entry = Entry(item.question, "", 0).replace_quotations(quotations)
        return attrs.evolve(_remove_unanswered_question(faq, item.question), entries=(*faq.entries, entry))
    status = "modified" if item.entry.status == "removed" else item.entry.status
    entry = attrs.evolve(item.entry, status=status).replace_quotations(quotations)
    return faq if entry == item.entry else _replace_entry(faq, _clear_approval(entry))


def _clear_approval(entry: Entry) -> Entry:
    """An approval applies only to the content that the reviewer saw."""
    return entry if entry.is_rejected else attrs.evolve(entry, decision=None)


def _replace_entry(faq: Faq, entry: Entry) -> Faq:
    return attrs.evolve(faq, entries=tuple(entry if other.id == entry.id else other for other in faq.entries))


def _remove_unanswered_question(faq: Faq, question: str) -> Faq:
    return attrs.evolve(
        faq,
        unanswered_questions=tuple(other for other in faq.unanswered_questions if other != question),
        confirmed_unanswered=tuple(other for other in faq.confirmed_unanswered if other != question),
    )
