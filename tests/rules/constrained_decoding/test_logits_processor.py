import math
import re
from pathlib import Path

import pytest
import torch
lazy from transformers import GPT2Config, GPT2LMHeadModel, T5Config, T5ForConditionalGeneration

import qgkit
from qgkit.rules.tokens import TokenTable

FOUR_RULES = """
    hard rule opens: word(first) in {"do", "how"}
    hard rule banned: not question has {"third party", "data"}
    hard rule required: question has {"cookies", "email address"} & passage
    hard rule no_stutter: forall i: word(i) != word(i + 1)
"""
PASSAGES = ["We set cookies.", "We store your email address."]
WORDS = [b"", b"", b"", b" do", b" you", b" keep", b" data", b"?", b" cookies"]
END_SYMBOL, START, SECOND_END, DO, YOU, KEEP, DATA, MARK, COOKIES = range(len(WORDS))
TABLE = TokenTable(WORDS, END_SYMBOL)
QUESTION_RULE = 'hard rule r: word(last) = "?" and length <= 6 and question has "cookies"'


@pytest.fixture(scope="module")
def parse_public_rules(tagger):
    return lambda text: qgkit.Rules.parse(text, tagger=tagger)


@pytest.fixture(scope="module")
def four_rules(parse_public_rules):
    return parse_public_rules(FOUR_RULES)


def create_gpt2(seed, vocabulary_size=COOKIES + 1, end_id=END_SYMBOL):
    torch.manual_seed(seed)
    ids = dict.fromkeys(["bos_token_id", "eos_token_id", "pad_token_id"], end_id)
    config = GPT2Config(
        vocab_size=vocabulary_size, n_embd=8, n_layer=1, n_head=1, initializer_range=1.0, **ids
    )
    return GPT2LMHeadModel(config).eval()


def decode_tokens(tokens):
    return b"".join(WORDS[token] for token in tokens).decode()


def get_allowed_tokens(processor, tokens, scores=None):
    """Call `processor` on each prefix of `tokens` after a one-token prompt, and return its last result."""
    for length in range(len(tokens) + 1):
        step_scores = torch.zeros(1, len(WORDS)) if scores is None else scores
        masked_scores = processor(torch.tensor([[DO, *tokens[:length]]]), step_scores)
    return set(masked_scores[0].isfinite().nonzero().flatten().tolist())


