"""Many required phrases, which the mask tracks as a bitmask beside the DFA."""

import random

import pytest
import torch

from qgkit.rules.automata import compiler
from qgkit.rules.constrained_decoding.token_mask import TokenMask
from qgkit.rules.tokens import TokenTable

TEXTS = [
    b"",
    b" a",
    b" b",
    b" c",
    b"a",
    b"b",
    b" ",
    b"?",
    b" x",
    b"x",
    b" ab",
    b"b c",
    b"\xc3",
    b"\xa9",
    b" A",
]
KEYWORDS = ["a", "b", "c", "ab", "a b", "c ?", "ba", "cab", "b c a", "xa"]
OTHER_RULES = [
    "length <= 9",
    'word(first) = "x" and word(last) = "?" and length <= 11',
    'not question has {"x a", "b x", "a a"} and length = 10',
    "not question has capitalized | ngrams(passage, 3)",
    'not question has "x" and count(i: word(i) = "a") <= 4',
]


def sample_texts(mask, rows, max_tokens, seed):
    """Sample uniformly under the mask, and assert that no row reaches a dead end."""
    tables, reasons = mask.build_tables(rows, max_tokens)
    indices = torch.tensor([index for index, reason in enumerate(reasons) if not reason] * 20)
    state, generator = tables.create_state(indices), torch.Generator().manual_seed(seed)
    texts, is_finished = [b""] * len(indices), torch.zeros(len(indices), dtype=torch.bool)
    for remaining_tokens in torch.arange(max_tokens).flip(0):
        allowed = tables.compute_token_mask(state, remaining_tokens, len(mask.token_table))
        assert torch.equal(allowed.any(1), ~is_finished)
        assert torch.equal(
            tables.compute_progress_mask(state, remaining_tokens, allowed.shape[1]).any(1), ~is_finished
        )
        tokens = (torch.rand(allowed.shape, generator=generator) * allowed).argmax(1)
        texts = [
            text + mask.token_table.texts[token] for text, token in zip(texts, tokens.tolist(), strict=True)
        ]
        state, is_finished = tables.advance_state(state, tokens), tokens == 0
    assert is_finished.all()
    return [text.decode(errors="replace") for text in texts], [rows[index] for index in indices]


@pytest.mark.parametrize("guard", [False, True])
@pytest.mark.parametrize("seed", range(len(OTHER_RULES)))
def test_samples_satisfy_overlapping_requirements(seed, guard, parse_rules):
    rules = parse_rules(f"hard rule a: question has all row.keywords hard rule b: {OTHER_RULES[seed]}")
    generator = random.Random(seed)
    rows = [
        {"passage": "x c c x", "keywords": generator.sample(KEYWORDS, count)} for count in (0, 2, 4, 4, 5, 5)
    ]
    texts, sampled_rows = sample_texts(TokenMask(rules, TokenTable(TEXTS, 0), guard), rows, 18, seed)
    assert any(len(row["keywords"]) == 5 for row in sampled_rows)
    assert all(all(result.values()) for result in rules.check_batch(texts, sampled_rows))


def test_mask_equals_that_of_the_full_product(parse_rules, monkeypatch):
    rules = parse_rules(
        'hard rule r: question has all {"a", "b", "c", "cab"} and length <= 6 and word(last) = "?"'
    )
    table = TokenTable([text for text in TEXTS if text.isascii() and text != b"b c"], 0)
    actual, _ = TokenMask(rules, table).build_tables([""], 10)
    monkeypatch.setattr(compiler, "_MAX_REQUIREMENTS_IN_DFA", 4)
    expected, _ = TokenMask(rules, table).build_tables([""], 10)
    assert actual.requirements is not None and expected.requirements is None
    states = [tables.create_state(torch.zeros(300, dtype=torch.long)) for tables in (actual, expected)]
    generator = torch.Generator().manual_seed(0)
    for remaining_tokens in torch.arange(10).flip(0):
        allowed = expected.compute_token_mask(states[1], remaining_tokens, len(table))
        assert torch.equal(actual.compute_token_mask(states[0], remaining_tokens, len(table)), allowed)
        tokens = (torch.rand(allowed.shape, generator=generator) * allowed).argmax(1)
        states = [actual.advance_state(states[0], tokens), expected.advance_state(states[1], tokens)]


def test_ten_required_words_with_a_length_limit(parse_rules):
    words = [f"word{letter}" for letter in "abcdefghij"]
    rules = parse_rules(
        "".join(f'hard rule {word}: question has "{word}" ' for word in words)
        + "hard rule short: length <= 12"
    )
    mask = TokenMask(rules, TokenTable([b"", b" word", b" x", *(word[-1].encode() for word in words)], 0))
    texts, rows = sample_texts(mask, [""], 23, 0)
    assert all(all(result.values()) for result in rules.check_batch(texts, rows))
    assert mask.find_failure_reasons([""], 21) == [None]
    assert "requires 21 tokens, and the limit is 20" in mask.find_failure_reasons([""], 20)[0]
