"""Builds the manifest that decides whether two runs are the same."""

import hashlib
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from qgkit.data.preprocessing import is_policyqa
from qgkit.data.splits import DataSplits
from qgkit.experiment.schema import Experiment
from qgkit.files import translate_read_errors
from qgkit.options import LocalCheckpoint, unstructure_options
from qgkit.rules.ruleset import RuleSet
from qgkit.run_files import RunFiles, RunManifest
from qgkit.tagging import Tagger

# Every other key of every table is part of a run's identity.
_EXCLUDED_KEYS = {
    # Their whole effect is in the `data` and `rules` hashes.
    "data": {
        *("name", "train", "valid", "test", "split", "split_seed", "even_wordings"),
        *("passage_column", "question_column", "document_column", "type_column"),
        *("max_train_passages", "max_valid_passages", "max_test_passages"),
    },
    "rules": {"files", "weights"},
    # They do not change what the model learns, so a run may resume with other values.
    "train": {"checkpoint_minutes", "trackers", "gradient_accumulation", "gradient_checkpointing"},
}


def build_manifest(experiment: Experiment, splits: DataSplits, rules: RuleSet, tagger: Tagger) -> RunManifest:
    tables = experiment.to_tables()
    if experiment.init_from_run:  # only its model matters, and not its results
        tables["model"]["init_from_run"] = RunFiles(experiment.init_from_run).model
    identity = {
        "data": splits.compute_digest(),
        "rules": _hash_text(rules.to_source()),
        "lexicon": _hash_text(repr([(label, sorted(tagger.phrases(label))) for label in tagger.labels])),
        **_flatten_settings(tables),
    }
    if not splits.train or any(passage.references for passage in splits.train):
        identity["train.teaching_rate_factor"] = 1.0  # it has no effect, and earlier runs lack it
    passages = (*splits.train, *splits.valid, *splits.test)
    fix_spelling = experiment.data.preprocessing != "standard" or is_policyqa(passages)
    return RunManifest(identity, _flatten_settings(experiment.get_default_tables()), fix_spelling)


def _flatten_settings(tables: Mapping[str, Any]) -> dict[str, Any]:
    settings = {name: value for name, value in tables.items() if not isinstance(value, dict)}
    return settings | {
        f"{name}.{key}": _replace_paths_with_hashes(value)
        for name, table in tables.items()
        if isinstance(table, dict)
        for key, value in table.items()
        if key not in _EXCLUDED_KEYS.get(name, ())
    }


def _replace_paths_with_hashes(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [_replace_paths_with_hashes(item) for item in value]
    if not isinstance(value, Path | LocalCheckpoint):
        return unstructure_options(value)
    with translate_read_errors(path := Path(value)):
        if path.is_dir():
            files = (file for file in sorted(path.iterdir()) if not file.name.startswith("."))
            return _hash_text(repr([(file.name, _replace_paths_with_hashes(file)) for file in files]))
        status = path.stat()
        return _hash_file(path, status.st_size, status.st_mtime_ns)


@lru_cache(maxsize=256)
def _hash_file(path: Path, *_cache_key: int) -> str:
    """Cached, because every run of a sweep can name the same large file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()
