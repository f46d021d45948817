"""Classification of questions by meaning, for deduplication and ranking."""

from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache

from qgkit.data.preprocessing import normalize_question
from qgkit.text.stemming import stem_word
from qgkit.text.words import is_word_character, split_words
lazy from qgkit.text.tfidf import TfidfIndex

# Below this similarity, a question is not a rewording of any training question.
_MIN_SIMILARITY = 0.6
_STOP_WORDS = frozenset(
    """a about an any are be been by can company could data did do does for from has have i if in information
    is it its me my of on or our s site that the their them then there they this to us user users we website
    will with would yes you your""".split()  # noqa: SIM905
)
_normalize_question = lru_cache(maxsize=32_768)(normalize_question)


class MeaningIndex:
    """A question means the type of the training wording that it follows, or else its content words."""

    def __init__(self, types: Mapping[str, str]) -> None:
        self.types = types  # of each training wording, where the data has types

    @cached_property
    def _index(self) -> TfidfIndex:
        return TfidfIndex(list(self.types))

    def classify(self, questions: Sequence[str]) -> list[str]:
        if not self.types:
            return [_extract_content_words(question) for question in questions]
        types, normalized = (
            list(self.types.values()),
            [_normalize_question(question) for question in questions],
        )
        return [
            types[nearest] if similarity >= _MIN_SIMILARITY else _extract_content_words(question)
            for question, nearest, similarity in zip(
                questions, *self._index.find_nearest(normalized), strict=True
            )
        ]


def _extract_content_words(question: str) -> str:
    words = [word for word in split_words(question) if is_word_character(word[0]) and word not in _STOP_WORDS]
    return " ".join(sorted({stem_word(word) for word in words}))
