"""`qgkit.make_faq`. Every input is validated before a model is loaded."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import attrs

from qgkit.documents.policy import HEADING_SEPARATOR, Policy
from qgkit.errors import QgkitError
from qgkit.faq.entries import Faq
from qgkit.faq.review import find_omitted_context, read_faq
from qgkit.registry import DEFAULT_ANSWER_SELECTOR, DEFAULT_TAGGER, create_plugin
lazy from qgkit.api.answer_selectors import AnswerSelector
lazy from qgkit.decoding.generator import Generator
lazy from qgkit.documents.blocks import normalize_text
lazy from qgkit.documents.reading import read_policy
lazy from qgkit.experiment.stored import load
lazy from qgkit.faq.composing import compose_faq
lazy from qgkit.faq.incremental_update import update_faq
lazy from qgkit.faq.questions.user_supplied import MAX_QUESTIONS, read_questions
lazy from qgkit.rules.ruleset import RuleSet

DEFAULT_COUNT = 20

logger = logging.getLogger(__name__)

type File = str | PathLike[str]


def make_faq(
    document: File | Iterable[File],
    run: Generator | File | None = None,
    count: int | None = None,
    rules: Iterable[File] | File = (),
    questions: Iterable[str] | File | None = None,
    *,
    previous_faq: File | None = None,
    answer_selector: str = DEFAULT_ANSWER_SELECTOR,
    answer_selector_options: Mapping[str, Any] | None = None,
    skip_unreadable_pages: bool = False,
) -> Faq:
    """Return the FAQ of a policy, or of a policy and its addenda. Given a FAQ's JSON, validate and return it.

    `run` is a trained run or its directory, and `rules` are files of hard rules for every question.
    `questions` are the team's own, as a list or a file. `count` defaults to their number, or to 20.
    `previous_faq` is the JSON of the FAQ for an earlier version of the policy, whose review is carried over.
    """
    paths, rule_files = _list_paths(document), _list_paths(rules)
    if not paths:
        raise QgkitError("`document` is empty. Pass at least one policy file.")
    if json_path := next(filter(is_faq_file, paths), None):
        if len(paths) > 1 or any(value is not None for value in (run, count, questions, previous_faq)):
            raise QgkitError(
                f"{json_path}: a FAQ's JSON cannot be combined with other documents, `run`, `count`, "
                "`questions` or `previous_faq`. Pass those with the policy, and this file as --previous-faq."
            )
        faq = read_faq(json_path)
        if rule_files:
            _check_hard_rules(faq, json_path, load_hard_rules(rule_files))
        _log_review_warnings(faq)
        return faq
    if count is not None and not 1 <= count <= MAX_QUESTIONS:
        raise QgkitError(f"`count` is {count}. Expected an integer from 1 to {MAX_QUESTIONS}.")
    team_questions = normalize_questions(questions or ())
    previous = read_faq(Path(previous_faq)) if previous_faq else None
    selector = create_plugin("answer_selector", answer_selector, answer_selector_options)
    policy = _read_documents(paths, skip_unreadable_pages)
    generator = load(run) if isinstance(run, str | PathLike) else run
    hard_rules = load_hard_rules(rule_files, generator)

    def compose_entries() -> Faq:
        entry_count = count or len(team_questions) or DEFAULT_COUNT
        return compose_faq(policy, entry_count, team_questions, generator, hard_rules, rule_files, selector)

    if previous:
        faq = update_faq(
            previous, policy, partial(answer_questions, selector=selector), compose_entries, team_questions
        )
        _check_hard_rules(faq, Path(previous_faq or ""), hard_rules)
    else:
        faq = compose_entries()
        faq.mark_unedited()
        for note in faq.notes:
            logger.warning("%s", note)
    return faq


def is_faq_file(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def normalize_questions(questions: Iterable[str] | File) -> list[str]:
    """Return the distinct, non-empty questions of a list or of a file."""
    if isinstance(questions, str | PathLike):
        questions = read_questions(Path(questions))
    return list(dict.fromkeys(filter(None, map(normalize_text, questions))))


def load_hard_rules(files: Sequence[Path] = (), generator: Generator | None = None) -> RuleSet:
    base_rules = generator.rules if generator else RuleSet.load([], create_plugin("tagger", DEFAULT_TAGGER))
    return base_rules.extend_hard_rules(files)


def answer_questions(policy: Policy, questions: Sequence[str], selector: AnswerSelector) -> Faq:
    """Return a FAQ of exactly `questions`, under no rules."""
    return compose_faq(policy, len(questions), questions, None, load_hard_rules(), [], selector)


def _list_paths(files: File | Iterable[File]) -> list[Path]:
    return list(dict.fromkeys(map(Path, [files] if isinstance(files, str | PathLike) else files)))


def _read_documents(paths: list[Path], skip_unreadable_pages: bool) -> Policy:
    """Read one policy. With addenda, each passage's outermost heading is the name of its document."""
    policies = [read_policy(path, skip_unreadable_pages=skip_unreadable_pages) for path in paths]
    if len(policies) == 1:
        return policies[0]
    titles, passages, dates = [policy.title for policy in policies], [], []
    for path, policy in zip(paths, policies, strict=True):
        name = policy.title if titles.count(policy.title) == 1 else f"{policy.title} ({path.name})"
        passages += [
            attrs.evolve(passage, heading=HEADING_SEPARATOR.join(filter(None, [name, passage.heading])))
            for passage in policy.passages
        ]
        if policy.effective_date:
            dates.append(f"{name}: {policy.effective_date}")
    return Policy(titles[0], tuple(passages), "; ".join(dates) or None)


def _check_hard_rules(faq: Faq, path: Path, hard_rules: RuleSet) -> None:
    problems = [
        f'{path}: entries.{index} ("{entry.question}") violates the hard rule {name}. Edit or delete it.'
        for index, entry in enumerate(faq.entries)
        if entry.is_published
        for quotation in entry.quotations
        for name, is_satisfied in hard_rules.check(
            entry.question, faq.passages[quotation.passage].text
        ).items()
        if not is_satisfied
    ]
    if problems:
        raise QgkitError("\n".join(dict.fromkeys(problems)))


def _log_review_warnings(faq: Faq) -> None:
    for index, entry in enumerate(faq.entries):
        location = f'entries.{index} ("{entry.question}")'
        for warning in find_omitted_context(entry, faq.passages):
            logger.warning("%s: %s", location, warning)
        if entry.has_unreviewed_change:
            logger.warning(
                "%s: its status is %s, and it has not been reviewed since.", location, entry.status
            )
