"""Renders the public part of a FAQ as HTML, Markdown or SQuAD. The policy's words are always escaped.

The renderers receive a `PublicFaq`, so they cannot publish candidates, notes or the review history.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from html import escape
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import jinja2

from qgkit.documents.policy import BULLET, INDENT, PolicyPassage
from qgkit.errors import QgkitError
from qgkit.faq import layout
from qgkit.faq.checksums import BLANK_STAMP, compute_policy_checksum
from qgkit.text.markup import create_template_environment, escape_markdown
from qgkit.text.sentences import Span

_FORMATS_BY_EXTENSION = {".html": "html", ".htm": "html", ".md": "md", ".markdown": "md", ".json": "json"}
_PARTIAL_NOTE = "This is part of a longer answer in the policy."
_SUMMARY_LABEL = "Our summary (not the policy’s words)"


class PassageSpan(NamedTuple):
    passage: int
    span: Span


class PublicEntry(NamedTuple):
    id: str
    question: str
    topic: str
    reviewer_summary: str
    partial: bool
    quotations: list[PassageSpan]


class PublicFaq(NamedTuple):
    title: str
    effective_date: str | None
    scope: list[PassageSpan]
    topics: list[str]
    entries: list[PublicEntry]
    unanswered_questions: list[str]
    passages: Sequence[PolicyPassage]


def infer_format(path: Path) -> str:
    if path.suffix.lower() not in _FORMATS_BY_EXTENSION:
        raise QgkitError(f"{path}: unknown output extension. Expected .html, .md or .json, or pass --format.")
    return _FORMATS_BY_EXTENSION[path.suffix.lower()]


def dump_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, indent=2) + "\n"


@cache
def _load_template(name: str) -> jinja2.Template:
    environment = create_template_environment("qgkit.faq")
    environment.globals |= {"layout": layout, "stamp": BLANK_STAMP, "summary_label": _SUMMARY_LABEL}
    return environment.get_template(name)


def render_template(name: str, **context: Any) -> str:
    return _load_template(name).render(context)


def _render_html(faq: PublicFaq) -> str:
    highlights: dict[int, dict[str, Span]] = defaultdict(dict)
    entries_by_anchor = {}
    for entry in faq.entries:
        for number, (passage_index, span) in enumerate(entry.quotations, 1):
            anchor = f"source-{number}-{entry.id}"
            highlights[passage_index][anchor], entries_by_anchor[anchor] = span, entry
    questions = [
        {
            "@type": "Question",
            "name": entry.question,
            "acceptedAnswer": {"@type": "Answer", "text": _format_schema_answer(faq, entry)},
        }
        for entry in faq.entries
    ]
    schema = {
        "@context": "https://schema.org",
        "@type": "FAQPage",
        "name": faq.title,
        "mainEntity": questions,
    }
    return render_template(
        "page.html",
        faq=faq,
        highlights=highlights,
        entries_by_anchor=entries_by_anchor,
        partial_note=_PARTIAL_NOTE,
        schema=schema,
    )


def _format_schema_answer(faq: PublicFaq, entry: PublicEntry) -> str:
    """A search engine parses an answer as HTML and shows it without the page, so it needs its heading."""
    texts = []
    for passage_index, span in entry.quotations:
        passage = faq.passages[passage_index]
        text = format_plain_quotation(passage, span)
        texts.append(f"From “{passage.heading}”: {text}" if passage.heading else text)
    return escape("\n".join(texts), quote=False)


def format_plain_quotation(passage: PolicyPassage, span: Span) -> str:
    """Return a quotation with its lead-in and footnotes, as plain text."""
    lines = layout.lay_out_quotation(passage, span)
    texts = [BULLET * bool(line.depth) + line.text for line in lines]
    return "\n".join(
        [*texts, *(f"Note {label}: {note.text}" for label, note in layout.list_footnotes(lines))]
    )


def _render_markdown(faq: PublicFaq) -> str:
    blocks = [f"# {escape_markdown(faq.title)}: questions and answers"]
    if faq.effective_date:
        blocks.append(escape_markdown(faq.effective_date))
    blocks.append("Every answer is quoted from the policy.")
    if faq.scope:
        blocks += ["## What this policy covers", *_format_markdown_quotations(faq, faq.scope)]
    for topic in faq.topics:
        blocks.append(f"## {escape_markdown(topic)}")
        for entry in (entry for entry in faq.entries if entry.topic == topic):
            blocks.append(f"### {escape_markdown(entry.question)}")
            if entry.reviewer_summary:
                blocks.append(f"**{_SUMMARY_LABEL}:** {escape_markdown(entry.reviewer_summary)}")
            blocks += _format_markdown_quotations(faq, entry.quotations)
            if entry.partial:
                blocks.append(_PARTIAL_NOTE)
    if faq.unanswered_questions:
        items = (f"- {escape_markdown(question)}" for question in faq.unanswered_questions)
        blocks += ["## No answer found in the policy", "\n".join(items)]
    return "\n\n".join([*blocks, f"[//]: # ({BLANK_STAMP})"]) + "\n"


def _format_markdown_quotations(faq: PublicFaq, quotations: list[PassageSpan]) -> Iterator[str]:
    for passage_index, span in quotations:
        passage = faq.passages[passage_index]
        lines, texts, depth = layout.lay_out_quotation(passage, span), list[str](), 0
        for line in lines:
            if texts and not line.depth:
                texts.append(">")
            depth = min(line.depth, depth + 1)  # a deeper indent would start a code block
            bullet = f"{INDENT * (depth - 1)}- " if depth else ""
            texts.append(f"> {bullet}{_format_markdown_line(line)}")
        for label, note in layout.list_footnotes(lines):
            texts += [">", f"> {escape_markdown(f'[{label}]')} {_format_markdown_line(note)}"]
        yield "\n".join(texts)
        if passage.heading:
            yield f"From: {escape_markdown(passage.heading)}"


def _format_markdown_line(line: layout.TextLine) -> str:
    def escape_inline(text: str) -> str:
        """Escape `text`, keeping the whitespace around it."""
        return re.sub(r"\S(?:.*\S)?", lambda match: escape_markdown(match[0]), text)

    output = ""
    for is_label, segments in groupby(line.segments, key=lambda segment: segment.is_label):
        output += "**" * is_label
        for segment in segments:
            if segment.url:
                url = quote(segment.url, safe="%/:?#@!$&*+,=")
                # An exclamation mark before a link would make it an image.
                output = re.sub(r"!$", r"\\!", output) + f"[{escape_inline(segment.text)}]({url})"
            else:
                output += escape_inline(segment.text)
            output += "".join(escape_markdown(f"[{footnote.label}]") for footnote in segment.footnotes)
        output += "**" * is_label
    return output


def _render_squad(faq: PublicFaq) -> str:
    rows, checksum = defaultdict(list), compute_policy_checksum(faq.passages)
    for number, entry in enumerate(faq.entries, 1):
        passage_index, (start, end) = entry.quotations[0]
        answer = {"text": faq.passages[passage_index].text[start:end], "answer_start": start}
        rows[passage_index].append(
            {"id": f"{checksum}-{number}", "question": entry.question, "answers": [answer]}
        )
    paragraphs = [{"context": faq.passages[index].text, "qas": rows[index]} for index in sorted(rows)]
    data = [{"title": faq.title, "paragraphs": paragraphs}]
    return dump_json({"version": "1.1", "data": data, "stamp": BLANK_STAMP})


RENDERERS: dict[str, Callable[[PublicFaq], str]] = {
    "html": _render_html,
    "md": _render_markdown,
    "squad": _render_squad,
}
