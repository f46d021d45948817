"""No part of a rules file is dropped or ineffective without a message, and stored rules always load."""

import os
from pathlib import Path

import pytest

from qgkit import QgkitError
from qgkit.rules.ruleset import RuleSet


@pytest.fixture
def load_files(tmp_path, tagger):
    """A function that writes {name: text} to files, then loads and validates `main.rules`."""

    def write_and_load(files):
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        rules = RuleSet.load([tmp_path / "main.rules"], tagger)
        rules.validate()
        return rules

    return write_and_load


@pytest.fixture
def load_phrases(load_files):
    def load_members(text):
        rules = load_files({"main.rules": 'rule r: question has file "list.txt"', "list.txt": text})
        return rules.rules[0].formula.body.set.members

    return load_members


@pytest.mark.parametrize(
    "line",
    [
        *("Acme,", "Acme;", "Acme,,,\t", '"Acme"', '"Acme",', "'Acme',", "“Acme”", "* Acme", "• Acme"),
        *("12. Acme", "Acme  # a vendor", '"Acme", # "a vendor"', "# Vendors, by name\n,,\n #\nAcme"),
    ],
)
def test_phrase_file_strips_list_syntax_and_comments(line, load_phrases, get_warnings):
    assert load_phrases(f"{line}\nMeta\n") == {"acme", "meta"}
    assert get_warnings() == []


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("C#", "c #"),
        ('"#ad"', "# ad"),
        ('"however,"', "however ,"),
        ("Acme, Inc.", "acme , inc ."),
        ("Yahoo!", "yahoo !"),
        ("U.S.", "u . s ."),
        ("users'", "users '"),
        ("1,000", "1 , 000"),
        ("f***", "f * * *"),
        *((character, character) for character in ',;"*?'),
    ],
)
def test_phrase_file_keeps_literal_punctuation(line, expected, load_phrases, get_warnings):
    assert load_phrases(line) == {expected}
    assert get_warnings() == []


@pytest.mark.parametrize(
    "line", ["Acme, Meta", "Acme\tORG", "Acme.", '"Acme', "#ad", "Room #5", "// note", "colou?r", "---"]
)
def test_phrase_file_warns_about_ambiguous_line(line, load_phrases, get_warnings):
    load_phrases(f"Meta\n{line}")
    assert "list.txt:2: " in get_warnings()[0]


@pytest.mark.parametrize("line", ['"Acme", "Meta"', '["Acme","Meta"]', "throw*"])
def test_phrase_file_rejects_lists_and_wildcards(line, load_phrases):
    with pytest.raises(QgkitError, match=r"list.txt:2: the phrase"):
        load_phrases(f"Meta\n{line}")


@pytest.mark.parametrize(
    ("phrases", "message"),
    [
        ('{"zebra”, “lion"}', "mixes straight and curly quotes"),
        ('{"zebra“,„lion"}', "mixes straight and curly quotes"),
        ('"zebra” or question has “lion"', "mixes straight and curly quotes"),
        ('"throw*"', "wildcard"),
        ('{"a", "*ing"}', "wildcard"),
        ('"throw.* away"', "wildcard"),
    ],
)
def test_parse_rejects_mixed_quotes_and_wildcards(phrases, message, parse_rules):
    with pytest.raises(QgkitError, match=message):
        parse_rules(f"rule r: question has {phrases}")


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ('word(first - 1) != "a"', "always false"),
        ("length > 2 or word(1) = word(last + 1)", "always false"),
        ('word(last) not in {"a", "third party"}', 'never matches "third party"'),
        ('length > 2 and forall i: i = 0 -> word(i) != "why"', "always false"),
        ('exists i: i > last or word(i) = "a"', "always false"),
        ("length > 2 and length >= 0", "always true"),
        ("length > 2 and count(i: word(i) in ORG) >= 0", "never negative"),
        ('forall i, j: word(i) != "a"', "never uses its variable 'j'"),
        ("exists i: word(i) = word(i)", "with itself"),
        ("not question has {}", "is empty"),
        ('question has "a" | "b" & "c"', "is empty"),
        ('question has {"a", "b"} - "c"', "none of its phrases"),
        ('word(1) != "a" or word(1) != "b"', "every question satisfies"),
        ('passage has "a" -> length < 5 or length > 3', "every question satisfies"),
        ("length < 3 and length > 5", "no question satisfies"),
        ("forall i, j: word(i) != word(j)", "no question satisfies"),
        ('not question has "zebra, lion"', "looks like a list"),
        ('not question has "\\d+"', "looks like a pattern"),
        ('length > 2 set BANNED = "a"', "'BANNED' is never used"),
    ],
)
def test_validate_warns_about_ineffective_part(formula, message, parse_rules, get_warnings):
    parse_rules(f"rule r: {formula}").validate()
    [warning] = get_warnings()
    assert warning.startswith("<rules>:1") and message in warning


