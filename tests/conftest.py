import os
import shutil
from functools import cache
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import settings
lazy import torch
lazy from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

from qgkit.cli import main
lazy from qgkit.api.baselines import TrainingData
lazy from qgkit.api.batch import Sources
lazy from qgkit.api.vocabulary import Source
lazy from qgkit.cuda_graphs import GraphRunner
lazy from qgkit.decoding.constraints import ConstraintCompiler
lazy from qgkit.decoding.decoder import DecodingTask
lazy from qgkit.options import structure_options
lazy from qgkit.registry import create_plugin, get_registry
lazy from qgkit.rules.ruleset import RuleSet

# The largest answer selector would download 3 GB. Subprocesses inherit the variable.
os.environ.setdefault("QGKIT_ANSWER_SELECTOR_SIZE", "medium")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """Real data sets, which are not part of the repository."""
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("needs ../shared/data")
    return directory


@pytest.fixture(scope="session")
def sample_policy():
    return Path(__file__).parents[1] / "docs" / "sample-policy.md"


@pytest.fixture(scope="session")
def cli():
    """Run a qgkit command in this process: `cli("tag", "text").stdout`."""
    return lambda *arguments, **options: CliRunner().invoke(
        main, [str(argument) for argument in arguments], catch_exceptions=False, **options
    )


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def tiny_checkpoint(tmp_path_factory):
    """A directory with a real model's architecture and tokenizer, but small, and with random weights."""

    @cache
    def create_checkpoint(name):
        config = AutoConfig.from_pretrained(name)
        t5 = {"d_kv": 8, "d_ff": 32, "num_layers": 2, "num_decoder_layers": 2, "num_heads": 2}
        bart = {
            f"{side}_{key}": size
            for side in ("encoder", "decoder")
            for key, size in (("layers", 2), ("attention_heads", 2), ("ffn_dim", 32))
        }
        decoder = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4}
        llama = decoder | {
            "num_key_value_heads": 2,
            "head_dim": 4,
            "intermediate_size": 32,
            "dtype": "float32",
        }
        sizes = {"t5": {"d_model": 16} | t5, "bart": {"d_model": 16} | bart, "llama": llama, "gpt2": decoder}
        config.update(sizes[config.model_type])
        auto_class = AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
        torch.manual_seed(0)
        directory = tmp_path_factory.mktemp("checkpoint")
        auto_class.from_config(config).save_pretrained(directory)
        AutoTokenizer.from_pretrained(name).save_pretrained(directory)
        return str(directory)

    return create_checkpoint


@pytest.fixture(scope="session")
def build_model():
    """A registered model, built from a few passages or from `data`, in evaluation mode."""

    def build_registered_model(name, data=None, **options):
        torch.manual_seed(0)
        spec = get_registry().get_spec("model", name)
        return spec.load().build(structure_options(spec.options, options), data or TrainingData(())).eval()

    return build_registered_model


@pytest.fixture(scope="session")
def create_task():
    """Return a function that encodes passages as a `DecodingTask`, on the model's device."""

    def create_decoding_task(model, passages, max_tokens, rules="", is_static=False):
        device, vocabulary = next(model.parameters()).device, model.vocabulary
        sources = [vocabulary.passages.encode(Source(passage)) for passage in passages]
        constraints = None
        if rules:
            rule_set = RuleSet.parse(rules, create_plugin("tagger", "privacy"))
            words = frozenset({*source.words for source in sources if model.copies_words})
            compiler = ConstraintCompiler(rule_set, vocabulary.questions, words)
            constraints = compiler.build_constraints(passages, sources, max_tokens, device)
        encoded = model.start(Sources.collate(sources, vocabulary.passages.pad_id, device))
        graph_runner = GraphRunner() if is_static else None
        if graph_runner and device.type == "cpu":
            graph_runner.capture_graph = lambda function: function
        return DecodingTask(model, encoded, len(passages), max_tokens, constraints, graph_runner)

    return create_decoding_task


SMALL_EXPERIMENT = """
[data]
name = "sample"
max_train_passages = 40
max_valid_passages = 8
max_test_passages = 8

[model]
name = "gru-attention"

[train]
epochs = 2
precision = "fp32"
"""


@pytest.fixture
def experiment(tmp_path):
    """Write an experiment that runs in about a second, with more TOML appended."""

    def write_experiment(extra_toml=""):
        path = tmp_path / "experiment.toml"
        path.write_text(SMALL_EXPERIMENT + extra_toml)
        return path

    return write_experiment


@pytest.fixture(scope="session")
def quickstart(tmp_path_factory, cli):
    """The directory of a run of the quick start, shortened. Tests must not change it."""
    directory = tmp_path_factory.mktemp("quickstart")
    cli("init", directory)
    result = cli("run", directory / "experiment.toml", "--out", directory / "run", "--set", "train.epochs=10")
    assert result.exit_code == 0, result.stderr
    return directory / "run"


@pytest.fixture(scope="module")
def browser():
    sync_api = pytest.importorskip("playwright.sync_api")
    if (executable_path := shutil.which("chromium")) is None:
        pytest.skip("needs chromium on PATH")
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable_path)


@pytest.fixture
def open_page(browser):
    """Return a function that opens a URL in a new browser context. A script error fails the test."""
    contexts, errors = [], []

    def open_url(url, **context_options):
        contexts.append(browser.new_context(**context_options))
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(url)
        return page

    yield open_url
    for context in contexts:
        context.close()
    assert errors == []
