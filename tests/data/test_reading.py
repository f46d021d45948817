import csv
import json
import subprocess
import sys
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qgkit.data import tables
from qgkit.data.passages import Passage, Prediction, Question, Reference
from qgkit.data.reading import read_passages, stream_passages
from qgkit.data.rows import ColumnNames, ParallelFiles
from qgkit.errors import QgkitError

KEEP, CAFE = "We keep logs, briefly.", "Café sales; none."
EXPECTED = [Passage(KEEP, (Reference("How long?"), Reference("NA"))), Passage(CAFE, (Reference("Sold?"),))]
ROWS = [(KEEP, "How long?"), (CAFE, "Sold?"), (KEEP, "NA")]
BODY = f'"{KEEP}",How long?\n{CAFE},Sold?\n"{KEEP}",NA\n'
CSV = "passage,question\n" + BODY
JSONL = "".join(json.dumps({"passage": passage, "question": question}) + "\n" for passage, question in ROWS)


@pytest.fixture
def write_file(tmp_path):
    def write_content(name, text, encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write_content


EQUIVALENT_FILES = {
    "no answers.csv": CSV,
    "windows.CSV": "\ufeff" + CSV.replace("\n", "\r\n"),
    "old mac.csv": CSV.replace("\n", "\r"),
    "semicolons.csv": f'sep=;\npassage;question\n{KEEP};How long?\n"{CAFE}";Sold?\n{KEEP};NA',
    "headers.csv": " Context ,QUESTION\n" + BODY,
    "title.csv": "Question\nExported today, by me\n,\n" + CSV,
    "empty rows.csv": CSV.replace("\n", "\n\n,\n"),
    "spaced.csv": f'question, passage\nHow long?, "{KEEP}"\nSold?, {CAFE}\nNA, "{KEEP}"\n',
    "trailing separators.csv": "passage,question\n" + BODY.replace("\n", ",,\n"),
    "joined.csv": CSV.replace("Sold?\n", "Sold?\n\ufeffpassage,question\n"),
    "plain.tsv": "passage\tquestion\n" + "".join(f"{passage}\t{question}\n" for passage, question in ROWS),
    "commas.tsv": CSV,
    "plain.jsonl": JSONL,
    "windows.jsonl": "\ufeff" + JSONL.replace("\n", "\r\n\r\n").replace('"passage"', '"Context"'),
    "records.json": f"[{','.join(JSONL.splitlines())}]",
    "no-break spaces.csv": CSV.replace("How long", " How\xa0long"),
}


@pytest.mark.parametrize("name", EQUIVALENT_FILES)
def test_equivalent_files_parse_identically(write_file, name):
    assert read_passages(write_file(name, EQUIVALENT_FILES[name])) == EXPECTED


INVALID_INPUTS = {
    "misspelt.csv": ("passage,qestion\na,b\n", "no column is named 'question'.*Did you mean 'qestion'"),
    "headless.csv": (BODY, "no column is named 'passage'.*header row"),
    "twice.csv": ("passage,question,Question\na,b,c\n", "line 1: two columns"),
    "unquoted.csv": (f"passage,question\n\n{KEEP},Why?\n", "line 3: 3 cells, but the header has 2"),
    "unclosed.csv": ('passage,question\na,b\n"c,d\ne,f\n', "line 3: a quotation mark is not closed"),
    "unclosed.tsv": ('passage\tquestion\n"c\td\ne\tf\n', "line 2: a quotation mark is not closed"),
    "empty.csv": ("", "the file is empty"),
    "broken.jsonl": (JSONL + "{'passage'", "line 4, column 2: not valid JSON"),
    "lines.json": (JSONL, r"line 2.*\.jsonl file one object per line"),
    "key.jsonl": ('{"pasage": "a"}', "line 1: there is no 'passage'. Did you mean 'pasage'"),
    "no questions.jsonl": ('{"passage": "a"}', "1 row.s. with no question"),
    "list.jsonl": ('{"passage": ["a"], "question": "b"}', "line 1: the passage must be text"),
    "types.jsonl": ('{"passage": "a", "question": "b", "types": ["c", "d"]}', "1 question.s. but 2 types"),
    "surrogate.jsonl": (r'{"passage": "\ud83d", "question": "b"}', "unpaired"),
    "deep.json": ("[" * 200_000, "nested too deeply"),
    "squad.json": ('{"data": [{"paragraphs": [{"qas": []}]}]}', "document 1, paragraph 1: there is no"),
    "sheet.xlsx": ("PK", "Save a spreadsheet as CSV"),
    "half.txt": ("a", "line-parallel"),
}


@pytest.mark.parametrize("name", INVALID_INPUTS)
def test_invalid_file_error_names_file_and_cause(write_file, name):
    text, message = INVALID_INPUTS[name]
    with pytest.raises(QgkitError, match=f"{name}.*{message}"):
        read_passages(write_file(name, text))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_windows_encodings_match_utf8(write_file, encoding):
    assert read_passages(write_file("data.csv", CSV, encoding)) == read_passages(
        write_file("expected.csv", CSV)
    )


def test_oversized_cell_is_rejected(write_file):
    with pytest.raises(QgkitError, match="line 2: a cell is over"):
        read_passages(
            write_file("data.csv", f"passage,question\n{'a' * (tables.MAX_CELL_CHARACTERS + 1)},b\n")
        )


def test_unquoted_tsv_preserves_quotation_marks(write_file):
    path = write_file("data.tsv", 'passage\tquestion\n"Data" means "facts".\tWhat?\nWe keep it.\tHow long?\n')
    assert [passage.text for passage in read_passages(path)] == ['"Data" means "facts".', "We keep it."]


@given(
    st.lists(st.text('ab,;\t|" \né\u2028').map("x{}".format), min_size=1, unique=True),
    st.sampled_from(",;\t"),
)
def test_csv_writer_output_round_trips(tmp_path_factory, texts, separator):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([("question", "passage"), *(("Q", t) for t in texts)])
    assert [passage.text for passage in read_passages(path)] == texts


KEYS = st.sampled_from(
    ["data", "paragraphs", "qas", "context", "question", "references", "type", "answers", "text", "title"]
)
SCALARS = st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=3)


