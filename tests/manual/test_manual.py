"""The manual stays true: its examples run, and its keys, options and links are the product's."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import attrs
import click
import pytest

from qgkit.cli import main
from qgkit.data.options import DataOptions
from qgkit.decoding.options import DecodeOptions
from qgkit.evaluation.options import EvaluateOptions
from qgkit.experiment.schema import RulesOptions
from qgkit.experiment.sweep import read_experiments
from qgkit.registry import get_registry
from qgkit.training.options import TrainOptions

ROOT = Path(__file__).parents[2]
PAGES = {path: path.read_text() for path in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))}
MANUAL = "\n".join(PAGES.values())


def find_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[ROOT / "docs" / page], re.DOTALL)


def iterate_commands(group=main, prefix="qgkit"):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from iterate_commands(command, f"{prefix} {name}")
        else:
            options = [item for item in command.params if isinstance(item, click.Option)]
            yield f"{prefix} {name}", {flag for option in options for flag in option.opts}


def test_every_key_is_documented():
    tables = [DataOptions, RulesOptions, TrainOptions, DecodeOptions, EvaluateOptions]
    tables += [
        registration.spec.options
        for registration in get_registry().registrations
        if registration.package == "qgkit"
    ]
    keys = {field.name for table in tables for field in attrs.fields(table)}
    assert {key for key in keys if f"`{key}`" not in MANUAL and f"{key} = " not in MANUAL} == set()


@pytest.mark.parametrize(
    ("page", "heading", "table"),
    [
        ("training.md", "## `[train]`", TrainOptions),
        ("training.md", "## `[rules]`", RulesOptions),
        ("generating.md", "## `[decode]`", DecodeOptions),
    ],
)
def test_documented_keys_and_defaults_are_current(page, heading, table):
    section = PAGES[ROOT / "docs" / page].split(heading)[1].split("\n#")[0]
    rows = dict(re.findall(r"^\| `(\w+)` \| `?([^ `]+)", section, re.MULTILINE))
    assert rows.keys() == attrs.fields_dict(table).keys()
    for key, default in attrs.asdict(table()).items():
        if isinstance(default, str | bool):
            assert rows[key] == str(default).lower()
        elif isinstance(default, int | float):
            assert float(rows[key]) == default


@pytest.mark.parametrize(("command", "flags"), list(iterate_commands()))
def test_documented_commands_and_flags_match_cli(command, flags):
    assert command in MANUAL
    assert {flag for flag in flags if flag not in MANUAL} == set()
    for usage in re.findall(rf"{command} ([^`\n#]*)", MANUAL):
        assert set(re.findall(r"--[a-z-]+", usage)) <= flags | {"--help"}


def test_relative_links_resolve():
    for path, text in PAGES.items():
        for target in re.findall(r"\]\((?!http)([^)#]+)", text):
            assert (path.parent / target).exists(), f"{path.name} links to {target}"


@pytest.mark.parametrize("path", sorted((ROOT / "experiments").glob("*.toml")), ids=lambda path: path.name)
def test_shipped_experiments_are_valid(path):
    assert read_experiments(path, {})


def test_experiment_examples_are_valid(tmp_path):
    sizes = []
    for block in find_code_blocks("experiments.md", "toml"):
        (tmp_path / "example.toml").write_text(block)
        sizes.append(len(read_experiments(tmp_path / "example.toml", {})))
    assert sizes == [1, 1, 8]


def test_generating_example_runs(quickstart, tmp_path, monkeypatch, capsys):
    shutil.copytree(quickstart, tmp_path / "runs" / "experiment")
    monkeypatch.chdir(tmp_path)
    exec(*find_code_blocks("generating.md", "python"), {})
    assert re.match(r"0\.\d\d .*\?|1\.00", capsys.readouterr().out)


@pytest.mark.slow
def test_plugin_tutorial_installs_and_trains(tmp_path):
    (tmp_path / "qgkit_tiny").mkdir()
    names = ["pyproject.toml", "qgkit_tiny/__init__.py", "qgkit_tiny/model.py", "test_tiny.py"]
    for name, text in zip(
        names, find_code_blocks("plugins.md", "toml") + find_code_blocks("plugins.md", "python"), strict=True
    ):
        (tmp_path / name).write_text(text)
    install, init, run = find_code_blocks("plugins.md", "sh")[0].splitlines()
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    for line in (
        f"{install} -q --no-deps --no-build-isolation -t site",
        init,
        f"{run} --set train.epochs=1",
        "pytest",
    ):
        subprocess.run([sys.executable, "-m", *shlex.split(line)], cwd=tmp_path, env=environment, check=True)
    assert (tmp_path / "runs" / "experiment" / "report.html").exists()
