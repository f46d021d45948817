"""Saving and loading a run's `model/` directory. Loading executes no code from it."""

import json
import logging
from collections import Counter
from collections.abc import Mapping
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import Any

import attrs
lazy from safetensors import SafetensorError

from qgkit.api.baselines import Model
from qgkit.data.passages import Prediction
from qgkit.data.preprocessing import Preprocessor, normalize_question
from qgkit.decoding.generator import Generator
from qgkit.decoding.meanings import MeaningIndex
from qgkit.decoding.ranking import Ranker
from qgkit.decoding.sources import SourceBuilder
from qgkit.errors import QgkitError, prefix_errors
from qgkit.evaluation.usefulness import map_questions_to_types
from qgkit.experiment.base_run import METADATA_FILE, read_metadata
from qgkit.experiment.plan import ExperimentPlan
from qgkit.experiment.schema import Experiment
from qgkit.files import read_json, write_json, write_text
from qgkit.options import REMOVED_KEYS
from qgkit.registry import create_plugin
from qgkit.rules.ruleset import RuleSet
from qgkit.run_files import RunFiles
lazy from qgkit.evaluation.outputs import read_predictions

logger = logging.getLogger(__name__)

_RULES_FILE = "rules.rules"
_MAX_FREQUENT_QUESTIONS = 1000


def save_run(directory: Path, model: Model, plan: ExperimentPlan, training: Mapping[str, Any]) -> None:
    """Write the model and every other file that generation needs."""
    model.save(directory)
    write_text(directory / _RULES_FILE, plan.rules.to_source())
    question_counts = Counter(
        reference.text for passage in plan.splits.train for reference in passage.references
    )
    metadata = {
        "tagger": plan.tagger.copy_to(directory),
        "train": training,
        "types": map_questions_to_types(plan.splits.train, normalize_question),
        "frequent": dict(question_counts.most_common(_MAX_FREQUENT_QUESTIONS)),
    }
    if (base_run := plan.experiment.init_from_run) and not question_counts:
        metadata |= {key: read_metadata(base_run)[key] for key in ("types", "frequent")}
    write_json(directory / METADATA_FILE, metadata)


class Run(Generator):
    """A trained run, loaded from its directory."""

    def __init__(self, path: Path) -> None:
        self._directory = directory = RunFiles(path.absolute())
        for key in REMOVED_KEYS.keys() & directory.read_manifest().identity.keys():
            logger.warning(
                "%s: %s is ignored: %s. The stored predictions and scores still reflect it; to replace them, "
                "repeat the run without that key and with --overwrite.",
                *(path, key, REMOVED_KEYS[key]),
            )
        if not directory.model.is_dir():
            raise QgkitError(f"{path}: this run has not finished training. Repeat its `qgkit run` to resume.")
        metadata = read_metadata(directory.path)
        # Generation uses no metric, so an uninstalled metric must not prevent loading.
        tables: dict[str, Any] = directory.read_experiment() | {"evaluate": {}}
        with prefix_errors(directory.experiment):
            experiment = Experiment.from_table(tables, path)
        tagger = create_plugin("tagger", experiment.tagger.spec.name, metadata["tagger"], directory.model)
        self.path, self.training = path, metadata["train"]
        decode = experiment.decode
        super().__init__(
            partial(load_model, experiment, directory.model),
            SourceBuilder(
                Preprocessor(experiment.data.preprocessing, tagger),
                experiment.tags_as_input,
                experiment.parse_template(),
            ),
            RuleSet.load([directory.model / _RULES_FILE], tagger),
            attrs.evolve(decode, seed=experiment.seed) if decode.seed is None else decode,
            Ranker(MeaningIndex(metadata["types"]), metadata["frequent"]),
            experiment.train.precision,
            experiment.data.columns,
        )

    @cached_property
    def metrics(self) -> dict[str, Any]:
        return read_json(self._directory.metrics)

    @cached_property
    def predictions(self) -> list[Prediction]:
        """The predictions for the test passages."""
        return read_predictions(self._directory.predictions)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"


def load_model(experiment: Experiment, directory: Path) -> Model:
    try:
        return experiment.model.spec.load().load(experiment.model.options, directory)
    except (OSError, RuntimeError, SafetensorError, json.JSONDecodeError) as error:
        raise QgkitError(
            f"{directory}: the model files are corrupt, or experiment.toml was edited: {error}"
        ) from None


def load(directory: str | PathLike[str]) -> Run:
    return Run(Path(directory))
