"""Read access to a run directory: its layout, its format check and its migrations."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

from qgkit.errors import QgkitError
from qgkit.files import read_json, read_toml
from qgkit.options import REMOVED_KEYS

FORMAT_VERSION = 1


@attrs.frozen
class RunManifest:
    """The content of `run.json`: what determines a run's results."""

    identity: Mapping[str, Any]  # settings by dotted key, with a content hash in place of each file
    defaults: Mapping[str, Any] = attrs.field(factory=dict)  # of every setting that its writer knew
    fix_spelling: bool = True  # version 0.1.0 applied PolicyQA's spelling fixes to all data

    def find_differences(self, other: RunManifest) -> list[str]:
        """Return the keys whose values differ. A manifest that predates a key had that key's default."""
        left, right = {**other.defaults, **self.identity}, {**self.defaults, **other.identity}
        keys = [key for key in left | right if left.get(key) != right.get(key)]
        # The options of two different plugins are not comparable.
        return [key for key in keys if key.endswith(".name") or f"{key.split('.')[0]}.name" not in keys]

    def has_same_training(self, other: RunManifest) -> bool:
        return all(key.startswith(("decode.", "evaluate.")) for key in self.find_differences(other))


class RunFiles:
    """The paths in a run directory. Every reader of a run starts with `read_manifest`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest = path / "run.json"
        self.experiment = path / "experiment.toml"
        self.checkpoints = path / "checkpoints"
        self.logs = path / "logs"
        self.model = path / "model"  # created atomically when training has finished
        self.predictions = path / "predictions.jsonl"
        self.statistics = path / "statistics.json"  # exists only if one of the metrics reads rows
        self.report = path / "report.html"
        self.metrics = path / "metrics.json"  # written last, so it marks a finished run

    def read_manifest(self) -> RunManifest:
        """Return the manifest. Raise `QgkitError` unless qgkit wrote it, in a supported format."""
        if not self.manifest.is_file():
            runs = sorted(path.parent.name for path in self.path.glob(f"*/{self.manifest.name}"))
            hint = f"Pass one of the runs in it, such as '{runs[0]}'." if runs else "`qgkit run` writes one."
            raise QgkitError(f"{self.path}: not a run directory, as it has no {self.manifest.name}. {hint}")
        match read_json(self.manifest):
            case {"qgkit": writer, "format": version} if version != FORMAT_VERSION:
                raise QgkitError(
                    f"{self.path}: this run has format {version}, from qgkit {writer}, and this qgkit reads "
                    f"format {FORMAT_VERSION}. Upgrade qgkit."
                )
            case {"qgkit": _, "format": _, "identity": dict(identity), **rest}:
                # A removed key stays only if it was enabled, since it then affected the stored predictions.
                identity = {key: value for key, value in identity.items() if value or key not in REMOVED_KEYS}
                return RunManifest(identity, rest.get("defaults", {}), rest.get("fix_spelling", True))
        raise QgkitError(
            f"{self.path}: not a run directory, as qgkit did not write its {self.manifest.name}. "
            "Choose another directory."
        )

    def read_experiment(self) -> dict[str, Any]:
        """Return the tables of `experiment.toml`, migrated to the current schema."""
        tables = read_toml(self.experiment)
        for table, key in (dotted_key.split(".") for dotted_key in REMOVED_KEYS):
            if isinstance(tables.get(table), dict):
                tables[table].pop(key, None)
        return tables
