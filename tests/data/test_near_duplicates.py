from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from qgkit.data.near_duplicates import MIN_JACCARD, cluster_near_duplicates, count_leaked_passages
from qgkit.data.passages import Passage

BASE_WORDS = list("abcdefghijkl")
TEXTS = st.lists(
    st.dictionaries(st.integers(0, 11), st.sampled_from(["x", "y", ""]), max_size=3).map(
        lambda edits: " ".join(edits.get(index, word) for index, word in enumerate(BASE_WORDS))
    ),
    min_size=1,
    max_size=8,
)


def is_near_duplicate(*texts):
    left, right = ({*text.split(), *pairwise(text.split())} for text in texts)
    return len(left & right) / len(left | right) >= MIN_JACCARD


@given(TEXTS, TEXTS)
def test_leak_count_matches_exhaustive_search(test, train):
    expected = sum(any(is_near_duplicate(text, other) for other in train) for text in set(test))
    assert count_leaked_passages(list(map(Passage, test)), list(map(Passage, train))) == expected


@given(TEXTS)
def test_clusters_match_connected_components(texts):
    expected = []
    for text in texts:
        component = {text}
        for _ in texts:
            component |= {
                other for other in texts if any(is_near_duplicate(other, node) for node in component)
            }
        expected.append(min(component))
    assert cluster_near_duplicates(texts) == expected
