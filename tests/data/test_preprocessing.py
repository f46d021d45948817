import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qgkit.data.preprocessing import Preprocessor, is_policyqa, normalize_question
from qgkit.data.reading import read_passages
from qgkit.data.rows import ParallelFiles
from qgkit.registry import create_plugin
from qgkit.text.words import split_words

STYLES = {
    style: Preprocessor(style, create_plugin("tagger", "dissertation"), fix_spelling=True)
    for style in ("standard", "chapter-4", "chapter-5")
}
FRAGMENTS = st.sampled_from(
    [*" \n?,.!;:()'’-/$%ıßİŉǰ1\u0301\u200b", *["i", "s", "e", "com", "third", "party", "www", "info"], " "]
)
TEXTS = st.lists(FRAGMENTS | st.characters(codec="utf-8"), max_size=14).flatmap(
    lambda pieces: st.sampled_from(["".join(pieces), " ".join(pieces)])
)


@pytest.mark.parametrize(
    ("style", "question", "passage"),
    [
        ("standard", "Do Third parties get my Information?", "Our Privacy Policy covers info."),
        ("chapter-4", "do third parties get my information?", "our privacy policy covers information."),
        ("chapter-5", "do third-parties get my information ?", "our privacy-policy covers information."),
    ],
)
def test_preprocessing_styles_match_dissertation(style, question, passage):
    assert STYLES[style].preprocess_question("Do Third parities get my Info?") == question
    assert STYLES[style].preprocess_passage("Our Privacy Policy covers info.") == passage
    assert STYLES[style].pretokenized == (style != "standard")


def test_spelling_fixes_skip_substrings_and_addresses():
    text = "Do disparities inform info@acme.info or info.example?"
    assert STYLES["standard"].preprocess_question(text) == text


@pytest.mark.parametrize(
    ("style", "output", "expected"),
    [
        ("standard", "can i , or i'm told , opt-out ( today ) ?", "Can I, or I'm told, opt-out (today)?"),
        ("standard", "is the user ' s data , i . e . logs , kept ?", "Is the user's data, i.e. logs, kept?"),
        ("standard", "is users ' data on www . acme . com ?", "Is users' data on www.acme.com?"),
        ("standard", "iPhone and / or 1 , 000 or 2 . 5 % ?", "iPhone and/or 1,000 or 2.5%?"),
        ("chapter-4", "do third-parties see it?", "Do third-parties see it?"),
        ("chapter-5", "do third-parties e-mail me ?", "Do third parties e-mail me?"),
        ("chapter-5", "", ""),
    ],
)
def test_format_question_detokenizes_and_capitalizes(style, output, expected):
    assert STYLES[style].format_question(output) == expected


@settings(max_examples=500)
@given(TEXTS, st.sampled_from(list(STYLES)))
def test_format_question_preserves_words(text, style):
    assert split_words(STYLES[style].format_question(text)) == split_words(text)


def test_normalize_question_lowercases_and_splits_question_mark():
    assert (
        normalize_question(" Do third\nparities get the user’s INFO? ")
        == "do third parties get the user's information ?"
    )
    assert normalize_question("My data?", split_question_mark=False) == "my data?"


@pytest.mark.parametrize("file", ["policyqa/dev.json", "squad/tgt-dev.txt"])
def test_formatted_reference_normalizes_to_itself(shared_data, file):
    passages = read_passages(shared_data / file, questions_required=False)
    questions = {reference.text for p in passages for reference in p.references} or {p.text for p in passages}
    standard = STYLES["standard"]
    assert [
        q
        for q in questions
        if normalize_question(standard.format_question(standard.preprocess_question(q)))
        != normalize_question(q)
    ] == []


def test_standard_preprocessing_keeps_spelling_by_default():
    text = "Where is the info on purchasing power parities?"
    assert Preprocessor("standard", STYLES["standard"].tagger).preprocess_question(text) == text


def test_is_policyqa_recognizes_only_policyqa(shared_data):
    assert is_policyqa(read_passages(shared_data / "policyqa" / "test.json")[:1])
    squad = ParallelFiles(shared_data / "squad" / "src-dev.txt", shared_data / "squad" / "tgt-dev.txt")
    assert not is_policyqa(read_passages(squad))
