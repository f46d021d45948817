"""Write access to a run directory. Only files that qgkit wrote are ever deleted."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path

import attrs
lazy from filelock import FileLock, Timeout
lazy from safetensors import SafetensorError

from qgkit.errors import QgkitError
from qgkit.files import read_json, write_json, write_text
from qgkit.options import REMOVED_KEYS
from qgkit.run_files import FORMAT_VERSION, RunFiles, RunManifest

_MODEL_INVENTORY = "qgkit-files.json"


class RunDirectory(RunFiles):
    @property
    def _partial_model(self) -> Path:
        return self.model.with_name("model.partial")

    def acquire_lock(self) -> AbstractContextManager[object]:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            return FileLock(self.path / ".lock", blocking=False).acquire()
        except Timeout:
            raise QgkitError(
                f"{self.path}: another process is writing this run. Wait, or choose another --out."
            ) from None
        except OSError as error:
            raise QgkitError(
                f"{self.path}: cannot be written: {error.strerror}. Choose another --out."
            ) from None

    def is_finished(self, manifest: RunManifest) -> bool:
        """Return whether this directory holds a finished run that is identical to `manifest`."""
        has_run = self.metrics.exists() and self.manifest.exists()
        return has_run and not manifest.find_differences(self.read_manifest())

    def find_checkpoints(self) -> list[Path]:
        return list(self.checkpoints.glob("*.safetensors*"))

    def find_stale_paths(self, manifest: RunManifest, overwrite: bool, restart: bool) -> list[Path]:
        """Return what must be deleted before the run `manifest` can write here.

        Raise `QgkitError` if that would lose work without `overwrite`, or a file that qgkit did not write.
        `restart` discards an identical run too.
        """
        # metrics.json is first, so that an interrupted deletion never leaves a run marked as finished.
        results = [self.metrics, self.report, self.statistics, self.predictions]
        if not self.manifest.exists():
            reserved = [
                *results,
                self.model,
                self._partial_model,
                self.checkpoints,
                self.logs,
                self.experiment,
            ]
            if conflicts := [path.name for path in reserved if path.exists(follow_symlinks=False)]:
                raise QgkitError(
                    f"{self.path}: not a run directory, and its {conflicts[0]} would be overwritten. "
                    "Choose another --out."
                )
            return []
        stored = self.read_manifest()
        changed_keys, keeps_model = manifest.find_differences(stored), manifest.has_same_training(stored)
        outputs = [*results, self.model, *self.find_checkpoints()]
        if restart or (overwrite and not keeps_model) or not any(path.exists() for path in outputs):
            self._reject_foreign_model_files()
            return [*outputs, *self.logs.rglob("events.out.tfevents.*")]
        if not set(changed_keys).difference(() if overwrite else REMOVED_KEYS):
            return [] if self.model.exists() else results
        if overwrite or (keeps_model and not self.metrics.exists()):
            return results
        effect = "decode and score its model again" if keeps_model else "replace it"
        raise QgkitError(
            f"{self.path}: the stored run has different {', '.join(changed_keys)}. "
            f"Pass --overwrite to {effect}, or choose another --out."
        )

    def _list_model_files(self, directory: Path) -> list[str]:
        paths = (path for path in directory.rglob("[!.]*") if not path.is_dir())
        return sorted(path.relative_to(directory).as_posix() for path in paths)

    def _reject_foreign_model_files(self) -> None:
        """Version 0.1.0 wrote no inventory, so its `model/` cannot be checked."""
        if (inventory := self.model / _MODEL_INVENTORY).exists():
            own_files = [inventory.name, *read_json(inventory).get("files", ())]
            if foreign := [name for name in self._list_model_files(self.model) if name not in own_files]:
                raise QgkitError(
                    f"{self.model / foreign[0]}: qgkit did not write this file, and replacing the model "
                    "would delete it. Move it, or choose another --out."
                )

    def start_run(self, stale_paths: Iterable[Path], manifest: RunManifest, experiment_toml: str) -> None:
        self._delete_paths(stale_paths)
        header = {"format": FORMAT_VERSION, "qgkit": version("qgkit")}
        write_json(self.manifest, header | attrs.asdict(manifest))
        write_text(self.experiment, experiment_toml)

    @contextmanager
    def write_model_atomically(self) -> Iterator[Path]:
        """Yield an empty directory, which is renamed to `model/` on success."""
        self._delete_paths([self._partial_model])
        try:
            self._partial_model.mkdir()
            yield self._partial_model
            names = self._list_model_files(self._partial_model)
            write_json(self._partial_model / _MODEL_INVENTORY, {"files": names})
            # The checkpoints are deleted only after the model is flushed to disk.
            for name in names:
                with (self._partial_model / name).open("r+b") as file:
                    os.fsync(file.fileno())
            self._partial_model.rename(self.model)
        except (OSError, SafetensorError) as error:
            self._delete_paths([self._partial_model])
            raise QgkitError(f"{self.model}: cannot be written: {error}. Run again to resume.") from None
        self._delete_paths(self.find_checkpoints())

    def _delete_paths(self, paths: Iterable[Path]) -> None:
        for path in paths:
            if path == self.model and path.exists():
                # Renamed first, so that an interrupted deletion never leaves an incomplete `model/`.
                self._delete_paths([self._partial_model])
                path = path.rename(self._partial_model)
            if path.is_dir(follow_symlinks=False):
                shutil.rmtree(path)
            path.unlink(missing_ok=True)
        with suppress(OSError):
            self.checkpoints.rmdir()  # only if it is empty
