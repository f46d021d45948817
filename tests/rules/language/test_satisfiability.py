import itertools
import re

import pytest

from qgkit import QgkitError

NO_REPEAT = "forall i: word(i) != word(i + 1)"
ALL_DISTINCT = "forall i, j: i < j -> word(i) != word(j)"
BANS = [f'not question has "brand{index}"' for index in range(800)]
REQUIREMENTS = [f'question has "topic{index}"' for index in range(100)]
CONDITIONALS = [f'passage has "topic{index}" -> question has "topic{index}"' for index in range(100)]


@pytest.fixture
def find_conflict_indices(parse_rules):
    """A function that validates formulas as hard rules, and returns the indices that the error names."""

    def validate_formulas(formulas):
        rules = parse_rules("\n".join(f"hard rule r{index}: {text}" for index, text in enumerate(formulas)))
        try:
            rules.validate()
        except QgkitError as error:
            assert re.search("contradict each other|no question can satisfy", str(error))
            return [int(index) for index in re.findall(r"'r(\d+)'", str(error))]
        return []

    return validate_formulas


@pytest.mark.parametrize(
    "formulas",
    [
        ['question has "my data"', 'not question has "data"'],
        ["question has ORG", "not question has ORG"],
        ['forall i: word(i) = "a"', 'not question has "a"'],
        ['passage has "a" -> length > 5', 'not passage has "a" -> length > 6', "length < 4"],
        ["word(1) = word(2)", "word(2) != word(1)"],
        ["word(first) = word(last)", "word(first) != word(last)"],
        ["word(1) = word(2)", "word(2) = word(3)", "word(1) != word(3)"],
        ["word(1) = word(5)", "length < 5"],
        ["word(1) = word(2)", 'word(1) = "a"', 'word(2) != "a"'],
        ["word(1) != word(2)", 'word(1) = "a"', 'word(2) = "a"'],
        ["word(first) = word(last)", 'word(1) in {"do", "is"}', 'word(last) = "?"'],
        ["word(1) = word(2) <-> length > 1", "word(1) != word(2)", "length > 3"],
        [NO_REPEAT, "exists j: word(j - 1) = word(j)"],
        [NO_REPEAT, "word(last) = word(last - 1)"],
        [NO_REPEAT, 'question has "very very"'],
        [NO_REPEAT, "forall i: word(i) = word(first)", "length > 1"],
        ["count(i: word(i) = word(i + 2)) = 2", "count(i: word(i) = word(i + 2)) < 2"],
        [ALL_DISTINCT, "exists i, j: i != j and word(i) = word(j)"],
        [ALL_DISTINCT, 'count(i: word(i) = "a") >= 2'],
        [ALL_DISTINCT, 'forall i: word(i) in {"a", "b"}', "length > 2"],
        ["forall i: word(i) = word(i + 1)"],
        ["forall i, j: word(i) != word(j)"],
    ],
    ids=" & ".join,
)
def test_validate_names_exactly_the_conflicting_rules(formulas, find_conflict_indices):
    unrelated = ["length < 12", 'not question has "zebra"']
    assert find_conflict_indices([*formulas, *unrelated]) == list(range(len(formulas)))


@pytest.mark.parametrize(
    ("others", "conflict"),
    [
        (BANS, ["length < 3", "length > 5"]),
        (BANS, ["word(1) = word(2)", "word(1) != word(2)"]),
        (REQUIREMENTS, ['word(1) = "a"', 'word(1) = "b"']),
        (REQUIREMENTS, ['question has "my data"', 'not question has "data"']),
        (REQUIREMENTS, []),
        (CONDITIONALS, ["length < 3", "length > 5"]),
        ([*CONDITIONALS, NO_REPEAT, "length < 30"], []),
    ],
)
def test_validate_scales_to_many_rules(others, conflict, find_conflict_indices):
    assert find_conflict_indices(others + conflict) == [len(others) + index for index in range(len(conflict))]


@pytest.mark.parametrize("seed", range(3))
def test_validate_never_rejects_rules_that_have_a_witness(seed, random_formulas, find_conflict_indices):
    generator = random_formulas(seed, ["a", "b", "a b", "a a"], equality=True)
    questions = [list(words) for length in range(1, 5) for words in itertools.product("abxy", repeat=length)]
    rejected_count = 0
    for _ in range(40):
        formulas = [generator.generate_formula(2) for _ in range(3)]
        if conflict := find_conflict_indices([text for text, _ in formulas]):
            rejected_count += 1
            for words, passage in itertools.product(questions, ["", "A b"]):
                anchors = {"first": 1, "last": len(words)}
                assert not all(formulas[index][1](words, passage, anchors) for index in conflict)
    assert 0 < rejected_count < 40
