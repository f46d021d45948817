import itertools
import random
from functools import cache

import pytest
import torch
lazy from transformers import ByT5Tokenizer

from qgkit.rules.constrained_decoding.token_mask import TokenMask
from qgkit.rules.tokens import TokenTable

PHRASES = ["data", "database", "my data", "a", "a a", "?", "data ?", "é"]
PASSAGES = ["", "We keep My Data, a database?", "Base A sells data"]
TEXTS = [b"", b" my", b" data", b"base", b" ", b"a", b"?", b"", b"a my", b"\xc3", b"\xa9"]
TABLE = TokenTable(TEXTS, end_id=0)
NO_REPEAT = "hard rule no_repeat: forall i: word(i) != word(i + 1)"
FOUR_RULES = f"""
    hard rule opens: word(first) in {{"do", "how"}}
    hard rule banned: not question has {{"third party", "data"}}
    hard rule required: question has {{"cookies", "email address"}} & passage
    {NO_REPEAT}
"""


def advance_tokens(tables, tokens):
    state = tables.create_state(torch.tensor([0]))
    for token in tokens:
        state = tables.advance_state(state, torch.tensor([token]))
    return state


def compute_mask_after(mask, tokens):
    tables, _ = mask.build_tables([""], 30)
    state = advance_tokens(tables, tokens)
    return tables.compute_token_mask(state, torch.tensor(20), len(mask.token_table))[0]


@pytest.mark.parametrize("seed", range(25))
def test_mask_equals_enumeration(seed, parse_rules, random_formulas):
    formulas, errors = random_formulas(seed, PHRASES), "replace" if seed % 5 else "ignore"
    rules = parse_rules(
        f"hard rule a: {formulas.generate_formula(2)[0]} hard rule b: {formulas.generate_formula(2)[0]}"
    )
    text_tokens = [token for token, text in enumerate(TEXTS) if text]
    is_satisfied = cache(lambda text, passage: all(rules.check(text, passage).values()))
    valid_sequences = [
        (index, *tokens, 0)
        for index, passage in enumerate(PASSAGES)
        for length in range(4)
        for tokens in itertools.product(text_tokens, repeat=length)
        if is_satisfied(b"".join(TEXTS[token] for token in tokens).decode(errors=errors), passage)
    ]

    tables, reasons = TokenMask(rules, TokenTable(TEXTS, 0, errors=errors)).build_tables(PASSAGES, 4)
    assert {i for i, reason in enumerate(reasons) if not reason} == {tokens[0] for tokens in valid_sequences}
    state, prefixes = tables.create_state(torch.arange(3)), [(0,), (1,), (2,)]
    for length in range(1, 5):
        rows, tokens = tables.compute_token_mask(state, torch.tensor(4 - length), len(TEXTS) + 2).nonzero().T
        prefixes = [
            (*prefixes[row], token) for row, token in zip(rows.tolist(), tokens.tolist(), strict=True)
        ]
        assert set(prefixes) == {tokens[: length + 1] for tokens in valid_sequences if len(tokens) > length}
        state = tables.advance_state(state[rows], tokens)


@pytest.mark.hub
@pytest.mark.parametrize("name", ["t5", "gpt2", "bert", "byt5"])
def test_random_walks_biased_to_violations_satisfy_all_rules(name, tokenizer, parse_rules):
    tokenizer, rules = ByT5Tokenizer() if name == "byt5" else tokenizer(name), parse_rules(FOUR_RULES)
    table, generator = TokenTable.from_tokenizer(tokenizer), torch.Generator().manual_seed(0)
    biased = tokenizer(
        "third party Data data? a a ?? da ta t he the é’ -", add_special_tokens=False
    ).input_ids
    biased += [t for t, text in enumerate(table.texts) if text.strip() in (b"", b"a", b"d", b"t", b"'")]
    passages, max_tokens = (
        ["We set cookies.", "We store your email address."] * 20,
        30 if name == "byt5" else 12,
    )
    tables, _ = TokenMask(rules, table).build_tables(passages, max_tokens)
    state, columns = tables.create_state(torch.arange(40)), []
    is_finished = torch.zeros(40, dtype=torch.bool)
    for remaining_tokens in torch.arange(max_tokens).flip(0):
        scores = torch.rand(40, len(table), generator=generator)
        scores[:, biased] *= 1.3
        allowed = tables.compute_token_mask(state, remaining_tokens, len(table))
        assert torch.equal(allowed.any(1), ~is_finished)
        columns.append(scores.masked_fill(~allowed, -1).argmax(1).masked_fill(is_finished, table.end_id))
        state, is_finished = tables.advance_state(state, columns[-1]), columns[-1] == table.end_id
    assert is_finished.all()
    texts = tokenizer.batch_decode(torch.stack(columns, 1), skip_special_tokens=True)
    for text, passage in zip(texts, passages, strict=True):
        assert all(rules.check(text.removeprefix("##"), passage).values()), text


