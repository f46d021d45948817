"""Finds the spans of a passage that can be quoted without changing its meaning.

A span consists of whole sentences. It includes a sentence's antecedent, its adjacent qualifications and the
list that it introduces. A list item that is not a complete statement includes its lead-in.
"""

import re
from typing import NamedTuple

from qgkit.documents.policy import BULLET, HEADING_SEPARATOR, INDENT, LINE, LIST_INTRODUCTION, PolicyPassage
from qgkit.text.discourse import NEGATION, QUALIFICATION, RUN_IN_LABEL
from qgkit.text.sentences import Span, find_sentence_spans

# A concession, such as "this may be considered a sale", qualifies a denial on either side of it.
CONCESSION = re.compile(
    r"\b(may|might|could|can) (also )?(constitute|qualify as|count as|amount to|fall (under|within)"
    r"|be (\w+ly )?(considered|deemed|viewed|interpreted|treated|regarded|construed))\b"
    r"|\b(is|are) (considered|deemed)\b|\bbroad(ly|er)? defin|\bdefine[sd]?\b[^.]{0,40}\bbroadly",
    re.I,
)
POLAR_ANSWER = re.compile(r"(yes|no|never)(?=[.,;:!]| [–—-]|$)", re.I | re.M)
_ANAPHORA = re.compile(
    r"(it|here (are|is)|they|these|those|such|that|both"
    r"|this(?! (privacy|policy|notice|statement|section|site|website))"
    r"|for (example|instance)|in (that|this|these|those|such|either|each|which) (case|event|circ|inst"
    r"|situ)\w*|if (so|not|we do|you do)|to do (so|this)|doing so|therefore|thus|accordingly|as a result"
    r"|similarly|for th(is|at) reason|in addition(?=,)|alternatively|specifically|in particular|likewise"
    r"|examples?|\w+ of (these|this|those|them))\b|[^.]{0,140}\bthese\b|[^.]{0,70}\b(this|those|such|that"
    r"|same) (data|information|purposes?|cases?|rights|requests?|link|content|access)\b",
    re.I,
)
_STATEMENT = re.compile(
    r"(?:[^.]{0,150}?, )?(?:[Ww]e|[Yy]ou|Your|Our)\b|(?:[A-Z]\w+ ){1,3}(?:may|will|does|is|\w+s)\b"
)
_NEGATED_TERM = re.compile(r"(?<!we )do.not.(track|sell|share|call)\b|\bno\. ?\d", re.I)
_RESTRICTION = re.compile(rf"{NEGATION.pattern}|\b(only|except|unless|excludes?)\b", re.I)
_MAX_OPENING_WORDS, _MIN_WORDS, _TARGET_WORDS, _MAX_WORDS = 13, 25, 80, 130
_MAX_PARAGRAPH_WORDS = 160
_QUALIFICATION_WINDOW = 3  # sentences


class PassageSentence(NamedTuple):
    start: int
    end: int
    text: str
    line_index: int
    list_depth: int  # 0 outside a list


class QuotableSpan(NamedTuple):
    sentence: str  # the sentence that the span was built around
    search_text: str  # that sentence with its lead-in, antecedent and list items
    span: Span
    paragraph_span: Span  # its paragraph or list item, unless that is long
    list_span: Span  # its whole list, or else `paragraph_span`


