"""Computes the scores, controls and warnings of `metrics.json`, and the details behind them."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from statistics import fmean
from typing import Any, NamedTuple

from qgkit.data.near_duplicates import count_leaked_passages
from qgkit.data.passages import Passage, Prediction
from qgkit.data.preprocessing import is_policyqa
from qgkit.evaluation.cases import ScoringCase, build_cases
from qgkit.evaluation.controls import (
    compare_with_controls,
    select_constant_question,
    shuffle_questions,
    swap_questions,
)
from qgkit.evaluation.groups import RowsByValue, group_rows_by_field, score_groups, validate_group_fields
from qgkit.evaluation.options import EvaluateOptions
from qgkit.evaluation.scorer import MetricScorer
from qgkit.evaluation.system_statistics import SystemStatistics
from qgkit.evaluation.usefulness import map_questions_to_types, score_diversity, score_types
from qgkit.fields import Row
from qgkit.registry import get_registry

RuleCheck = Callable[[Sequence[str], Sequence[Row]], Sequence[Mapping[str, bool]]]
"""Maps questions and their rows to whether each satisfies each rule, as `RuleSet.check_batch` does."""


class ScoredPrediction(NamedTuple):
    prediction: Prediction
    scores: dict[str, float]  # the main scores under `row`
    verdicts: list[Mapping[str, bool]]  # for each question, whether it satisfies each rule
    groups: list[tuple[str, str]]  # the field and the value of each group that it is in


class Evaluation(NamedTuple):
    metrics: dict[str, Any]  # the content of `metrics.json`
    predictions: list[ScoredPrediction]
    # Those of the metrics that read rows, by name and protocol, which `compare` does not compute again.
    statistics: dict[str, dict[str, list[list[float]]]]


class Evaluator(ExitStack):
    """A context manager that owns the metrics. Construction validates their dependencies."""

    def __init__(self, options: EvaluateOptions) -> None:
        super().__init__()
        self._group_by = options.group_by
        self._scorer = self.enter_context(closing(MetricScorer(options)))

    @property
    def requires_references(self) -> bool:
        return self._scorer.requires_references

    def validate_passages(self, test: Sequence[Passage]) -> None:
        validate_group_fields(test, self._group_by)

    def evaluate_predictions(
        self,
        predictions: Sequence[Prediction],
        train: Sequence[Passage] = (),
        valid: Sequence[Passage] = (),
        check: RuleCheck | None = None,
        per_row: bool = False,
        fix_spelling: bool | None = None,
    ) -> Evaluation:
        """Score `predictions` beside the controls. The constant control requires `train`.

        `per_row` means that each question is aligned with one reference, instead of being ranked.
        `fix_spelling` applies PolicyQA's spelling fixes; by default, only if the data is PolicyQA.
        """
        scorer, test_passages = self._scorer, [prediction.passage for prediction in predictions]
        self.validate_passages(test_passages)
        all_passages = [*train, *valid, *test_passages]
        scorer.set_spelling_fixes(is_policyqa(all_passages) if fix_spelling is None else fix_spelling)
        scored = scorer.select_scored_predictions(predictions)
        cases = build_cases(scored, per_row)
        statistics = scorer.compute_protocol_statistics(cases)
        questions = [text for case in cases if (text := scorer.normalize(case.questions[0]))]
        verdicts = _check_questions(predictions, check)
        groups = group_rows_by_field([prediction.passage for prediction in scored], self._group_by)
        test: dict[str, Any] = {
            **_compute_protocol_scores(statistics),
            "passages": statistics["row"].passage_count,
            "examples": len(cases),
            "no_question": len(cases) - len(questions),
            "distinct": len(set(questions)),
            "diversity": score_diversity(questions),
            "rules": _compute_satisfaction_rates([item[: None if per_row else 1] for item in verdicts]),
            "groups": score_groups(groups, statistics["row"]),
        }
        signatures = {name: scorer.signatures[name] for name in statistics["row"].tables}
        if any(reference.type for passage in test_passages for reference in passage.references):
            types = map_questions_to_types(all_passages, scorer.normalize)
            test["types"] = score_types(predictions, types, scorer.normalize)
            signatures["types"] = f"types|nearest:tf-idf|wordings:{len(types)}"
        controls, warnings = self._score_controls(cases, statistics["row"], train, valid)
        metrics = {
            "test": test,
            "controls": controls,
            "signatures": signatures,
            "definitions": dict(_iterate_definitions(statistics["row"])),
            "warnings": [*warnings, *self._iterate_coverage_warnings(predictions, test)],
        }
        recorded = {
            name: {protocol: system.tables[name].values.tolist() for protocol, system in statistics.items()}
            for name in scorer.row_metrics
            if name in signatures
        }
        details = _collect_details(scored, statistics["row"], groups)
        scored_predictions = []
        for prediction, question_verdicts in zip(predictions, verdicts, strict=True):
            scores, memberships = details.get(id(prediction), ({}, []))
            scored_predictions.append(ScoredPrediction(prediction, scores, question_verdicts, memberships))
        return Evaluation(metrics, scored_predictions, recorded)

    def _score_controls(
        self,
        cases: Sequence[ScoringCase],
        statistics: SystemStatistics,
        train: Sequence[Passage],
        valid: Sequence[Passage],
    ) -> tuple[dict[str, dict[str, Any]], list[str]]:
        """Return the controls' scores, and the warnings that follow from them."""
        scorer = self._scorer
        train_questions, valid_questions = (
            [reference.text for passage in passages for reference in passage.references]
            for passages in (train, valid)
        )
        control_cases = {}
        if train_questions:
            constant = select_constant_question(scorer, train_questions, valid_questions or train_questions)
            control_cases["constant"] = [case._replace(questions=(constant,)) for case in cases]
        control_cases["shuffled"] = shuffle_questions(cases)
        if swapped := swap_questions(cases):
            control_cases["swapped"] = swapped
        systems = {name: scorer.compute_protocol_statistics(item) for name, item in control_cases.items()}
        controls: dict[str, dict[str, Any]] = {
            name: _compute_protocol_scores(system) for name, system in systems.items()
        }
        if train_questions:
            controls["constant"]["question"] = constant
        distinct_count = len({scorer.normalize(text) for case in cases for text in case.questions})
        row_systems = {name: system["row"] for name, system in systems.items()}
        return controls, list(compare_with_controls(statistics, row_systems, distinct_count))

    def _iterate_coverage_warnings(
        self, predictions: Sequence[Prediction], test: Mapping[str, Any]
    ) -> Iterator[str]:
        unit = "passages" if test["examples"] == test["passages"] else "examples"
        if empty_count := test["no_question"]:
            yield f"{empty_count:,} of {test['examples']:,} {unit} got no question, and score as empty."
        unscored_count = sum(not prediction.passage.references for prediction in predictions)
        if not test["row"]:
            yield 'No passage has a reference, so none is scored. Add "answerability" to evaluate.metrics.'
        elif unscored_count and (names := self._scorer.reference_metrics):
            yield (
                f"{unscored_count:,} of {len(predictions):,} {unit} have no reference, and are not scored"
                + ("." if self.requires_references else f" by {', '.join(names)}.")
            )


