"""A ranking cascade. Each stage adds one model's score to the features of the previous stage's best rows.

`weights.json` holds each stage's linear ranker and calibration, for standard questions and for all others.
`benchmarks/faq_answers.py fit` writes it.
"""

import json
from collections.abc import Sequence
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qgkit.api import split_words, stem_word
from qgkit.api.answer_selectors import AnswerCandidate, AnswerQuery
from qgkit.api.text_models import TextModel, compute_similarities

_JUDGE_PROMPT = 'Does the sentence "{}" provide a valid answer to the question "{}"\n\nOPTIONS:\n- yes\n- no'
_MAX_JUDGE_WORDS = 110  # so that the tokenizer's truncation does not remove the question


class CrossEncoder(TextModel):
    auto_class_name = "AutoModelForSequenceClassification"

    def score_texts(self, question: str, texts: Sequence[str]) -> NDArray[np.float32]:
        return self.predict([(question, text) for text in texts])

    def _compute_outputs(self, network: Any, tokenizer: Any, batch: Any) -> Any:
        layers = network.base_model.encoder.layer
        # The classifier reads only the first position, so the last layer needs no other after its attention.
        with layers[-1].attention.output.register_forward_pre_hook(_slice_first_position):
            return network(**batch).logits[:, 0]


def _slice_first_position(_: Any, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(states[:, :1] for states in inputs)


class AnswerJudge(CrossEncoder):
    """An instruction-tuned model. Its score is the log odds of "yes" against "no"."""

    auto_class_name = "AutoModelForSeq2SeqLM"

    def score_texts(self, question: str, texts: Sequence[str]) -> NDArray[np.float32]:
        truncated_texts = (" ".join(text.split()[:_MAX_JUDGE_WORDS]) for text in texts)
        return self.predict([(_JUDGE_PROMPT.format(text, question),) for text in truncated_texts])

    def _compute_outputs(self, network: Any, tokenizer: Any, batch: Any) -> Any:
        input_ids = batch["input_ids"]
        start_ids = input_ids.new_full((len(input_ids), 1), network.config.decoder_start_token_id)
        logits = network(**batch, decoder_input_ids=start_ids, use_cache=False).logits[:, 0].float()
        yes_id, no_id = (tokenizer.encode(word)[0] for word in ("yes", "no"))
        return logits[:, yes_id] - logits[:, no_id]


class RerankingStage(NamedTuple):
    model: CrossEncoder
    candidate_count: int
    skips_duplicate_quotations: bool = False


RERANKING_STAGES = {
    "small": RerankingStage(CrossEncoder("cross-encoder/ms-marco-MiniLM-L6-v2"), 30),
    "medium": RerankingStage(CrossEncoder("mixedbread-ai/mxbai-rerank-xsmall-v1"), 12),
    "large": RerankingStage(AnswerJudge("google/flan-t5-large"), 2, skips_duplicate_quotations=True),
}


class Shortlist(NamedTuple):
    indices: NDArray[np.intp]  # into the candidates
    features: NDArray[np.float64]  # (len(indices), feature count)

    def sort_by_score(self, ranking_weights: Sequence[float]) -> Shortlist:
        order = np.argsort(-self.features @ ranking_weights, kind="stable")
        return Shortlist(self.indices[order], self.features[order])


@cache
def load_weights() -> dict[str, Any]:
    return json.loads(files(__package__).joinpath("weights.json").read_text())


def compute_retrieval_features(query: AnswerQuery, candidates: Sequence[AnswerCandidate]) -> Shortlist:
    """Score every candidate by similarity to the question, similarity to an example, and word overlap."""
    texts = [candidate.text_with_heading for candidate in candidates]
    examples = [f"{query.example_heading}: {example}" for example in query.example_answers]
    similarities = compute_similarities([query.question, *examples], texts)
    stems = sorted(_extract_stems(query.question))
    matches = np.array([[stem in _extract_stems(text) for stem in stems] for text in texts], float)
    inverse_frequencies = np.log((len(texts) + 1) / (matches.sum(0) + 0.5))
    columns = [
        similarities[0],
        query.example_weight * similarities[1:].max(0, initial=0),
        matches @ (inverse_frequencies / inverse_frequencies.sum()),
    ]
    if query.kind == "standard":
        columns += _compute_structure_features(query, candidates)
    return Shortlist(np.arange(len(texts)), np.column_stack(columns))


def _compute_structure_features(query: AnswerQuery, candidates: Sequence[AnswerCandidate]) -> list[Any]:
    """A general question is usually answered at the start of the section whose heading names its topic."""
    sentences = [candidate.sentence or candidate.text for candidate in candidates]
    return [
        compute_similarities(query.example_answers, sentences).max(0, initial=0),
        [
            compute_similarities(
                [query.example_heading], [candidate.heading, *candidate.outer_headings]
            ).max()
            for candidate in candidates
        ],
        [1 / (1 + candidate.section_position) for candidate in candidates],
        [np.log1p(len(candidate.quotation.split())) for candidate in candidates],
    ]


def add_stage_feature(
    stage: RerankingStage, question: str, candidates: Sequence[AnswerCandidate], shortlist: Shortlist
) -> Shortlist:
    """Return the first `stage.candidate_count` rows of `shortlist`, with the stage's score appended."""
    rows = list(range(len(shortlist.indices)))
    if stage.skips_duplicate_quotations:
        rows = find_distinct_rows(candidates, shortlist)
    rows = rows[: stage.candidate_count]
    indices, features = shortlist.indices[rows], shortlist.features[rows]
    scores = stage.model.score_texts(question, [candidates[index].text_with_heading for index in indices])
    return Shortlist(indices, np.column_stack([features, scores]))


def find_distinct_rows(candidates: Sequence[AnswerCandidate], shortlist: Shortlist) -> list[int]:
    """Return the rows whose quotation is not part of an earlier row's."""
    quotations = [candidates[index].quotation or candidates[index].text for index in shortlist.indices]
    return [
        row for row, text in enumerate(quotations) if not any(text in other for other in quotations[:row])
    ]


@lru_cache(maxsize=1 << 14)
def _extract_stems(text: str) -> frozenset[str]:
    return frozenset(stem_word(word) for word in split_words(text) if word.isalnum())
