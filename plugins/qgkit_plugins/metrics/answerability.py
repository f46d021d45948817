"""Whether a question's own passage answers it, and other passages do not."""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from qgkit.api.answerability import AnswerabilityScorer
from qgkit.api.metrics import RowItem, RowMetric, show_progress
from qgkit_plugins.metrics import AnswerabilityOptions

type _Pair = tuple[str, str]  # a passage and a question


class Answerability(RowMetric):
    name = "answerability"
    description = (
        "How well a model judges the passage to answer the question, with the row's answer if it has one. "
        "Copied sentences, and questions that other passages also answer, score low. It ignores grammar."
    )

    def __init__(self, options: AnswerabilityOptions) -> None:
        self._options = options
        self._scorer = AnswerabilityScorer(options.selector, options.selector_options)
        self._contrast_probabilities: dict[_Pair, float] = {}
        settings = {
            "selector": options.selector,
            **{
                key: value for key, value in self._scorer.selector_options.items() if key in ("size", "model")
            },
            "answer": "checked" if options.check_answer else "ignored",
            "contrast": options.contrast_passages,
        }
        self.signature = "|".join(f"{key}:{value}" for key, value in settings.items())

    def score_items(self, items: Sequence[RowItem]) -> list[float]:
        """Multiply each score by the probability that no contrast passage answers the question.

        With k contrast passages, a constant question that a fraction p of passages answer scores p(1 - p)^k.
        """
        scores = self._score_own_passages(items)
        contrasts = _draw_contrast_passages(items, self._options.contrast_passages)
        contrast_pairs = [
            [(passage, item.question) for passage in contrasts[item.passage, item.question]] if score else []
            for item, score in zip(items, scores, strict=True)
        ]
        probabilities = self._contrast_probabilities
        uncached_pairs = [pair for pairs in contrast_pairs for pair in pairs if pair not in probabilities]
        probabilities |= _score_pairs(uncached_pairs, self._scorer.compute_probabilities, "other passages")
        return [
            score * math.prod(1 - probabilities[pair] for pair in pairs)
            for score, pairs in zip(scores, contrast_pairs, strict=True)
        ]

    def _score_own_passages(self, items: Sequence[RowItem]) -> list[float]:
        pairs = [
            ((item.passage, item.fields.get("answer") if self._options.check_answer else None), item.question)
            for item in items
        ]
        scores = _score_pairs(
            pairs,
            lambda row, texts: self._scorer.score_questions({"passage": row[0], "answer": row[1]}, texts),
            "their passages",
        )
        return [scores[pair] for pair in pairs]


def _score_pairs[Key](
    pairs: Iterable[tuple[Key, str]], score_questions: Callable[[Key, list[str]], list[float]], title: str
) -> dict[tuple[Key, str], float]:
    """Call `score_questions` once for each distinct key, with its distinct questions."""
    questions_by_key = defaultdict(list)
    for key, question in dict.fromkeys(pairs):
        questions_by_key[key].append(question)
    scores: dict[tuple[Key, str], float] = {}
    with show_progress(f"Judging questions against {title}", len(questions_by_key)) as advance:
        for key, questions in questions_by_key.items():
            values = score_questions(key, questions)
            scores |= {(key, question): value for question, value in zip(questions, values, strict=True)}
            advance()
    return scores


def _draw_contrast_passages(items: Sequence[RowItem], count: int) -> dict[_Pair, list[str]]:
    """Draw `count` other passages for each pair, independently of the order of `items`.

    The question is the seed, so the shuffled control draws the passages that were already judged.
    """
    passages = sorted({item.passage for item in items})
    generators: dict[str, random.Random] = {}
    contrasts = {}
    for passage, question in sorted({(item.passage, item.question) for item in items}):
        generator = generators.setdefault(question, random.Random(question.encode(errors="replace")))
        drawn = generator.sample(passages, min(count + 1, len(passages)))
        contrasts[passage, question] = [other for other in drawn if other != passage][:count]
    return contrasts
