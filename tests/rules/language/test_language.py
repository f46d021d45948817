import random
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import qgkit
from qgkit import QgkitError
from qgkit.rules.language.loading import LIBRARY
from qgkit.rules.ruleset import RuleSet
from qgkit.text.words import normalize_phrase, split_words

WORDS = ["my", "data", "base", "a", "?"]
PHRASES = [*WORDS, "my data", "my data base", "a a", "data ?"]
PASSAGES = ["", "We keep My Data, a base?", "Base A sells a a data"]


@pytest.mark.parametrize("seed", range(4))
def test_checker_matches_reference_interpreter_and_source_round_trips(seed, parse_rules, random_formulas):
    formulas, generator = random_formulas(seed, PHRASES, equality=True), random.Random(seed)
    generated = {f"r{n}": formulas.generate_formula(4) for n in range(60)}
    rules = parse_rules("\n".join(f"rule {name}: {text}" for name, (text, _) in generated.items()))
    assert parse_rules(rules.to_source()).rules == rules.rules
    for length in list(range(7)) * 5:
        words, passage = generator.choices(WORDS, k=length), generator.choice(PASSAGES)
        anchors = {"first": 1, "last": length}
        expected = {name: evaluate(words, passage, anchors) for name, (_, evaluate) in generated.items()}
        assert rules.check(" ".join(words), passage) == expected


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("not A and B or C", "((not A) and B) or C"),
        ("A or B -> C -> A", "(A or B) -> (C -> A)"),
        ("A <-> B -> C <-> A", "(A <-> (B -> C)) <-> A"),
        ("A and not exists i: B or C <-> A", "A and not (exists i: ((B or C) <-> A))"),
        ('question has "a" | "b" & "c" - "d" and A', '(question has ("a" | ("b" & ("c" - "d")))) and A'),
        ('word(2) = "a"', 'word(first + 1) in {"a",}'),
        ("question has {“User’s”, „b“}", """question has {"user ' s", "B"}"""),
    ],
)
def test_parse_applies_precedence_and_desugars_shorthand(source, expected, parse_rules):
    def parse_template(text):
        for number, letter in enumerate("ABC"):
            text = text.replace(f" {letter} ", f" length = {number} ").replace(
                f"({letter} ", f"(length = {number} "
            )
            text = text.replace(f" {letter})", f" length = {number})")
        return parse_rules(f"rule r:{text}").rules

    assert parse_template(f" {source} ") == parse_template(f" {expected} ")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Third-Party third‐party", ["third", "party"] * 2),
        ("User’s data?", ["user", "'", "s", "data", "?"]),
        ("ＤＡ\u200bTA ﬁle Straße", ["data", "file", "strasse"]),
        ("café cafe\u0301", ["cafe\u0301"] * 2),
        ("Acme™\ufe0f children¹ noteᵃ CO₂", ["acme", "tm", "children", "1", "note", "a", "co2"]),
        ("Acme的数据 ｶード", ["acme", "的", "数", "据", "カ", "ー", "ド"]),
        ("donʼt don´t", ["don", "'", "t"] * 2),
    ],
)
def test_split_words_normalizes_and_segments(text, words):
    assert split_words(text) == words


