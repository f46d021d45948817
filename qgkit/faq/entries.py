"""The data model of a FAQ: a policy's passages, the entries that quote them, and their review state."""

from collections.abc import Container, Iterable
from itertools import count
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import attrs

from qgkit.documents.policy import PolicyPassage
from qgkit.errors import QgkitError, suggest_name
from qgkit.faq import checksums
from qgkit.files import write_text
from qgkit.text.words import split_words
lazy from qgkit.faq import formats, layout

OTHER_TOPIC = "Other questions"
CONFIDENCE_THRESHOLD = 0.5  # an entry with a lower `score` is `low_confidence`
NO_PASSAGE = -1  # the passage index of a `removed` entry, whose text is from the previous policy
FORMAT_NAMES = ("html", "md", "json", "squad")
_MAX_ID_WORDS = 16

Origin = Literal["standard", "run", "particular", "team"]
UpdateStatus = Literal["unchanged", "modified", "removed", "added"]


@attrs.frozen
class Quotation:
    passage: int  # an index into `Faq.passages`
    text: str  # a verbatim substring of that passage's text


@attrs.frozen
class ReviewDecision:
    verdict: Literal["approved", "rejected"]
    reviewer: str
    timestamp: str  # ISO 8601


@attrs.frozen
class TextChange:
    """A sentence in two versions of a policy. `before` is empty for an insertion, `after` for a deletion."""

    before: str
    after: str


@attrs.frozen
class HistoryRecord:
    """One action of a reviewer."""

    description: str
    reviewer: str
    timestamp: str  # ISO 8601
    patch: dict[str, tuple[Any, ...]] = attrs.field(factory=dict, hash=False)  # {key: (before, after)}
    undoes: int | None = None  # an index into `Faq.history`


@attrs.frozen
class Entry:
    """A question and its quotations. `answer` and `passage` always define `quotations[0]`."""

    question: str
    answer: str
    passage: int
    score: float = 1.0  # the estimated probability that the answer is correct
    topic: str = OTHER_TOPIC
    origin: Origin = "team"
    partial: bool = False  # the policy's answer continues in passages that are not quoted
    quotations: tuple[Quotation, ...] = attrs.field(default=(), kw_only=True)
    id: str = attrs.field(default="", kw_only=True, eq=False)  # `Faq` derives a missing one from `question`
    status: UpdateStatus | None = attrs.field(default=None, kw_only=True)  # relative to the previous FAQ
    changes: tuple[TextChange, ...] = attrs.field(default=(), kw_only=True)  # the reasons for `status`
    reviewer_summary: str = attrs.field(default="", kw_only=True)
    decision: ReviewDecision | None = attrs.field(default=None, kw_only=True)

    def __attrs_post_init__(self) -> None:
        quotations = Quotation(self.passage, self.answer), *self.quotations[1:]
        object.__setattr__(self, "quotations", tuple(dict.fromkeys(quotations)))

    def replace_quotations(self, quotations: Iterable[Quotation]) -> Entry:
        """Return a copy with `quotations`, and with `answer` and `passage` set from the first."""
        first, *others = quotations
        return attrs.evolve(self, answer=first.text, passage=first.passage, quotations=(first, *others))

    def matches_question(self, question: str) -> bool:
        """Return whether `question` is this entry's current wording, or the one that its `id` came from."""
        return _create_slug(question) in (self.id, _create_slug(self.question))

    @property
    def is_rejected(self) -> bool:
        return self.decision is not None and self.decision.verdict == "rejected"

    @property
    def is_published(self) -> bool:
        return not self.is_rejected and self.status != "removed"

    @property
    def has_unreviewed_change(self) -> bool:
        return self.decision is None and self.status not in (None, "unchanged")


def _create_slug(question: str) -> str:
    return "-".join(["q", *filter(str.isalnum, split_words(question))])


def _create_entry_id(question: str, used_ids: Container[str]) -> str:
    """Return a slug of `question` that is not in `used_ids`."""
    slug = "-".join(_create_slug(question).split("-")[:_MAX_ID_WORDS])
    candidate_ids = (slug if suffix == 1 else f"{slug}-{suffix}" for suffix in count(1))
    return next(entry_id for entry_id in candidate_ids if entry_id not in used_ids)


def _assign_entry_ids(entries: Iterable[Entry]) -> tuple[Entry, ...]:
    """Give every entry a unique `id`. An existing one is never reassigned to another entry."""
    entries = tuple(entries)
    used_ids = {entry.id for entry in entries}
    entries_by_id: dict[str, Entry] = {}
    for entry in entries:
        if not entry.id or entry.id in entries_by_id:
            entry = attrs.evolve(entry, id=_create_entry_id(entry.question, used_ids))
        used_ids.add(entry.id)
        entries_by_id[entry.id] = entry
    return tuple(entries_by_id.values())


