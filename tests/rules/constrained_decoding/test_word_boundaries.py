"""A banned word cannot be hidden inside a word that does not exist."""

import pytest
import torch

from qgkit.rules.constrained_decoding.token_mask import TokenMask
from qgkit.rules.tokens import TokenTable

RULES = 'hard rule r: not question has {"the", "third parties"} | row.answer and length <= 9'
ROW = {"passage": "Thermopylae fell.", "answer": "castle"}
PIECES = [
    " the",
    " third",
    " parties",
    " castle",
    " a",
    " park",
    "park",
    "ory",
    "1",
    "s",
    "\u200b",
    "\x7f",
    "\u3164",
    "t",
    "ore",
    "is",
    "rmopylae",
]
TABLE = TokenTable([b"", *(piece.encode() for piece in PIECES)], 0)


def is_allowed(tables, width, tokens):
    state = tables.create_state(torch.tensor([0]))
    for token in tokens:
        if not tables.compute_token_mask(state, torch.tensor(20), width)[0, token]:
            return False
        state = tables.advance_state(state, torch.tensor([token]))
    return True


@pytest.fixture(scope="module")
def tables(parse_rules):
    return TokenMask(parse_rules(RULES), TABLE, guard_word_boundaries=True).build_tables([ROW], 30)[0]


@pytest.mark.parametrize(
    ("pieces", "expected"),
    [
        (" the|ory| park", True),
        (" the|s|is", True),
        (" the|rmopylae", True),
        (" castle|s", True),
        (" parties|1", True),
        (" a|park", True),
        (" the|park", False),
        (" the|s|t|ore", False),
        (" the|s| park", False),
        (" the|ory|park", False),
        (" the|\u200b|park", False),
        (" third| parties|1", False),
        (" castle|park", False),
    ],
)
def test_only_known_words_extend_a_banned_phrase(pieces, expected, tables):
    tokens = [PIECES.index(piece) + 1 for piece in pieces.split("|")]
    assert is_allowed(tables, len(TABLE), [*tokens, 0]) == expected


def test_banned_word_without_a_known_extension_is_masked_at_once(tables):
    assert not is_allowed(tables, len(TABLE), [PIECES.index(" third") + 1, PIECES.index(" parties") + 1])


@pytest.mark.parametrize("character", ["\u200b", "\u00ad", "\x7f", "\x00", "\u3164", "\uffa0", "\u115f"])
def test_invisible_characters_neither_split_nor_add_words(character, parse_rules):
    rules = parse_rules('rule has_word: question has "the park" rule two: length = 2')
    assert all(rules.check(f"th{character}e{character} {character} park").values())


@pytest.mark.hub
@pytest.mark.parametrize("name", ["t5", "gpt2"])
def test_real_words_survive_in_subword_vocabularies(name, tokenizer, parse_rules):
    tokenizer = tokenizer(name)
    table = TokenTable.from_tokenizer(tokenizer)
    tables, _ = TokenMask(parse_rules(RULES), table, guard_word_boundaries=True).build_tables([ROW], 30)

    def is_text_allowed(text):
        return is_allowed(
            tables, len(table), [*tokenizer(text, add_special_tokens=False).input_ids, table.end_id]
        )

    assert all(
        map(is_text_allowed, ["A theory", "A thespian", "To Theodore", "At Thermopylae", "Two castles"])
    )
    assert not any(map(is_text_allowed, ["We went to thepark", "To third parties1", "To the\u200bpark"]))