@given(st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner)))
def test_arbitrary_json_returns_passages_or_raises_qgkit_error(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "any.json"
    path.write_text(json.dumps(content))
    try:
        assert all(passage.text.strip() for passage in read_passages(path, questions_required=False))
    except QgkitError as error:
        assert "any.json" in str(error)


def test_skipped_rows_are_counted(write_file, captured_log):
    assert read_passages(write_file("data.csv", CSV + "Alone,\nShort\n,Orphan?\n")) == EXPECTED
    assert "skipped 2 row(s) with no question and 1 row(s) with no passage; kept 3" in captured_log.text


def test_column_overrides_replace_default_names(write_file):
    path = write_file("data.csv", "Body Text,question,Asked,site,topic\nA,unused,B?,example,C\n")
    columns = ColumnNames("body_text", "asked", "site", "topic")
    assert read_passages(path, columns) == [Passage("A", (Reference("B?", "C"),), "example")]
    with pytest.raises(QgkitError, match="Did you mean 'Asked'"):
        read_passages(path, ColumnNames("body_text", "askd"))


def test_squad_reader_keeps_metadata_and_skips_impossible_questions(write_file):
    questions = [
        {"question": "What?", "type": "T", "answers": [{"text": "logs", "answer_start": 8}]},
        {"question": "Who?", "answers": [], "is_impossible": True},
    ]
    content = {"data": [{"title": "Site", "paragraphs": [{"context": f" {KEEP}\n", "qas": questions}]}]}
    assert read_passages(write_file("data.json", json.dumps(content))) == [
        Passage(f" {KEEP}\n", (Reference("What?", "T", ("logs",)),), "Site")
    ]


def test_predictions_file_reads_as_references(write_file):
    passage = Passage(KEEP, (Reference("A?", "a"), Reference("B?")))
    line = json.dumps(Prediction(passage, (Question("Generated?", 0.5),)).to_json())
    assert read_passages(write_file("predictions.jsonl", line)) == [passage]


def test_parallel_files_require_equal_line_counts(write_file):
    passages = write_file("src.txt", f"{KEEP}\r\n{CAFE}\r\n{KEEP}\r\n\r\n")
    assert read_passages(ParallelFiles(passages, write_file("tgt.txt", "How long?\nSold?\nNA"))) == EXPECTED
    with pytest.raises(QgkitError, match=r"src.txt has 4 lines, but .*tgt.txt has 2"):
        read_passages(ParallelFiles(passages, write_file("tgt.txt", "How long?\nSold?\n")))


def test_stream_passages_merges_non_adjacent_rows(write_file):
    path = write_file("data.csv", "passage,question,type,answer\nB,,,\nA,,,\nB,1,T,yes\nC,2,,\nB,3,,\n")
    expected = [
        Passage("B", (Reference("1", "T", ("yes",)), Reference("3"))),
        Passage("A"),
        Passage("C", (Reference("2"),)),
    ]
    assert list(stream_passages(path)) == expected


def test_stream_passages_uses_constant_memory(write_file):
    def measure_peak_memory(count):
        path = write_file("many.txt", "".join(f"Passage number {number}.\n" for number in range(count)))
        tracemalloc.start()
        assert sum(1 for _ in stream_passages(path)) == count
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak_bytes

    assert measure_peak_memory(30_000) < 2 * measure_peak_memory(10_000)


@pytest.mark.parametrize("stdin_text", [f"\ufeff{KEEP}\r\n\r\n{CAFE}\r\n", "\n" + JSONL])
def test_stdin_accepts_text_or_json_lines(stdin_text):
    script = (
        "import json; from qgkit.data.reading import stream_passages; from qgkit.files import STDIN;"
        "print(json.dumps([passage.text for passage in stream_passages(STDIN)]))"
    )
    process = subprocess.run(
        [sys.executable, "-c", script], input=stdin_text.encode(), capture_output=True, check=True
    )
    assert json.loads(process.stdout) == [KEEP, CAFE]


def test_policyqa_counts_match_publication(shared_data):
    passages = read_passages(shared_data / "policyqa" / "test.json")
    assert len(passages) == 497
    assert sum(len(passage.references) for passage in passages) == 4152
    assert len({passage.document for passage in passages}) == 20


SEVERAL_QUESTIONS = {
    "numbered.csv": "passage,question,question 2,Question_3\nP,How long?,,Why?\n",
    "all numbered.csv": "passage,question 10,question 9\nP,Why?,How long?\n",
    "first empty.csv": "passage,question,question.1,question.2\nP,,How long?,Why?\n",
    "python list.csv": "passage,question\nP,\"['How long?', 'Why?']\"\n",
    "numpy array.csv": "passage,question\nP,\"['How long?'\n 'Why?']\"\n",
    "json list.tsv": 'passage\tquestion\nP\t["How long?", "Why?"]\n',
    "lines.csv": 'passage,question\nP,"How\nlong?\r\n\r\nWhy?"\n',
    "delimited.csv": "passage,question\nP,How long? | Why?\n",
    "numbered.jsonl": '{"passage": "P", "question": "How long?", "question2": "Why?"}',
}


@pytest.mark.parametrize("name", SEVERAL_QUESTIONS)
def test_every_question_of_a_row_is_read(write_file, captured_log, name):
    expected = [Passage("P", (Reference("How long?"), Reference("Why?")))]
    assert read_passages(write_file(name, SEVERAL_QUESTIONS[name])) == expected
    assert captured_log.text == ""


@pytest.mark.parametrize(
    "content",
    [
        "passage,question,type,question 2,type 2\nP,A?,a,B?,b\n",
        "passage,question,type\nP,\"['A?', 'B?']\",\"['a', 'b']\"\n",
    ],
)
def test_types_are_paired_with_their_questions(write_file, content):
    [passage] = read_passages(write_file("data.csv", content))
    assert passage.references == (Reference("A?", "a"), Reference("B?", "b"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("passage,question id,question,second question\nP,1,A?,B?\n", "'second question' is not read"),
        ('passage,question\nP,"How long\nWhy"\n', "line 2: lines were joined"),
    ],
)
def test_ambiguous_questions_produce_one_warning(write_file, captured_log, content, message):
    read_passages(write_file("data.csv", content))
    [warning] = captured_log.messages
    assert message in warning
