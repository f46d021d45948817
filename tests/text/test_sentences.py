import pytest
from hypothesis import given
from hypothesis import strategies as st

from qgkit.text.sentences import continues_sentence, find_sentence_spans, split_into_windows

TEXTS = st.lists(st.sampled_from([*' \n.?。"é', ". ", "We", "e.g.", "1.", "logs", "U.S."])).map("".join)


@pytest.mark.parametrize(
    "marked",
    [
        "We keep logs.| Do you?| Yes!| 30 days is usual.",
        "We use partners (e.g. Acme) and tools, i.e. Cookies.| They expire.",
        "Acme, Inc. (the Company) is in the U.S. and obeys U.S. Federal law.| Ask us.",
        "We are Acme, Inc.| We store data in the U.S.| You agree.",
        "See www.acme.example/a.b?c=d or write to Dr. J. Smith.| Version 2.1 applies.",
        "1. Scope|\n2. What we collect.| See Art. 6 or Sec. 4.",
        "We collect:|\n- your name|\n- your address|\n(a) and more",
        'It is called "data."| It is kept.',
        "We share it with\nAcme and other\nvendors.|\nSecurity|\n\niPhones are safe.",
        "我们保存日志。|您可以删除。",
    ],
)
def test_find_sentence_spans_splits_at_marked_boundaries(marked):
    text = marked.replace("|", "")
    assert [text[start:end] for start, end in find_sentence_spans(text)] == [
        s.strip() for s in marked.split("|")
    ]


def assert_pieces_cover_text(text, pieces):
    remainder = text
    for piece in pieces:
        before, match, remainder = remainder.partition(piece)
        assert match and not before.strip()
    assert not remainder.strip()


@given(TEXTS)
def test_find_sentence_spans_omits_only_whitespace(text):
    assert_pieces_cover_text(text, [text[start:end] for start, end in find_sentence_spans(text)])


@given(TEXTS.filter(str.strip), st.integers(0, 30))
def test_split_into_windows_covers_text_within_limit(text, limit):
    pieces = split_into_windows(text, lambda piece: len(piece) <= limit)
    assert_pieces_cover_text(text, pieces)
    assert max(map(len, pieces)) <= max(limit, 1)


def test_split_into_windows_prefers_sentence_then_word_boundaries():
    text = "One. Two. Three. A much longer one. Unbreakableword"
    expected = ["One. Two.", "Three.", "A much", "longer one.", "Unbreakable", "word"]
    assert split_into_windows(text, lambda piece: len(piece) <= 11) == expected


@pytest.mark.parametrize("unit", ["We keep logs. ", "word ", "x"])
def test_split_into_windows_calls_predicate_linearly_often(unit):
    text, measured = unit * 20_000, []
    pieces = split_into_windows(text, lambda piece: measured.append(len(piece)) or len(piece) <= 500)
    assert len(measured) < 3 * len(pieces)
    assert sum(measured) < 6 * len(text)


@pytest.mark.parametrize("unit", [".", "a.", "1. ", " ", "\n", '"'])
def test_find_sentence_spans_covers_long_runs_of_one_token(unit):
    text = "A " + unit * 20_000 + "1. B"
    assert "".join("".join(text[start:end] for start, end in find_sentence_spans(text)).split()) == "".join(
        text.split()
    )


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("We do not", "sell it.", True),
        ("We share it with", "Google.", True),
        ("We use tools, e.g.", "Matomo.", True),
        ("Who we share it with", "Google gets it.", False),
        ("We keep it.", "iPhones do too.", False),
        ("your name; and", "your address", False),
    ],
)
def test_continues_sentence_detects_mid_sentence_line_break(before, after, expected):
    assert continues_sentence(before, after) is expected
