import os
import random
import resource
import signal
import subprocess
import sys
import time
from functools import partial

import pytest
from safetensors import safe_open

import qgkit
from qgkit.training.checkpoints import CheckpointManager

# Small batches, so that there are several checkpoints inside each epoch.
FREQUENT_CHECKPOINTS = "batch_size = 4\ncheckpoint_minutes = 0\n[rules]\nfiles = ['dissertation.rules']\n"
SMALL = {"model.hidden_size": 16, "model.embedding_size": 16, "train.epochs": 4}


@pytest.fixture(autouse=True)
def force_cpu(monkeypatch):
    """Training with rules is exactly repeatable only on a CPU."""
    monkeypatch.setenv("ACCELERATE_USE_CPU", "true")


def read_outputs(directory):
    return (directory / "predictions.jsonl").read_text(), (
        directory / "model" / "model.safetensors"
    ).read_bytes()


@pytest.mark.slow
def test_killed_and_resumed_run_equals_uninterrupted_run(experiment, tmp_path):
    path, rng = experiment(FREQUENT_CHECKPOINTS), random.Random(0)
    latest = tmp_path / "killed" / "checkpoints" / "latest.safetensors"
    command = [
        sys.executable,
        "-m",
        "qgkit",
        "run",
        path,
        *(f"--set={key}={size}" for key, size in SMALL.items()),
        "--set=train.epochs=6",  # too many to finish between kills
        "--out",
    ]
    # A background job passes on an ignored Ctrl-C.
    interruptible = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    for sent in (signal.SIGKILL, signal.SIGINT):
        before = latest.stat().st_mtime_ns if latest.exists() else None
        with subprocess.Popen([*command, tmp_path / "killed"], preexec_fn=interruptible) as process:
            while not latest.exists() or latest.stat().st_mtime_ns == before:
                assert process.poll() is None
                time.sleep(0.005)
            time.sleep(rng.uniform(0, 0.1))
            process.send_signal(sent)
        assert process.returncode != 0
    assert (
        "Resuming" in subprocess.run([*command, tmp_path / "killed"], capture_output=True, text=True).stderr
    )
    subprocess.run([*command, tmp_path / "uninterrupted"], check=True)
    assert read_outputs(tmp_path / "killed") == read_outputs(tmp_path / "uninterrupted")


@pytest.mark.slow
def test_full_disk_preserves_last_checkpoint(experiment, tmp_path, monkeypatch):
    path, save = experiment(FREQUENT_CHECKPOINTS), CheckpointManager.save_latest
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def save_and_limit_file_size(self, *arguments, **options):
        save(self, *arguments, **options)
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))

    with monkeypatch.context() as patch, pytest.raises(qgkit.QgkitError, match="last checkpoint is intact"):
        patch.setattr(CheckpointManager, "save_latest", save_and_limit_file_size)
        try:
            qgkit.run(path, tmp_path / "full", SMALL)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    [checkpoint] = (tmp_path / "full" / "checkpoints").iterdir()
    with safe_open(checkpoint, "pt") as stored:
        assert '"step": 20' in stored.metadata()["progress"]
    qgkit.run(path, tmp_path / "full", SMALL)
    qgkit.run(path, tmp_path / "uninterrupted", SMALL)
    assert read_outputs(tmp_path / "full") == read_outputs(tmp_path / "uninterrupted")


@pytest.mark.parametrize("name", ["epoch-1.safetensors", "latest.safetensors"])
def test_truncated_checkpoint_error_names_file(experiment, tmp_path, monkeypatch, name):
    path, overrides = experiment(), SMALL | {"train.epochs": 1}
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(CheckpointManager, "restore_best", lambda *_: 1 / 0)
        qgkit.run(path, tmp_path / "run", overrides)
    os.truncate(tmp_path / "run" / "checkpoints" / name, 100)
    with pytest.raises(qgkit.QgkitError, match=f"{name}: this checkpoint is damaged"):
        qgkit.run(path, tmp_path / "run", overrides)
