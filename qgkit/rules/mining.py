"""Rules from data, with Apriori: the dissertation's item-set rewards, and passage-to-question associations.

An item is a word, or an entity of several words. A text has an item exactly when `has` would say so in a
rule, so the figures in the output are the ones that the checker finds.
"""

import logging
import random
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from importlib.resources import files
from itertools import combinations
from math import comb
from typing import NamedTuple

import attrs
import numpy as np
import pandas as pd
from mlxtend.frequent_patterns import apriori

from qgkit.errors import QgkitError
from qgkit.tagging import Tagger
from qgkit.text.words import normalize_phrase, split_words

logger = logging.getLogger(__name__)

MAX_CANDIDATES = 500_000
MAX_ROWS = 50_000
MIN_OCCURRENCES = 2

Supports = dict[tuple[int, ...], float]


@attrs.frozen(kw_only=True)
class MiningOptions:
    support: float
    confidence: float
    lift: float
    stop_words: Collection[str]
    max_items: int
    max_size: int
    rewards: int
    associations: int
    weight: float


class ItemSet(NamedTuple):
    support: float
    confidences: dict[str, float]  # of each item, given the others

    @property
    def coverage(self) -> float:
        """Support times size. Support alone would always rank a pair above its supersets."""
        return self.support * len(self.confidences)


class AssociationRule(NamedTuple):
    in_passage: str
    in_question: str
    support: float
    confidence: float
    lift: float


def load_default_stop_words() -> list[str]:
    return (files("qgkit_constraints") / "lexicons" / "stop-words.txt").read_text("utf-8").split()


def mine_rules(
    questions_by_passage: Mapping[str, Sequence[str]], tagger: Tagger, options: MiningOptions
) -> str:
    """Return the text of a `.rules` file. A passage's list of questions may be empty."""
    questions_by_passage = _sample_rows(questions_by_passage)
    items, item_matrix = _build_item_matrix(list(questions_by_passage), tagger, options)
    item_sets = _select_item_sets(items, item_matrix, options) if options.rewards else []
    questions = [question for group in questions_by_passage.values() for question in group]
    associations = []
    if questions and options.associations:
        rows = item_matrix.repeat([len(group) for group in questions_by_passage.values()], axis=0)
        associations = _select_associations(
            items, rows, *_build_item_matrix(questions, tagger, options), options
        )
    if not item_sets and not associations:
        raise QgkitError(
            f"no item set in {len(questions_by_passage):,} passage(s) reaches support {options.support:g} "
            f"and confidence {options.confidence:g}. Lower --support or --confidence, or add data."
        )
    logger.info("Found %d item set(s) and %d association(s).", len(item_sets), len(associations))
    header = (
        f"# Mined with Apriori from {len(questions_by_passage):,} passages and {len(questions):,} questions, "
        f"at support {options.support:g} and confidence {options.confidence:g}."
    )
    return "\n\n".join([header, *_format_statements(item_sets, associations, options.weight)]) + "\n"


def _sample_rows(questions_by_passage: Mapping[str, Sequence[str]]) -> Mapping[str, Sequence[str]]:
    """Return a seeded sample of `MAX_ROWS` rows if there are more, which is enough to estimate supports."""
    rows = [
        (passage, row) for passage, group in questions_by_passage.items() for row in range(len(group) or 1)
    ]
    if len(rows) <= MAX_ROWS:
        return questions_by_passage
    logger.info("Mining a sample of %s of the %s rows.", f"{MAX_ROWS:,}", f"{len(rows):,}")
    sample: dict[str, list[str]] = {}
    for passage, row in random.Random(0).sample(rows, MAX_ROWS):
        sample.setdefault(passage, []).extend(questions_by_passage[passage][row : row + 1])
    return sample


def _build_item_matrix(
    texts: Sequence[str], tagger: Tagger, options: MiningOptions
) -> tuple[list[str], np.ndarray]:
    """Return the most frequent items, and a Boolean occurrence matrix of shape (texts, items)."""
    stop_words = {word for entry in options.stop_words for word in split_words(entry)}
    text_counts = Counter(texts)
    counts: Counter[str] = Counter()
    for text, text_count in text_counts.items():
        counts.update(dict.fromkeys(_extract_candidate_items(text, tagger), text_count))
    candidates = (
        item for item in counts if _is_alphabetic_item(item) and not stop_words.issuperset(item.split())
    )
    items = sorted(candidates, key=lambda item: (-counts[item], item))[: options.max_items]
    padded = [f" {item} " for item in items]
    rows_by_text = {}
    for text in text_counts:
        padded_text = f" {normalize_phrase(text)} "
        rows_by_text[text] = np.array([item in padded_text for item in padded], dtype=bool)
    return items, np.stack([rows_by_text[text] for text in texts])


def _extract_candidate_items(text: str, tagger: Tagger) -> set[str]:
    """Return the words and entities of `text`. A word inside an entity is not a separate item."""
    items: set[str] = set()
    offset = 0
    for start, end, _ in tagger.mentions(text):
        items.update(split_words(text[offset:start]), [normalize_phrase(text[start:end])])
        offset = end
    return items.union(split_words(text[offset:]))


