"""Type precision and recall, and diversity, which overlap metrics do not measure."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean

from qgkit.data.passages import Passage, Prediction
lazy from qgkit.text.tfidf import TfidfIndex

CUTOFFS = (1, 5)


def map_questions_to_types(passages: Iterable[Passage], normalize: Callable[[str], str]) -> dict[str, str]:
    """Return each normalized reference's most frequent type, independent of row order."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for passage in passages:
        for reference in passage.references:
            if reference.type:
                counts[normalize(reference.text)][reference.type] += 1
    return {question: max(sorted(types), key=types.__getitem__) for question, types in sorted(counts.items())}


def score_types(
    predictions: Sequence[Prediction], types: dict[str, str], normalize: Callable[[str], str]
) -> dict[str, float]:
    """Return type precision and recall at each cutoff, averaged over passages."""
    ranked_questions = [
        [normalize(question.text) for question in prediction.questions[: max(CUTOFFS)]]
        for prediction in predictions
    ]
    unique_questions = list({text for texts in ranked_questions for text in texts})
    known_questions = list(types)
    type_by_question = {
        text: types[known_questions[index]] if similarity else None
        for text, index, similarity in zip(
            unique_questions, *TfidfIndex(known_questions).find_nearest(unique_questions), strict=True
        )
    }
    pairs = [
        ([type_by_question[text] for text in texts], expected)
        for texts, prediction in zip(ranked_questions, predictions, strict=True)
        if (expected := {reference.type for reference in prediction.passage.references if reference.type})
    ]
    scores = {}
    for cutoff in CUTOFFS if max(map(len, ranked_questions)) > 1 else CUTOFFS[:1]:
        truncated = [(predicted[:cutoff], expected) for predicted, expected in pairs]
        scores[f"precision@{cutoff}"] = fmean(
            sum(question_type in expected for question_type in predicted) / max(1, len(predicted))
            for predicted, expected in truncated
        )
        scores[f"recall@{cutoff}"] = fmean(
            len(expected.intersection(predicted)) / len(expected) for predicted, expected in truncated
        )
    return scores


def score_diversity(questions: Sequence[str]) -> dict[str, float]:
    """Return `effective`, the exponential of the entropy, and the most common question's frequency."""
    frequencies = [count / len(questions) for count in Counter(questions).values()]
    return {
        "effective": math.exp(-sum(frequency * math.log(frequency) for frequency in frequencies))
        if frequencies
        else 0.0,
        "most_common_share": max(frequencies, default=0.0),
    }
