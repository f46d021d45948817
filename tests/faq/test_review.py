"""Loading a FAQ's JSON after it was edited, and protecting it from being overwritten."""

import json
import shutil
from pathlib import Path

import attrs
import pytest

import qgkit
from qgkit import QgkitError
from qgkit.documents.policy import Footnote, Link, PolicyPassage
from qgkit.faq.entries import Entry, Faq, Quotation

RELEASED_FAQ = Path(__file__).parent / "stored-faqs" / "released.json"
PASSAGES = (
    PolicyPassage(
        "We do not sell data. We keep logs. However, some go.",
        "Rules",
        links=(Link(0, 2, "https://example.com"),),
        footnotes=(Footnote(20, "1", "Ever."),),
    ),
    PolicyPassage("A: b\nC: d", row=True),
)
ENTRY = Entry("Do you sell data?", "We do not sell data.", 0, 0.5, partial=True)
FAQ = Faq(effective_date="1 May 2026", passages=PASSAGES, entries=(ENTRY,))
ROW_QUOTATION = {"passage": 1, "text": PASSAGES[1].text}


@pytest.fixture
def write_edited_faq(tmp_path):
    def write_json(edit_table=None, **entry_fields):
        table = json.loads(FAQ.render("json"))
        table["entries"][0] |= entry_fields
        if edit_table:
            edit_table(table)
        (path := tmp_path / "faq.json").write_text(json.dumps(table), encoding="utf-8-sig")
        return path

    return write_json


def test_read_faq_preserves_all_fields_of_released_json():
    expected = json.loads(RELEASED_FAQ.read_text())
    faq = qgkit.make_faq(RELEASED_FAQ)
    actual = json.loads(faq.render("json"))
    for actual_entry, expected_entry in zip(actual.pop("entries"), expected.pop("entries"), strict=True):
        assert expected_entry.items() <= actual_entry.items()
        assert expected_entry["question"] in faq.render("html")
    assert {key: actual[key] for key in expected} == expected


def test_json_round_trips_and_keeps_id_after_rewording(write_edited_faq):
    assert qgkit.make_faq(write_edited_faq()) == FAQ
    [entry] = qgkit.make_faq(write_edited_faq(question="Is it sold?", topic="Money")).entries
    assert entry == attrs.evolve(ENTRY, question="Is it sold?", topic="Money")
    assert entry.id == FAQ.entries[0].id


@pytest.mark.parametrize(
    "fields", [{"answer": PASSAGES[1].text, "passage": 1}, {"quotations": [ROW_QUOTATION]}]
)
def test_read_faq_applies_edit_to_answer_or_first_quotation(write_edited_faq, fields):
    [entry] = qgkit.make_faq(write_edited_faq(**fields)).entries
    assert (entry.answer, entry.quotations) == (PASSAGES[1].text, (Quotation(**ROW_QUOTATION),))


def test_read_faq_assigns_new_id_to_edited_duplicate_entry(write_edited_faq):
    def insert_copy(table):
        table["entries"].insert(0, table["entries"][0] | {"question": "A?", "quotations": [ROW_QUOTATION]})

    assert [entry.id for entry in qgkit.make_faq(write_edited_faq(insert_copy)).entries] == [
        "q-a",
        FAQ.entries[0].id,
    ]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"answer": "We sell data."}, r'entries\.0 .*not a quotation.*"We do not sell data\."'),
        ({"answer": "sell data."}, r'splits a sentence.*"We do not sell data\."'),
        ({"answer": " "}, "must be nonempty"),
        ({"passage": 1}, "is in passage 0"),
        ({"passage": -2}, "is in passage 0"),
        ({"passage": 7, "answer": "No."}, "passage index 7"),
        ({"passage": "0"}, r"entries\.0\.passage: expected"),
        ({"anwser": "x"}, "Did you mean 'answer'"),
        ({"answer": "We keep logs.", "quotations": [ROW_QUOTATION]}, "differ from `quotations.0`"),
        ({"quotations": [ROW_QUOTATION, {"passage": 0, "text": "We sell data."}]}, "not a quotation"),
        ({"id": '"]</style>'}, "`id`"),
        ({"id": "policy"}, "reserved"),
    ],
)
def test_invalid_entry_is_rejected(write_edited_faq, fields, message):
    with pytest.raises(QgkitError, match=message):
        qgkit.make_faq(write_edited_faq(**fields))


