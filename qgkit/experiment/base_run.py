"""`model.init_from_run`: the settings that an experiment inherits from the run whose model it continues."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

from qgkit.errors import QgkitError, prefix_errors
from qgkit.experiment.schema import Experiment, SharedModelOptions
from qgkit.files import read_json
from qgkit.options import LocalCheckpoint, structure_options, unstructure_options
from qgkit.registry import create_plugin, get_registry
from qgkit.run_files import RunFiles
from qgkit.tagging import Tagger

METADATA_FILE = "qgkit.json"

_PROMPT_KEYS = ("prefix", "prompt_template")
# Any other option may determine the shapes of the stored weights, or has no effect on a loaded model.
_CHANGEABLE_KEYS = (*_PROMPT_KEYS, "dropout", "freeze_vectors", "lora_rank", "max_source_tokens")


def read_metadata(run_directory: Path) -> dict[str, Any]:
    return read_json(RunFiles(run_directory).model / METADATA_FILE)


def find_adapter_base(experiment: Experiment) -> Path | None:
    """Return the local directory whose weights the experiment's LoRA adapter needs, if there is one."""
    options = experiment.model.options
    if not getattr(options, "lora_rank", None):
        return None
    if not experiment.init_from_run:
        checkpoint = getattr(options, "checkpoint", None)
        return Path(checkpoint) if isinstance(checkpoint, LocalCheckpoint) else None
    model_directory = RunFiles(experiment.init_from_run).model
    if not (config_path := model_directory / "adapter_config.json").exists():
        return model_directory
    base = Path(read_json(config_path)["base_model_name_or_path"])
    return base if base.is_absolute() else None


def inherit_settings(tables: Mapping[str, Any], base_directory: Path) -> Mapping[str, Any]:
    """Return `tables`, with the base run's model options, tagger and preprocessing where they are unset."""
    model, data = tables.get("model"), tables.get("data")
    if not (isinstance(model, dict) and "init_from_run" in model and isinstance(data, dict)):
        return tables
    path = structure_options(
        SharedModelOptions, {"init_from_run": model["init_from_run"]}, "model", base_directory
    ).init_from_run
    assert path
    with prefix_errors("model.init_from_run"):
        base = _read_tables(path)
        tagger_name = base["tagger"]["name"]
        # The run's own copies of the tagger's files are used, since the originals may have changed.
        tagger_options: Any = structure_options(
            get_registry().get_spec("tagger", tagger_name).options,
            read_metadata(path)["tagger"],
            base_directory=RunFiles(path).model,
        )
    if model.get("name", base["model"]["name"]) != base["model"]["name"]:
        raise QgkitError(
            f"model.name: it is '{model['name']}', and the model of {path} is '{base['model']['name']}'. "
            "Use that name, or remove model.init_from_run."
        )
    overrides_prompt = any(key in model for key in _PROMPT_KEYS)
    inherited = {
        key: value for key, value in base["model"].items() if not (overrides_prompt and key in _PROMPT_KEYS)
    }
    tagger = {"name": tagger_name, "as_input": base["tagger"]["as_input"]}
    return {
        "tagger": tagger | unstructure_options(tagger_options),
        **tables,
        "model": inherited | model,
        "data": {"preprocessing": base["data"]["preprocessing"], **data},
    }


def check_compatibility(experiment: Experiment, tagger: Tagger) -> None:
    """Raise if a setting of `experiment` does not fit the weights or the vocabulary of its base run."""
    if not (path := experiment.init_from_run):
        return
    with prefix_errors("model.init_from_run"):
        base = Experiment.from_table(_read_tables(path) | {"evaluate": {}}, path)
    expected, actual = _get_fixed_settings(base), _get_fixed_settings(experiment)
    if base.tags_as_input:
        options = read_metadata(path)["tagger"]
        base_tagger = create_plugin("tagger", base.tagger.spec.name, options, RunFiles(path).model)
        expected["tagger labels"], actual["tagger labels"] = list(base_tagger.labels), list(tagger.labels)
    for key, value in expected.items():
        if actual[key] != value:
            raise QgkitError(
                f"{key}: it is {actual[key]!r}, and model.init_from_run continues a model that has "
                f"{value!r}. Use that value."
            )


def _read_tables(path: Path) -> dict[str, Any]:
    files = RunFiles(path)
    files.read_manifest()
    if not files.model.is_dir():
        raise QgkitError(f"{path}: this run has not finished training. Repeat its `qgkit run` to resume.")
    return files.read_experiment()


def _get_fixed_settings(experiment: Experiment) -> dict[str, Any]:
    options = attrs.asdict(experiment.model.options, recurse=False)
    return {
        **{
            f"model.{key}": unstructure_options(value)
            for key, value in options.items()
            if key not in _CHANGEABLE_KEYS
        },
        "data.preprocessing": experiment.data.preprocessing,
        "tagger.as_input": experiment.tags_as_input,
    }
