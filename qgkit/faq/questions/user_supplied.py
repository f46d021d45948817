"""Reads the team's own questions."""

import re
from pathlib import Path

from qgkit.data.tables import read_table
from qgkit.documents.blocks import normalize_text, strip_bullet
from qgkit.errors import QgkitError
from qgkit.files import read_text

MAX_QUESTIONS = 500
MAX_CHARACTERS = 500

_NUMBERING = re.compile(r"^(\(?\d+[.)]|Q\d*[.:]) ")


def read_questions(path: Path) -> list[str]:
    """Read one question per line, or a table's `question` column. Strip bullets, numbering and comments."""
    if path.suffix.lower() in (".csv", ".tsv"):
        rows = read_table(path, {"question": ("question", "questions")}, ["question"])
        lines = [(line_number, cells["question"]) for line_number, cells in rows]
    elif path.suffix.lower() in (".txt", ".md", ""):
        lines = list(enumerate(read_text(path).splitlines(), 1))
    else:
        raise QgkitError(
            f"{path}: unsupported extension. Expected .txt with one question per line, or .csv with a "
            "`question` column."
        )
    questions = []
    for line_number, line in lines:
        question = _NUMBERING.sub("", strip_bullet(normalize_text(line)))
        if len(question) > MAX_CHARACTERS:
            raise QgkitError(
                f"{path}, line {line_number}: the question exceeds {MAX_CHARACTERS} characters. "
                "Write one question per line."
            )
        is_title = (
            question.startswith("#")
            or question.endswith(":")
            or question.lower() in ("question", "questions")
        )
        if re.search(r"\w", question) and not is_title:
            questions.append(question)
    if not 1 <= len(questions) <= MAX_QUESTIONS:
        raise QgkitError(
            f"{path}: has {len(questions)} questions. Expected 1 to {MAX_QUESTIONS}, one per line."
        )
    return questions
