import json
from collections import Counter

import pytest

from qgkit.data.near_duplicates import count_leaked_passages
from qgkit.data.options import DataOptions
from qgkit.data.splits import load_splits
from qgkit.errors import QgkitError
from qgkit.options import structure_options, unstructure_options


def make_rows(count, document=lambda number: f"policy {number // 5}", prefix="Passage"):
    return [
        {"passage": f"{prefix} {number:03}", "question": question, "document": document(number)}
        for number in range(count)
        for question in ("What?", "Why?")
    ]


@pytest.fixture
def load_table(tmp_path):
    def load_table(**table):
        for part, value in table.items():
            if isinstance(value, list):
                (tmp_path / f"{part}.json").write_text(json.dumps(value))
                table[part] = f"{part}.json"
        return load_splits(structure_options(DataOptions, table, "data", tmp_path))

    return load_table


def list_splits(splits):
    return splits.train, splits.valid, splits.test


def count_overlap(splits):
    return count_leaked_passages(splits.test, splits.train)


def get_texts(passages):
    return [passage.text for passage in passages]


def test_document_split_holds_out_whole_documents_in_order(load_table):
    splits = load_table(train=make_rows(100))
    assert [len(part) for part in list_splits(splits)] == [80, 10, 10]
    assert [len({passage.document for passage in part}) for part in list_splits(splits)] == [16, 2, 2]
    assert all(get_texts(part) == sorted(get_texts(part)) for part in list_splits(splits))
    assert count_overlap(splits) == 0


def test_explicit_files_are_kept_and_overlap_is_counted(load_table):
    splits = load_table(
        train=make_rows(100), valid=make_rows(3, prefix="Other"), test=make_rows(4, prefix="PASSAGE ")
    )
    assert [len(part) for part in list_splits(splits)] == [100, 3, 4]
    assert count_overlap(splits) == 4


def test_test_split_depends_only_on_split_seed(load_table):
    test = set(get_texts(load_table(train=make_rows(100)).test))
    assert (
        set(get_texts(load_table(train=make_rows(100)[::-1], valid=make_rows(3), max_train_passages=5).test))
        == test
    )
    assert set(get_texts(load_table(train=make_rows(100), split_seed=1).test)) != test


@pytest.mark.parametrize("document", [lambda n: None, lambda n: n % 3, lambda n: min(n, 6)])
def test_missing_few_or_uneven_documents_fall_back_to_passage_split(load_table, document):
    assert [len(part) for part in list_splits(load_table(train=make_rows(100, document)))] == [80, 10, 10]


@pytest.mark.parametrize("split", ["document", "passage"])
def test_case_and_whitespace_duplicates_stay_in_one_split(load_table, split):
    copies = make_rows(100, lambda number: f"copy {number % 20}", prefix="passage ")
    assert count_overlap(load_table(train=make_rows(100) + copies, split=split)) == 0


def test_passage_split_pools_files(load_table):
    splits = load_table(train=make_rows(60), test=make_rows(40, prefix="Other"), split="passage")
    assert [len(part) for part in list_splits(splits)] == [80, 10, 10]
    assert any(text.startswith("Other") for text in get_texts(splits.train))


def test_row_split_keeps_every_row_and_shares_passages(load_table):
    splits = load_table(train=make_rows(100), split="row")
    assigned_rows = [
        [(p.text, reference.text) for p in part for reference in p.references] for part in list_splits(splits)
    ]
    assert [len(part) for part in assigned_rows] == [160, 20, 20]
    assert Counter(row for part in assigned_rows for row in part) == {
        (r["passage"], r["question"]): 1 for r in make_rows(100)
    }
    assert count_overlap(splits) > 10


def test_subsets_are_nested_and_ordered(load_table):
    small, large = (
        get_texts(load_table(train=make_rows(100), max_train_passages=limit).train) for limit in (7, 30)
    )
    assert (len(small), len(large)) == (7, 30)
    assert set(small) < set(large)
    assert large == sorted(large) != get_texts(load_table(train=make_rows(100)).train)[:30]


def test_digest_depends_on_content(load_table):
    changed = make_rows(100)
    changed[0]["question"] = "When?"
    assert (
        load_table(train=make_rows(100)).compute_digest()
        == load_table(train=make_rows(100)).compute_digest()
        != load_table(train=changed).compute_digest()
    )


def test_three_passages_can_be_split(load_table):
    assert [len(part) for part in list_splits(load_table(train=make_rows(3)))] == [1, 1, 1]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({}, "neither `train` nor `name`"),
        ({"name": "policy-qa"}, "data.name.*Did you mean 'policyqa'"),
        ({"name": "sample", "max_test_passages": 0}, "max_test_passages must be at least 1"),
        ({"train": {"passages": "src.txt"}}, "data.train.questions: this key is required"),
        ({"train": "absent.csv"}, "absent.csv: no such file"),
        ({"train": make_rows(2)}, "2 distinct passage.s. are too few"),
        ({"train": make_rows(9), "document_column": "site"}, "data.document_column: no row has a 'site'"),
    ],
)
def test_invalid_data_options_error_names_key(load_table, table, message):
    with pytest.raises(QgkitError, match=message):
        load_table(**table)


def test_data_options_round_trip(tmp_path):
    table = {"train": {"passages": "a.txt", "questions": "b.txt"}, "test": "c.csv"}
    options = structure_options(DataOptions, table, "data", tmp_path)
    assert structure_options(DataOptions, unstructure_options(options)) == options


@pytest.mark.parametrize("split", ["document", "passage"])
def test_near_duplicates_stay_in_one_split(load_table, split):
    rows = [
        {
            "passage": f"{company} stores {topic}{ending}",
            "question": "What?",
            "document": f"{company} {index % 20}",
        }
        for index in range(100)
        for topic in [" ".join(f"term{index}x{position}" for position in range(10))]
        for company, ending in [("Acme", "."), ("Acme", ""), ("Globex", ".")]
    ]
    splits = load_table(train=rows, split=split)
    topics = [{passage.text.split()[2] for passage in passages} for passages in list_splits(splits)]
    assert [len(split_topics) for split_topics in topics] == [80, 10, 10]


def test_templated_passages_split_with_warning(load_table, captured_log):
    template = "We keep each of the records that you send to us for this many days:"
    splits = load_table(train=make_rows(100, prefix=template))
    assert [len(passages) for passages in list_splits(splits)] == [80, 10, 10]
    assert count_overlap(splits) == 10
    assert "near duplicates" in captured_log.text
