"""NLTK's METEOR, which follows Lavie and Agarwal (2007). Its scores are far from METEOR 1.5's."""

from functools import cache
from types import SimpleNamespace

import nltk
from nltk.corpus import wordnet
from nltk.stem.porter import PorterStemmer
from nltk.translate.meteor_score import single_meteor_score

from qgkit.api import QgkitError
from qgkit.api.metrics import MeanMetric


class Meteor(MeanMetric):
    name = "meteor"
    description = "The words that a question shares with a reference, counting stems and synonyms."
    signature = f"nltk:{nltk.__version__}|words:spaces|alpha:0.9|beta:3|gamma:0.5"

    def __init__(self, options: object) -> None:
        # Finding WordNet is instant, whereas loading it takes seconds.
        if not (_is_installed("corpora/wordnet") or _is_installed("corpora/wordnet.zip")):
            raise QgkitError(
                "the metric 'meteor' needs WordNet. Run `python -m nltk.downloader wordnet`, or set "
                "NLTK_DATA to a directory that has corpora/wordnet.zip."
            )
        # NLTK would stem and look up each word again for every pair, which is most of its time.
        self._stemmer = SimpleNamespace(stem=cache(PorterStemmer().stem))
        self._wordnet = SimpleNamespace(synsets=cache(lambda word: wordnet.synsets(word)))

    def similarity(self, hypothesis: str, reference: str) -> float:
        return single_meteor_score(
            reference.split(), hypothesis.split(), stemmer=self._stemmer, wordnet=self._wordnet
        )


def _is_installed(resource: str) -> bool:
    try:
        nltk.data.find(resource)
    except LookupError:
        return False
    return True