@settings(deadline=None, derandomize=True)
@given(st.lists(st.text().filter(split_words), min_size=1, max_size=12))
def test_to_source_round_trips_arbitrary_phrases(parse_rules, phrases):
    escaped = (normalize_phrase(phrase).replace("\\", "\\\\").replace('"', '\\"') for phrase in phrases)
    rules = parse_rules("rule r: question has {" + ", ".join(f'"{phrase}"' for phrase in escaped) + "}")
    assert parse_rules(rules.to_source()).rules == rules.rules
    assert rules.check(phrases[0]) == {"r": True}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rule a:\n  forall i word(i) in ORG", r"<rules>:2:12: unexpected 'word'. Expected ',' or ':'"),
        ("rule a: question has ORGS", r":1:22: .*Did you mean 'ORG'"),
        ("rul a: length < 3", r":1:1: .*Did you mean 'rule'"),
        ("rule a: lenght < 3", r":1:9: .*Did you mean 'length'"),
        ("rule a: exist i: i < last", r":1:9: .*Did you mean 'exists'"),
        ("rule a: exists i: word(j) in ORG", r":1:24: the variable 'j' is not in scope"),
        ('rule a: question has "-"', "has no words"),
        ("rule a: question has 'x'", "double quotes"),
        ('rule a: question has "x', "Close the quote"),
        ("rule a: length <", "unexpected end of file"),
        ("rule a: length < 2.5", "expected an integer"),
        ('rule a: word(first) < "x"', "not defined for words"),
        ("rule a: length < 2\nrule a: length < 3", r"<rules>:2: 'a' is already .* <rules>:1"),
        ("set A = B set B = A", "in terms of itself"),
        ('use "entty.rules"', "Did you mean 'entity.rules'"),
        ('set A = file "absent.txt"', r":1:14: .*no such file"),
        ("rule a: " + "not " * 5000 + "length < 3", "nested too deeply"),
        ('rule a: word(0) != "why"', ":1:14: positions start at 1"),
        ("rule a: word(1) = word(00)", "positions start at 1"),
        ("rule a: exists a, b, c, d, e, f, g: a < g", "at most 6 variables"),
        (
            'set A0 = "x" ' + " ".join(f"set A{n + 1} = A{n} | A{n}" for n in range(40)),
            "at most 10,000 parts",
        ),
    ],
    ids=lambda value: value[:30],
)
def test_parse_errors_report_location_and_fix(text, message, parse_rules):
    with pytest.raises(QgkitError, match=message):
        parse_rules(text)


def test_load_accepts_bom_crlf_curly_quotes_and_cyclic_includes(tmp_path, tagger):
    directory = tmp_path / "my rules"
    directory.mkdir()
    (directory / "brands.txt").write_bytes("\ufeffAcme Corp\r\n\r\n  Café \r\n".encode())
    (directory / "sets.rules").write_text('use "main.rules" set ORG = ORG | file "brands.txt"')
    text = "\ufeff# A comment\r\nuse “sets.rules” use “no-stutter.rules”\r\nrule\u00a0r: question has ORG\r\n"
    (directory / "main.rules").write_bytes(text.encode())
    rules = RuleSet.load(
        [directory / "main.rules", Path("no-stutter.rules"), directory / "../my rules/main.rules"], tagger
    )
    assert rules.names == ["no_stutter", "r"]
    for standalone in (rules, RuleSet.parse(rules.to_source(), tagger)):
        assert [standalone.check(q)["r"] for q in ("acme-corp?", "CAFÉ", "data", "acme")] == [
            True,
            True,
            True,
            False,
        ]
    (directory / "main.rules").write_bytes(text.encode("utf-16"))
    assert RuleSet.load([directory / "main.rules"], tagger).rules == rules.rules


def test_reference_weight_and_union_respect_rule_weights(parse_rules):
    rules = parse_rules('rule a: length < 3 hard rule b weight 0.1: question has "x" reward c: length = 9')
    assert rules.hard.names == ["b"] and not parse_rules("")
    one, light, heavy, both = (rules.compute_reference_weight(q, "") for q in ("x", "y", "x y z", "y y y"))
    assert 1 == one > light > heavy > both > 0
    assert rules.replace_weights({"a": 0}).compute_reference_weight("x y z", "") == 1
    assert rules.replace_weights({"a": 1e6}).compute_reference_weight("x y z", "") > 0
    assert (rules + parse_rules("rule a weight 2: length < 3 rule d: length > 0")).names == [
        "a",
        "b",
        "c",
        "d",
    ]
    with pytest.raises(QgkitError, match="already the name"):
        rules + parse_rules("rule a: length < 4")
    with pytest.raises(QgkitError, match="Did you mean 'b'"):
        rules.replace_weights({"bb": 1})


@pytest.mark.parametrize(
    "formula",
    [
        'word(last - 30) = "a"',
        'forall i: word(i) = "a" <-> word(i + 25) = "b"',
        "length <= 900000",
        'count(i: word(i) = "a" and word(i + 400) = "b") = 300',
        " and ".join(f'question has "w{n}"' for n in range(40)),
        " and ".join(f'question has "w{n}" - passage' for n in range(40)),
    ],
    ids=lambda value: value[:30],
)
def test_validate_rejects_oversize_automaton(formula, parse_rules):
    with pytest.raises(QgkitError, match="'big' is too large"):
        parse_rules(f"rule big: {formula}").validate()


