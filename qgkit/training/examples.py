"""Passages as training reads them, and the batches of each epoch."""

import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from statistics import fmean

import attrs

from qgkit.api.vocabulary import EncodedSource, Vocabulary
from qgkit.data.passages import Passage
from qgkit.fields import RowLike

# A longer reference would only exhaust memory or the model's positions.
MAX_QUESTION_TOKENS = 256
_SORT_POOL_BATCHES = 32
_MIN_TOPIC_WEIGHT = 0.2


@attrs.frozen
class Target:
    ids: Sequence[int]
    text: str
    type: str | None
    weight: float = 1.0


@attrs.frozen
class Example:
    passage: RowLike  # verbatim, for the rules
    source: EncodedSource
    targets: Sequence[Target]  # empty if the data is passages alone

    @property
    def size(self) -> int:
        """Its share of `train.batch_size`: its questions, or 1 for a passage alone."""
        return len(self.targets) or 1


WeightFunction = Callable[[str, RowLike], float]  # (question, passage) to the reference's weight


def encode_examples(
    passages: Sequence[Passage],
    sources: Sequence[EncodedSource],
    vocabulary: Vocabulary,
    preprocess: Callable[[str], str],
) -> list[Example]:
    @cache
    def encode_target(text: str, type: str | None) -> Target:
        text = preprocess(text)
        return Target(vocabulary.questions.encode(text)[:MAX_QUESTION_TOKENS], text, type)

    return [
        Example(
            passage.row,
            source,
            [encode_target(reference.text, reference.type) for reference in passage.references],
        )
        for passage, source in zip(passages, sources, strict=True)
    ]


def reweight_references(examples: Sequence[Example], get_weight: WeightFunction) -> list[Example]:
    """Downweight references that violate a rule, relative to others on the same topic.

    A topic is a type, or a passage where rows have no type. It keeps its share of the data if any of its
    references satisfies the rules, and some of that share even if none does.
    """
    weights = [
        [get_weight(target.text, example.passage) for target in example.targets] for example in examples
    ]
    by_topic = defaultdict(list)
    for example, row in zip(examples, weights, strict=True):
        for target, weight in zip(example.targets, row, strict=True):
            by_topic[target.type or example.passage].append(weight)
    scales = {topic: max(*values, _MIN_TOPIC_WEIGHT) / fmean(values) for topic, values in by_topic.items()}
    return [
        attrs.evolve(
            example,
            targets=[
                attrs.evolve(target, weight=weight * scales[target.type or example.passage])
                for target, weight in zip(example.targets, row, strict=True)
            ],
        )
        for example, row in zip(examples, weights, strict=True)
    ]


def plan_batches(examples: Sequence[Example], batch_size: int, rng: random.Random) -> list[list[Example]]:
    """Return shuffled batches of passages of similar length, with `batch_size` questions on average.

    A passage's questions stay together, so that it is encoded once, unless they would overfill a batch.
    """
    pieces = [
        attrs.evolve(example, targets=example.targets[first : first + batch_size])
        for example in examples
        for first in range(0, example.size, batch_size)
    ]
    rng.shuffle(pieces)
    pools = _group_by_question_count(pieces, batch_size * _SORT_POOL_BATCHES)
    ordered = [piece for pool in pools for piece in sorted(pool, key=lambda piece: len(piece.source.ids))]
    batches = _group_by_question_count(ordered, batch_size)
    rng.shuffle(batches)
    return batches


def count_batches(examples: Sequence[Example], batch_size: int) -> int:
    """Return the number of batches that `plan_batches` makes, to within one."""
    return -(-sum(example.size for example in examples) // batch_size)


def _group_by_question_count(examples: Sequence[Example], size: int) -> list[list[Example]]:
    groups = defaultdict(list)
    questions = 0
    for example in examples:
        groups[questions // size].append(example)
        questions += example.size
    return list(groups.values())
