"""ROUGE-L F1 (Lin, 2004). It equals Google's rouge-score on ASCII text, and also reads other scripts."""

from functools import lru_cache

import regex
from rapidfuzz.distance import LCSseq
lazy from nltk.stem.porter import PorterStemmer

from qgkit.api.metrics import MeanMetric
from qgkit_plugins.metrics import RougeOptions

# In a script written without spaces, each character is a token.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_TOKEN = regex.compile(rf"{_UNSPACED}|(?:(?!{_UNSPACED})[\p{{L}}\p{{M}}\p{{Nd}}])+")
_MIN_STEMMED_LENGTH = 4  # as in rouge-score


class RougeL(MeanMetric):
    name = "rouge-l"
    description = "The words that a question and a reference share in the same order, as an F-score."

    def __init__(self, options: RougeOptions) -> None:
        self.signature = f"words:unicode|f:1|stem:{'yes' if options.stem else 'no'}"
        stem = PorterStemmer().stem if options.stem else str

        def tokenize_text(text: str) -> list[str]:
            words = _TOKEN.findall(text.lower())
            return [stem(word) if len(word) >= _MIN_STEMMED_LENGTH else word for word in words]

        self._tokenize_text = lru_cache(maxsize=4096)(tokenize_text)

    def similarity(self, hypothesis: str, reference: str) -> float:
        left, right = self._tokenize_text(hypothesis), self._tokenize_text(reference)
        return 2 * LCSseq.similarity(left, right) / max(1, len(left) + len(right))
