"""Prints each ratio, with the hardware that gave it."""

import os
import platform
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import click
lazy import torch

lazy from qgkit.devices import select_dtype

SUITES = (
    "startup",
    "rule_loss",
    "rule_overhead",
    "teaching",
    "t5_training",
    "causal_lm_training",
    "gru_training",
    "time_to_quality",
    "decoding",
    "constrained_sampling",
    "scaling",
)
CUDA_SUITES = ("t5_training", "causal_lm_training", "decoding", "constrained_sampling", "compiled_decoding")


@click.command()
@click.argument("suites", nargs=-1, type=click.Choice(sorted({*SUITES, *CUDA_SUITES})))
@click.option("--device", type=click.Choice(["cpu", "cuda"]), default="cpu", show_default=True)
@click.option(
    "--data",
    type=click.Path(exists=True, file_okay=False, resolve_path=True),
    help="A directory with policyqa/{train-rebuilt,dev,test}.json and squad/{src,tgt}-dev.txt. "
    "Without it, PolicyQA is downloaded and the SQuAD row is skipped.",
)
def main(suites: tuple[str, ...], device: str, data: str | None) -> None:
    """Run these suites, or all of them. Nothing else should be running on the machine."""
    # In the environment, because many measurements run in a fresh process.
    if data:
        os.environ["QGKIT_BENCHMARK_DATA"] = data
    if device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    click.echo(
        f"{_describe_hardware(device)}\n\n"
        "| Work | Peer | qgkit | Peer's | Peer ÷ qgkit |\n|---|---|---|---|---|"
    )
    for suite in suites or (CUDA_SUITES if device == "cuda" else SUITES):
        for work, peer, qgkit_cost, peer_cost in import_module(f"benchmarks.{suite}").run_suite(device):
            click.echo(
                f"| {work} | {peer} | {qgkit_cost:.4g} | {peer_cost:.4g} | {peer_cost / qgkit_cost:.2f} |"
            )


def _describe_hardware(device: str) -> str:
    name = platform.processor()
    if device == "cuda":
        name = torch.cuda.get_device_name()
    elif (info := Path("/proc/cpuinfo")).exists():
        name = info.read_text().partition("model name")[2].partition("\n")[0].strip("\t :") or name
    libraries = ", ".join(f"{library} {version(library)}" for library in ("torch", "transformers"))
    dtype = select_dtype(torch.device(device))
    return f"{name}, {torch.get_num_threads()} threads, {dtype}; {libraries}. Seconds, or as the work says."


if __name__ == "__main__":
    main()