@pytest.mark.parametrize(("seed", "errors"), [(0, "replace"), (1, "replace"), (2, "ignore")])
def test_no_repeat_forbids_only_repeats(seed, errors, parse_rules):
    texts = [b"", b" a", b"a", b" ", b"?", b"??", b" aa", b"a aa", b" a?", b"\xc2", b"\xbf", b"b"]
    rules, generator = parse_rules("hard rule r: forall i: word(i - 1) != word(i)"), random.Random(seed)
    tables, _ = TokenMask(rules, TokenTable(texts, 0, errors=errors)).build_tables([""], 30)
    state, outputs = tables.create_state(torch.tensor([0] * 100)), [b""] * 100
    lead_byte = texts.index(b"\xc2")

    def is_satisfied(data):
        return rules.check(data.decode(errors=errors))["r"]

    for _ in range(6):
        actual, tokens = tables.compute_token_mask(state, torch.tensor(20), len(texts)).tolist(), []
        for allowed, data in zip(actual, outputs, strict=True):
            extensions = (is_satisfied(data + text) or is_satisfied(data + text + b"z") for text in texts[1:])
            expected = [is_satisfied(data), *extensions]
            expected[lead_byte] = allowed[lead_byte]  # its character is unknown until the next token
            assert allowed == expected, data
            tokens.append(generator.choice([token for token in range(1, len(texts)) if allowed[token]]))
        state = tables.advance_state(state, torch.tensor(tokens))
        outputs = [data + texts[token] for data, token in zip(outputs, tokens, strict=True)]


def test_no_repeat_forbids_previous_token_in_word_vocabulary(parse_rules):
    mask = TokenMask(parse_rules(NO_REPEAT), TokenTable([b"", b" you", b" your"], 0))
    assert compute_mask_after(mask, [1]).tolist() == [True, False, True]


@pytest.mark.hub
def test_banned_word_cannot_end_in_any_tokenization(tokenizer, parse_rules):
    t5 = tokenizer("t5")
    mask = TokenMask(parse_rules('hard rule r: not question has "data"'), TokenTable.from_tokenizer(t5))
    for pieces in (["▁data"], ["▁Da", "t", "a"], ["▁", "d", "at", "A"]):
        allowed = compute_mask_after(mask, t5.convert_tokens_to_ids(pieces))
        assert not allowed[t5.convert_tokens_to_ids(["▁", "</s>", "?", "▁is", "-", "<pad>", "<unk>"])].any()
        assert allowed[t5.convert_tokens_to_ids("base")]


def test_progress_mask_allows_only_tokens_that_reduce_distance(parse_rules):
    tables, _ = TokenMask(parse_rules('hard rule r: question has "my database"'), TABLE).build_tables([""], 9)
    states = torch.cat([advance_tokens(tables, [1, 2, 3][:length]) for length in range(4)])
    assert tables.get_distance(states).tolist() == [3, 2, 1, 0]
    progress = tables.compute_progress_mask(states, torch.tensor(5), len(TEXTS))
    assert progress.nonzero().tolist() == [[0, 1], [0, 8], [1, 2], [2, 3], [3, 0]]


def test_reasons_name_the_conflicting_rules(parse_rules):
    rules = parse_rules("""
        hard rule short: length <= 9
        hard rule required: question has {"data", "my data my data"} & passage - "data"
        hard rule conditional: passage has "a" -> not question has "my" """)
    mask = TokenMask(rules, TABLE)
    reasons = mask.find_failure_reasons(["my data my data", "nothing", "a my data my data"], 5)
    assert reasons[0] is None and "rule 'required' for this passage" in reasons[1]
    assert "rules 'required' and 'conditional' together" in reasons[2]
    assert (
        "'required' requires 5 tokens, and the limit is 4"
        in mask.find_failure_reasons(["my data my data"], 4)[0]
    )


def test_only_applicable_conditional_rules_are_combined(parse_rules):
    words = [f"topic{index}" for index in range(30)]
    rules = parse_rules(
        "".join(f'hard rule {w}: passage has "{w}" -> question has "{w}" & passage\n' for w in words)
    )
    mask = TokenMask(rules, TokenTable([b"", *(f" {word}".encode() for word in words)], 0))
    tables, reasons = mask.build_tables(["none", "topic3 topic28", " ".join(words)], 3)
    assert reasons[:2] == [None, None] and "'topic29' together are too large" in reasons[2]
    allowed = tables.compute_token_mask(tables.create_state(torch.arange(3)), torch.tensor(2), 31)
    assert allowed[0].all() and allowed[1].nonzero().tolist() == [[4], [29]] and not allowed[2].any()
