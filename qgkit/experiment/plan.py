"""The inputs of a run that can be loaded and validated before its model."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import cached_property
from typing import Any

import attrs

from qgkit.data.options import DataOptions
from qgkit.data.preprocessing import Preprocessor
from qgkit.data.reading import report_unused_answers
from qgkit.data.splits import DataSplits, load_splits
from qgkit.data.tables import MissingQuestionsError
from qgkit.decoding.sources import SourceBuilder
from qgkit.errors import QgkitError, prefix_errors
from qgkit.evaluation.evaluator import Evaluator
from qgkit.experiment.base_run import check_compatibility
from qgkit.experiment.identity import build_manifest
from qgkit.experiment.schema import Experiment
from qgkit.experiment.tagger_snapshot import TaggerSnapshot
from qgkit.rules.ruleset import RuleSet
from qgkit.run_files import RunManifest


@attrs.frozen
class ExperimentPlan:
    experiment: Experiment
    splits: DataSplits
    tagger: TaggerSnapshot
    rules: RuleSet
    evaluator: Evaluator
    manifest: RunManifest

    @cached_property
    def source_builder(self) -> SourceBuilder:
        style = self.experiment.data.preprocessing
        preprocessor = Preprocessor(style, self.tagger.tagger, self.manifest.fix_spelling)
        return SourceBuilder(preprocessor, self.experiment.tags_as_input, self.experiment.parse_template())


class ExperimentPlanner(ExitStack):
    """Creates plans that share cached data, taggers and metrics, which stay open until it is closed."""

    def __init__(self) -> None:
        super().__init__()
        self._cache: dict[str, Any] = {}

    def create_plan(self, experiment: Experiment) -> ExperimentPlan:
        tagger = self._get_or_create(
            lambda selection: self.enter_context(closing(TaggerSnapshot(selection))), experiment.tagger
        )
        rules = RuleSet.load(experiment.rules.files, tagger.tagger)
        with prefix_errors("rules.weights"):
            rules = rules.replace_weights(experiment.rules.weights)
        rules.validate()
        check_compatibility(experiment, tagger.tagger)
        field_names = tuple(
            dict.fromkeys([*experiment.parse_template().field_names, *sorted(rules.field_names)])
        )
        # Without questions, only a soft rule gives the model a loss.
        has_soft_rule = any(rule.kind != "hard rule" and rule.weight for rule in rules.rules)
        questions_required = experiment.train.epochs > 0 and not has_soft_rule
        splits = self._get_or_create(
            lambda arguments: _load_data(*arguments), (experiment.data, field_names, questions_required)
        )
        with prefix_errors("evaluate.metrics"):
            evaluator = self._get_or_create(
                lambda options: self.enter_context(Evaluator(options)), experiment.evaluate
            )
        with prefix_errors("evaluate.group_by"):
            evaluator.validate_passages(splits.test)
        return ExperimentPlan(
            experiment,
            splits,
            tagger,
            rules,
            evaluator,
            build_manifest(experiment, splits, rules, tagger.tagger),
        )

    def _get_or_create(self, factory: Callable[[Any], Any], options: object) -> Any:
        if (key := repr(options)) not in self._cache:
            self._cache[key] = factory(options)
        return self._cache[key]


def _load_data(options: DataOptions, field_names: tuple[str, ...], questions_required: bool) -> DataSplits:
    try:
        splits = load_splits(options, field_names, questions_required)
    except MissingQuestionsError as error:
        raise QgkitError(
            f"{error}\nTraining and validation data may be passages alone only if both are, and rules.files "
            "has a soft rule."
        ) from None
    list(report_unused_answers([*splits.train, *splits.test], "set"))
    return splits
