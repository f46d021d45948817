import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qgkit.errors import QgkitError
from qgkit.registry import create_plugin
from qgkit.rules.ruleset import RuleSet
from qgkit.text.words import split_words

PRIVACY, DISSERTATION = create_plugin("tagger", "privacy"), create_plugin("tagger", "dissertation")


def find_mentions(tagger, text):
    return [(text[start:end], label) for start, end, label in tagger.mentions(text)]


@pytest.fixture
def create_lexicon_tagger(tmp_path):
    def create_tagger(text, name="terms.csv", **options):
        (tmp_path / name).write_bytes(text.encode())
        return create_plugin("tagger", "lexicon", {"file": name, **options}, tmp_path)

    return create_tagger


def test_mentions_are_longest_matches_on_word_boundaries():
    assert find_mentions(
        PRIVACY, "Our Privacy\nPolicy: Third-Parties get users’ IP addresses, not a database."
    ) == [
        ("Privacy\nPolicy", "LEGAL"),
        ("Third-Parties", "ORG"),
        ("users", "PERSON"),
        ("IP addresses", "CONTENT"),
    ]


@pytest.mark.parametrize(
    "address",
    [
        "https://acme.example/privacy-policy?user=1",
        "www.acme.se",
        "Acme.com",
        "data.acme.co.uk/x",
        "a.b@acme.se",
    ],
)
def test_address_mention_excludes_surrounding_punctuation(address):
    assert find_mentions(PRIVACY, f"See ({address}), or {address}.") == [(address, "URL")] * 2


def test_address_pattern_ignores_period_without_space():
    assert find_mentions(PRIVACY, "It ends.Net of that, e.g. version 2.1, it is done.It is.") == []


def test_only_dissertation_tagger_labels_common_nouns_as_org():
    text = "Style and education at CBSInteractive"
    assert find_mentions(DISSERTATION, text) == [
        ("Style", "ORG"),
        ("education", "ORG"),
        ("CBSInteractive", "ORG"),
    ]
    assert find_mentions(PRIVACY, text) == []


@pytest.mark.parametrize("tagger", [PRIVACY, DISSERTATION])
def test_every_lexicon_phrase_matches_with_its_label(tagger):
    assert set(tagger.labels) == {"LEGAL", "CONTENT", "ORG", "PERSON", "URL"}
    for label in tagger.labels:
        for phrase in tagger.phrases(label):
            assert find_mentions(tagger, phrase) == [(phrase, label)]


@given(
    st.lists(st.sampled_from([*" -.@/é\u0301\u00ad…℀_", "data", "third", "party", "a.com", "www."])).map(
        "".join
    )
)
def test_mentions_are_sorted_and_aligned_with_word_boundaries(text):
    mentions = PRIVACY.mentions(text)
    assert all(previous.end <= following.start for previous, following in pairwise(mentions))
    for start, end, _ in mentions:
        assert f" {' '.join(split_words(text[start:end]))} " in f" {' '.join(split_words(text))} "


@pytest.mark.parametrize("unit", ["a", "a.", "a-", "www.", "http://.", "a@", "third ", "."])
def test_address_after_long_repetition_is_matched(unit):
    text = unit * 10_000 + " See www.acme.example."
    assert find_mentions(PRIVACY, text)[-1] == ("www.acme.example", "URL")


@pytest.mark.parametrize(
    "text",
    [
        "phrase,label\nMénière's disease,DISEASE\nheadache,SIDE_EFFECT\n",
        "\ufeffMy terms;\r\n\r\n Label ;Term\r\ndisease;Ménière’s  disease\r\n;\r\nSide effect; Headache",
        "n\tphrase\tlabel\n\tménière's disease\tDisease\n\theadache\tside-effect\n\theadache\tSide Effect",
    ],
)
def test_lexicon_accepts_delimiter_header_and_case_variants(create_lexicon_tagger, text):
    tagger = create_lexicon_tagger(text)
    assert tagger.labels == ("DISEASE", "SIDE_EFFECT")
    assert find_mentions(tagger, "Ménière's disease causes headaches") == [
        ("Ménière's disease", "DISEASE"),
        ("headaches", "SIDE_EFFECT"),
    ]


def test_plurals_are_optional_and_listed_phrases_take_precedence(create_lexicon_tagger):
    text = "phrase,label\nwindow,PART\nWindows,PRODUCT\ndoor,PART\nNA,CODE\n"
    assert find_mentions(create_lexicon_tagger(text), "windows, doors, NAS") == [
        ("windows", "PRODUCT"),
        ("doors", "PART"),
    ]
    assert find_mentions(create_lexicon_tagger(text, plurals=False), "doors, NA") == [("NA", "CODE")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("aspirin,DRUG\n", "no column is named 'phrase'.*phrase,label"),
        ("phrase,label\n", "no row has both"),
        ("phrase,label\nside effect,A\nSide-effect,B\n", "line 3: 'Side-effect' is both A and B"),
        ("phrase,label\naspirin,1st line\n", "line 2: the label '1st line' is not a valid set name"),
    ],
)
def test_invalid_lexicon_raises_with_cause(create_lexicon_tagger, text, message):
    with pytest.raises(QgkitError, match=f"terms.csv.*{message}"):
        create_lexicon_tagger(text)


def test_tag_command_prints_text_and_json(cli):
    assert cli("tag", "Users get cookies.").stdout == "PERSON   Users\nCONTENT  cookies\n"
    mentions = json.loads(cli("tag", "In style", "--json", "--tagger", "dissertation").stdout)
    assert mentions == [{"text": "style", "start": 3, "end": 8, "label": "ORG"}]


def test_incomplete_lexicon_rows_log_warning_with_count(cli, tmp_path):
    (tmp_path / "terms.csv").write_text("phrase,label\naspirin,drug\nibuprofen,\n-,drug\n")
    result = cli("tag", "aspirin", "--tagger", "lexicon", "--tagger-option", f"file={tmp_path / 'terms.csv'}")
    assert result.stdout == "DRUG  aspirin\n"
    assert "skipped 2 row(s) with no phrase or no label, first on line 3" in result.stderr


def test_lexicon_labels_are_sets_in_rules(create_lexicon_tagger):
    tagger = create_lexicon_tagger("phrase,label\nstomach ache,side effect\naspirin,word\n")
    rules = RuleSet.parse("rule effect: question has SIDE_EFFECT  rule drug: question has WORD", tagger)
    assert rules.check("Are stomach-aches common?") == {"effect": True, "drug": False}
