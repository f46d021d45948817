from qgkit.data.reading import read_passages
from qgkit.registry import create_plugin
from qgkit.rules.ruleset import RuleSet


def test_init_writes_starter_files(cli, tmp_path):
    directory = tmp_path / "my project" / "first"
    assert cli("init", directory).exit_code == 0
    assert {path.name for path in directory.iterdir()} == {"experiment.toml", "privacy.rules", "sample.jsonl"}
    assert len(read_passages(directory / "sample.jsonl")) == 364


def test_init_never_overwrites(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "privacy.rules").write_text("# mine")
    assert "Kept privacy.rules" in cli("init").stdout
    assert (tmp_path / "privacy.rules").read_text() == "# mine"
    assert (tmp_path / "experiment.toml").exists()


def test_init_rejects_file_as_directory(cli, tmp_path):
    (tmp_path / "taken").touch()
    result = cli("init", tmp_path / "taken")
    assert (result.exit_code, "taken: cannot create the directory" in result.stderr) == (2, True)


def test_sample_satisfies_starter_rules(cli, tmp_path):
    cli("init", tmp_path)
    rules = RuleSet.load([tmp_path / "privacy.rules"], create_plugin("tagger", "privacy"))
    assert rules.hard.names == ["one_question"]
    rows = [(r.text, p.text) for p in read_passages(tmp_path / "sample.jsonl") for r in p.references]
    verdicts = [rules.check(*row) for row in rows]
    assert all(verdict["one_question"] and verdict["no_stutter"] for verdict in verdicts)
    assert sum(verdict["mentions_entity"] for verdict in verdicts) > 0.95 * len(rows)
