"""Describes the plugins. Nothing heavy is imported here, so that listing them stays instant."""

import attrs

from qgkit.api import Spec, hookimpl
from qgkit.api.word_options import WordOptions

QGKIT_API = 1


@attrs.frozen(kw_only=True)
class Options(WordOptions):
    size: int = 128


@hookimpl
def qgkit_models() -> list[Spec]:
    summary = "A GRU decoder that reads the mean of the passage's words"
    return [Spec("example", summary, "qgkit_example.model:BagOfWords", Options, {"learning_rate": 5e-3})]


@hookimpl
def qgkit_taggers() -> list[Spec]:
    return [Spec("example", "Periods of time, such as 30 days", "qgkit_example.tagger:Periods")]


@hookimpl
def qgkit_metrics() -> list[Spec]:
    return [Spec("example", "The share of words in common", "qgkit_example.metric:Jaccard")]
