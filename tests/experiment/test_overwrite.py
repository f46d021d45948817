"""What a repeated command resumes, replaces and must never delete."""

import logging
from contextlib import contextmanager

import pytest

import qgkit
from qgkit.experiment import pipeline

TINY = {"model.hidden_size": 8, "data.max_train_passages": 12, "decode.max_tokens": 12}


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("[!.]*") if path.is_file()}


@pytest.fixture
def run_tiny(experiment, tmp_path):
    def run_experiment(overrides=None, toml="", overwrite=False):
        return qgkit.run(experiment(toml), tmp_path / "run", TINY | (overrides or {}), overwrite)

    return run_experiment


@pytest.fixture
def interrupt_at(caplog):
    """Expect a `KeyboardInterrupt`, which is raised when qgkit logs a message that contains `text`."""

    @contextmanager
    def install_handler(text):
        def raise_on_match(record):
            if text in record.getMessage():
                raise KeyboardInterrupt

        logger, handler = logging.getLogger("qgkit"), logging.Handler()
        handler.emit = raise_on_match
        logger.addHandler(handler)
        try:
            with caplog.at_level(logging.INFO, "qgkit"), pytest.raises(KeyboardInterrupt):
                yield
        finally:
            logger.removeHandler(handler)

    return install_handler


def test_interrupted_decode_overwrite_keeps_model(run_tiny, fit_calls, monkeypatch):
    run_tiny()
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr(pipeline, "_predict", None)
        run_tiny({"decode.strategy": "beam"}, overwrite=True)
    assert run_tiny({"decode.strategy": "beam"}, overwrite=True).decode.strategy == "beam"
    assert len(fit_calls) == 1


def test_interrupted_training_overwrite_resumes_from_checkpoint(run_tiny, interrupt_at, tmp_path):
    run_tiny()
    with interrupt_at("Epoch 1"):
        run_tiny({"seed": 1}, overwrite=True)
    with interrupt_at("Resuming"):
        run_tiny({"seed": 1}, overwrite=True)


def test_interrupted_sweep_overwrite_keeps_finished_runs(run_tiny, interrupt_at, fit_calls):
    sweep = "[sweep]\nseed = [0, 1]"
    with interrupt_at("Run 2 of 2"):
        run_tiny(toml=sweep, overwrite=True)
    run_tiny(toml=sweep, overwrite=True)
    assert len(fit_calls) == 2


def test_overwrite_retrains_finished_run_and_keeps_foreign_files(run_tiny, fit_calls):
    directory = run_tiny().path
    foreign_paths = [directory / name for name in ("notes.txt", "logs/job.log", "checkpoints/notes.txt")]
    event_file = directory / "logs" / "events.out.tfevents.1"
    for path in (*foreign_paths, event_file):
        path.parent.mkdir(exist_ok=True)
        path.touch()
    run_tiny(overwrite=True)
    assert len(fit_calls) == 2
    assert all(path.exists() for path in foreign_paths) and not event_file.exists()

    (directory / "model" / "README.md").touch()
    expected = read_files(directory)
    with pytest.raises(qgkit.QgkitError, match=r"README\.md: qgkit did not write"):
        run_tiny({"seed": 1}, overwrite=True)
    assert read_files(directory) == expected


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("manifest", ['{"status": "done"}', '{"format": 1, "identity": {}}', "[]", "text"])
def test_foreign_run_json_is_rejected_and_nothing_is_deleted(run_tiny, tmp_path, manifest, overwrite):
    (tmp_path / "run" / "logs").mkdir(parents=True)
    for name, text in {"run.json": manifest, "logs/trial.log": "1", "experiment.toml": "# notes"}.items():
        (tmp_path / "run" / name).write_text(text)
    expected = read_files(tmp_path / "run")
    with pytest.raises(qgkit.QgkitError, match=r"run\.json"):
        run_tiny(overwrite=overwrite)
    assert read_files(tmp_path / "run") == expected


def test_overwrite_checks_hard_rules_before_replacing_results(run_tiny, tmp_path):
    (tmp_path / "long.rules").write_text("hard rule long: length >= 8")
    toml = "[rules]\nfiles = 'long.rules'"
    expected = read_files(run_tiny(toml=toml).path)
    with pytest.raises(qgkit.QgkitError, match="unsatisfiable for every training passage"):
        run_tiny({"decode.max_tokens": 5}, toml, overwrite=True)
    assert read_files(tmp_path / "run") == expected
