import pytest
from transformers import AutoTokenizer

from qgkit.api import QgkitError
from qgkit.api.subword_vocabulary import SubwordPassages
from qgkit.api.word_vocabulary import WordPassages, Words
from qgkit.data.passages import Passage
from qgkit.data.preprocessing import Preprocessor
from qgkit.data.prompt_template import PromptTemplate
from qgkit.decoding.sources import SourceBuilder, attach_context
from qgkit.registry import create_plugin

FIELDS = frozendict(answer="the {passage}", keywords=("a", "b"))
LONG_TEXT = " ".join(f"We keep file {number}." for number in range(30))


def create_builder(template, tags_as_input=False):
    preprocessor = Preprocessor("standard", create_plugin("tagger", "privacy"))
    return SourceBuilder(preprocessor, tags_as_input, PromptTemplate.parse(template))


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained("google-t5/t5-small")


def test_rendering_equals_str_format_and_mentions_are_shifted():
    template, text = "{{x}} {answer}: {passage} ({keywords}, {answer})", "We use {answer} cookies."
    source = create_builder(template, tags_as_input=True).build_source(Passage(text, fields=FIELDS).row)
    assert source.text == template.format(passage=text, answer=FIELDS["answer"], keywords="a, b")
    assert [source.text[start:end] for start, end, _ in source.mentions] == ["cookies"]


@pytest.mark.parametrize(
    "template",
    [
        "",
        "{passage} {passage}",
        "{passage} {",
        "{passage} {}",
        "{passage.__class__}",
        "{a!r} {passage}",
        "{a:>9} {passage}",
        "{a[0]} {passage}",
        "{question} {passage}",
        '{"a": 1} {passage}',
    ],
)
def test_invalid_template_is_rejected(template):
    with pytest.raises(QgkitError):
        PromptTemplate.parse(template)


@pytest.mark.parametrize("suffix", ["", " Ask about it now."])
def test_only_passage_is_truncated(tokenizer, suffix):
    builder, codec = create_builder("Use {keywords}: {passage}" + suffix), SubwordPassages(tokenizer, 32)
    passages = list(attach_context([Passage(LONG_TEXT, fields=FIELDS)]))

    def extract_passage(source):
        text = tokenizer.decode(source.ids, skip_special_tokens=True)
        assert text.startswith("Use a, b: ")
        assert text.endswith(suffix)
        assert len(source.ids) <= 32
        return text.removeprefix("Use a, b: ").removesuffix(suffix)

    [truncated], [windows] = (
        builder.encode_truncated(codec, passages),
        builder.encode_windows(codec, passages),
    )
    assert truncated.cut
    assert len(truncated.ids) >= 30
    assert LONG_TEXT.startswith(extract_passage(truncated))
    assert " ".join(map(extract_passage, windows)) == LONG_TEXT


def test_template_words_do_not_hide_unknown_passage():
    codec = WordPassages(Words(["ask", "known"], pretokenized=False), [], 16)
    passages = list(attach_context([Passage("known"), Passage("other")]))
    sources = create_builder("ask {passage}").encode_truncated(codec, passages)
    assert [source.is_unknown for source in sources] == [False, True]


def test_rows_of_one_passage_have_same_context():
    passages = [Passage(text, document=document) for text, document in ("a1", "b1", "b1", "c1", "c2")]
    assert [before for _, before in attach_context(passages)] == ["", "a", "a", "b", ""]
