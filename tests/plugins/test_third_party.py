"""Third-party packages, found through real entry points."""

import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import qgkit
from qgkit.api.conformance import ModelConformance, TaggerConformance
from qgkit.registry import Registry, get_registry

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "plugins" / "example"
# The example and the tutorial of version 0.1, which must keep working unmodified.
RELEASED_PLUGINS = Path(__file__).with_name("released-plugins")
PLUGIN_HEADER = "from qgkit.api import Spec, hookimpl\nQGKIT_API = 1\n"


@pytest.fixture
def install_plugin(tmp_path, monkeypatch):
    names = []

    def write_package(name, source=None):
        names.append(name)
        if source is not None:
            (tmp_path / f"{name}.py").write_text(source)
        metadata_directory = tmp_path / f"{name}-1.0.dist-info"
        metadata_directory.mkdir()
        (metadata_directory / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (metadata_directory / "entry_points.txt").write_text(f"[qgkit]\n{name} = {name}\n")
        monkeypatch.syspath_prepend(tmp_path)
        get_registry.cache_clear()

    yield write_package
    unload_plugins(*names)


def unload_plugins(*packages):
    get_registry.cache_clear()
    for module in [module for module in sys.modules if module.partition(".")[0] in packages]:
        del sys.modules[module]


@pytest.mark.parametrize(
    ("name", "source", "cause"),
    [
        ("crashes", "import absent_module", "No module named 'absent_module'"),
        ("future", "QGKIT_API = 2", "QGKIT_API = 2"),
        ("misspelt", PLUGIN_HEADER + "@hookimpl\ndef qgkit_model(): return []", "unknown hook 'qgkit_model'"),
        ("raises", PLUGIN_HEADER + "@hookimpl\ndef qgkit_models(): raise ValueError('oops')", "oops"),
        ("confused", PLUGIN_HEADER + "@hookimpl\ndef qgkit_models(): return ['gru']", "Spec"),
    ],
)
def test_registry_reports_broken_plugin_and_loads_others(install_plugin, name, source, cause):
    install_plugin(name, source)
    registry = Registry()
    [problem] = registry.problems
    assert name in problem and cause in problem
    assert registry.get_spec("model", "gru").name == "gru"
    with pytest.raises(qgkit.QgkitError, match=cause):
        registry.get_spec("model", "third-party")


def test_duplicate_plugin_name_error_lists_both_packages(install_plugin):
    install_plugin(
        "rival", PLUGIN_HEADER + "@hookimpl\ndef qgkit_models(): return [Spec('gru', '', 'rival:Gru')]"
    )
    with pytest.raises(qgkit.QgkitError, match="qgkit and rival each provide a model named 'gru'"):
        Registry().get_spec("model", "gru")
    assert Registry().get_spec("model", "t5").name == "t5"


def test_spec_load_error_names_plugin_and_missing_module(install_plugin):
    install_plugin(
        "lazy",
        PLUGIN_HEADER + "@hookimpl\ndef qgkit_models(): return [Spec('lazy', '', 'absent_module:Model')]",
    )
    with pytest.raises(qgkit.QgkitError, match=r"'lazy'.*absent_module"):
        Registry().get_spec("model", "lazy").load()


@pytest.fixture(scope="module")
def example_site(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", site, EXAMPLE], check=True)
    return site


@pytest.fixture
def current_example(example_site, monkeypatch):
    monkeypatch.syspath_prepend(example_site)
    get_registry.cache_clear()
    yield
    unload_plugins("qgkit_example")


@pytest.fixture
def released_plugins(install_plugin, monkeypatch):
    monkeypatch.syspath_prepend(RELEASED_PLUGINS)
    install_plugin("qgkit_example")
    install_plugin("qgkit_tiny")


@pytest.fixture(params=["current_example", "released_plugins"])
def example_plugin(request):
    request.getfixturevalue(request.param)


EXAMPLE_SUITES = runpy.run_path(str(EXAMPLE / "tests" / "test_example.py"))


@pytest.mark.usefixtures("example_plugin")
class TestExampleModel(EXAMPLE_SUITES["TestModel"]):
    pass


@pytest.mark.usefixtures("example_plugin")
class TestExampleTagger(EXAMPLE_SUITES["TestTagger"]):
    pass


@pytest.mark.usefixtures("example_plugin")
class TestExampleMetric(EXAMPLE_SUITES["TestMetric"]):
    pass


@pytest.mark.usefixtures("released_plugins")
class TestReleasedTutorialModel(ModelConformance):
    name = "tiny"


@pytest.mark.usefixtures("released_plugins")
class TestReleasedTaggerWithoutExample(TaggerConformance):
    name = "example"


@pytest.fixture
def manual_models(install_plugin):
    """Install the `py` code blocks of docs/plugins.md as a plugin."""
    blocks = re.findall(r"```py\n(.*?)```", (ROOT / "docs" / "plugins.md").read_text(), re.DOTALL)
    specs = """[
        Spec("copy", "", "manual_models:PointerGenerator", CopyOptions),
        Spec("subword", "", "manual_models:SubwordModel", SubwordOptions),
    ]"""
    hook = f"@hookimpl\ndef qgkit_models(): return {specs}"
    install_plugin("manual_models", "\n".join([PLUGIN_HEADER, *blocks, hook]))


@pytest.mark.usefixtures("manual_models")
class TestManualCopyModel(ModelConformance):
    name = "copy"


@pytest.mark.hub
@pytest.mark.usefixtures("manual_models")
class TestManualSubwordModel(ModelConformance):
    name = "subword"

    @pytest.fixture(autouse=True)
    def set_checkpoint(self, tiny_checkpoint):
        self.options = {"checkpoint": tiny_checkpoint("google-t5/t5-small")}


def test_manual_copy_model_copies_unseen_words(manual_models, tmp_path):
    rows = [
        {
            "passage": f"We share data with vendor{index} every day.",
            "question": f"What does vendor{index} receive?",
        }
        for index in range(60)
    ]
    (tmp_path / "train.jsonl").write_text("\n".join(map(json.dumps, rows[:50])))
    (tmp_path / "valid.jsonl").write_text("\n".join(map(json.dumps, rows[50:55])))
    (tmp_path / "test.jsonl").write_text("\n".join(map(json.dumps, rows[55:])))
    (tmp_path / "experiment.toml").write_text(
        """data = {train = "train.jsonl", valid = "valid.jsonl", test = "test.jsonl"}
        model = {name = "copy", size = 16}
        train = {epochs = 8, batch_size = 8, learning_rate = 0.03, precision = "fp32"}
        evaluate = {metrics = ["bleu"]}"""
    )
    run = qgkit.run(tmp_path / "experiment.toml", tmp_path / "run")
    [prediction] = run.generate(["We share data with Zendesk every day."])
    assert prediction.questions[0].text == "What does Zendesk receive?"


def test_example_plugin_supports_rules_all_strategies_and_report(example_plugin, cli, experiment, tmp_path):
    listing = json.loads(cli("plugins", "--json").stdout)
    [model] = [model for model in listing["models"] if model["name"] == "example"]
    assert (model["package"].replace("_", "-"), model["options"]["size"]) == ("qgkit-example", 128)

    (tmp_path / "a.rules").write_text("hard rule period: question has PERIOD")
    path = experiment(
        """[tagger]
        name = "example"
        [rules]
        files = ["a.rules"]
        [evaluate]
        metrics = ["example"]
        [sweep]
        "decode.strategy" = ["greedy", "beam", "sample", "mbr"]"""
    )
    for run in qgkit.run(path, tmp_path / "runs", {"model.name": "example"}).values():
        assert all("how long" in prediction.questions[0].text.lower() for prediction in run.predictions)
        assert run.metrics["test"]["row"]["jaccard"] > 0
        assert "jaccard" in (run.path / "report.html").read_text()
