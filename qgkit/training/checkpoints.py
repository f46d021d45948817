"""Checkpoints. Each is one safetensors file, which is replaced atomically."""

import json
import logging
import time
from pathlib import Path
from typing import Any

import attrs
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from qgkit.errors import QgkitError
from qgkit.files import write_atomically
from qgkit.training.processes import ProcessGroup

log = logging.getLogger(__name__)


@attrs.define
class TrainerState:
    """The position in training. Batches and random numbers follow from this and the seed."""

    epoch: int = 0  # completed epochs
    batch: int = 0  # completed batches of the current epoch
    step: int = 0
    seconds: float = 0.0
    questions: int = 0
    totals: dict[str, float] = attrs.field(factory=dict)  # of the current epoch
    history: list[dict[str, Any]] = attrs.field(factory=list)
    keeps_last_epoch: bool = False  # otherwise the one with the lowest validation perplexity
    # Of the model's own samples:
    satisfaction: dict[str, Any] = attrs.field(factory=dict)  # "before" and "after" training
    violation_rates: dict[str, float] = attrs.field(factory=dict)  # a moving average, by rule
    next_probe_step: int = 0  # when `violation_rates` is next updated

    @property
    def best(self) -> dict[str, Any]:
        if self.keeps_last_epoch:
            return self.history[-1]
        return min(self.history, key=lambda epoch: epoch["valid_perplexity"])

    @property
    def epochs_since_best(self) -> int:
        return self.epoch - self.best["epoch"] if self.history else 0

    def record_steps(self, step_count: int, totals: dict[str, float], seconds: float) -> None:
        self.step, self.batch = self.step + step_count, self.batch + step_count
        self.questions, self.seconds = self.questions + round(totals["questions"]), self.seconds + seconds
        self.totals = {name: self.totals.get(name, 0.0) + value for name, value in totals.items()}

    def record_epoch(self, record: dict[str, Any]) -> None:
        self.history.append(record)
        self.epoch, self.batch, self.totals = self.epoch + 1, 0, {}


@attrs.define
class CheckpointManager:
    """Every process reads checkpoints, and the main process writes them."""

    directory: Path
    model: nn.Module
    optimizer: torch.optim.Optimizer
    processes: ProcessGroup
    _last_save_time: float = attrs.field(factory=time.monotonic, init=False)

    @property
    def _latest_path(self) -> Path:
        return self.directory / "latest.safetensors"

    def _get_epoch_path(self, epoch: int) -> Path:
        return self.directory / f"epoch-{epoch}.safetensors"

    def save_latest(self, state: TrainerState, min_interval: float = 0.0) -> None:
        """Save unless the previous checkpoint is less than `min_interval` seconds old."""
        if not self.processes.is_main_process or time.monotonic() - self._last_save_time < min_interval:
            return
        tensors = {f"model/{name}": tensor for name, tensor in self._get_weights().items()}
        for index, buffers in self.optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{index}/{name}": tensor for name, tensor in buffers.items()}
        self._write_file(self._latest_path, tensors, {"progress": json.dumps(attrs.asdict(state))})
        self._last_save_time = time.monotonic()
        # Until now, the previous checkpoint could still refer to an earlier best epoch.
        for path in self.directory.glob("epoch-*"):
            if state.history and path != self._get_epoch_path(state.best["epoch"]):
                path.unlink()

    def load_latest(self) -> TrainerState:
        if not self._latest_path.exists():
            return TrainerState()
        tensors, metadata = self._read_file(self._latest_path)
        state = TrainerState(**json.loads(metadata["progress"]))
        if state.history:
            # A damaged best epoch is reported now, and not after the rest of training.
            self._read_file(self._get_epoch_path(state.best["epoch"]))
        optimizer_state: dict[int, dict[str, Tensor]] = {}
        for key, tensor in tensors.items():
            if key.startswith("optimizer/"):
                _, index, name = key.split("/")
                optimizer_state.setdefault(int(index), {})[name] = tensor.clone()
        self._load_weights(tensors, prefix="model/")
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": optimizer_state})
        log.info("Resuming after step %d, with %d epoch(s) complete.", state.step, state.epoch)
        return state

    def save_best(self, epoch: int) -> None:
        if self.processes.is_main_process:
            self._write_file(self._get_epoch_path(epoch), self._get_weights())

    def restore_best(self, epoch: int) -> None:
        self._load_weights(self._read_file(self._get_epoch_path(epoch))[0])

    def _get_weights(self) -> dict[str, Tensor]:
        """Return the buffers and trainable parameters, with each tied tensor once."""
        state = self.model.state_dict(keep_vars=True)
        names = {
            id(tensor): name
            for name, tensor in state.items()
            if tensor.requires_grad or not isinstance(tensor, nn.Parameter)
        }
        return {name: state[name].detach() for name in names.values()}

    def _load_weights(self, tensors: dict[str, Tensor], prefix: str = "") -> None:
        for name, tensor in self._get_weights().items():
            tensor.copy_(tensors[prefix + name])

    def _read_file(self, path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
        try:
            with safe_open(path, "pt") as file:
                return {key: file.get_tensor(key) for key in file.keys()}, file.metadata()  # noqa: SIM118
        except (OSError, SafetensorError) as error:
            raise QgkitError(
                f"{path}: this checkpoint is damaged or missing: {error}. Restore it from a backup, "
                f"or delete {self.directory} to train from the start."
            ) from None

    def _write_file(
        self, path: Path, tensors: dict[str, Tensor], metadata: dict[str, str] | None = None
    ) -> None:
        try:
            with write_atomically(path) as temporary_path:
                self.directory.mkdir(exist_ok=True)
                save_file(
                    {name: t.cpu().contiguous() for name, t in tensors.items()}, temporary_path, metadata
                )
        except SafetensorError as error:
            raise QgkitError(
                f"{path}: cannot be written: {error}. The last checkpoint is intact. "
                "Free some disk space, and run the same command to resume."
            ) from None