@pytest.mark.parametrize(
    ("edit_table", "message"),
    [
        (lambda table: table["passages"][0].update(text="We sell data."), "`passages` does not match"),
        (
            lambda table: table["passages"][0]["footnotes"][0].update(text="Yet."),
            "`passages` does not match",
        ),
        (lambda table: table["passages"][0]["links"][0].update(url="javascript:a()"), "must use one of"),
        (lambda table: table["passages"][0]["links"][0].update(url=" data:,http:"), "must use one of"),
        (
            lambda table: table.update(scope=[{"passage": 0, "text": "Everyone."}]),
            r"scope\.0: .*not a quotation",
        ),
        (
            lambda table: table.update(answer_candidates={"A?": [{"passage": 9, "text": "B."}]}),
            "passage index 9",
        ),
    ],
)
def test_invalid_policy_content_is_rejected(write_edited_faq, edit_table, message):
    with pytest.raises(QgkitError, match=message):
        qgkit.make_faq(write_edited_faq(edit_table))


def test_omitted_exception_logs_warning(write_edited_faq, cli):
    result = cli("faq", write_edited_faq(answer="We keep logs."))
    assert result.exit_code == 0
    assert 'omits a lead-in or an exception: "However, some go."' in result.stderr


def test_json_syntax_error_reports_line(tmp_path):
    (path := tmp_path / "faq.json").write_text('{\n"entries": [],\n“passages”: []}')
    with pytest.raises(QgkitError, match="line 3"):
        qgkit.make_faq(path)


@pytest.mark.parametrize("format", ["html", "md", "json", "squad"])
def test_save_replaces_generated_file_but_not_edited_file(tmp_path, format):
    path, generated_faq = tmp_path / "faq", attrs.evolve(FAQ, title="First")
    generated_faq.mark_unedited()
    FAQ.save(tmp_path / "expected", format)
    generated_faq.save(path, format)
    FAQ.save(path, format)
    assert path.read_text() == (tmp_path / "expected").read_text()

    generated_faq.save(path, format, overwrite=True)
    path.write_text(edited_text := path.read_text().replace("Do you sell", "Will you sell"))
    with pytest.raises(QgkitError, match="--overwrite"):
        generated_faq.save(path, format)
    assert path.read_text() == edited_text


def test_save_protects_json_that_was_edited_in_python(tmp_path):
    path, generated_faq = tmp_path / "faq.json", attrs.evolve(FAQ)
    generated_faq.mark_unedited()
    generated_faq.save(path)
    first_copy, second_copy = qgkit.make_faq(path), qgkit.make_faq(path)
    attrs.evolve(first_copy, title="Reviewed").save(path)
    for outdated_faq in (generated_faq, second_copy):
        with pytest.raises(QgkitError, match="was edited"):
            outdated_faq.save(path)
    with pytest.raises(QgkitError, match="was edited"):
        qgkit.make_faq(path).save(path, "html")
    assert qgkit.make_faq(path).title == "Reviewed"


@pytest.mark.parametrize("extra_arguments", [[], ["--format", "html"]])
def test_faq_command_refuses_to_replace_released_json(tmp_path, cli, sample_policy, extra_arguments):
    path = shutil.copy(RELEASED_FAQ, tmp_path)
    result = cli("faq", sample_policy, "--out", path, *extra_arguments)
    assert (result.exit_code, Path(path).read_text()) == (2, RELEASED_FAQ.read_text())
    assert "--overwrite" in result.stderr


def test_faq_command_writes_every_output_and_honors_overwrite(tmp_path, cli):
    (tmp_path / "faq.md").write_text("My notes")
    result = cli(
        "faq", RELEASED_FAQ, "--out", tmp_path / "faq.html", "--out", tmp_path / "faq.md", "--overwrite"
    )
    assert result.exit_code == 0
    assert ["ever sold" in path.read_text() for path in tmp_path.iterdir()] == [True, True]
