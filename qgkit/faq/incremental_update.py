"""Carries a reviewed FAQ over to a new version of its policy."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import get_args

import attrs

from qgkit.documents.policy import BULLET, Policy, PolicyPassage
from qgkit.faq.entries import NO_PASSAGE, OTHER_TOPIC, Entry, Faq, Quotation, TextChange, UpdateStatus
from qgkit.faq.quoting import expand_to_required_context
from qgkit.faq.version_alignment import TextUnit, VersionAlignment
from qgkit.faq.word_diff import diff_words

_CANDIDATE_COUNT = 3
_DIFF_FORMATS = {"equal": "{}", "delete": "[-{}-]", "insert": "{{+{}+}}"}

logger = logging.getLogger(__name__)

type QuestionAnswerer = Callable[[Policy, Sequence[str]], Faq]


def update_faq(
    previous: Faq,
    policy: Policy,
    answer_questions: QuestionAnswerer,
    compose_entries: Callable[[], Faq],
    team_questions: Sequence[str] = (),
) -> Faq:
    """Return `previous` with its quotations moved to `policy`, and with each entry's `status` set.

    `compose_entries` builds a new FAQ of `policy`, from which `added` entries are taken. No model runs
    unless the policy has new text or `team_questions` has a new question.
    """
    alignment = VersionAlignment((previous.title, policy.title), previous.passages, policy.passages)
    unanswered = list(dict.fromkeys(previous.unanswered_questions + previous.confirmed_unanswered))
    questions = list(dict.fromkeys([*(entry.question for entry in previous.entries), *unanswered]))
    new_questions = [
        question
        for question in team_questions
        if question not in unanswered
        and not any(entry.matches_question(question) for entry in previous.entries)
    ]
    relevant_units = _find_relevant_new_text(alignment, questions, answer_questions)
    fresh = compose_entries() if alignment.new_text_indices or new_questions else Faq(entries=(), passages=())

    def quote_unit(unit: TextUnit) -> Quotation:
        passage = policy.passages[unit.passage]
        return Quotation(unit.passage, passage.text[slice(*expand_to_required_context(passage, unit.span))])

    def relocate_quotations(quotations: Iterable[Quotation]) -> list[Quotation]:
        return [
            moved for quotation in quotations for moved in alignment.track_quotation(quotation).quotations
        ]

    entries = [_update_entry(entry, alignment, relevant_units[entry.question]) for entry in previous.entries]
    proposals = [
        entry
        for entry in fresh.entries
        if entry.question in new_questions or any(map(alignment.has_new_text, entry.quotations))
    ]
    # A question that had no answer, or only a rejected one, may have one now.
    topics = {entry.question: entry.topic for entry in previous.entries}
    for question, units in relevant_units.items():
        for unit, score in list(units.items())[:1]:
            quotation = quote_unit(unit)
            proposals.append(
                Entry(question, quotation.text, quotation.passage, score, topics.get(question, OTHER_TOPIC))
            )
    for proposal in proposals:
        if not any(entry.matches_question(proposal.question) and not entry.is_rejected for entry in entries):
            entries.append(attrs.evolve(proposal, id="", status="added"))

    candidates = dict(fresh.answer_candidates)
    for question in questions:
        ranked = [
            *map(quote_unit, relevant_units[question]),
            *(candidates.get(question) or relocate_quotations(previous.answer_candidates.get(question, ()))),
        ]
        if ranked:
            candidates[question] = tuple(dict.fromkeys(ranked))[:_CANDIDATE_COUNT]
    added = [entry for entry in entries if entry.status == "added" and not entry.is_rejected]
    unanswered += [question for question in fresh.unanswered_questions if question in new_questions]
    unanswered = [
        question for question in unanswered if not any(entry.matches_question(question) for entry in added)
    ]
    scope = relocate_quotations(previous.scope)
    scope_passages = {quotation.passage for quotation in scope}
    scope += [
        quotation
        for quotation in fresh.scope
        if quotation.passage not in scope_passages and alignment.has_new_text(quotation)
    ]
    if any(alignment.track_quotation(quotation).changes for quotation in previous.scope):
        logger.warning("The text that `scope` quotes has changed. Check it on the review page.")
    return attrs.evolve(
        previous,
        effective_date=policy.effective_date,
        scope=tuple(dict.fromkeys(scope)),
        entries=tuple(entries),
        unanswered_questions=tuple(unanswered),
        confirmed_unanswered=tuple(
            question for question in previous.confirmed_unanswered if question in unanswered
        ),
        unanswered_topics=tuple(
            topic for topic in previous.unanswered_topics if all(entry.topic != topic for entry in added)
        ),
        answer_candidates=candidates,
        passages=policy.passages,
        # The patches index the previous passages, so these actions can no longer be undone.
        history=tuple(attrs.evolve(record, patch={}) for record in previous.history),
    )


def _find_relevant_new_text(
    alignment: VersionAlignment, questions: list[str], answer_questions: QuestionAnswerer
) -> dict[str, dict[TextUnit, float]]:
    """Map each question to the new sentences that answer it, with their scores, best first."""
    version, indices = alignment.new, alignment.new_text_indices
    relevant_units: dict[str, dict[TextUnit, float]] = {question: {} for question in questions}
    if not (indices and questions):
        return relevant_units
    # The selector sees only the new text, so that an old answer cannot outrank a new exception to it.
    passages = []
    for index in indices:
        unit, (lead_in, _) = version.units[index], version.get_introduction(index)
        passage = version.passages[unit.passage]
        text = f"{lead_in}\n{BULLET}{unit.text}" if lead_in else unit.text
        passages.append(PolicyPassage(text, passage.heading, passage.row))
    for entry in answer_questions(Policy("Privacy policy", tuple(passages)), questions).entries:
        units = (version.units[indices[quotation.passage]] for quotation in entry.quotations)
        relevant_units[entry.question] = dict.fromkeys(units, entry.score)
    return relevant_units


def _update_entry(entry: Entry, alignment: VersionAlignment, relevant_units: Iterable[TextUnit]) -> Entry:
    if entry.status == "removed":
        return entry
    tracked = [alignment.track_quotation(quotation) for quotation in entry.quotations]
    quotations = list(dict.fromkeys(quotation for result in tracked for quotation in result.quotations))
    changes = [change for result in tracked for change in result.changes]
    changes += [
        TextChange(alignment.previous_wordings.get(unit, ""), unit.text)
        for unit in relevant_units
        if all(unit.text != change.after for change in changes)
    ]
    status: UpdateStatus | None = "removed" if not quotations else "modified" if changes else "unchanged"
    # A change stays flagged, through any number of updates, until someone has reviewed it.
    if entry.has_unreviewed_change:
        status, changes = status if status == "removed" else entry.status, [*entry.changes, *changes]
    entry = entry.replace_quotations(
        quotations or [Quotation(NO_PASSAGE, old.text) for old in entry.quotations]
    )
    decision = entry.decision if status == "unchanged" or entry.is_rejected else None
    return attrs.evolve(entry, status=status, changes=tuple(dict.fromkeys(changes)), decision=decision)


def summarize_update(faq: Faq) -> str:
    """List the entries that need review, with their differences, and count each status."""
    pending = [entry for entry in faq.entries if entry.has_unreviewed_change]
    lines = []
    for entry in pending:
        lines.append(f"{entry.status}: {entry.question}")
        for change in entry.changes or [TextChange("", quotation.text) for quotation in entry.quotations]:
            lines.append(
                "    "
                + " ".join(_DIFF_FORMATS[operation].format(text) for operation, text in diff_words(change))
            )
    counts = Counter(entry.status or "unchanged" for entry in faq.entries)
    totals = ", ".join(f"{counts[status]} {status}" for status in get_args(UpdateStatus))
    return "\n".join([*lines, f"{totals}. {len(pending)} to review."])
