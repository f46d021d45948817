"""For each form: the checker, the mask and the loss equal an independent oracle on every token sequence."""

import itertools
import random
import re
from functools import cache

import pytest
import torch

import qgkit
from qgkit.registry import create_plugin
from qgkit.rules.constrained_decoding.token_mask import TokenMask
from qgkit.rules.ruleset import RuleSet
from qgkit.rules.tokens import TokenTable

VOCABULARIES = {
    "word": [" the", " King", " king", " Bo", " threw", " 12", " 7", " @", " .", " com"],
    "sentencepiece": [" the", " K", "ing", " k", " Bo", " threw", "1", "2", "@", ".com", " ", "g the"],
    "byte-level": [" the", "King", " king", " Bo", "threw", " 12", "@", ".", "com", b"\xc3", b"\x89", " "],
}
ROWS = [
    {
        "passage": "The king threw 12 at bo.com",
        "answer": "The king.",
        "keywords": "king, throw",
        "skill": "Cause",
    },
    {"passage": "king the Bo@the", "answer": ["bo", "12"], "keywords": [], "skill": "action"},
]
TOKEN_COUNT = 3
TAGGER = create_plugin("tagger", "privacy")


@cache
def split_words(text):
    return re.findall(r"[^\W_]+|\S", text)


@cache
def contains(text, phrase):
    return f" {phrase.lower()} " in f" {' '.join(split_words(text.lower()))} "


def list_runs(words, length):
    return [" ".join(words[start : start + length]) for start in range(len(words) - length + 1)]


def is_grounded(words, passage):
    open_members = [word for word in words[1:] if word[0].isupper()]
    open_members += [word for word in words if word[0].isdigit()]
    open_members += [run for run in list_runs(words, 3) if re.fullmatch(r"\w+ @ \w+|\w+ \. com", run)]
    open_members += [run for run in list_runs(words, 4) if re.fullmatch(r"@ \w+ \. \w+", run)]
    return all(contains(passage, member) for member in open_members)


# Each oracle takes the question's words, the same as a lowercase string, and the row's index.
FORMS = {
    "not question has row.answer": lambda _, text, row: (
        not any(contains(text, answer) for answer in (["the king"], ["bo", "12"])[row])
    ),
    "question has all inflections(row.keywords)": lambda _, text, row: (
        row == 1 or (contains(text, "king") and contains(text, "threw"))
    ),
    'question has all {"the", "king"}': lambda _, text, row: contains(text, "the") and contains(text, "king"),
    'row.skill = "cause" -> word(first) = "bo"': lambda _, text, row: row == 1 or text.split()[:1] == ["bo"],
    "row.answer has number <-> length = 2": lambda words, _, row: (row == 1) == (len(words) == 2),
    "not question has (capitalized | number | URL) - passage": lambda words, _, row: is_grounded(
        words, ROWS[row]["passage"]
    ),
    r'word(last) in pattern("[a-z]+ing|\d{2}") - "king"': lambda words, _, row: bool(
        words and re.fullmatch(r"(?!king$)[a-z]+ing|\d{2}", words[-1])
    ),
    'question has ngrams(passage, 1) - pattern("[A-Z].*")': lambda words, _, row: any(
        contains(ROWS[row]["passage"], word) and not word[0].isupper() for word in words
    ),
    "not question has ngrams(passage, 2)": lambda words, _, row: (
        not any(contains(ROWS[row]["passage"], run) for run in list_runs(words, 2))
    ),
    'not question has {"the king bo", "king the", "12 the 12"} and not question has capitalized': (
        lambda words, text, _: (
            not any(contains(text, phrase) for phrase in ("the king bo", "king the", "12 the 12"))
            and not any(word[0].isupper() for word in words[1:])
        )
    ),
    'word(last) ends {"the king", "12"} | row.answer': lambda _, text, row: f" {text}".endswith(
        (" the king", " 12", *[" bo"] * row)
    ),
    r'not word(last) ends pattern("\w+ \. com")': lambda _, text, row: not re.search(r"\w \. com$", text),
    '1 <= count(i: word(i) = "the") < 2 <= length': lambda words, text, _: (
        text.split().count("the") == 1 and len(words) >= 2
    ),
    "count(i: word(i) in passage) >= 0.5 * length up to 3": lambda words, _, row: (
        len(words) <= min(3, 2 * sum(contains(ROWS[row]["passage"], word) for word in words))
    ),
    'count(i: word(i) = "the") < count(i: word(i) in number) up to 1': lambda words, text, _: (
        not contains(text, "the") and sum(word[0].isdigit() for word in words) == 1
    ),
}


def create_table(vocabulary):
    texts = [text if isinstance(text, bytes) else text.encode() for text in VOCABULARIES[vocabulary]]
    return TokenTable([b"", *texts], end_id=0)


