"""How well `answerability` tells a passage's own question from others, as an area under the ROC curve.

python -m benchmarks.answerability DATA [--rows N] [--answers] [--constant QUESTION] [--size SIZE]
"""

import argparse
import random
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from qgkit.api.metrics import Array, RowItem
from qgkit.data.passages import Passage, Reference
from qgkit.data.reading import read_passages
from qgkit.evaluation.bootstrap import RESAMPLE_COUNT, compute_interval
from qgkit.registry import create_plugin
from qgkit.text.sentences import find_sentence_spans

type Sample = tuple[Passage, Reference, Reference]  # a row, and a question about another passage


def draw_samples(passages: Sequence[Passage], row_count: int) -> list[Sample]:
    """The other question is from the same document, and is not also asked of the row's passage."""
    generator, references_by_document = random.Random(0), defaultdict(list)
    for passage in passages:
        references_by_document[passage.document] += passage.references
    samples = []
    for passage in passages:
        own_texts = {reference.text for reference in passage.references}
        if others := [
            item for item in references_by_document[passage.document] if item.text not in own_texts
        ]:
            samples += [(passage, reference, generator.choice(others)) for reference in passage.references]
    return generator.sample(samples, min(row_count, len(samples)))


def format_auc(positives: Array, negatives: Array, passages: Sequence[str]) -> str:
    """The interval is from a bootstrap over passages."""
    wins = (np.sign(positives[:, None] - negatives) + 1) / 2
    _, indices = np.unique(passages, return_inverse=True)
    count = indices.max() + 1
    weights = np.random.default_rng(0).multinomial(count, [1 / count] * count, RESAMPLE_COUNT)[:, indices]
    low, high = compute_interval(((weights @ wins) * weights).sum(1) / weights.sum(1) ** 2)
    return f"{wins.mean():.3f} ({low:.3f} to {high:.3f})"


def copy_sentence(passage: str) -> str:
    start, end = random.Random(passage).choice(find_sentence_spans(passage))
    return passage[start:end].rstrip(".!\"'") + "?"


def run_benchmark() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rows", type=int, default=400)
    parser.add_argument("--answers", action="store_true", help="also score with each row's answer")
    parser.add_argument("--constant", default="What happened next?")
    parser.add_argument("--size", default="small", help="of the local answer selector")
    arguments = parser.parse_args()
    samples = draw_samples(read_passages(arguments.data), arguments.rows)
    passages, references, others = zip(*samples, strict=True)
    texts, questions = [item.text for item in passages], [item.text for item in references]
    metric = create_plugin("metric", "answerability", {"selector_options": {"size": arguments.size}})

    def score_questions(questions: Sequence[str], answer_rows: Sequence[Reference] | None) -> Array:
        fields = [row.fields for row in answer_rows] if answer_rows else [frozendict()] * len(texts)
        items = [RowItem("", (), *values) for values in zip(questions, texts, fields, strict=True)]
        return np.array(metric.score_items(items))

    for answer_rows in [None, references][: 1 + arguments.answers]:
        start_time = time.process_time()
        positives = score_questions(questions, answer_rows)
        seconds = (time.process_time() - start_time) / len(samples)
        print(
            f"{len(samples)} rows, {'with' if answer_rows else 'no'} answers, {seconds:.2f} CPU-seconds each"
        )
        print(f"  own question: mean {100 * positives.mean():.1f}", flush=True)
        systems = {
            "another passage's question": ([item.text for item in others], answer_rows),
            "a copied sentence": (list(map(copy_sentence, texts)), answer_rows),
            "the constant question": ([arguments.constant] * len(texts), answer_rows),
        }
        if answer_rows:
            systems["own question, another passage's answer"] = questions, others
        for name, inputs in systems.items():
            negatives = score_questions(*inputs)
            auc = format_auc(positives, negatives, texts)
            print(f"  {name}: mean {100 * negatives.mean():.1f}, AUC {auc}", flush=True)


if __name__ == "__main__":
    run_benchmark()