@attrs.frozen(kw_only=True)
class Faq:
    title: str = "Privacy policy"
    effective_date: str | None = None  # verbatim, as in "Last updated 3 May 2026"
    scope: tuple[Quotation, ...] = ()  # whom and what the policy covers
    entries: tuple[Entry, ...]  # most important first
    unanswered_questions: tuple[str, ...] = ()  # for the reviewer
    confirmed_unanswered: tuple[str, ...] = ()  # those that a person confirmed, which are published
    unanswered_topics: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()  # for the reviewer, such as why there are fewer entries than requested
    # The three best quotations for each question that was asked. Never published.
    answer_candidates: dict[str, tuple[Quotation, ...]] = attrs.field(factory=dict, hash=False)
    passages: tuple[PolicyPassage, ...]
    history: tuple[HistoryRecord, ...] = ()
    # The checksum of the JSON text that this FAQ was loaded from. `save` may replace that text.
    source_checksum: str | None = attrs.field(default=None, eq=False, repr=False)
    # `attrs.evolve` resets this, so every modified copy counts as edited.
    _is_unedited: bool = attrs.field(default=False, init=False, eq=False, repr=False)

    def __attrs_post_init__(self) -> None:
        object.__setattr__(self, "entries", _assign_entry_ids(self.entries))

    def mark_unedited(self) -> None:
        """Record that this FAQ holds only generated content, so that its JSON may be replaced."""
        object.__setattr__(self, "_is_unedited", True)

    def span(self, entry: Entry) -> tuple[int, int]:
        """Return the character offsets of `entry.answer` in its passage."""
        return layout.find_quotation_span(self.passages[entry.passage], entry.answer)

    def render(self, format: str) -> str:
        """Return the FAQ as "html", "md", "json" or "squad"."""
        if format not in FORMAT_NAMES:
            raise QgkitError(f"unknown format '{format}'. {suggest_name(format, FORMAT_NAMES)}")
        if format != "json":
            return checksums.insert_stamp(formats.RENDERERS[format](self._select_public_content()))
        table = self.to_table()
        for entry in table["entries"]:
            entry["answer_checksum"] = checksums.compute_checksum([entry["passage"], entry["answer"]])
        table["checksum"] = checksums.compute_policy_checksum(self.passages)
        if not self._is_unedited:
            return formats.dump_json(table)
        return checksums.insert_stamp(formats.dump_json({**table, "stamp": checksums.BLANK_STAMP}))

    def save(self, path: str | PathLike[str], format: str | None = None, *, overwrite: bool = False) -> None:
        """Write `path`, in the format of its extension by default. An edited file requires `overwrite`."""
        path = Path(path)
        format = format or formats.infer_format(path)
        text = self.render(format)
        if not overwrite:
            source_checksum = self.source_checksum if format == "json" else None
            checksums.check_replaceable(path, [checksums.compute_checksum(text), source_checksum])
        write_text(path, text)
        checksums.get_journal_path(path).unlink(missing_ok=True)

    def to_table(self) -> dict[str, Any]:
        """Return the stored fields as dicts and tuples, without the optional ones that are unset."""

        def is_stored(field: attrs.Attribute[Any], value: Any) -> bool:
            if field.name in ("links", "footnotes", "changes"):
                return bool(value)
            return field.name not in ("source_checksum", "_is_unedited") and not (
                value is None or value is False
            )

        return attrs.asdict(self, filter=is_stored)

    def _select_public_content(self) -> formats.PublicFaq:
        def locate_quotations(quotations: Iterable[Quotation]) -> list[formats.PassageSpan]:
            return [
                formats.PassageSpan(quotation.passage, layout.find_quotation_span(passage, quotation.text))
                for quotation in quotations
                for passage in [self.passages[quotation.passage]]
            ]

        published = [entry for entry in self.entries if entry.is_published]
        entries = [
            formats.PublicEntry(
                entry.id,
                entry.question,
                entry.topic,
                # A summary of text that has since changed may now be false.
                "" if entry.has_unreviewed_change else entry.reviewer_summary,
                entry.partial,
                locate_quotations(entry.quotations),
            )
            for entry in published
        ]
        topics = sorted(dict.fromkeys(entry.topic for entry in entries), key=OTHER_TOPIC.__eq__)
        unanswered = [
            question
            for question in self.confirmed_unanswered
            if not any(entry.matches_question(question) for entry in published)
        ]
        scope = locate_quotations(self.scope)
        return formats.PublicFaq(
            self.title, self.effective_date, scope, topics, entries, unanswered, self.passages
        )
