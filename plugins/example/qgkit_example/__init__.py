"""The plugin specs. Every qgkit command imports this module, so it must not import torch."""

import attrs

from qgkit.api import Spec, hookimpl
from qgkit.api.word_options import WordOptions

QGKIT_API = 1


@attrs.frozen(kw_only=True)
class BagOfWordsOptions(WordOptions):
    size: int = 128


@hookimpl
def qgkit_models() -> list[Spec]:
    summary = "A GRU decoder that reads the mean of the passage's words"
    return [
        Spec("example", summary, "qgkit_example.model:BagOfWords", BagOfWordsOptions, {"learning_rate": 5e-3})
    ]


@hookimpl
def qgkit_taggers() -> list[Spec]:
    return [Spec("example", "Periods of time, such as 30 days", "qgkit_example.tagger:PeriodTagger")]


@hookimpl
def qgkit_metrics() -> list[Spec]:
    return [Spec("example", "The Jaccard similarity of the word sets", "qgkit_example.metric:Jaccard")]
