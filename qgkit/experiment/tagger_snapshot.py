"""A tagger with a copy of its files as they were read, since the originals may change during training."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import attrs

from qgkit.experiment.schema import PluginSelection
from qgkit.options import unstructure_options
from qgkit.tagging import Tagger

_SUBDIRECTORY = "tagger"


class TaggerSnapshot:
    def __init__(self, selection: PluginSelection) -> None:
        self.tagger: Tagger = selection.spec.load()(selection.options)
        self._temporary_directory = TemporaryDirectory(prefix="qgkit-tagger-")
        self._snapshot_directory = Path(self._temporary_directory.name)
        save = getattr(self.tagger, "save", None)
        options = save(self._snapshot_directory) if save else selection.options
        table = options if isinstance(options, Mapping) else attrs.asdict(options, recurse=False)
        self._options = unstructure_options(
            {name: self._snapshot_option(name, value) for name, value in table.items()}
        )

    def copy_to(self, directory: Path) -> dict[str, Any]:
        """Copy the files into `directory`, and return the options that rebuild the tagger from there."""
        (directory / _SUBDIRECTORY).mkdir()
        for path in self._snapshot_directory.iterdir():
            _copy_path(path, directory / _SUBDIRECTORY / path.name)
        return self._options

    def close(self) -> None:
        self._temporary_directory.cleanup()

    def _snapshot_option(self, name: str, value: Any) -> Any:
        if isinstance(value, tuple | list):
            return [self._snapshot_option(f"{name}-{index}", item) for index, item in enumerate(value)]
        if isinstance(value, Path | str) and Path(value).is_relative_to(self._snapshot_directory):
            return Path(_SUBDIRECTORY, Path(value).relative_to(self._snapshot_directory)).as_posix()
        if not isinstance(value, Path):
            return value
        _copy_path(value, copy := self._snapshot_directory / f"{name}{value.suffix}")
        return self._snapshot_option(name, copy)


def _copy_path(source: Path, target: Path) -> None:
    (shutil.copytree if source.is_dir() else shutil.copyfile)(source, target)
