"""Aligns the sentences of two versions of a policy, regardless of order, numbering and file format."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, groupby
from typing import Literal, NamedTuple

from rapidfuzz import fuzz

from qgkit.documents.policy import BULLET, PolicyPassage
from qgkit.faq.entries import Quotation, TextChange
from qgkit.faq.layout import find_lead_in_span, find_quotation_span, list_sentence_spans
from qgkit.faq.quoting import expand_to_required_context
from qgkit.text.discourse import NEGATION
from qgkit.text.sentences import Span

_LIST_LABEL = re.compile(
    r"^(\(?(\d{1,3}(\.\d+)*|[A-Za-z]|[ivx]+|[IVX]+)[.)] |\d+(\.\d+)+ (?=[A-Z]))|(?<= )\(([a-z]|[ivx]+)\) "
)
_HEADING_NUMBER = re.compile(r"^((?:section |part |article )?(\d+(\.\d+)*)\.?|[ivx]+\.|[a-z]\.) ", re.I)
_CROSS_REFERENCE = re.compile(r"\b(section|clause|part|paragraph) \d+(\.\d+)*(?![\d(]| of the)", re.I)
_TOKEN = re.compile(r"\d+(?:[.,:/]\d+)*|\S")
_RESTRICTION = re.compile(rf"{NEGATION.pattern}|\b(only|except\w*|unless|exclu\w+|exempt\w*|however)\b", re.I)
_MIN_REVISION_SIMILARITY = 60  # from 0 to 100. Unrelated English sentences score about 40


class TextUnit(NamedTuple):
    kind: Literal["sentence", "heading", "footnote"]  # a table row is one sentence
    passage: int
    span: Span  # empty unless it is a sentence
    text: str
    key: str  # what must be equal in both versions


class TrackedQuotation(NamedTuple):
    quotations: list[Quotation]  # in the new version. Empty if the text is gone
    changes: list[TextChange]  # empty if the text and its qualifications are intact


def _compute_alignment_key(text: str, masks_references: bool = False) -> str:
    """Keep letters, numbers and symbols such as ✓ and %. Drop case, spacing, punctuation and list labels."""
    text = _LIST_LABEL.sub("", unicodedata.normalize("NFKC", text))
    tokens = _TOKEN.findall((_CROSS_REFERENCE.sub(r"\1", text) if masks_references else text).casefold())
    return "".join(
        f"{token};" if token[0].isdigit() else token
        for token in tokens
        if token == "%" or unicodedata.category(token[0])[0] in "LNS"
    )


def _list_units(title: str, passages: Sequence[PolicyPassage], masks_references: bool) -> Iterator[TextUnit]:
    """Headings and footnotes are included, because another file format may read them as sentences."""
    previous_headings = list[str]()
    yield TextUnit("heading", 0, (0, 0), title, _compute_alignment_key(title))
    for index, passage in enumerate(passages):
        for heading in (heading for heading in passage.headings if heading not in previous_headings):
            yield TextUnit(
                "heading", index, (0, 0), heading, _compute_alignment_key(_HEADING_NUMBER.sub("", heading))
            )
        previous_headings = passage.headings
        for span in list_sentence_spans(passage):
            text = passage.text[slice(*span)]
            yield TextUnit("sentence", index, span, text, _compute_alignment_key(text, masks_references))
        for note in passage.footnotes:
            yield TextUnit(
                "footnote", index, (note.offset, note.offset), note.text, _compute_alignment_key(note.text)
            )


class PolicyVersion:
    """The text units of one version. Its methods take and return indices into `units`."""

    def __init__(self, title: str, passages: Sequence[PolicyPassage], masks_references: bool) -> None:
        self.passages = passages
        self.units = [unit for unit in _list_units(title, passages, masks_references) if unit.key]
        self.offsets = [0, *accumulate(len(unit.key) for unit in self.units)]
        self.matches: dict[int, range] = {}  # the equal units of the other version
        self.shifts: dict[int, int] = {}  # how far each matched unit has moved, in characters of keys
        self._indices_by_offset = {offset: index for index, offset in enumerate(self.offsets)}
        self._stream = "".join(unit.key for unit in self.units)

    def find_key(self, key: str) -> Iterator[range]:
        """Yield each run of whole units that spells `key`. A format may split one sentence into several."""
        start = -1
        while (start := self._stream.find(key, start + 1)) >= 0:
            if start in self._indices_by_offset and start + len(key) in self._indices_by_offset:
                yield range(self._indices_by_offset[start], self._indices_by_offset[start + len(key)])

    def find_units(self, passage_index: int, span: Span) -> list[int]:
        return [
            index
            for index, unit in enumerate(self.units)
            if unit.passage == passage_index and unit.kind != "heading"
            if unit.span[0] < span[1] + (unit.kind == "footnote") and unit.span[1] > span[0]
        ]

    def find_context(self, passage_index: int, span: Span, is_whole_passage: bool) -> list[int]:
        """Return the units that can qualify `span`: its paragraph, lead-in, exceptions and footnotes."""
        passage = self.passages[passage_index]
        start, end = (0, len(passage.text)) if is_whole_passage else expand_to_required_context(passage, span)
        start, end = passage.text.rfind("\n", 0, start) + 1, f"{passage.text}\n".index("\n", end)
        indices = self.find_units(passage_index, (start, end))
        # An adjacent sentence of the same section counts if it is restrictive and only one version has it.
        neighbors = [
            index
            for index in (min(indices, default=0) - 1, max(indices, default=-2) + 1)
            if 0 <= index < len(self.units) and index not in self.matches
            if (unit := self.units[index]).kind == "sentence" and _RESTRICTION.search(unit.text)
            if self.passages[unit.passage].heading == passage.heading and not passage.row
        ]
        lead_in_span = find_lead_in_span(passage, span[0])
        return [*(self.find_units(passage_index, lead_in_span) if lead_in_span else []), *indices, *neighbors]

    def group_spans(self, indices: Iterable[int], splits_at_gaps: bool) -> list[tuple[int, Span]]:
        """Return a span for the sentences in each passage, or for each consecutive run of them."""
        sentence_indices = sorted({index for index in indices if self.units[index].kind == "sentence"})
        runs = groupby(
            enumerate(sentence_indices),
            key=lambda pair: (self.units[pair[1]].passage, splits_at_gaps and pair[1] - pair[0]),
        )
        return [
            (passage_index, (units[0].span[0], units[-1].span[1]))
            for (passage_index, _), run in runs
            for units in [[self.units[index] for _, index in run]]
        ]

    def get_introduction(self, index: int) -> tuple[str, str]:
        """Return a unit's list lead-in, and its heading if it is an item or a row that has no lead-in."""
        unit = self.units[index]
        passage = self.passages[unit.passage]
        if span := find_lead_in_span(passage, unit.span[0]):
            return passage.text[slice(*span)], ""
        return "", passage.headings[-1] if passage.row or passage.text.startswith(BULLET) else ""

    def find_displaced_units(
        self, context: Iterable[int], quoted: list[int], other: PolicyVersion
    ) -> list[int]:
        """Return the units of `context` that `other` lacks, or has somewhere away from `quoted`."""
        passage_indices = {
            other.units[match].passage for index in quoted for match in self.matches.get(index, ())
        }
        shifts = {self.shifts.get(index) for index in quoted}
        return [
            index
            for index in dict.fromkeys(context)
            if index not in self.matches
            or (
                passage_indices
                and (match := other.units[self.matches[index][0]]).kind != "heading"
                and match.passage not in passage_indices
                and self.shifts[index] not in shifts
            )
        ]


