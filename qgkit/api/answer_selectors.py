"""The answer selector protocol: choose the sentences of a policy that answer a question.

A selector returns indices, never text, so it cannot put words in a FAQ.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol


class AnswerCandidate(NamedTuple):
    """One sentence, list or table row of a policy."""

    text: str  # includes its list lead-in and its antecedent sentence
    heading: str = ""  # the nearest heading
    quotation: str = ""  # what the FAQ shows if it is selected; adjacent candidates can share one
    sentence: str = ""  # `text` without its context
    outer_headings: tuple[str, ...] = ()
    section_position: int = 0  # the number of earlier passages under the same heading

    @property
    def text_with_heading(self) -> str:
        return f"{self.heading}: {self.text}" if self.heading else self.text


class AnswerQuery(NamedTuple):
    question: str
    kind: Literal["standard", "team", "other"] = "other"
    example_answers: Sequence[str] = ()  # typical answers to the most similar standard question
    example_heading: str = ""  # a typical heading above those answers
    example_weight: float = 0.0  # the cosine similarity between `question` and that standard question


class AnswerSelector(Protocol):
    """Built as `Implementation(options)`. It loads models on first use, and is reused across policies."""

    def select_answers(
        self, queries: Sequence[AnswerQuery], candidates: Sequence[AnswerCandidate]
    ) -> list[dict[int, float]]:
        """For each query, map indices into `candidates` to the probability that they answer it, best first.

        `candidates` is not empty, and is in document order. Irrelevant ones may be omitted.
        """

    def get_threshold(self, query: AnswerQuery) -> float:
        """Return the probability at which a candidate is quoted. The others are shown to the reviewer."""
