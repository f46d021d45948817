"""Near-duplicate detection: Jaccard similarity of unigrams and bigrams, with prefix filtering."""

import math
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from qgkit.data.passages import Passage
from qgkit.text.words import is_word_character, split_words

MIN_JACCARD = 0.7  # reached by replacing one word in nine
_MAX_CANDIDATES_PER_TERM = 50  # keeps the search linear on templated data


def _extract_words(text: str) -> tuple[str, ...]:
    return tuple(sys.intern(word) for word in split_words(text) if is_word_character(word[0])) or (text,)


def _find_similar_pairs(word_lists: Sequence[tuple[str, ...]]) -> Iterator[tuple[int, int]]:
    """Yield index pairs whose similarity is at least `MIN_JACCARD`."""
    term_ids: dict[object, int] = {}
    documents = [
        tuple({term_ids.setdefault(term, len(term_ids)) for term in (*words, *pairwise(words))})
        for words in word_lists
    ]
    frequencies = Counter(term for terms in documents for term in terms)
    postings: dict[int, list[int]] = defaultdict(list)
    for index, terms in enumerate(documents):
        # Two sufficiently similar sets must share a term in these prefixes of their rarest terms.
        prefix_length = len(terms) - math.floor(MIN_JACCARD * len(terms)) + 1
        prefix = sorted(terms, key=lambda term: (frequencies[term], term))[:prefix_length]
        term_set = set(terms)
        for other in {other for term in prefix for other in postings[term][-_MAX_CANDIDATES_PER_TERM:]}:
            shared_count = len(term_set.intersection(documents[other]))
            if shared_count / (len(terms) + len(documents[other]) - shared_count) >= MIN_JACCARD:
                yield index, other
        for term in prefix:
            if frequencies[term] > 1:
                postings[term].append(index)


def cluster_near_duplicates(texts: Sequence[str]) -> list[str]:
    """Return, for each text, the smallest text in its connected component of near duplicates."""
    word_lists = {text: _extract_words(text) for text in sorted(set(texts))}
    smallest_text = {words: text for text, words in reversed(word_lists.items())}
    nodes = list(dict.fromkeys(word_lists.values()))
    parents = list(range(len(nodes)))

    def find_root(node: int) -> int:
        while parents[node] != node:
            parents[node] = parents[parents[node]]
            node = parents[node]
        return node

    for pair in _find_similar_pairs(nodes):
        root, child = sorted(map(find_root, pair))
        parents[child] = root
    labels = {words: smallest_text[nodes[find_root(index)]] for index, words in enumerate(nodes)}
    return [labels[word_lists[text]] for text in texts]


def count_leaked_passages(test: Sequence[Passage], train: Sequence[Passage]) -> int:
    """Return how many distinct `test` passages have a duplicate or a near duplicate in `train`."""
    train_words = {_extract_words(text) for text in {passage.text for passage in train}}
    test_words = [_extract_words(text) for text in {passage.text for passage in test}]
    nodes = sorted(train_words.union(test_words))
    leaked = set(train_words)
    for left, right in _find_similar_pairs(nodes):
        if nodes[left] in train_words or nodes[right] in train_words:
            leaked |= {nodes[left], nodes[right]}
    return sum(words in leaked for words in test_words)