class VersionAlignment:
    def __init__(
        self, titles: tuple[str, str], old: Sequence[PolicyPassage], new: Sequence[PolicyPassage]
    ) -> None:
        old_numbers, new_numbers = _get_heading_numbers(old), _get_heading_numbers(new)
        # Renumbering the sections changes "see section 4" but not its meaning.
        is_renumbered = any(new_numbers.get(name, number) != number for name, number in old_numbers.items())
        self.old = PolicyVersion(titles[0], old, is_renumbered)
        self.new = PolicyVersion(titles[1], new, is_renumbered)
        self._match_units()
        old_keys = {unit.key for unit in self.old.units}
        self.new_text_indices = [
            index
            for index, unit in enumerate(self.new.units)
            if index not in self.new.matches and unit.kind != "heading" and unit.key not in old_keys
        ]

    def _match_units(self) -> None:
        """Match equal text one to one. Repeated text goes to the most similar passage."""
        pairs = {
            (range(index, index + 1), run)
            for index, unit in enumerate(self.old.units)
            for run in self.new.find_key(unit.key)
        } | {
            (run, range(index, index + 1))
            for index, unit in enumerate(self.new.units)
            for run in self.old.find_key(unit.key)
        }

        def score_pair(pair: tuple[range, range]) -> tuple[float, ...]:
            old_index, new_index = pair[0][0], pair[1][0]
            is_same_kind = self.old.units[old_index].kind == self.new.units[new_index].kind
            return is_same_kind, self._compare_passages(old_index, new_index), -old_index, -new_index

        for old_run, new_run in sorted(pairs, key=score_pair, reverse=True):
            if self.old.matches.keys().isdisjoint(old_run) and self.new.matches.keys().isdisjoint(new_run):
                shift = self.new.offsets[new_run[0]] - self.old.offsets[old_run[0]]
                for version, run, other_run in ((self.old, old_run, new_run), (self.new, new_run, old_run)):
                    version.matches |= dict.fromkeys(run, other_run)
                    version.shifts |= dict.fromkeys(run, shift)

    def _compare_passages(self, old_index: int, new_index: int) -> float:
        """Return the similarity, from 0 to 100, of the passages and headings around two units."""
        old = self.old.passages[self.old.units[old_index].passage]
        new = self.new.passages[self.new.units[new_index].passage]
        return (fuzz.ratio(old.heading, new.heading) + fuzz.ratio(old.text, new.text)) / 2

    def _find_revision(self, old_index: int) -> int | None:
        """Return the unmatched new unit that is most likely an edited form of an old one."""
        old_unit, scores = self.old.units[old_index], {}
        for index, unit in enumerate(self.new.units):
            if index not in self.new.matches and unit.kind == old_unit.kind:
                is_clause_edit = min(len(unit.key), len(old_unit.key)) > 10 and (
                    old_unit.key in unit.key or unit.key in old_unit.key
                )
                similarity = max(fuzz.ratio(old_unit.key, unit.key), 80 * is_clause_edit)
                scores[index] = similarity + 0.3 * (self._compare_passages(old_index, index) - 50)
        best_index = max(scores, key=scores.__getitem__, default=None)
        return (
            best_index if best_index is not None and scores[best_index] >= _MIN_REVISION_SIMILARITY else None
        )

    @cached_property
    def previous_wordings(self) -> dict[TextUnit, str]:
        """Maps each new unit that is an edited form of an old one to the old text."""
        return {
            self.new.units[revision]: unit.text
            for index, unit in enumerate(self.old.units)
            if index not in self.old.matches and (revision := self._find_revision(index)) is not None
        }

    def has_new_text(self, quotation: Quotation) -> bool:
        """Return whether a quotation of the new version includes a sentence that the old one lacks."""
        span = find_quotation_span(self.new.passages[quotation.passage], quotation.text)
        return not set(self.new_text_indices).isdisjoint(self.new.find_units(quotation.passage, span))

    def track_quotation(self, quotation: Quotation) -> TrackedQuotation:
        """Locate a quotation of the old version in the new one, and list what changed in or around it."""
        old, new = self.old, self.new
        passage = old.passages[quotation.passage]
        span = find_quotation_span(passage, quotation.text)
        old_quoted = old.find_units(quotation.passage, span)
        is_whole_passage = quotation.text.lstrip(BULLET) == passage.text.lstrip(BULLET)
        deleted = old.find_displaced_units(
            old.find_context(quotation.passage, span, is_whole_passage), old_quoted, new
        )
        revisions = {
            index: self._find_revision(index) if index not in old.matches else None for index in deleted
        }
        changes = [
            TextChange(old.units[index].text, "" if revision is None else new.units[revision].text)
            for index, revision in revisions.items()
        ]
        new_quoted = [match for index in old_quoted for match in old.matches.get(index, ())]
        new_quoted += [revision for index in old_quoted if (revision := revisions.get(index)) is not None]
        spans = new.group_spans(new_quoted, splits_at_gaps=False)
        for passage_index, new_span in spans:
            context = new.find_context(passage_index, new_span, is_whole_passage and BULLET in passage.text)
            quoted = [index for index in new_quoted if new.units[index].passage == passage_index]
            inserted = (
                index
                for index in new.find_displaced_units(context, quoted, old)
                if index not in revisions.values()
            )
            changes += [TextChange("", new.units[index].text) for index in inserted]
        changes += self._compare_introductions(old_quoted)
        if not spans:
            return TrackedQuotation([], changes or [TextChange(quotation.text, "")])
        if changes:
            spans = [
                (index, expand_to_required_context(new.passages[index], new_span))
                for index, new_span in spans
            ]
        else:
            spans = new.group_spans(new_quoted, splits_at_gaps=True)
        quotations = []
        for index, (start, end) in spans:
            text = new.passages[index].text
            keeps_bullet = quotation.text.startswith(BULLET) and text[:start].endswith(BULLET)
            quotations.append(Quotation(index, text[start - keeps_bullet * len(BULLET) : end]))
        return TrackedQuotation(quotations, list(dict.fromkeys(changes)))

    def _compare_introductions(self, old_indices: list[int]) -> Iterator[TextChange]:
        """An intact item changes meaning under another lead-in, or if its heading is newly negated."""
        for index in (index for index in old_indices if index in self.old.matches):
            old_lead_in, old_heading = self.old.get_introduction(index)
            new_lead_in, new_heading = self.new.get_introduction(self.old.matches[index][0])
            old_key, new_key = (
                _compute_alignment_key(old_lead_in, True),
                _compute_alignment_key(new_lead_in, True),
            )
            if not (old_key.endswith(new_key) or new_key.endswith(old_key)):
                yield TextChange(old_lead_in, new_lead_in)
            if (
                old_heading
                and new_heading
                and bool(NEGATION.search(old_heading)) != bool(NEGATION.search(new_heading))
            ):
                yield TextChange(old_heading, new_heading)


def _get_heading_numbers(passages: Iterable[PolicyPassage]) -> dict[str, str]:
    matches = (_HEADING_NUMBER.match(heading) for passage in passages for heading in passage.headings)
    return {match.string[match.end() :]: match[1] for match in matches if match}
