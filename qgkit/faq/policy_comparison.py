"""Asks several policies the same questions, and renders the table as CSV or HTML."""

import csv
import io
import logging
from collections.abc import Callable, Iterable, Sequence
from itertools import count
from pathlib import Path
from typing import Literal, NamedTuple

from qgkit.api.answer_selectors import AnswerSelector
from qgkit.documents.policy import Policy, PolicyPassage
from qgkit.documents.reading import read_policy
from qgkit.errors import QgkitError
from qgkit.faq.checksums import has_valid_stamp, insert_stamp
from qgkit.faq.entries import CONFIDENCE_THRESHOLD, Faq
from qgkit.faq.formats import format_plain_quotation, render_template
from qgkit.faq.layout import find_quotation_span
from qgkit.faq.pipeline import answer_questions, is_faq_file
from qgkit.faq.review import read_faq
from qgkit.files import write_atomically
from qgkit.text.sentences import Span

_FORMULA_PREFIXES = tuple("=+-@＝＋－＠")

logger = logging.getLogger(__name__)


class ComparisonCell(NamedTuple):
    status: Literal["answered", "low_confidence", "not_found", "error"]
    quotations: Sequence[tuple[PolicyPassage, Span]] = ()


class PolicyComparison(NamedTuple):
    questions: Sequence[str]
    columns: dict[str, list[ComparisonCell]]  # by policy name, with one cell per question
    errors: dict[str, str]  # by policy name


def compare_policies(
    paths: Iterable[Path],
    questions: Sequence[str],
    selector: AnswerSelector,
    skip_unreadable_pages: bool = False,
) -> PolicyComparison:
    """Read each policy once, and answer `questions` from it. A policy that fails gets `error` cells."""
    paths = list(dict.fromkeys(paths))
    stems = [path.stem for path in paths]
    comparison = PolicyComparison(questions, {}, {})
    for number, path in enumerate(paths, 1):
        name = path.stem if stems.count(path.stem) == 1 else str(path)
        logger.info("Policy %d of %d: %s", number, len(paths), path)
        try:
            if is_faq_file(path):
                policy = Policy(name, read_faq(path).passages)
            else:
                policy = read_policy(path, skip_unreadable_pages=skip_unreadable_pages)
            faq = answer_questions(policy, questions, selector)
            comparison.columns[name] = [_create_cell(faq, question) for question in questions]
        except QgkitError as error:
            logger.warning("%s", error)
            comparison.columns[name], comparison.errors[name] = (
                [ComparisonCell("error")] * len(questions),
                str(error),
            )
    if len(comparison.errors) == len(paths):
        raise QgkitError("no policy could be compared. The warnings above give each cause.")
    return comparison


def _create_cell(faq: Faq, question: str) -> ComparisonCell:
    entry = next((entry for entry in faq.entries if entry.question == question), None)
    if entry is None:
        return ComparisonCell("not_found")
    quotations = [
        (passage, find_quotation_span(passage, quotation.text))
        for quotation in entry.quotations
        for passage in [faq.passages[quotation.passage]]
    ]
    return ComparisonCell("answered" if entry.score >= CONFIDENCE_THRESHOLD else "low_confidence", quotations)


def render_csv(comparison: PolicyComparison) -> str:
    """A cell's first line is its status. Each quotation follows, with its heading."""

    def format_cell(name: str, cell: ComparisonCell) -> str:
        lines = [cell.status, comparison.errors.get(name)]
        for passage, span in cell.quotations:
            lines += [
                f"“{format_plain_quotation(passage, span)}”",
                passage.heading and f"From: {passage.heading}",
            ]
        return "\n".join(filter(None, lines))

    rows = [["question", *comparison.columns]]
    for index, question in enumerate(comparison.questions):
        rows.append(
            [question, *(format_cell(name, cells[index]) for name, cells in comparison.columns.items())]
        )
    output = io.StringIO()
    # A leading apostrophe stops a spreadsheet from evaluating the cell. Quoting every cell keeps it whole in
    # the locales where a semicolon separates columns.
    csv.writer(output, quoting=csv.QUOTE_ALL).writerows(
        ["'" * text.lstrip().startswith(_FORMULA_PREFIXES) + text for text in row] for row in rows
    )
    return output.getvalue()


def _render_html(comparison: PolicyComparison) -> str:
    return insert_stamp(render_template("comparison.html", comparison=comparison))


RENDERERS: dict[str, Callable[[PolicyComparison], str]] = {
    ".csv": lambda comparison: "\ufeff" + render_csv(comparison),  # Excel needs the BOM to detect UTF-8
    ".html": _render_html,
    ".htm": _render_html,
}


def save_comparison(comparison: PolicyComparison, path: Path) -> None:
    """Write `path`. A CSV cannot hold a stamp, so a different existing file is kept as a numbered backup."""
    content = RENDERERS[path.suffix.lower()](comparison).encode()
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)
        existing = path.read_bytes() if path.exists() else b""
        if existing not in (b"", content) and not has_valid_stamp(existing.decode(errors="replace")):
            backup_paths = (path.with_suffix(f".backup-{number}{path.suffix}") for number in count(1))
            backup_path = path.rename(next(candidate for candidate in backup_paths if not candidate.exists()))
            logger.warning("%s may have been edited, so it was kept as %s.", path, backup_path)
