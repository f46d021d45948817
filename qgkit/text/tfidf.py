"""Lexical nearest-neighbor search: cosine similarity of TF-IDF vectors over unigrams and bigrams."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from qgkit.text.words import is_word_character, split_words

_MAX_BLOCK_CELLS = 2_000_000
_ALMOST_ONE = np.nextafter(np.float32(1), np.float32(0))


class TfidfIndex:
    """Similarities range from 0 (no shared word) to 1, which only an identical string reaches.

    Case and punctuation are otherwise ignored.
    """

    def __init__(self, texts: Sequence[str]) -> None:
        self._indices_by_text: dict[str, list[int]] = {}
        for index, text in enumerate(texts):
            self._indices_by_text.setdefault(text, []).append(index)
        counts = [count_terms(text) for text in texts]
        document_frequencies = Counter(term for terms in counts for term in terms)
        self._columns = {term: column for column, term in enumerate(document_frequencies)}
        # An extra column collects out-of-vocabulary terms, which only increase a query's norm.
        self._idf = 1 + np.log((1 + len(texts)) / (1 + np.array([*document_frequencies.values(), 0])))
        self._term_matrix = self._vectorize_counts(counts).T.tocsr()

    def compute_similarities(self, queries: Sequence[str]) -> NDArray[np.float32]:
        """Return the similarity of each query to each text, with shape (queries, texts)."""
        result = np.empty((len(queries), self._term_matrix.shape[1]), np.float32)
        for rows, block in self._iterate_similarity_blocks(queries):
            result[rows] = block
        return result

    def find_nearest(self, queries: Sequence[str]) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
        """Return each query's most similar text (the first, in a tie): its index and its similarity."""
        unique_queries = {query: index for index, query in enumerate(dict.fromkeys(queries))}
        indices, max_similarities = (
            np.empty(len(unique_queries), np.intp),
            np.empty(len(unique_queries), np.float32),
        )
        for rows, block in self._iterate_similarity_blocks(list(unique_queries)):
            indices[rows], max_similarities[rows] = block.argmax(axis=1), block.max(axis=1)
        query_indices = [unique_queries[query] for query in queries]
        return indices[query_indices], max_similarities[query_indices]

    def _iterate_similarity_blocks(
        self, queries: Sequence[str]
    ) -> Iterator[tuple[slice, NDArray[np.float32]]]:
        block_size = max(1, _MAX_BLOCK_CELLS // max(1, self._term_matrix.shape[1]))
        for start in range(0, len(queries), block_size):
            rows = slice(start, start + block_size)
            vectors = self._vectorize_counts([count_terms(query) for query in queries[rows]])
            block = np.minimum((vectors @ self._term_matrix).toarray(), _ALMOST_ONE)
            for row, query in enumerate(queries[rows]):
                if query in self._indices_by_text:
                    block[row, self._indices_by_text[query]] = 1
            yield rows, block

    def _vectorize_counts(self, counts: Sequence[Counter[str]]) -> csr_array:
        unknown_column = len(self._columns)
        columns = np.fromiter(
            (self._columns.get(term, unknown_column) for terms in counts for term in terms), np.intp
        )
        term_frequencies = np.fromiter((count for terms in counts for count in terms.values()), float)
        rows = np.repeat(np.arange(len(counts)), [len(terms) for terms in counts])
        weights = (1 + np.log(term_frequencies)) * self._idf[columns]
        weights /= np.sqrt(np.bincount(rows, weights**2))[rows]
        return csr_array(
            (weights.astype(np.float32), (rows, columns)), shape=(len(counts), unknown_column + 1)
        )


def count_terms(text: str) -> Counter[str]:
    words = [word for word in split_words(text) if is_word_character(word[0])]
    return Counter([*words, *map(" ".join, pairwise(words))])
