import json
import re
from pathlib import Path

import pytest

import qgkit

DOCS = Path(__file__).parents[2] / "docs"
RULES = """
hard rule asks: word(last) = "?" and length >= 3
rule on_topic: passage has "cookies" -> question has {"cookies", "ad tracker"}
rule no_stutter: forall i: word(i) != word(i + 1)
"""


@pytest.fixture
def rules_path(tmp_path):
    (tmp_path / "my.rules").write_text(RULES)
    return tmp_path / "my.rules"


def test_check_reports_rates_and_failing_examples(cli, rules_path):
    data = rules_path.with_name("data.csv")
    data.write_text("passage,question\nWe set cookies.,Do you set cookies?\nWe set cookies.,Why so?\n")
    report = json.loads(cli("rules", "check", rules_path, "--data", data, "--json").stdout)
    assert {name: entry["rate"] for name, entry in report["rules"].items()} == {
        "asks": 1,
        "on_topic": 0.5,
        "no_stutter": 1,
    }
    assert "fails: Why so?" in cli("rules", "check", rules_path, "--data", data).stdout


def test_check_uses_every_data_file_and_nonadjacent_rows(cli, rules_path):
    first, second = rules_path.with_name("first.csv"), rules_path.with_name("second.csv")
    first.write_text("passage,question\nOne.,Is it so?\nTwo.,Is it not?\nOne.,No\n")
    second.write_text("passage,question\nOne.,Nor\n")
    report = json.loads(cli("rules", "check", rules_path, "--data", first, "--data", second, "--json").stdout)
    assert (report["questions"], report["rules"]["asks"]["rate"]) == (4, 0.5)


def test_check_exits_with_status_2_on_syntax_error(cli, rules_path):
    rules_path.write_text("rule a:\n    length <= twenty")
    result = cli("rules", "check", rules_path)
    assert result.exit_code == 2 and "my.rules:2:15: unexpected 'twenty'. Expected a number" in result.stderr


def test_explain_reports_routes_and_valid_examples(cli, rules_path):
    output, rules = cli("rules", "explain", rules_path).stdout, qgkit.Rules.load(rules_path)
    assert re.findall(r"route: +(\w+)", output) == ["mask", "mask", "mask"]
    examples = re.findall(r'(?:passes|fails): +"(.*?)"(?: with the passage "(.*)")?', output)
    names = [name for name in rules.names for _ in range(2)]
    assert [rules.check(*example)[name] for name, example in zip(names, examples, strict=True)] == [
        True,
        False,
    ] * 3


@pytest.mark.hub
@pytest.mark.slow
@pytest.mark.parametrize("page", ["rules.md", "rules-tutorial.md"])
def test_documented_examples_run(page, cli, tmp_path, monkeypatch, tiny_checkpoint):
    """A rules block is saved under the name in its first line. Console output must match."""
    monkeypatch.chdir(tmp_path)
    cli("init", tmp_path)
    Path("brands.txt").write_text("Acme\n")
    blocks, scope = re.findall(r"```(\w+)\n(.*?)```", (DOCS / page).read_text(), re.S), {}
    for language, code in blocks:
        if language == "rules":
            assert qgkit.Rules.parse(code).names
            if name := re.match(r"# (\S+\.rules)", code):
                Path(name[1]).write_text(code)
        elif language == "console":
            command, _, output = code.partition("\n")
            assert cli(*command.split()[2:]).stdout == output
        elif language == "python":
            pattern = r'(?<=from_pretrained\()"(.*?)"'
            exec(re.sub(pattern, lambda match: repr(tiny_checkpoint(match[1])), code), scope)
    assert len(blocks) > 2
