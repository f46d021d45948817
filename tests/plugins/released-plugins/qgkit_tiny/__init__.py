import attrs

from qgkit.api import Spec, hookimpl
from qgkit.api.word_options import WordOptions

QGKIT_API = 1


@attrs.frozen(kw_only=True)
class Options(WordOptions):  # the keys of [model]
    size: int = 64


@hookimpl
def qgkit_models():
    return [Spec("tiny", "A tiny model", "qgkit_tiny.model:Tiny", Options, {"learning_rate": 0.01})]
