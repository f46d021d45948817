"""The options that every model with a word vocabulary has."""

import attrs
from attrs.validators import ge


@attrs.frozen(kw_only=True)
class WordOptions:
    """The vocabulary limits of a `WordModel`. Subclass it to add model-specific options."""

    max_source_tokens: int = attrs.field(default=400, validator=ge(8))
    min_passage_count: int = attrs.field(default=2, validator=ge(1))
    min_question_count: int = attrs.field(default=1, validator=ge(1))
    max_passage_words: int = attrs.field(default=45_000, validator=ge(1))
    max_question_words: int = attrs.field(default=28_000, validator=ge(1))