@pytest.mark.parametrize(
    "formula",
    [
        'question has {"the “service”", "“a” or “b”", "throw *", "Acme, Inc.", "A*", "$5"}',
        'forall i: i < last and i > 1 -> word(i - 1) != word(i + 1) or word(last - 1) = "my data"',
        'length >= 1 and not question has ORG - "acme" - passage',
        'passage has "a"',
    ],
)
def test_validate_accepts_meaningful_rule_without_warnings(formula, parse_rules, get_warnings):
    parse_rules(f"rule r: {formula}").validate()
    assert get_warnings() == []


INCLUDES = {
    "a.rules": 'set S = "zebra" rule a: not question has S',
    "b.rules": 'set S = "lion" rule b: not question has S',
    "copy.rules": 'set S = "zebra" set UNUSED = "x"',
    "more.rules": 'use "a.rules" set S = S | "lion"',
}


@pytest.mark.parametrize("body", ["rule r: question has S", 'set S = S | "x"'])
def test_load_rejects_reference_to_conflicting_imported_sets(body, load_files):
    with pytest.raises(QgkitError, match=r"'S' has different definitions at .*a.rules:1 and .*b.rules:1"):
        load_files(INCLUDES | {"main.rules": f'use "a.rules" use "b.rules" {body}'})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('use "a.rules" use "b.rules"', {"a": True, "b": False}),
        ('use "a.rules" use "copy.rules" rule r: question has S', {"a": True, "r": False}),
        ('use "more.rules" use "a.rules" rule r: question has S', {"a": True, "r": True}),
        ('use "a.rules" use "more.rules" rule r: question has S', {"a": True, "r": True}),
    ],
)
def test_load_resolves_compatible_imported_sets(text, expected, load_files, get_warnings):
    assert load_files(INCLUDES | {"main.rules": text}).check("lion") == expected
    assert get_warnings() == []


def test_load_warns_about_shadowed_unused_set(load_files, get_warnings):
    load_files(INCLUDES | {"main.rules": 'use "copy.rules" set S = "lion" rule r: question has S'})
    assert "copy.rules:1: the set 'S' is never used" in get_warnings()[0]


def test_comment_ends_at_unicode_line_separator(parse_rules):
    assert parse_rules("# note\u2028rule r: length < 3").names == ["r"]


def test_extend_hard_rules_warns_about_soft_rules(parse_rules, tmp_path, get_warnings):
    (tmp_path / "extra.rules").write_text("hard rule a: length < 9 rule b: length > 2")
    assert parse_rules("").extend_hard_rules(tmp_path / "extra.rules").names == ["a"]
    assert "ignoring 'b'" in get_warnings()[0]


def test_extend_hard_rules_accepts_any_path_like(parse_rules, tmp_path):
    (tmp_path / "extra.rules").write_text("hard rule a: length < 9")
    with os.scandir(tmp_path) as entries:
        assert parse_rules("").extend_hard_rules(next(entries)).names == ["a"]


def test_extend_hard_rules_keeps_both_versions_of_changed_rule(parse_rules):
    rules = parse_rules("hard rule readable_length: length < 9").extend_hard_rules(Path("well-formed.rules"))
    assert rules.check("Is it?").items() >= {"readable_length": True, "readable_length_added": False}.items()


@pytest.mark.parametrize(
    "formula",
    [
        'not question has {"# note", "google ,", "throw *", "zebra ” , “ lion", "\\" meta \\"", "\ufe0f"}',
        'not word(first - 1) in {"why"}',
        "word(first) = word(first + 1) and word(first) != word(first + 1)",
        "not (" * 95 + "length > 3" + " or length > 4)" * 95,
        "not question has {" + ", ".join(f'"{"x" * 2000}{index}"' for index in range(2600)) + "}",
    ],
    ids=["punctuation", "zero index", "contradiction", "depth", "over 5,000,000 characters"],
)
def test_stored_rules_load_without_validation(formula, tmp_path, tagger):
    """Each formula is in the form that `to_source` wrote in the first release."""
    (tmp_path / "rules.rules").write_text(f"hard rule r weight 1.0:\n    {formula}\n")
    assert RuleSet.load([tmp_path / "rules.rules"], tagger).extend_hard_rules([]).names == ["r"]
