"""Builds a FAQ from a policy's passages."""

import re
from collections.abc import Mapping, Sequence
from itertools import tee
from pathlib import Path

import attrs

from qgkit.api.answer_selectors import AnswerSelector
from qgkit.documents.policy import Policy
from qgkit.faq.answering import PolicyAnswerer, find_nearest_standard_question
from qgkit.faq.candidates import find_scope_quotations
from qgkit.faq.entries import Entry, Faq
from qgkit.faq.questions.model_generated import generate_run_questions
from qgkit.faq.questions.policy_specific import derive_policy_questions
from qgkit.faq.questions.standard import StandardQuestion, load_standard_questions
from qgkit.faq.selection import EntrySelection
from qgkit.progress import show_progress
from qgkit.registry import DEFAULT_ANSWER_SELECTOR, create_plugin
from qgkit.rules.ruleset import RuleSet
lazy from qgkit.decoding.generator import Generator

_RUN_FRACTION = 0.4
_POLICY_SPECIFIC_FRACTION = 0.2
# The similarity at which a run's question replaces an essential one. A broad one needs a closer match.
_MIN_REWORDING_SIMILARITY, _MIN_BROAD_REWORDING_SIMILARITY = 0.65, 0.8
_MIN_OPTIONAL_SCORE = 0.8  # omitting a question that is not essential costs less than a wrong answer
_OTHER_DOCUMENT = re.compile(r"\bterms\b|agreement|dmca|copyright|acceptable use|licen[sc]e", re.I)

type EssentialEntries = Mapping[StandardQuestion, Entry | None]


def compose_faq(
    policy: Policy,
    count: int,
    questions: Sequence[str],
    run: Generator | None,
    hard_rules: RuleSet,
    rule_files: Sequence[Path],
    selector: AnswerSelector | None = None,
) -> Faq:
    """Answer the team's `questions`, then add other entries until there are `count`."""

    def satisfies_rules(entry: Entry) -> bool:
        source_texts = (policy.passages[quotation.passage].text for quotation in entry.quotations)
        return all(hard_rules.is_satisfied_by(entry.question, text) for text in source_texts)

    skipped_headings = _find_other_documents(policy)
    passage_texts = {
        index: passage.text
        for index, passage in enumerate(policy.passages)
        if passage.headings[0] not in skipped_headings
    }
    notes = (
        [f"Excluded as not part of the privacy policy: {'; '.join(skipped_headings)}."]
        if skipped_headings
        else []
    )
    adds_questions = count > len(questions)
    run_questions = generate_run_questions(run, passage_texts, rule_files) if run and adds_questions else {}
    essential_questions = [
        standard for standard in load_standard_questions() if standard.essential and adds_questions
    ]
    selector = selector or create_plugin("answer_selector", DEFAULT_ANSWER_SELECTOR)
    question_count = max(count, len(questions) + len(essential_questions))
    with show_progress("Selecting answers", question_count) as advance:
        answerer = PolicyAnswerer(policy.passages, passage_texts, selector, advance)
        team_entries = {question: answerer.answer_question(question, "team") for question in questions}
        essential_entries = {
            standard: answerer.answer_question(standard.question, "standard")
            for standard in essential_questions
        }
        entries = [entry for entry in team_entries.values() if entry and satisfies_rules(entry)]
        if adds_questions:
            selection = EntrySelection(entries, satisfies_rules)
            entries = _select_entries(selection, answerer, essential_entries, run_questions, count)
    notes += [
        f'Excluded because it violates a hard rule: "{question}"'
        for question, entry in team_entries.items()
        if entry and not satisfies_rules(entry)
    ]
    if adds_questions and len(entries) < count:
        word_count = sum(len(text.split()) for text in passage_texts.values())
        rule_clause = " and satisfy the hard rules" if hard_rules else ""
        notes.append(
            f"{len(entries)} of the {count} requested entries: no further questions were found that have "
            f"a distinct answer in these {word_count:,} words{rule_clause}."
        )
    unanswered_standards = [standard for standard, entry in essential_entries.items() if not entry]
    unanswered_questions = [question for question, entry in team_entries.items() if not entry]
    unanswered_questions += [standard.question for standard in unanswered_standards]
    answered_topics = {entry.topic for entry in [*entries, *essential_entries.values()] if entry}
    reviewed_questions = [*(entry.question for entry in entries), *questions, *unanswered_questions]
    return Faq(
        title=policy.title,
        effective_date=policy.effective_date,
        scope=find_scope_quotations(answerer.candidates),
        entries=tuple(entries),
        unanswered_questions=tuple(dict.fromkeys(unanswered_questions)),
        unanswered_topics=tuple(
            dict.fromkeys(
                standard.topic for standard in unanswered_standards if standard.topic not in answered_topics
            )
        ),
        notes=tuple(notes),
        answer_candidates={question: answerer.best_quotations[question] for question in reviewed_questions},
        passages=policy.passages,
    )


