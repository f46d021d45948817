import random

import pytest
lazy from transformers import ByT5Tokenizer

from qgkit import QgkitError
from qgkit.rules.tokens import TokenTable
from qgkit.text.words import split_words

pytestmark = pytest.mark.hub


@pytest.mark.parametrize("name", ["t5", "gpt2", "bert", "byt5"])
def test_table_text_equals_tokenizer_decode(name, tokenizer):
    tokenizer, generator = ByT5Tokenizer() if name == "byt5" else tokenizer(name), random.Random(0)
    table = TokenTable.from_tokenizer(tokenizer)
    prefix = tokenizer("Do", add_special_tokens=False).input_ids
    for _ in range(1000):
        ids = prefix + [generator.randrange(generator.choice([300, len(table)])) for _ in range(6)]
        actual = b"".join(table.texts[token] for token in ids).decode(errors=table.errors)
        assert split_words(actual) == split_words(tokenizer.decode(ids, skip_special_tokens=True))


def test_end_id_defaults_to_sep_token_and_is_validated(tokenizer):
    assert TokenTable.from_tokenizer(tokenizer("bert")).end_id == tokenizer("bert").sep_token_id
    assert TokenTable.from_tokenizer(tokenizer("gpt2"), end_id=[198, 0]).texts[198] == b""
    with pytest.raises(QgkitError, match="end token"):
        TokenTable.from_tokenizer(tokenizer("t5"), end_id=10**6)
