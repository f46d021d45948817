import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qgkit.text.tfidf import TfidfIndex

TEXTS = [
    "do you sell my data ?",
    "do you share my data with other companies or do you keep my data ?",
    "how long do you keep logs ?",
    "can children sign up ?",
]


def test_similarities_match_scikit_learn():
    text = pytest.importorskip("sklearn.feature_extraction.text")
    vectors = text.TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True).fit_transform(TEXTS)
    assert TfidfIndex(TEXTS).compute_similarities(TEXTS) == pytest.approx(
        (vectors @ vectors.T).toarray(), abs=1e-6
    )


def test_nearest_ignores_case_and_punctuation():
    indices, similarities = TfidfIndex(TEXTS).find_nearest(
        ["Children?", "HOW LONG", "zebras?", "", "Children?"]
    )
    assert indices[[0, 1, 4]].tolist() == [3, 2, 3]
    assert similarities[2:4].tolist() == [0, 0]


def test_unknown_words_lower_similarity():
    plain, diluted = TfidfIndex(TEXTS).find_nearest(["keep logs", "keep logs about zebras"])[1]
    assert 0 < diluted < plain < 1


@given(st.lists(st.text("abA ?", max_size=6), min_size=1, unique=True))
def test_identical_text_is_nearest(texts):
    indices, similarities = TfidfIndex(texts).find_nearest(texts)
    assert indices.tolist() == list(range(len(texts)))
    assert (similarities == 1).all()


def test_empty_query_list_returns_empty_arrays():
    assert TfidfIndex(TEXTS).compute_similarities([]).shape == (0, 4)
    assert len(TfidfIndex(TEXTS).find_nearest([])[0]) == 0


def test_nearest_does_not_allocate_full_matrix():
    texts = [f"what is item {number} ?" for number in range(6000)]
    index = TfidfIndex(texts)
    tracemalloc.start()
    indices, _ = index.find_nearest([text.upper() for text in texts])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(indices, np.arange(6000))
    assert peak < 6000 * 6000 * 4 / 2