def _is_alphabetic_item(item: str) -> bool:
    is_letters = all(character == " " or unicodedata.category(character)[0] in "LM" for character in item)
    is_ideograph = len(item) == 1 and unicodedata.east_asian_width(item) == "W"
    return (len(item) > 1 or is_ideograph) and is_letters and normalize_phrase(_format_item(item)) == item


def _format_item(item: str) -> str:
    return unicodedata.normalize("NFC", item)


def _find_frequent_item_sets(item_matrix: np.ndarray, support: float, max_size: int) -> Supports:
    """Run Apriori with iterative deepening, checking the candidate count before each set size."""
    supports: Supports = {}
    # Just under the threshold, so that rounding cannot lose a set that is exactly on it.
    threshold = max(support, MIN_OCCURRENCES / len(item_matrix)) * (1 - 1e-9)
    if threshold > 1 or not item_matrix.size:
        return supports
    for size in range(1, max_size + 1):
        prefix_counts = Counter(members[:-1] for members in supports if len(members) == size - 1)
        if size > 1 and not prefix_counts:
            break
        if sum(comb(count, 2) for count in prefix_counts.values()) > MAX_CANDIDATES:
            raise QgkitError(
                f"There are over {MAX_CANDIDATES:,} candidate sets of {size} items. "
                "Raise --support, or lower --max-items or --max-size."
            )
        table = apriori(pd.DataFrame(item_matrix), min_support=threshold, max_len=size, low_memory=True)
        supports = dict(
            zip((tuple(sorted(members)) for members in table.itemsets), table.support, strict=True)
        )
    return supports


def _select_item_sets(items: list[str], item_matrix: np.ndarray, options: MiningOptions) -> list[ItemSet]:
    """Return the top `options.rewards` sets by coverage, halving the support until they are final."""
    support = 1.0
    while True:
        support = max(support / 2, options.support)
        candidates = _filter_item_sets(
            items, _find_frequent_item_sets(item_matrix, support, options.max_size), options.confidence
        )
        best = sorted(candidates, key=lambda item_set: -item_set.coverage)[: options.rewards]
        is_final = len(best) == options.rewards and best[-1].coverage >= support * options.max_size
        if is_final or support <= max(options.support, 1 / len(item_matrix)):
            return best


def _filter_item_sets(items: list[str], supports: Supports, confidence: float) -> Iterable[ItemSet]:
    for members, support in supports.items():
        words = [set(items[member].split()) for member in members]
        if len(members) > 1 and all(left.isdisjoint(right) for left, right in combinations(words, 2)):
            confidences = {
                items[member]: support / supports[members[:index] + members[index + 1 :]]
                for index, member in enumerate(members)
            }
            if round(max(confidences.values()), 9) >= confidence:
                yield ItemSet(support, confidences)


def _select_associations(
    passage_items: list[str],
    passage_matrix: np.ndarray,
    question_items: list[str],
    question_matrix: np.ndarray,
    options: MiningOptions,
) -> list[AssociationRule]:
    """Return, per question item, the association with the highest leverage. A row is one question."""
    supports = _find_frequent_item_sets(
        np.hstack([passage_matrix, question_matrix]), options.support, max_size=2
    )
    passage_item_count = len(passage_items)
    candidates = []
    for members, support in supports.items():
        if members[0] < passage_item_count <= members[-1]:
            confidence = support / supports[members[:1]]
            lift = confidence / supports[members[1:]]
            if round(confidence, 9) >= options.confidence and round(lift, 9) >= options.lift:
                names = passage_items[members[0]], question_items[members[1] - passage_item_count]
                candidates.append(AssociationRule(*names, support, confidence, lift))
    best: dict[str, AssociationRule] = {}
    # Leverage: the joint support minus the support expected under independence.
    for association in sorted(candidates, key=lambda rule: rule.support / rule.lift - rule.support):
        best.setdefault(association.in_question, association)
    return list(best.values())[: options.associations]


def _format_statements(
    item_sets: list[ItemSet], associations: list[AssociationRule], weight: float
) -> Iterable[str]:
    weight_text = np.format_float_positional(weight, trim="-")
    for number, (support, confidences) in enumerate(item_sets, 1):
        terms = (
            f'{confidence:.2f} * question has "{_format_item(item)}"'
            for item, confidence in confidences.items()
        )
        yield (
            f"# In {support:.1%} of passages.\n"
            f"reward {_create_rule_name('set', number, confidences)} weight {weight_text}:\n"
            f"    {', '.join(terms)}"
        )
    for number, rule in enumerate(associations, 1):
        yield (
            f"# Support {rule.support:.1%}, confidence {rule.confidence:.1%}, lift {rule.lift:.1f}.\n"
            f"rule {_create_rule_name('asks', number, [rule.in_question])} weight {weight_text}:\n"
            f'    passage has "{_format_item(rule.in_passage)}" -> '
            f'question has "{_format_item(rule.in_question)}"'
        )


def _create_rule_name(kind: str, number: int, items: Iterable[str]) -> str:
    """`number` keeps names unique when `items` have no ASCII letters."""
    return "_".join([f"{kind}{number}", *re.sub(r"[^a-z ]", "", " ".join(items)).split()])