@pytest.mark.hub
@pytest.mark.parametrize(
    "options",
    [{}, {"num_beams": 3, "num_return_sequences": 3}, {"do_sample": True, "num_return_sequences": 4}],
    ids=["greedy", "beam", "sample"],
)
@pytest.mark.parametrize("name", ["t5", "gpt2"])
def test_generate_satisfies_hard_rules(name, options, tokenizer, four_rules):
    torch.manual_seed(0)
    tokenizer = tokenizer(name)
    if name == "t5":
        config = T5Config(d_model=8, d_ff=8, num_layers=1, decoder_start_token_id=0)
        model = T5ForConditionalGeneration(config).eval()
    else:
        model = create_gpt2(0, len(tokenizer), tokenizer.eos_token_id)
    prompts = torch.tensor([tokenizer("data data").input_ids] * 2)
    processor = four_rules.logits_processor(tokenizer, PASSAGES, max_new_tokens=7)
    for _ in range(2):
        output = model.generate(prompts, max_new_tokens=7, logits_processor=[processor], **options)
        generated = output[:, 1 if name == "t5" else prompts.shape[1] :]
        assert (generated == tokenizer.eos_token_id).any(1).all()
        for row, text in enumerate(tokenizer.batch_decode(generated, skip_special_tokens=True)):
            assert all(four_rules.check(text, PASSAGES[2 * row // len(generated)]).values()), text


@pytest.mark.parametrize("seed", range(3))
def test_speculative_decoding_equals_greedy_decoding(seed, parse_public_rules):
    rules, model = parse_public_rules(QUESTION_RULE), create_gpt2(seed)
    prompt = torch.tensor([[DO, YOU, KEEP, DATA, MARK, COOKIES, MARK, YOU, DO, YOU]])
    processor = rules.logits_processor(TABLE, max_new_tokens=10)
    expected, *actual = (
        model.generate(prompt, max_new_tokens=10, logits_processor=[processor], **options)[0].tolist()
        for options in ({}, {"prompt_lookup_num_tokens": 4}, {"assistant_model": create_gpt2(seed + 1)})
    )
    assert actual == [expected] * 2 and rules.check(decode_tokens(expected[prompt.shape[1] :]))["r"]


def test_calls_with_another_logits_width_do_not_reset_the_state(parse_public_rules):
    processor = parse_public_rules("hard rule r: length = 1").logits_processor(TABLE, max_new_tokens=2)
    processor(torch.tensor([[DO]]), torch.zeros(1, len(WORDS)))
    processor(torch.tensor([[YOU]]), torch.zeros(1, 20))
    assert processor(torch.tensor([[DO, KEEP]]), torch.zeros(1, len(WORDS))).isfinite().sum() == 1


@pytest.mark.parametrize("options", [{}, {"do_sample": True}], ids=["greedy", "sample"])
def test_output_reused_as_prompt_starts_a_new_text(options, parse_public_rules):
    rules, model, prompts = (
        parse_public_rules(QUESTION_RULE),
        create_gpt2(0),
        torch.tensor([[DO, YOU], [KEEP, DATA]]),
    )
    processor = rules.logits_processor(TABLE, max_new_tokens=9)
    for _ in range(3):
        output = model.generate(prompts, max_new_tokens=9, logits_processor=[processor], **options)
        assert all(rules.check(decode_tokens(row))["r"] for row in output[:, prompts.shape[1] :])
        prompts = output


def test_dead_end_raises_instead_of_ending_the_text(parse_public_rules):
    rules = parse_public_rules(
        'hard rule r: length = 2 and word(last) = "?" and forall i: word(i) != word(i + 1)'
    )
    with pytest.raises(qgkit.QgkitError, match=r"passage 1: .* no-repeat"):
        get_allowed_tokens(rules.logits_processor(TABLE, max_new_tokens=5), [MARK])


@pytest.mark.parametrize("formula", ['not question has "data"', 'question has "cookies"'])
def test_forced_start_token_keeps_its_score(formula, parse_public_rules):
    processor = parse_public_rules(f"hard rule r: {formula}").logits_processor(
        TABLE, None, 5, lookahead=False
    )
    scores = torch.full((1, len(WORDS)), -math.inf).index_fill(1, torch.tensor([START]), 0)
    assert torch.equal(processor(torch.tensor([[DO]]), scores), scores)
    assert END_SYMBOL in get_allowed_tokens(processor, [START, COOKIES])


def test_lookahead_favours_required_word_and_cancels_over_a_text(parse_public_rules):
    table = TokenTable([*WORDS, *(f" w{index}".encode() for index in range(200))], END_SYMBOL)
    processor = parse_public_rules('hard rule r: question has "cookies"').logits_processor(table, None, 8)
    tokens, scores = [DO, YOU, COOKIES, MARK, END_SYMBOL], torch.zeros(1, len(table))
    biases = [processor(torch.tensor([[DO, *tokens[:index]]]), scores)[0] for index in range(len(tokens))]
    assert biases[1][COOKIES] > biases[1][YOU] + 1 > biases[1][MARK] + 2
    assert sum(bias[token] for bias, token in zip(biases, tokens, strict=True)) == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize(("word", "suffix"), [("the", "ory"), ("news", "paper")])
def test_lookahead_avoids_banned_word_that_would_have_to_be_extended(word, suffix, parse_public_rules):
    table = TokenTable([*WORDS, f" {word}".encode(), suffix.encode(), b" "], END_SYMBOL)
    rules = parse_public_rules(f'hard rule r: not question has "{word}"')
    scores = torch.full((1, len(table)), -20.0)
    scores[0, len(WORDS)], scores[0, COOKIES] = 0, -4
    for lookahead, expected in ((False, len(WORDS)), (True, COOKIES)):
        processor = rules.logits_processor(table, None, 8, lookahead=lookahead)
        assert processor(torch.tensor([[DO]]), scores).argmax() == expected


def test_lookahead_keeps_first_token_of_a_name_from_the_passage(parse_public_rules):
    table = TokenTable([*WORDS, b" Dull", b"head", b" "], END_SYMBOL)
    rules = parse_public_rules("hard rule r: not question has capitalized - passage")
    processor, scores = rules.logits_processor(table, ["Ask Dullhead."], 8), torch.zeros(1, len(table))
    scores[0, len(WORDS)] = 1
    processor(torch.tensor([[DO]]), scores)
    assert processor(torch.tensor([[DO, YOU]]), scores).argmax() == len(WORDS)


def test_special_token_needs_an_accepted_text_unless_non_terminal(parse_public_rules):
    processor = parse_public_rules(QUESTION_RULE).logits_processor(
        TokenTable(WORDS, END_SYMBOL, [START]), max_new_tokens=9
    )
    assert get_allowed_tokens(processor, [COOKIES]) & {END_SYMBOL, START, SECOND_END} == {START}
    assert get_allowed_tokens(processor, [COOKIES, MARK]) >= {END_SYMBOL, START, SECOND_END}


def test_every_listed_end_token_ends_the_text(parse_public_rules):
    processor = parse_public_rules(QUESTION_RULE).logits_processor(
        TABLE, max_new_tokens=3, end_id=[END_SYMBOL, DATA]
    )
    assert get_allowed_tokens(processor, []) == {COOKIES}
    assert get_allowed_tokens(processor, [COOKIES, MARK]) == {END_SYMBOL, DATA}


def test_allowed_tokens_are_restored_when_all_scores_are_infinite(parse_public_rules):
    processor = parse_public_rules('hard rule r: word(first) = "data"').logits_processor(TABLE, None, 2)
    scores = torch.zeros(1, len(WORDS)).index_fill(1, torch.tensor([DATA]), -math.inf)
    assert get_allowed_tokens(processor, [], scores) == {DATA}


@pytest.mark.parametrize(
    ("source", "passages", "message"),
    [
        ("hard rule r: word(first) != word(last)", ["do"], "'r' compares words"),
        ('hard rule r: question has "do" & passage', ["do", "you"], "passage 2: .*'r'"),
        ('hard rule r: not question has "do" - passage', None, "'r' uses `passage`"),
        ('hard rule r: passage has "do" -> length > 1', None, "'r' uses `passage`"),
        ("hard rule r: length > 1", "do", "passages must be a list"),
        ("rule r: length > 1", None, "only hard rules"),
    ],
)
def test_logits_processor_rejects_invalid_arguments(source, passages, message, parse_public_rules):
    with pytest.raises(qgkit.QgkitError, match=message):
        parse_public_rules(source).logits_processor(TABLE, passages, 8)


@pytest.mark.hub
def test_hard_rules_page_examples_run(tiny_checkpoint):
    page = (Path(__file__).parents[3] / "docs" / "hard-rules.md").read_text()
    checkpoint, scope = "google-t5/t5-small", {}
    for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(code.replace(f'"{checkpoint}"', repr(tiny_checkpoint(checkpoint))), scope)
    assert "cookies" in scope["tokenizer"].decode(scope["output"][0], skip_special_tokens=True).casefold()
    # The last example's end token has id 0, and the empty text violates its rules.
    assert get_allowed_tokens(scope["processor"], [], torch.zeros(1, 7)) == {1, 2, 3, 4, 5, 6}
