"""The `[model]` table of each built-in model."""

from pathlib import Path
from typing import Literal

import attrs
from attrs.validators import ge, le, lt, optional

from qgkit.api import Checkpoint
from qgkit.api.word_options import WordOptions

_DROPOUT_RANGE = attrs.validators.and_(ge(0.0), lt(1.0))


@attrs.frozen(kw_only=True)
class GruOptions(WordOptions):
    hidden_size: int = attrs.field(default=256, validator=ge(2))
    embedding_size: int = attrs.field(default=128, validator=ge(1))
    tag_size: int = attrs.field(default=16, validator=ge(1))
    dropout: float = attrs.field(default=0.3, validator=_DROPOUT_RANGE)
    vectors: Path | None = None  # a file in GloVe's format
    freeze_vectors: bool = True


@attrs.frozen(kw_only=True)
class NqgOptions(GruOptions):
    hidden_size: int = attrs.field(default=600, validator=ge(2))
    embedding_size: int = attrs.field(default=300, validator=ge(1))
    layers: int = attrs.field(default=2, validator=ge(1))
    variant: Literal["sentence", "paragraph"] = "sentence"
    replace_unknown: bool = True
    # Words that occur once map to the unknown token, which trains the model to emit it for copying.
    min_question_count: int = attrs.field(default=2, validator=ge(1))


@attrs.frozen(kw_only=True)
class PretrainedOptions:
    checkpoint: Checkpoint
    prefix: str = "generate question: "
    max_source_tokens: int = attrs.field(default=512, validator=ge(16))
    # None keeps the checkpoint's rate.
    dropout: float | None = attrs.field(default=None, validator=optional(_DROPOUT_RANGE))
    # None trains every weight.
    lora_rank: int | None = attrs.field(default=None, validator=optional([ge(1), le(1024)]))


@attrs.frozen(kw_only=True)
class T5Options(PretrainedOptions):
    checkpoint: Checkpoint = Checkpoint("google-t5/t5-small")  # noqa: RUF009


@attrs.frozen(kw_only=True)
class CausalLmOptions(PretrainedOptions):
    checkpoint: Checkpoint = Checkpoint("HuggingFaceTB/SmolLM2-135M-Instruct")  # noqa: RUF009
    prefix: str = "Write one question about this text.\n\n"


@attrs.frozen(kw_only=True)
class BankOptions:
    checkpoint: Checkpoint = Checkpoint("sentence-transformers/all-MiniLM-L6-v2")  # noqa: RUF009
    max_source_tokens: int = attrs.field(default=384, validator=ge(16))


@attrs.frozen(kw_only=True)
class RetrievalOptions:
    neighbours: int = attrs.field(default=10, validator=ge(1))
