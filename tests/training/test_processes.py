import json
import os
import runpy
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import qgkit

SCRIPT = Path(__file__).with_name("two_processes.py")
RULES = '[tagger]\n[rules]\nfiles = ["dissertation.rules"]\n'


@pytest.mark.slow
def test_two_processes_equal_one(experiment, tmp_path, monkeypatch):
    monkeypatch.setenv("ACCELERATE_USE_CPU", "true")
    path = experiment(RULES)
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    launch = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    environment = os.environ | {
        "CUDA_VISIBLE_DEVICES": "",
        "OMP_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    subprocess.run([sys.executable, *launch, SCRIPT, path], check=True, env=environment, timeout=300)

    expected = runpy.run_path(str(SCRIPT))["compute_gradients"](path)
    for rank in (0, 1):
        torch.testing.assert_close(torch.load(tmp_path / f"rank-{rank}.pt"), expected, rtol=1e-4, atol=1e-6)

    single = qgkit.run(path, tmp_path / "single", {"data.max_test_passages": 7})
    lines = (tmp_path / "run" / "predictions.jsonl").read_text().splitlines()
    assert [json.loads(line)["passage"] for line in lines] == [
        each.passage.text for each in single.predictions
    ]
    assert len(lines) == 7