@pytest.mark.parametrize(
    "formula",
    ["length <= 10000", 'word(last - 12) = "a"', " and ".join(f'question has "w{n}"' for n in range(13))],
)
def test_automata_within_documented_limit_compile(formula, parse_rules):
    parse_rules(f"rule large: {formula}").validate()


PIECES = st.sampled_from(
    [
        *("rule r :", "hard", "reward w :", "set A =", "use", "weight", "forall i :", "exists j :"),
        *("count ( i :", "word ( i )", "question has", "passage has", "passage", "length", "not", "and"),
        *("or", "->", "<->", "in", "i", "first", "last", "A", "ORG", "file", '"a"', '"a b"', '""', '"\0"'),
        *("1", "0.5", "1e999", "\n", "#"),
        *"(){},|&-+*<=",
    ]
)


@settings(max_examples=400, deadline=None, derandomize=True)
@given(
    st.integers(0, 10**6), st.lists(st.tuples(st.integers(0, 999), PIECES | st.text(max_size=3)), max_size=3)
)
def test_mutated_source_parses_or_raises_qgkit_error(parse_rules, random_formulas, seed, edits):
    pieces = f"hard rule r : {random_formulas(seed, PHRASES, equality=True).generate_formula()[0]}".split(" ")
    for index, piece in edits:
        pieces[index % len(pieces) : index % len(pieces) + index % 2] = [piece]
    try:
        rules = parse_rules(" ".join(pieces))
        rules.validate()
    except QgkitError as error:
        assert str(error).startswith("<rules>:")
    else:
        assert parse_rules(rules.to_source()).check("my data?", "data") == rules.check("my data?", "data")


@pytest.mark.parametrize(
    ("file", "satisfying", "violating"),
    [
        ("entity.rules", "Do you use cookies?", "Do you?"),
        ("no-stutter.rules", "Do you your best?", "Do you You share?"),
        ("item-set.rules", "Do you collect information?", "Do you collect it?"),
        ("dissertation.rules", "Do you collect information?", "Do you collect collect information?"),
        ("well-formed.rules", "For how long is it kept?", "Is it kept? Why?"),
        ("well-formed.rules", "Don't you sell my data?", "Don you sell my data?"),
        ("well-formed.rules", "Won’t Yahoo! see it?", "What a delightful tale! Let's dive in. The?"),
        ("well-formed.rules", "Is Acme Inc. in the U.S. or the E.U.?", "Is it so. Tell me more?"),
        ("well-formed.rules", "Is version 2.0 at help.acme.com?", "Do you or don't. Why not?"),
        ("consumer-voice.rules", "Do you sell my data?", "Does the company sell data?"),
        ("grounded.rules", "Does the company tell Google?", "Do you tell facebook?"),
        ("grounded.rules", "Do you keep my IP address?", "Do you keep it for 30 days?"),
    ],
)
def test_library_rules_classify_examples(file, satisfying, violating, get_warnings):
    rules = qgkit.Rules.load(file)
    assert get_warnings() == []
    assert [
        all(rules.check(question, "We use Google.").values()) for question in (satisfying, violating)
    ] == [
        True,
        False,
    ]


def test_grounded_rejects_only_what_the_passage_lacks():
    rules = qgkit.Rules.load("grounded.rules")
    questions = ["Do you share my data with Palantir or John Smith?", "Can I email bob@corp.example?"]

    def is_grounded(question, passage):
        return all(rules.check(question, passage).values())

    assert is_grounded("Can my child use it?", "The king wept.")
    assert not any(is_grounded(question, "The king wept.") for question in questions)
    assert all(
        is_grounded(question, "Ask John Smith of Palantir: bob@corp.example.") for question in questions
    )


def test_library_loads_without_importing_torch_or_numpy():
    files = [path.name for path in LIBRARY.glob("*.rules")]
    script = f"""
import qgkit, sys
qgkit.Rules.load(*{files}).check("a", {{"passage": "", "answer": "1"}})
print({{"torch", "numpy"}} & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