def _select_entries(
    selection: EntrySelection,
    answerer: PolicyAnswerer,
    essential_entries: EssentialEntries,
    run_questions: Mapping[str, list[int]],
    count: int,
) -> list[Entry]:
    """Fill `selection` from each source of questions. The sources are lazy, since answering is slow."""
    team_entries, free_count = list(selection.entries), count - len(selection.entries)
    essential = [
        _apply_generated_question(standard, entry, run_questions, answerer)
        for standard, entry in essential_entries.items()
        if entry
    ]
    generated = (
        answerer.answer_question(
            question,
            "run",
            [candidate for candidate in answerer.candidates if candidate.passage_index in indices],
        )
        for question, indices in run_questions.items()
        if _find_equivalent_standard_question(question) not in essential_entries
    )
    specific = (
        answerer.answer_question(question, "particular", [candidate])
        for question, candidate in derive_policy_questions(answerer.candidates).items()
    )
    optional = (
        answerer.answer_question(standard.question, "standard")
        for standard in load_standard_questions()
        if not standard.essential
    )
    specific_count = int(free_count * _POLICY_SPECIFIC_FRACTION)
    selection.add_entries(essential, count - specific_count // 2, allow_shared_answers=True)
    selection.add_entries(specific, min(count, len(selection.entries) + specific_count // 2))
    run_count = round(free_count * _RUN_FRACTION) - selection.count_entries("run")
    selection.add_entries(generated, min(count, len(selection.entries) + run_count))
    selection.add_entries(essential, count, allow_shared_answers=True)
    confident, confident_retry = tee(
        entry for entry in optional if entry and entry.score >= _MIN_OPTIONAL_SCORE
    )
    for entries in (confident, specific, generated):
        selection.add_entries(entries, count)
    selection.add_entries(confident_retry, count, allow_shared_answers=True)
    chosen_essential = [entry for entry in essential if entry in selection.entries]
    return list(dict.fromkeys([*team_entries, *chosen_essential, *selection.entries]))


def _apply_generated_question(
    standard: StandardQuestion, entry: Entry, run_questions: Mapping[str, list[int]], answerer: PolicyAnswerer
) -> Entry:
    """Return `entry`, under the run's wording if the run asks an equivalent question about its passage."""
    for question, passage_indices in run_questions.items():
        if entry.passage in passage_indices and _find_equivalent_standard_question(question) is standard:
            answerer.best_quotations[question] = answerer.best_quotations[entry.question]
            return attrs.evolve(entry, question=question, origin="run")
    return entry


def _find_equivalent_standard_question(question: str) -> StandardQuestion | None:
    standard, similarity = find_nearest_standard_question(question)
    min_similarity = _MIN_BROAD_REWORDING_SIMILARITY if standard.broad else _MIN_REWORDING_SIMILARITY
    return standard if similarity >= min_similarity else None


def _find_other_documents(policy: Policy) -> list[str]:
    """On a page that holds all of a company's legal texts, return the headings of its terms and the like."""
    headings = dict.fromkeys(passage.headings[0] for passage in policy.passages)
    has_policy = any(
        re.fullmatch(r"(\S+ )?privacy (policy|notice|statement)", heading, re.I) for heading in headings
    )
    if "privacy" in policy.title.lower() or not has_policy:
        return []
    return [
        heading
        for heading in headings
        if _OTHER_DOCUMENT.search(heading) and not re.search("privacy|data", heading, re.I)
    ]
