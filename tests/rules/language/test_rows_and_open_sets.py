import attrs
import pytest

import qgkit
from qgkit.errors import QgkitError
from qgkit.hookspecs import Spec
from qgkit.registry import Registration, get_registry
from qgkit.rules.constrained_decoding.token_mask import TokenMask
from qgkit.rules.tokens import TokenTable


@pytest.mark.parametrize(
    ("formula", "question", "fields", "expected"),
    [
        ('question has inflections("throw")', "Who threw it?", {}, True),
        ('question has inflections("gave up")', "Who gives up?", {}, True),
        ('question has inflections("third party")', "Which third parties?", {}, True),
        ('question has inflections("hi")', "Is it his?", {}, False),
        ("question has inflections(passage) & number", "Is it 12?", {"passage": "12 kings"}, True),
        ("not question has ngrams(passage, 3)", "Why the king wept?", {"passage": "The king wept."}, False),
        ("question has row.x", "Is Paris big?", {"x": "Paris, France"}, False),
        ("question has items(row.x)", "Is Paris big?", {"x": "Paris, France"}, True),
        ("question has ngrams(row.x, 1) - passage", "Is it blue?", {"x": "a blue hat"}, True),
        ("question has all row.x", "Is 1,000 a lot?", {"x": "1,000; lot, a"}, True),
        ("question has all row.x", "Is 1,000 a lot?", {"x": ["1,000", "few"]}, False),
        ("question has all passage & row.x", "A lot?", {"x": "lot, few", "passage": "a lot"}, True),
        ('row.x = "Action"', "", {"x": "action."}, True),
        ('row.x = "action"', "", {"x": "action verb"}, False),
        ('row.x != ""', "", {"x": " "}, False),
        ('row."ex-or-im" not in {"explicit"} and row.x = 3', "", {"ex-or-im": "implicit", "x": 3}, True),
        ("question has ORG", "Is it Initech?", {}, True),
        ("word(1) in ORG", "is it Initech?", {}, False),
        ("exists i, j: 1 < i < j <= length", "a b c", {}, True),
    ],
)
def test_formula_value_survives_serialization(formula, question, fields, expected, parse_rules):
    rules = parse_rules(f"rule r: {formula}")
    for version in (rules, parse_rules(rules.to_source())):
        assert version.check(question, {"passage": "", **fields}) == {"r": expected}


def test_new_keywords_remain_valid_names(parse_rules):
    rules = parse_rules("""
        set all = "a" set number = "b" set pattern = "c" set row = "d"
        rule predicate: question has all and question has number | pattern | row
        rule ends: exists up: word(up) in all
        rule all: question has all rule items: length = 2""")
    assert all(rules.check("a b").values())


def test_missing_field_is_an_error(parse_rules):
    rules = parse_rules("hard rule leak: not question has row.answer rule soft: row.skill has number")
    assert (rules.field_names, rules.hard.field_names) == ({"answer", "skill"}, {"answer"})
    with pytest.raises(QgkitError, match=r"'leak' needs the field 'answer'.*Did you mean 'answers'"):
        rules.hard.check("a", {"passage": "b", "answers": "c"})


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ('answer has "x"', "`row.answer has ...`"),
        ('type = "x"', '`row.type = "x"`'),
        ('length > 1 and skill == "x"', '`row.skill = "x"`'),
        ('question has row["answer"]', "`row.answer`"),
        ("not question has answer", "`row.answer`"),
        ('question contains "x"', "`question has ...`"),
        ('question ends with "x"', "`word(last) ends ...`"),
        ('word(last) ends with "x"', "`word(last) ends ...`"),
        ("question has all of row.x", "`question has all ...`"),
        ("question has any row.x", "any one member"),
        ("question has all passage", "can be listed"),
        ("length between 5 and 20", "`5 <= length <= 20`"),
        ("count(i: i = 1) > count(i: i = 2)", "up to 20"),
        ("2 * count(i: i = 1) > count(i: i = 2)", "factor on the right"),
        ("question has ngrams(passage)", "ngrams(passage, 4)"),
        ('question has inflection("x")', "'inflections'"),
        (r'question has pattern("\d+\.\d+")', r'pattern("\d+ \. \d+")'),
        ('question has pattern("^a$")', "unsupported syntax"),
        ('question has pattern("(a")', "not a regular expression"),
        ('predicate("missing")', "no predicate named 'missing'"),
    ],
)
def test_near_miss_shows_the_correct_form(formula, expected):
    with pytest.raises(QgkitError) as error:
        qgkit.Rules.parse(f"rule r: {formula}")
    assert expected in str(error.value)


@attrs.frozen
class LongerOptions:
    margin: int = 0


class LongerThanAnswer:
    field_names = ("answer",)

    def __init__(self, options):
        self.margin, self.call_count = options.margin, 0

    def evaluate(self, questions, rows):
        self.call_count += 1
        return [
            len(text) > len(row.fields["answer"]) + self.margin
            for text, row in zip(questions, rows, strict=True)
        ]


def test_predicate_is_called_once_for_a_batch_and_left_to_the_checker(parse_rules, monkeypatch):
    spec = Spec("longer", "Compares lengths", "unused:unused", LongerOptions)
    monkeypatch.setattr(Spec, "load", lambda _: LongerThanAnswer)
    monkeypatch.setitem(
        get_registry()._registrations_by_name,
        ("predicate", "longer"),
        [Registration("predicate", spec, "test")],
    )
    rules = parse_rules(
        parse_rules('hard rule r: predicate("longer", margin = 2) and length = 1').to_source()
    )
    rules.validate()
    rows = [{"passage": "", "answer": "ab"}] * 3
    assert rules.check_batch(["abcde", "abcd", "abc de"], rows) == [{"r": True}, {"r": False}, {"r": False}]
    assert rules.sets.get_predicate(rules.rules[0].formula.parts[0]).call_count == 1
    mask = TokenMask(rules, TokenTable([b"", b" a"], 0))
    assert rules.field_names == {"answer"} and mask.unenforced == ["r"] and mask.needs_check
    assert "requires 2 tokens" in mask.find_failure_reasons(rows, 1)[0]
