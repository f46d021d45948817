"""Phrases match across Unicode forms and contractions, identically in the checker and the token automata."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import qgkit
from qgkit.rules.tokens import TokenTable
from qgkit.text.words import locate_words, mark_word_boundaries, normalize_phrase, split_words

CASES = [
    ("Acme", "Acme™?", True),
    ("children", "children¹", True),
    ("vi\u1ec7c", "vi\u00ea\u0323c", True),
    ("vi\u00ea\u0323c", "vi\u1ec7c", True),
    ("vi\u1ec7c", "vi\u00eac", False),
    ("数据", "我的数据吗", True),
    ("数据", "数的据", False),
    ("Acme", "是Acme的", True),
    ("データ", "そのテ\u3099ータは", True),
    ("ﾃﾞｰﾀ", "そのデータは", True),
    ("カート", "カード", False),
    ("ข้อมูล", "เก็บข้อมูลไหม", True),
    ("n't", "Won’t you", True),
    ("n't", "do n't", True),
    ("n't", "Don", False),
    ("do n't sell", "Don't sell", True),
]


@pytest.mark.parametrize(("phrase", "text", "expected"), CASES)
def test_phrase_matches_question_and_passage(phrase, text, expected, parse_rules):
    rules = parse_rules(f'rule question: question has "{phrase}" rule passage: passage has "{phrase}"')
    assert rules.check(text, text) == {"question": expected, "passage": expected}


def test_passage_set_contains_canonical_equivalents(parse_rules):
    rules = parse_rules('rule copied: word(1) in passage rule invented: question has "vi\u1ec7c" - passage')
    for question, passage in itertools.permutations(["vi\u1ec7c", "vi\u00ea\u0323c"]):
        assert rules.check(question, passage) == {"copied": True, "invented": False}


@settings(deadline=None, derandomize=True)
@given(st.lists(st.text() | st.text("aA™¹₂ ê\u0323数テ\u3099ー-’\ufe0f"), max_size=4))
def test_split_words_is_independent_of_token_boundaries(pieces):
    text = "".join(pieces)
    assert "".join(map(mark_word_boundaries, pieces)).split() == split_words(text)
    assert (
        [word.text for word in locate_words(text)] == split_words(text) == split_words(normalize_phrase(text))
    )


@pytest.mark.parametrize(("phrase", "text", "expected"), CASES)
def test_loss_and_mask_agree_with_checker_on_character_tokens(phrase, text, expected):
    torch = pytest.importorskip("torch")
    characters = sorted(set(text + phrase))
    table = TokenTable([b"", *(character.encode() for character in characters)], end_id=0)
    ids = torch.tensor([[*(characters.index(character) + 1 for character in text), 0]])
    rules = qgkit.Rules.parse(f'hard rule ban: not question has "{phrase}"')

    logits = 40.0 * torch.nn.functional.one_hot(ids, len(table))
    probability = rules.loss(table).compute_log_weights(logits, labels=ids)["ban"].exp().item()
    assert probability == pytest.approx(float(not expected), abs=1e-5)

    processor, prefix = rules.logits_processor(table, [""], max_new_tokens=32), torch.zeros(1, 1).long()
    for token in ids[0]:
        if is_blocked := bool(processor(prefix, torch.zeros(1, len(table)))[0, token].isinf()):
            break
        prefix = torch.cat([prefix, token.view(1, 1)], dim=1)
    assert is_blocked == expected
