"""Lists every quotation that a policy offers as an answer."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from qgkit.api.answer_selectors import AnswerCandidate
from qgkit.documents.policy import PolicyPassage
from qgkit.faq.entries import Quotation
from qgkit.faq.quoting import answers_heading_question, list_quotable_spans
from qgkit.text.discourse import NEGATION
from qgkit.text.sentences import Span

_REGION = re.compile(
    r"californ|ccpa|nevada|colorado|virginia|connecticut|\butah|texas|\bu\.?s\.? states?\b|state.specific"
    r"|\bresidents?\b|europe|\b(eea|eu|uk)\b|gdpr|\bswi(ss|tzerland)|brazil|canad|australia|japan|korea"
    r"|jurisdiction.specific|supplement|privacy (shield|framework)",
    re.I,
)
_AUDIENCE = re.compile(r"\b(child|minors\b|kids?\b|students?\b|schools?\b|applicants?\b|candidates?\b)", re.I)
# Sentences about the document itself, which name a topic without making a statement about it.
_CROSS_REFERENCE = re.compile(
    r"\b(this|our|the) (privacy )?(policy|notice|statement|section)\b[^.,]{0,30}(, we)? (explains?"
    r"|describes?|sets? out|lay out|tells?|informs?|outlines?|(?<!we )will (also )?(help|provide))\b"
    r"|\bthrough(out)? this (policy|notice)|\b(we|below) (explain|describe)|\bplease (read|review|see|refer"
    r"|visit)\b|^(see|learn more|more details)\b|^(for|to (learn|find out)) (more|further|additional"
    r"|details)|\b(described|explained) (further|more fully) in\b",
    re.I,
)
_EXCLUDED_HEADING = re.compile(
    r"(\w{1,4}[.)] )?(privacy )?(policy )?((table of )?contents|change ?log|(revision|version) history"
    r"|archives?|(previous|archived) (versions|terms|privacy|polic|notice|statement).*)",
    re.I,
)
_SCOPE_INCLUSION = re.compile(
    r"\b(policy|notice|statement)\b[^.]{0,40}\b(applies|covers|governs)\b|^it applies to", re.I
)
_SCOPE_EXCLUSION = re.compile(
    r"\b(policy|notice|statement|it)\b[^.]{0,40}(\bnot|n['’]t) (apply|cover)|\bnot (covered|governed) by"
    r"|\bas a (data )?processor",
    re.I,
)
_SCOPE_CANDIDATE_COUNT = 40  # a later statement of scope is about one section, not the whole policy
_MIN_QUOTATION_WORDS = 4


class QuotationCandidate(NamedTuple):
    passage_index: int
    passage: PolicyPassage
    section_position: int  # the number of earlier passages under the same heading
    sentence: str
    search_text: str  # `sentence` with its lead-in, antecedent and list items
    span: Span
    paragraph_span: Span
    list_span: Span

    @property
    def text(self) -> str:
        return self.passage.text[slice(*self.span)]

    def create_selector_input(self, quotation: str) -> AnswerCandidate:
        *outer_headings, heading = self.passage.headings
        return AnswerCandidate(
            self.search_text, heading, quotation, self.sentence, tuple(outer_headings), self.section_position
        )

    @property
    def is_regional(self) -> bool:
        return bool(_REGION.search(self.passage.heading))

    @property
    def is_audience_specific(self) -> bool:
        return bool(_AUDIENCE.search(f"{self.passage.headings[-1]}\n{self.sentence}"))

    @property
    def is_cross_reference(self) -> bool:
        """A denial is a statement, even if it ends with "except as described below"."""
        refers_elsewhere = _CROSS_REFERENCE.search(self.sentence) or self.text.endswith("below.")
        return bool(refers_elsewhere) and not (self.passage.row or NEGATION.search(self.sentence))


def mentions_region_or_audience(question: str) -> bool:
    return bool(_REGION.search(question) or _AUDIENCE.search(question))


def list_candidates(
    passages: Sequence[PolicyPassage], passage_indices: Iterable[int]
) -> Iterator[QuotationCandidate]:
    passage_counts: Counter[str] = Counter()
    for passage_index in passage_indices:
        passage = passages[passage_index]
        if any(map(_EXCLUDED_HEADING.fullmatch, passage.headings)):
            continue
        for spans in list_quotable_spans(passage):
            candidate = QuotationCandidate(passage_index, passage, passage_counts[passage.heading], *spans)
            if is_polar_answer := answers_heading_question(passage, candidate.span):
                candidate = candidate._replace(sentence=f"{passage.headings[-1]} {candidate.sentence}")
            # A complete denial is kept even if the sentence that qualifies it ends with a colon.
            is_denial = NEGATION.search(candidate.sentence) and candidate.sentence.endswith(".")
            is_dangling = candidate.text.endswith((":", "?")) and not is_denial
            if (is_polar_answer or len(candidate.text.split()) >= _MIN_QUOTATION_WORDS) and not is_dangling:
                yield candidate
        passage_counts[passage.heading] += 1


def find_scope_quotations(candidates: Sequence[QuotationCandidate]) -> tuple[Quotation, ...]:
    """Return the first statement of what the policy covers, and the first of what it excludes."""
    opening = [candidate for candidate in candidates[:_SCOPE_CANDIDATE_COUNT] if not candidate.is_regional]
    quotations: list[Quotation] = []
    for pattern in (_SCOPE_INCLUSION, _SCOPE_EXCLUSION):
        match = next((candidate for candidate in opening if pattern.search(candidate.sentence)), None)
        if match and not any(match.sentence in quotation.text for quotation in quotations):
            quotations = [quotation for quotation in quotations if quotation.text not in match.text]
            quotations.append(Quotation(match.passage_index, match.text))
    return tuple(quotations)