def assert_mask_allows_exactly(mask, rows, valid_sequences, token_count):
    """Each of `valid_sequences` is a row's index, the tokens and the end token."""
    tables, _ = mask.build_tables(rows, token_count + 1)
    state, prefixes = tables.create_state(torch.arange(len(rows))), [(index,) for index in range(len(rows))]
    for length in range(1, token_count + 2):
        allowed = tables.compute_token_mask(
            state, torch.tensor(token_count + 1 - length), len(mask.token_table)
        )
        parents, tokens = allowed.nonzero().T
        prefixes = [
            (*prefixes[row], token) for row, token in zip(parents.tolist(), tokens.tolist(), strict=True)
        ]
        assert set(prefixes) == {tokens[: length + 1] for tokens in valid_sequences if len(tokens) > length}
        state = tables.advance_state(state[parents], tokens)


@pytest.mark.parametrize("vocabulary", VOCABULARIES)
@pytest.mark.parametrize("formula", FORMS)
def test_checker_mask_and_loss_equal_oracle(formula, vocabulary):
    tagger, table = TAGGER, create_table(vocabulary)
    rules = RuleSet.parse(f"hard rule r: {formula}", tagger)
    assert RuleSet.parse(rules.to_source(), tagger).to_source() == rules.to_source()
    results = {}
    for length in range(TOKEN_COUNT + 1):
        for row, *tokens in itertools.product(range(2), *[range(1, len(table))] * length):
            text = b"".join(table.texts[token] for token in tokens).decode(errors="replace")
            words = split_words(text)
            expected = results[row, *tokens, 0] = bool(FORMS[formula](words, " ".join(words).lower(), row))
            if length < TOKEN_COUNT or sum(tokens) % 7 == 0:
                assert rules.check(text, ROWS[row])["r"] == expected, (text, row)
    valid_sequences = [sequence for sequence, is_valid in results.items() if is_valid]
    assert 0 < len(valid_sequences) < len(results)
    assert_mask_allows_exactly(TokenMask(rules, table), ROWS, valid_sequences, TOKEN_COUNT)

    results = dict(list(results.items())[::7])
    labels = torch.tensor([[*tokens, *[-100] * TOKEN_COUNT][: TOKEN_COUNT + 1] for _, *tokens in results])
    log_weights = (
        qgkit.Rules(rules)
        .loss(table)
        .compute_log_weights(
            torch.zeros(*labels.shape, len(table)), labels=labels, passages=[ROWS[row] for row, *_ in results]
        )
    )
    assert log_weights["r"].isfinite().tolist() == list(results.values())


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("is_ban", [False, True])
def test_row_changes_that_share_prefixes_with_fixed_phrases(seed, is_ban):
    generator = random.Random(seed)
    texts = [b"", b" a", b" ab", b"b", b"ba", b"a ", b"b a", b"\xc3", b"\xa9"]
    words = ["a", "ab", "abb", "aba", "abba", "abé", "aé", "b", "bba"]
    phrases = [*words, *(" ".join(generator.sample(words, 2)) for _ in range(12)), "a b a", "a a ab"]
    fixed = generator.sample(phrases, 10)
    rows = [
        {"passage": generator.choice(fixed), "added": generator.sample(phrases, index)}
        for index in range(1, 4)
    ]
    members = ", ".join(f'"{phrase}"' for phrase in fixed)
    formula = f"count(i: word(i) in ({{{members}}} - passage) | row.added) = 1"
    if is_ban:
        formula = f'not question has (({{{members}}} - passage) | row.added) - {{"a", "ab", "b"}}'
        formula += ' and count(i: word(i) in {"a", "b ab"}) <= 2'
    rules = RuleSet.parse(f"hard rule r: {formula}", TAGGER)
    valid_sequences = [
        (index, *tokens, 0)
        for length in range(TOKEN_COUNT + 1)
        for tokens in itertools.product(range(1, len(texts)), repeat=length)
        for index, row in enumerate(rows)
        if rules.check(b"".join(texts[token] for token in tokens).decode(errors="replace"), row)["r"]
    ]
    assert valid_sequences
    assert_mask_allows_exactly(TokenMask(rules, TokenTable(texts, 0)), rows, valid_sequences, TOKEN_COUNT)


def build_long_answer_tables(formula):
    """Each word of the answer may be capitalized or not, which is 2 ** 40 combinations."""
    source = f"hard rule a: {formula}\nhard rule b: count(i: word(i) in capitalized) < 3"
    mask = TokenMask(RuleSet.parse(source, TAGGER), create_table("word"))
    return mask.build_tables([{"passage": "", "answer": "king " * 39 + "threw"}], 64)


def test_long_banned_answer_with_word_class_is_masked_exactly():
    tables, _ = build_long_answer_tables("not question has row.answer")
    texts = create_table("word").texts
    state = tables.create_state(torch.zeros(1, dtype=torch.long))
    for king_count in range(42):
        mask = tables.compute_token_mask(state, torch.tensor(10), len(texts))
        assert mask[0, texts.index(b" threw")] == (king_count < 39)
        state = tables.advance_state(state, torch.tensor([texts.index(b" king")]))


def test_long_required_answer_with_word_class_is_refused(monkeypatch):
    monkeypatch.setattr("qgkit.rules.automata.token_graph._MAX_DELAYED_STATES", 1000)
    _, [reason] = build_long_answer_tables("question has row.answer")
    assert "over 6 words" in reason