def parse_sentences(text: str) -> list[PassageSentence]:
    """Return the sentences of a passage's `text`, without list bullets."""
    return [
        PassageSentence(line.start(2) + start, line.start(2) + end, line[2][start:end], line_index, depth)
        for line_index, line in enumerate(LINE.finditer(text))
        for depth in [len(line[1] or "") // len(INDENT)]
        for start, end in find_sentence_spans(line[2])
    ]


def list_quotable_spans(passage: PolicyPassage) -> list[QuotableSpan]:
    """Return one span for each sentence of `passage`, or a single span for a table row."""
    whole_span = 0, len(passage.text)
    if passage.row:
        return [QuotableSpan(passage.text, passage.text, *[whole_span] * 3)]
    parsed = _ParsedPassage(passage.text)
    spans = [
        QuotableSpan(
            sentence.text,
            parsed.build_search_text(index),
            parsed.find_sentence_span(index),
            parsed.find_paragraph_span(index),
            parsed.find_list_span(index),
        )
        for index, sentence in enumerate(parsed.sentences)
        if not parsed.is_label(index)
    ]
    # A list directly under its heading has no lead-in sentence to represent it.
    if passage.text.startswith(BULLET) and f"\n{BULLET}" in passage.text:
        spans.insert(0, QuotableSpan("", passage.text[len(BULLET) :], *[whole_span] * 3))
    return spans


def expand_to_sentences(passage: PolicyPassage, span: Span) -> Span:
    """Expand `span` to the boundaries of the sentences that it overlaps."""
    parsed = _ParsedPassage(passage.text)
    return parsed.get_span(*parsed.find_overlapping_range(span))


def expand_to_required_context(passage: PolicyPassage, span: Span) -> Span:
    """Expand `span` to include the context that its sentences require."""
    parsed = _ParsedPassage(passage.text)
    return parsed.get_span(*parsed.add_required_context(*parsed.find_overlapping_range(span)))


def find_lead_in(passage: PolicyPassage, start: int) -> str:
    """Return the sentence that introduces the list containing offset `start`, or "" if there is none."""
    if BULLET not in passage.text[:start]:
        return ""
    parsed = _ParsedPassage(passage.text)
    parent = parsed.find_parent(parsed.find_overlapping_range((start, len(passage.text)))[0])
    text = "" if parent is None else parsed.sentences[parent].text
    return text if LIST_INTRODUCTION.search(text) else ""


def answers_heading_question(passage: PolicyPassage, span: Span) -> bool:
    """Return whether `span` starts with a yes or no to the question that is the heading of `passage`."""
    return span[0] == 0 and passage.heading.endswith("?") and bool(POLAR_ANSWER.match(passage.text))


def find_governing_heading(passage: PolicyPassage, span: Span) -> str:
    """Return the headings without which `span` is meaningless or has the opposite meaning, or ""."""
    for index, heading in enumerate(passage.headings):
        if NEGATION.search(_NEGATED_TERM.sub("", heading)):
            return HEADING_SEPARATOR.join(passage.headings[index:])
    return passage.headings[-1] if answers_heading_question(passage, span) else ""


class _ParsedPassage:
    """Methods take and return indices into `sentences`. A range (first, last) is inclusive."""

    def __init__(self, text: str) -> None:
        self.sentences = parse_sentences(text)

    def get_span(self, first: int, last: int) -> Span:
        return self.sentences[first].start, self.sentences[last].end

    def find_overlapping_range(self, span: Span) -> tuple[int, int]:
        indices = [
            index
            for index, sentence in enumerate(self.sentences)
            if sentence.start < span[1] and sentence.end > span[0]
        ]
        return (indices[0], indices[-1]) if indices else (0, len(self.sentences) - 1)

    def find_parent(self, index: int) -> int | None:
        """Return the last preceding sentence with a smaller `list_depth`."""
        depth = self.sentences[index].list_depth
        return next((i for i in reversed(range(index)) if self.sentences[i].list_depth < depth), None)

    def find_sentence_span(self, index: int) -> Span:
        return self.get_span(*self._add_optional_context(*self.add_required_context(index, index)))

    def find_paragraph_span(self, index: int) -> Span:
        line = [i for i in range(len(self.sentences)) if self._is_same_line(i, index)]
        first, last = self.add_required_context(line[0], line[-1])
        if self._count_words(first, last) > _MAX_PARAGRAPH_WORDS:
            return self.find_sentence_span(index)
        return self.get_span(first, last)

    def find_list_span(self, index: int) -> Span:
        """Return the span of the innermost list that contains sentence `index`, with its lead-in."""
        if not self.sentences[index].list_depth:
            return self.find_paragraph_span(index)
        if (parent := self.find_parent(index)) is None:
            return 0, self.sentences[-1].end
        return self.get_span(*self.add_required_context(parent, parent))

    def build_search_text(self, index: int) -> str:
        context = {self.find_parent(index), self._find_required_predecessor(index)}
        indices = {*range(index, self._find_list_end(index) + 1), *(i for i in context if i is not None)}
        return "\n".join(f"{BULLET * (i > index)}{self.sentences[i].text}" for i in sorted(indices))

    def add_required_context(self, first: int, last: int) -> tuple[int, int]:
        while (predecessor := self._find_required_predecessor(first)) is not None:
            first = predecessor
        index = first
        while index <= last:
            last = max(last, self._find_required_successor(index))
            index += 1
        return first, last

    def _add_optional_context(self, first: int, last: int) -> tuple[int, int]:
        """Add the paragraph's label or short opening, then following sentences up to `_TARGET_WORDS`."""
        opening = first
        while self._is_same_line(opening - 1, opening):
            opening -= 1
        has_label = self.is_label(opening) or RUN_IN_LABEL.match(self.sentences[opening].text)
        if has_label or self._count_words(opening, first - 1) <= _MAX_OPENING_WORDS:
            expanded_range = self.add_required_context(opening, last)
            if self._count_words(*expanded_range) <= _MAX_WORDS:
                first, last = expanded_range
        while self._is_same_line(last, last + 1):
            next_last = self.add_required_context(first, last + 1)[1]
            word_limit = _MAX_WORDS if self._count_words(first, last) < _MIN_WORDS else _TARGET_WORDS
            is_dangling = self.sentences[next_last].text.endswith((":", "?"))
            if is_dangling or self._count_words(first, next_last) > word_limit:
                break
            last = next_last
        return first, last

    def is_label(self, index: int) -> bool:
        """Return whether sentence `index` is a run-in heading, such as "Location data."."""
        starts_line = not self._is_same_line(index - 1, index) and self._is_same_line(index, index + 1)
        text = self.sentences[index].text
        return (
            starts_line
            and not self._is_polar_answer(index + 1)
            and len(text.split()) <= 8
            and not re.search(r"\b(We|You|is|are|not|never)\b", text)
        )

    def _is_polar_answer(self, index: int) -> bool:
        """Return whether sentence `index` is a yes or no to the question before it."""
        follows_question = 0 < index < len(self.sentences) and self.sentences[index - 1].text.endswith("?")
        return follows_question and bool(POLAR_ANSWER.match(self.sentences[index].text))

    def _count_words(self, first: int, last: int) -> int:
        return sum(len(sentence.text.split()) for sentence in self.sentences[first : last + 1])

    def _is_same_line(self, first: int, last: int) -> bool:
        return (
            first >= 0
            and last < len(self.sentences)
            and self.sentences[first].line_index == self.sentences[last].line_index
        )

    def _find_required_predecessor(self, index: int) -> int | None:
        sentence, parent = self.sentences[index], self.find_parent(index)
        if self._is_polar_answer(index):
            return index - 1
        if NEGATION.search(sentence.text):
            for earlier in range(index - _QUALIFICATION_WINDOW, index):
                if self._is_same_line(earlier, index) and CONCESSION.search(self.sentences[earlier].text):
                    return earlier
        has_antecedent = QUALIFICATION.match(sentence.text) or _ANAPHORA.match(sentence.text)
        starts_line = not self._is_same_line(index - 1, index)
        is_item_fragment = sentence.list_depth and not sentence.text.endswith((".", ":"))
        if not starts_line and (has_antecedent or is_item_fragment or self.is_label(index - 1)):
            return index - 1
        if parent is None:
            return index - 1 if index and has_antecedent else None
        # A lead-in such as "We never:" negates every item.
        if _RESTRICTION.search(self.sentences[parent].text):
            return None if self._is_statement(index) and self._is_long_list(parent) else parent
        if not starts_line or self._is_statement(index):
            return None
        is_punctuated = sentence.text[0].isupper() and sentence.text.endswith(".")
        return None if is_punctuated and self._is_long_list(parent) else parent

    def _find_required_successor(self, index: int) -> int:
        sentences, last = self.sentences, self._find_list_end(index)
        is_denial = NEGATION.search(sentences[index].text)
        for later in range(min(last + _QUALIFICATION_WINDOW, len(sentences) - 1), last, -1):
            is_in_scope = self._is_same_line(index, later) or sentences[later].list_depth == 0
            text = sentences[later].text
            if is_in_scope and (QUALIFICATION.match(text) or (is_denial and CONCESSION.search(text))):
                return later
        # The sentence after a short denial is often its exception, with no discourse marker.
        is_short_denial = is_denial and self._count_words(index, index) < _MIN_WORDS
        if self._is_same_line(index, index + 1) and (self.is_label(index) or is_short_denial):
            return index + 1
        return max(last, index + self._is_polar_answer(index + 1))

    def _is_long_list(self, lead_in_index: int) -> bool:
        return self._count_words(lead_in_index, self._find_list_end(lead_in_index)) > _MAX_WORDS

    def _is_statement(self, index: int) -> bool:
        """Return whether the list item at `index` has its own subject, rather than completing its lead-in."""
        text = " ".join(
            sentence.text for sentence in self.sentences[index : index + self.is_label(index) + 1]
        )
        if label := RUN_IN_LABEL.match(text):
            text = text[label.end() :]
        return text.endswith((".", ":")) and bool(_STATEMENT.match(text))

    def _find_list_end(self, index: int) -> int:
        """Return the last sentence of the list that sentence `index` introduces, or else `index`."""
        last, depth = index, self.sentences[index].list_depth
        while last + 1 < len(self.sentences) and self.sentences[last + 1].list_depth > depth:
            last += 1
        return last
