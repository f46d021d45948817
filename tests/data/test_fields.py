import json

import pytest

from qgkit.api import QgkitError
from qgkit.data.options import DataOptions
from qgkit.data.passages import Passage, Prediction, Question, Reference
from qgkit.data.reading import read_passages, stream_passages
from qgkit.data.rows import ColumnNames
from qgkit.data.splits import load_splits


@pytest.fixture
def read_fields(tmp_path):
    def read_file(name, content, *field_names):
        (path := tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
        columns = ColumnNames(fields=field_names)
        passages = read_passages(path, columns, questions_required=False)
        streamed = list(stream_passages(path, columns))
        assert [(p, p.ids, p.metadata) for p in streamed] == [(p, p.ids, p.metadata) for p in passages]
        return passages

    return read_file


TABLE = "id,passage,question,Answer,Reading Level\n1,P,Who?,Ann,a\n2,P,When?,May,a\n3,P,Whom?, Ann ,a\n"


def test_only_fields_in_use_separate_rows(read_fields):
    [merged] = read_fields("a.csv", TABLE)
    assert (merged.fields, merged.metadata, merged.ids) == ({}, {"reading_level": "a"}, ("1", "2", "3"))
    assert [reference.fields["answer"] for reference in merged.references] == ["Ann", "May", "Ann"]
    first, second = read_fields("a.csv", TABLE, "answer", "readingLevel")
    assert (first.fields, first.ids) == ({"answer": "Ann", "readingLevel": "a"}, ("1", "3"))
    assert [reference.text for reference in second.references] == ["When?"]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("Ann, or Bo", "Ann, or Bo"),
        (0, "0"),
        (False, "false"),
        ("[citation needed]", "[citation needed]"),
        (["a", 2], ("a", "2")),
        ("[1990, 2000]", ("1990", "2000")),
        (r'["AC\/DC", "\ud83d\ude00"]', ("AC/DC", "😀")),
        ([], ()),
        ("['a', 'b']", ("a", "b")),
        ("['a' 'b']", ("a", "b")),
        ([{"text": "first"}, {"text": "second"}], "first"),
        ({"text": ["first", "second"], "answer_start": [0, 9]}, "first"),
        ("{'text': ['first', 'second'], 'answer_start': [0, 9]}", "first"),
        ("{'text': array(['first'], dtype=object), 'answer_start': array([0], dtype=int32)}", "first"),
    ],
)
@pytest.mark.parametrize("name", ["answer", "hint"])
def test_field_values_are_converted(read_fields, name, value, expected):
    [passage] = read_fields("a.jsonl", {"passage": "P", "question": "Q?", name: value}, name)
    assert passage.fields == {name: expected}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "passage,question,answer,question 2,answer 2\nP,Who?,Ann,When?,May"),
        ("a.csv", "passage,questions,answers\nP,\"['Who?', 'When?']\",\"['Ann', 'May']\""),
        ("a.jsonl", {"passage": "P", "question": ["Who?", "When?"], "answers": ["Ann", "May"]}),
        (
            "a.json",
            {
                "paragraphs": [
                    {
                        "context": "P",
                        "qas": [
                            {"question": "Who?", "answers": [{"text": "Ann"}, {"text": "she"}]},
                            {"question": "Why?", "answers": [], "is_impossible": True},
                            {"question": "When?", "answers": [{"text": "May"}]},
                        ],
                    }
                ]
            },
        ),
    ],
)
def test_each_question_is_paired_with_its_answer(read_fields, name, content):
    actual = [(p.references[0].text, p.fields["answer"]) for p in read_fields(name, content, "answer")]
    assert actual == [("Who?", "Ann"), ("When?", "May")]


def test_type_and_document_are_fields(read_fields):
    record = {"passage": "P", "title": "T", "question": ["A?", "B?"], "types": ["x", "y"]}
    actual = [passage.fields for passage in read_fields("a.jsonl", record, "type", "title")]
    assert actual == [{"type": "x", "title": "T"}, {"type": "y", "title": "T"}]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "passage,skill\nP,x\nQ, \n", "a.csv, line 3: the field 'skill' is empty"),
        ("a.csv", "passage,skills\nP,x\n", "line 2: the row has no field 'skill'.*Did you mean 'skills'"),
        ("a.csv", "passage,skill,Skill\nP,x,y\n", "two columns are named"),
        ("a.txt", "\nP\n", "a.txt, line 2: the row has no field 'skill'"),
        ("a.jsonl", '{"passage": "P", "skill": "x"}\n{"passage": "Q", "skill": null}', "line 2: .* is empty"),
        ("a.jsonl", {"passage": "P", "skill": {"a": 1}}, "line 1: the field 'skill' must be text"),
    ],
)
def test_missing_field_is_reported_with_its_line(read_fields, name, content, message):
    with pytest.raises(QgkitError, match=message):
        read_fields(name, content, "skill")


def test_unused_columns_may_hold_any_value(read_fields):
    content = '{"id": 7, "passage": "P", "a": {"b": [1]}, "c": "\\ud800", "d": [[1]], "": 1, "e": 2.5}'
    [passage] = read_fields("a.jsonl", content)
    assert (passage.id, passage.metadata) == (7, {"e": "2.5"})


def test_prediction_round_trips_with_fields_named_like_its_own_keys():
    fields = frozendict(reason="because", keywords=("a", "b"))
    prediction = Prediction(Passage("P", (Reference("Q?"),), None, fields, (1, "b")), (Question("R?", 1.0),))
    actual = Prediction.from_json(json.loads(json.dumps(prediction.to_json())))
    assert (actual, actual.passage.ids) == (prediction, (1, "b"))


@pytest.mark.parametrize("split", ["document", "passage"])
def test_splits_and_subsets_do_not_depend_on_fields(tmp_path, split):
    rows = [f"d{i // 3},text {i},Q{j}?,a{j}" for i in range(60) for j in range(1 + i % 5)]
    (path := tmp_path / "a.csv").write_text("\n".join(["document,passage,question,answer", *rows]))
    options = DataOptions(train=path, split=split, max_train_passages=20)
    merged, separate = load_splits(options), load_splits(options, ("answer",))
    assert merged.compute_digest() != separate.compute_digest()
    for name in ("train", "valid", "test"):
        expected = [passage.text for passage in getattr(merged, name) for _ in passage.references]
        assert [passage.text for passage in getattr(separate, name)] == expected


def test_misspelled_question_column_in_test_file_is_reported(tmp_path, captured_log):
    (path := tmp_path / "a.csv").write_text("passage,qeustion\nP,Q?\n")
    assert load_splits(DataOptions(test=path)).test == [Passage("P")]
    assert "the column 'qeustion' is not read" in captured_log.text