def report_leakage(metrics: dict[str, Any], test: Sequence[Passage], train: Sequence[Passage]) -> None:
    """Add the overlap of `test` with `train` to `metrics`: its count, and a warning ahead of all others."""
    leaked_count = count_leaked_passages(test, train)
    metrics.setdefault("data", {})["test_passages_in_train"] = leaked_count
    if leaked_count:
        metrics["warnings"].insert(
            0,
            f"{leaked_count:,} of {len({passage.text for passage in test}):,} test passages are duplicates "
            "or near duplicates of training passages, which can inflate the scores.",
        )


def _compute_protocol_scores(statistics: Mapping[str, SystemStatistics]) -> dict[str, Any]:
    return {protocol: system.compute_scores() for protocol, system in statistics.items()}


def _iterate_definitions(statistics: SystemStatistics) -> Iterator[tuple[str, dict[str, Any]]]:
    for name, table in statistics.tables.items():
        scores = list(table.aggregate_totals(table.values.sum(0), main_only=False))
        description = getattr(table.metric, "description", get_registry().get_spec("metric", name).summary)
        is_lower_better = statistics.signs[scores[-1]] < 0
        yield name, {"scores": scores, "description": description, "lower_is_better": is_lower_better}


def _collect_details(
    scored: Sequence[Prediction], statistics: SystemStatistics, groups: Mapping[str, RowsByValue]
) -> dict[int, tuple[dict[str, float], list[tuple[str, str]]]]:
    """Return the scores and the groups of each prediction, keyed by its `id`."""
    memberships = defaultdict(list)
    for name, rows_by_value in groups.items():
        for value, rows in rows_by_value.items():
            for index in {index for index, _ in rows}:
                memberships[index].append((name, value))
    return {
        id(scored[index]): (scores, memberships[index])
        for index, scores in enumerate(statistics.compute_case_scores())
    }


def _check_questions(
    predictions: Sequence[Prediction], check: RuleCheck | None
) -> list[list[Mapping[str, bool]]]:
    """Check rules on the unnormalized text. An empty question has no verdicts."""
    pairs = [
        (question.text, item.passage.row)
        for item in predictions
        for question in item.questions
        if question.text
    ]
    results = iter(check([text for text, _ in pairs], [row for _, row in pairs]) if check and pairs else ())
    return [
        [next(results, {}) if question.text else {} for question in item.questions] for item in predictions
    ]


def _compute_satisfaction_rates(verdicts: Sequence[Sequence[Mapping[str, bool]]]) -> dict[str, float]:
    results_by_rule = defaultdict(list)
    for question_verdicts in (item for items in verdicts for item in items):
        for rule, is_satisfied in question_verdicts.items():
            results_by_rule[rule].append(is_satisfied)
    return {rule: fmean(results) for rule, results in results_by_rule.items()}
