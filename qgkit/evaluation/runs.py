"""Finds finished runs, and groups those that differ only in their seed."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from qgkit.errors import QgkitError
from qgkit.files import read_json
from qgkit.run_files import RunFiles

logger = logging.getLogger(__name__)

_SEED_IN_NAME = re.compile(r"(^|(?<!split)[, _-])(decode\.)?seed[=_-]?\d+")
_SEED_KEYS = {"seed", "decode.seed"}


class FinishedRun:
    def __init__(self, directory: Path) -> None:
        self.directory, self.files = directory, RunFiles(directory)
        self.manifest = self.files.read_manifest()
        self.evaluate_table: dict[str, Any] = self.files.read_experiment().get("evaluate", {})
        self.metrics = read_json(self.files.metrics)
        if missing_keys := {"test", "signatures", "warnings"} - self.metrics.keys():
            raise QgkitError(f"{self.files.metrics}: '{min(missing_keys)}' is missing. Repeat `qgkit run`.")

    def differs_only_in_seed(self, other: FinishedRun) -> bool:
        changed_keys = self.manifest.find_differences(other.manifest)
        return bool(changed_keys) and _SEED_KEYS.issuperset(changed_keys)


def group_runs(paths: Sequence[Path]) -> dict[str, list[FinishedRun]]:
    """Return named groups in input order. A duplicate seed starts a new group."""
    groups: list[list[FinishedRun]] = []
    for run in (FinishedRun(directory) for path in paths for directory in _find_run_directories(path)):
        if group := next((group for group in groups if all(map(run.differs_only_in_seed, group))), None):
            group.append(run)
        else:
            groups.append([run])
    return dict(zip(_name_groups(groups), groups, strict=True))


def _find_run_directories(path: Path) -> list[Path]:
    """Return `path` if it is a finished run, or else the finished runs of the sweep in it."""
    if not path.is_dir():
        raise QgkitError(f"{path}: no such directory. Pass run directories or a sweep directory.")
    if (path / "metrics.json").is_file():
        return [path]
    finished = {file.parent for file in path.glob("*/metrics.json")}
    if not finished:
        raise QgkitError(
            f"{path}: there is no metrics.json here or in a subdirectory. Pass the directory of a run or a "
            "sweep; if this is one, finish it with `qgkit run`."
        )
    for directory in sorted({file.parent for file in path.glob("*/experiment.toml")} - finished):
        logger.warning("%s has not finished, and is skipped.", directory)
    return sorted(finished)


def _name_groups(groups: Sequence[Sequence[FinishedRun]]) -> Iterator[str]:
    """Yield each group's directory name, or its full path where names collide."""
    short_names = [_get_short_name(group) for group in groups]
    name_counts: Counter[str] = Counter()
    for name, group in zip(short_names, groups, strict=True):
        if short_names.count(name) > 1:
            name = str(group[0].directory)
        name_counts[name] += 1
        yield name if name_counts[name] == 1 else f"{name} ({name_counts[name]})"


def _get_short_name(group: Sequence[FinishedRun]) -> str:
    directory = group[0].directory.resolve()
    if len(group) == 1:
        return directory.name
    return _SEED_IN_NAME.sub("", directory.name).strip(" ,_-") or directory.parent.name
