"""Reads an experiment file into its runs: one, or with `[sweep]` one for each combination."""

import math
import os
import re
import zlib
from collections import Counter
from collections.abc import Mapping
from copy import deepcopy
from itertools import product
from pathlib import Path
from typing import Any

from qgkit.errors import QgkitError, prefix_errors
from qgkit.experiment.base_run import inherit_settings
from qgkit.experiment.schema import Experiment
from qgkit.files import read_toml

MAX_RUNS = 1000


def read_experiments(path: Path, overrides: Mapping[str, Any]) -> dict[str, Experiment]:
    """Return the experiments by directory name, which is empty when there is no sweep."""
    table = read_toml(path)
    with prefix_errors(path):
        # A path in an override is relative to the working directory.
        overrides = {key: _resolve_against_cwd(value) for key, value in _flatten_keys(overrides).items()}
        sweep = table.pop("sweep", {})
        if not isinstance(sweep, dict):
            raise QgkitError(f"sweep: expected a table, not {sweep!r}.")
        axes = _flatten_keys(sweep)
        for key in [key for key in overrides if key.startswith("sweep.")]:
            axes[key.removeprefix("sweep.").strip("\"'")] = overrides.pop(key)
        experiments = {}
        for name, changes in _expand_sweep(axes, overrides).items():
            with prefix_errors(f"in the run '{name}'" if name else None):
                tables = inherit_settings(apply_overrides(table, changes), path.parent)
                experiments[name] = Experiment.from_table(tables, path.parent)
        return experiments


def apply_overrides(table: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of `table` with each dotted key of `changes` set."""
    updated = deepcopy(dict(table))
    for key, value in changes.items():
        *parents, leaf_key = key.split(".")
        subtable = updated
        for parent in parents:
            subtable = subtable.setdefault(parent, {})
            if not isinstance(subtable, dict):
                raise QgkitError(f"{key}: '{parent}' is not a table, so it has no keys to set.")
        subtable[leaf_key] = value
    return updated


def _resolve_against_cwd(value: Any) -> Any:
    if isinstance(value, list):
        return [_resolve_against_cwd(item) for item in value]
    if isinstance(value, Path):
        return str(value.absolute())
    is_existing_path = isinstance(value, str) and re.search(r"[./\\]", value) and os.path.exists(value)  # noqa: PTH110
    return str(Path(value).absolute()) if is_existing_path else value


def _expand_sweep(axes: dict[str, Any], overrides: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    variants = axes.pop("runs", [{"name": ""}])
    if not (variants and isinstance(variants, list) and all(_is_variant(variant) for variant in variants)):
        raise QgkitError(
            'sweep.runs: write each as a [[sweep.runs]] table with a name, as in name = "no tags".'
        )
    for key, values in axes.items():
        if not (isinstance(values, list) and values):
            raise QgkitError(f"sweep.{key}: expected a list of one or more values, not {values!r}.")
    if (run_count := len(variants) * math.prod(map(len, axes.values()))) > MAX_RUNS:
        raise QgkitError(
            f"sweep: it expands to {run_count:,} runs, and the limit is {MAX_RUNS:,}. Remove some values."
        )

    runs = []
    for changes in map(_flatten_keys, variants):
        title = changes.pop("name")
        # A key set by a variant or an override is not swept, but still appears in the name.
        changes |= overrides
        for values in product(*([changes[key]] if key in changes else axes[key] for key in axes)):
            swept = dict(zip(axes, values, strict=True))
            parts = [title, *(f"{key}={value}" for key, value in swept.items())]
            runs.append((_build_directory_name(",".join(filter(None, parts))), swept | changes))
    for name, count in Counter(name.casefold() for name, _ in runs).items():
        if count > 1:
            raise QgkitError(f"sweep: {count} runs have the directory name '{name}'. Make each unique.")
    return dict(runs)


def _is_variant(variant: Any) -> bool:
    return isinstance(variant, dict) and isinstance(variant.get("name"), str)


def _flatten_keys(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return `table` with dotted keys in place of nested tables."""
    flattened: dict[str, Any] = {}
    for key, value in table.items():
        flattened |= (
            _flatten_keys(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
        )
    return flattened


def _build_directory_name(name: str) -> str:
    sanitized = re.sub(r"^\.|[^\w.,=+-]+", "-", name)
    return sanitized if len(sanitized) <= 120 else f"{sanitized[:110]}-{zlib.crc32(name.encode()):08x}"
