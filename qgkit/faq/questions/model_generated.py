"""The questions that a trained run generates for a policy."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

lazy from qgkit.decoding.generator import Generator

_QUESTIONS_PER_PASSAGE = 8
_SAMPLE_COUNT = 48
_MIN_PASSAGE_WORDS = 8
_MIN_PROBABILITY = 0.1
_MAX_PASSAGES_PER_QUESTION = 3

_FIRST_PERSON = re.compile(r"\b(I|my|me)\b")
_THIRD_PERSON = re.compile(r"\b(users?|they|the company|(the|this) website)\b", re.I)


def generate_run_questions(
    run: Generator, passage_texts: Mapping[int, str], rule_files: Sequence[Path]
) -> dict[str, list[int]]:
    """Map one wording of each meaning to the indices of its passages. Both are in descending probability."""
    texts = {index: text for index, text in passage_texts.items() if len(text.split()) >= _MIN_PASSAGE_WORDS}
    predictions = run.generate(
        texts.values(),
        _QUESTIONS_PER_PASSAGE,
        rule_files,
        strategy="mbr",
        utility="meaning",
        samples=_SAMPLE_COUNT,
    )
    generated = sorted(
        (-question.score, index, question.text)
        for index, prediction in zip(texts, predictions, strict=True)
        for question in prediction.questions
    )
    meanings = run.meanings.classify([wording for _, _, wording in generated])
    wordings: dict[str, list[str]] = defaultdict(list)
    passage_indices: dict[str, list[int]] = defaultdict(list)
    for (negated_probability, index, wording), meaning in zip(generated, meanings, strict=True):
        wordings[meaning].append(wording)
        if -negated_probability >= _MIN_PROBABILITY:
            passage_indices[meaning].append(index)
    for wording, meaning in run.meanings.types.items():
        wordings[meaning].append(run.reader.preprocessor.format_question(wording))
    questions = {
        max(wordings[meaning], key=_score_grammatical_person): indices[:_MAX_PASSAGES_PER_QUESTION]
        for meaning, indices in passage_indices.items()
    }
    # Third-person questions are used only if the run generates no others.
    return {
        text: indices for text, indices in questions.items() if not _THIRD_PERSON.search(text)
    } or questions


def _score_grammatical_person(question: str) -> int:
    """A FAQ's reader speaks as "I" to the company as "you"."""
    return bool(_FIRST_PERSON.search(question)) - 2 * bool(_THIRD_PERSON.search(question))
