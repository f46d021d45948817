"""The pipeline: validate, train, decode, score and report. A completed stage is not repeated."""

import json
import logging
import math
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from os import PathLike
from pathlib import Path
from typing import Any

import attrs

from qgkit.api.baselines import Baseline
from qgkit.data.passages import Prediction
from qgkit.decoding.sources import attach_context
from qgkit.errors import QgkitError
from qgkit.evaluation.evaluator import report_leakage
from qgkit.evaluation.report import ReportSource, render_report, report_shared_judge
from qgkit.experiment.base_run import find_adapter_base
from qgkit.experiment.plan import ExperimentPlan, ExperimentPlanner
from qgkit.experiment.run_directory import RunDirectory
from qgkit.experiment.stored import Run, load_model, save_run
from qgkit.experiment.sweep import read_experiments
from qgkit.files import write_json, write_text
from qgkit.memory import translate_memory_errors
from qgkit.progress import show_progress
lazy from qgkit.experiment import fitting

logger = logging.getLogger(__name__)


def run(
    experiment: str | PathLike[str],
    out: str | PathLike[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> Any:
    """Execute or resume an experiment. Return its `Run`, or for a sweep a dict of runs by name.

    `overrides` takes dotted keys, as `--set` does. `out` defaults to `runs/<the file's name>`.
    """
    runs = dict(iterate_runs(Path(experiment), Path(out) if out else None, overrides or {}, overwrite))
    return runs.get("", runs)


def iterate_runs(
    path: Path, out: Path | None, overrides: Mapping[str, Any], overwrite: bool
) -> Iterator[tuple[str, Run]]:
    """Execute each run of the experiment file `path`, after validating all of them."""
    out = out or Path("runs", path.stem)
    with ExperimentPlanner() as planner:
        plans = {name: planner.create_plan(item) for name, item in read_experiments(path, overrides).items()}
        directories = {name: RunDirectory(out / name) for name in plans}
        _reject_replaced_base_runs(plans.values(), directories.values())
        # While any run is unfinished, the command may be the repetition of an interrupted one, so it resumes.
        restart = overwrite and all(directories[name].is_finished(plans[name].manifest) for name in plans)
        # The runs of a sweep share models, also with earlier sweeps in `out`.
        siblings = [] if restart or "" in plans else [RunDirectory(entry) for entry in sorted(out.glob("*"))]
        for number, (name, plan) in enumerate(plans.items(), 1):
            if name:
                logger.info("Run %d of %d: %s", number, len(plans), name)
            with translate_memory_errors():
                _execute_plan(plan, directories[name], siblings, overwrite, restart, path.parent)
            siblings.append(directories[name])
            yield name, Run(directories[name].path)


def _reject_replaced_base_runs(plans: Iterable[ExperimentPlan], directories: Iterable[RunDirectory]) -> None:
    output_paths = {directory.path.resolve() for directory in directories}
    for plan in plans:
        if (base_run := plan.experiment.init_from_run) and base_run.resolve() in output_paths:
            raise QgkitError(
                f"model.init_from_run: {base_run} is also an output of this command. Choose another --out."
            )
        if (
            adapter_base := find_adapter_base(plan.experiment)
        ) and adapter_base.resolve().parent in output_paths:
            raise QgkitError(
                f"model.lora_rank: the adapter needs its base, {adapter_base}, which this command "
                "would replace. Choose another --out."
            )


def _execute_plan(
    plan: ExperimentPlan,
    directory: RunDirectory,
    siblings: Sequence[RunDirectory],
    overwrite: bool,
    restart: bool,
    experiment_directory: Path,
) -> None:
    processes = fitting.start_processes(plan)
    if not processes.is_main_process:
        logging.getLogger("qgkit").setLevel(logging.ERROR)
    with directory.acquire_lock() if processes.is_main_process else nullcontext():
        processes.synchronize_processes()
        stale_paths = directory.find_stale_paths(plan.manifest, overwrite, restart)
        if directory.metrics.exists() and not stale_paths:
            logger.info("%s has already finished.", directory.path)
            return
        is_kept = directory.model not in stale_paths
        source = directory if is_kept and directory.model.exists() else _find_reusable_run(plan, siblings)
        if source or (is_kept and directory.find_checkpoints()):
            # Existing weights keep the preprocessing that they were trained with.
            fix_spelling = (source or directory).read_manifest().fix_spelling
            plan = attrs.evolve(plan, manifest=attrs.evolve(plan.manifest, fix_spelling=fix_spelling))

        # The model is validated before anything is deleted, so that invalid settings lose no earlier run.
        model: Any = load_model(plan.experiment, source.model) if source else fitting.build_model(plan)
        if source and not isinstance(model, Baseline):
            fitting.check_hard_rules(model, plan)
        processes.synchronize_processes()
        if processes.is_main_process:
            directory.start_run(stale_paths, plan.manifest, plan.experiment.to_toml())
        processes.synchronize_processes()

        training = {} if source else fitting.fit_model(model, plan, directory, processes)
        processes.synchronize_processes()
        if processes.is_main_process and source is not directory:
            with directory.write_model_atomically() as model_directory:
                if source:
                    logger.info(
                        "Only decoding or scoring differs from %s, so its model is used.", source.path
                    )
                    shutil.copytree(source.model, model_directory, dirs_exist_ok=True)
                else:
                    save_run(model_directory, model, plan, training)
        del model
        processes.synchronize_processes()

        # Predictions come from the stored model, so they equal the output of `qgkit generate`.
        stored_run = Run(directory.path)
        predictions = _predict(stored_run, plan, processes)
        if processes.is_main_process:
            _write_results(predictions, stored_run.training, plan, directory, experiment_directory)
        processes.synchronize_processes()


def _find_reusable_run(plan: ExperimentPlan, siblings: Sequence[RunDirectory]) -> RunDirectory | None:
    """Return a run whose model is the one that `plan` would train."""
    for sibling in siblings:
        with suppress(QgkitError):  # the output directory may hold other things than runs
            if sibling.model.exists() and plan.manifest.has_same_training(sibling.read_manifest()):
                return sibling
    return None


def _predict(stored_run: Run, plan: ExperimentPlan, processes: Any) -> list[Prediction]:
    passages = list(attach_context(plan.splits.test))
    shard_size = math.ceil(len(passages) / processes.num_processes)
    shard = passages[processes.process_index * shard_size :][:shard_size]
    predictions = []
    with show_progress("Decoding", len(shard), visible=processes.is_main_process) as advance:
        for prediction in stored_run.stream(shard):
            predictions.append(prediction)
            advance()
    return processes.gather_lists(predictions)


def _write_results(
    predictions: list[Prediction],
    training: Mapping[str, Any],
    plan: ExperimentPlan,
    directory: RunDirectory,
    experiment_directory: Path,
) -> None:
    lines = (json.dumps(prediction.to_json()) + "\n" for prediction in predictions)
    write_text(directory.predictions, "".join(lines))
    splits = plan.splits
    evaluation = plan.evaluator.evaluate_predictions(
        predictions,
        splits.train,
        splits.valid,
        plan.rules.check_batch,
        fix_spelling=plan.manifest.fix_spelling,
    )
    metrics = evaluation.metrics
    metrics["train"] = training
    metrics["data"] = {
        name: {
            "passages": len({item.text for item in passages}),
            "questions": sum(len(item.references) for item in passages),
        }
        for name, passages in attrs.asdict(splits, recurse=False).items()
    }
    report_leakage(metrics, splits.test, splits.train)
    report_shared_judge(metrics, plan.experiment.decode.strategy, plan.experiment.decode.utility)
    # The report is shared on its own, so it must not reveal the user's directory names.
    settings = plan.experiment.to_toml(relative_to=Path(os.path.normpath(experiment_directory.absolute())))
    source = ReportSource(
        directory.path.absolute().name, plan.tagger.tagger.mentions, plan.rules.rules, settings
    )
    write_text(directory.report, render_report(evaluation, source))
    if evaluation.statistics:
        write_text(directory.statistics, json.dumps(evaluation.statistics))
    write_json(directory.metrics, metrics)
