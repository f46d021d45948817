"""Builds the experiment's model and trains it."""

import logging
from collections.abc import Sequence
from functools import cache
from typing import Any

import attrs
import torch

from qgkit.api.baselines import Baseline, TrainingData
from qgkit.api.models import Seq2Seq, WordModel
from qgkit.data.passages import Passage
from qgkit.decoding.sources import ContextualPassage, attach_context
from qgkit.devices import select_dtype
from qgkit.errors import QgkitError
from qgkit.experiment.plan import ExperimentPlan
from qgkit.experiment.run_directory import RunDirectory
from qgkit.experiment.stored import load_model
from qgkit.rules.constrained_decoding.token_mask import TokenMask
from qgkit.run_files import RunFiles
from qgkit.training.examples import MAX_QUESTION_TOKENS, Example, encode_examples, reweight_references
from qgkit.training.loop import train_model
from qgkit.training.loss import TrainingLoss
from qgkit.training.processes import ProcessGroup
from qgkit.training.sampler import ModelSampler
from qgkit.training.teaching import RuleTeacher
from qgkit.training.trackers import resolve_trackers, start_trackers
from qgkit.training.trainer import Trainer

logger = logging.getLogger(__name__)


def start_processes(plan: ExperimentPlan) -> ProcessGroup:
    resolve_trackers(plan.experiment.train.trackers)  # a missing one is reported before anything is replaced
    return ProcessGroup.from_environment()


def fit_model(
    model: Any, plan: ExperimentPlan, directory: RunDirectory, processes: ProcessGroup
) -> dict[str, Any]:
    """Train the model, and return the `train` part of `metrics.json`."""
    if isinstance(model, Baseline) or not plan.splits.train:
        return {}
    experiment, unknown_id = plan.experiment, model.vocabulary.questions.unknown_id
    examples, valid = (
        encode_passages(passages, plan, model) for passages in (plan.splits.train, plan.splits.valid)
    )
    get_weight = (
        cache(plan.rules.compute_reference_weight)
        if experiment.rules.downweight_references
        else lambda *_: 1.0
    )
    # Validation weights references as training does, or it would prefer an epoch that ignores the rules.
    examples, valid = reweight_references(examples, get_weight), reweight_references(valid, get_weight)
    targets = [(target, example.passage) for example in examples for target in example.targets]
    counts = {
        "cut_passages": sum(example.source.cut for example in examples),
        "cut_questions": sum(len(target.ids) == MAX_QUESTION_TOKENS for target, _ in targets),
        "questions_with_unknown_tokens": sum(unknown_id in target.ids for target, _ in targets),
        "downweighted_references": sum(get_weight(target.text, passage) < 1 for target, passage in targets),
    }
    passage_count = len({passage.text for passage in plan.splits.train})
    dtype = select_dtype(processes.device, experiment.train.precision)
    precision = "bf16" if dtype == torch.bfloat16 else "fp32"
    logger.info(
        "Training %s on %d questions about %d passages, in %s on %s.",
        *(experiment.model.spec.name, len(targets), passage_count, precision, processes.device),
    )
    for key, count in counts.items():
        if count:
            logger.info(_COUNT_MESSAGES[key], count)

    loss = TrainingLoss(model, plan.rules, dtype)
    with start_trackers(
        experiment.train.trackers if processes.is_main_process else (), directory.logs
    ) as trackers:
        trainer = Trainer(loss, experiment.train, processes)
        teacher = RuleTeacher(
            loss,
            ModelSampler(
                model, dtype, experiment.decode.max_tokens, plan.source_builder.preprocessor.format_question
            ),
            processes,
            bool(targets),
            experiment.rules.own_samples,
            experiment.rules.adaptive_samples,
        )
        state = train_model(
            trainer, teacher, examples, valid, experiment.seed, directory.checkpoints, trackers
        )
    model.zero_grad()
    model.cpu()  # cuDNN keeps a recurrent layer's weights in one buffer, which safetensors cannot save
    if not state.history:
        return counts
    return {
        "questions_per_second": state.questions / state.seconds,
        "best_valid_perplexity": state.best["valid_perplexity"],
        "best_epoch": state.best["epoch"],
        "seconds": state.seconds,
        "precision": precision,
        **counts,
        **({"satisfaction": state.satisfaction} if plan.rules else {}),
        "history": state.history,
    }


_COUNT_MESSAGES = {
    "cut_passages": "%d passage(s) exceed model.max_source_tokens, and are truncated for training.",
    "cut_questions": f"%d question(s) are truncated to {MAX_QUESTION_TOKENS} tokens for training.",
    "questions_with_unknown_tokens": "%d question(s) contain an out-of-vocabulary word or character.",
    "downweighted_references": "%d question(s) violate a rule, and are downweighted.",
}


def build_model(plan: ExperimentPlan) -> Any:
    """Return the model to train, validated against the experiment."""
    experiment = plan.experiment
    torch.manual_seed(experiment.seed)
    model_class = experiment.model.spec.load()
    if experiment.init_from_run:
        if issubclass(model_class, Baseline):
            raise QgkitError(
                f"model.init_from_run: '{experiment.model.spec.name}' has no weights. Remove the key."
            )
        model = load_model(experiment, RunFiles(experiment.init_from_run).model)
    else:
        data = _prepare_training_data(plan)
        if issubclass(model_class, WordModel):
            data.require_questions()
        model = model_class.build(experiment.model.options, data)
    if isinstance(model, Seq2Seq):
        if experiment.train.gradient_checkpointing:
            model.enable_gradient_checkpointing()
        check_hard_rules(model, plan)
        _check_longest_prompt(model, plan)
    return model


def _prepare_training_data(plan: ExperimentPlan) -> TrainingData:
    builder = plan.source_builder
    untagged_builder = attrs.evolve(builder, tags_as_input=False)
    preprocess_question = cache(builder.preprocessor.preprocess_question)
    passages = [
        attrs.evolve(
            passage,
            text=untagged_builder.build_source(passage.row).text,
            references=tuple(
                attrs.evolve(reference, text=preprocess_question(reference.text))
                for reference in passage.references
            ),
        )
        for passage in plan.splits.train
    ]
    labels = builder.preprocessor.tagger.labels if builder.tags_as_input else ()
    return TrainingData(passages, labels, builder.preprocessor.pretokenized)


def _check_longest_prompt(model: Seq2Seq, plan: ExperimentPlan) -> None:
    """Raise `PromptOverflowError` before an earlier run is replaced, rather than when training starts."""
    builder = plan.source_builder
    longest = max(
        [*plan.splits.train, *plan.splits.valid],
        key=lambda passage: sum(map(len, builder.template.render_affixes(passage.fields))),
        default=None,
    )
    if longest:
        builder.encode_truncated(model.vocabulary.passages, [ContextualPassage(longest, "")])


def check_hard_rules(model: Seq2Seq, plan: ExperimentPlan) -> None:
    """Raise if the hard rules are unsatisfiable in the model's vocabulary for every training passage."""
    if hard_rules := plan.rules.hard:
        mask, max_tokens = (
            TokenMask(hard_rules, model.vocabulary.questions.table),
            plan.experiment.decode.max_tokens,
        )
        split = "training" if plan.splits.train else "test"
        if all(
            reason := mask.find_failure_reasons([passage.row], max_tokens)[0]
            for passage in plan.splits.train or plan.splits.test
        ):
            raise QgkitError(
                f"rules: the hard rules are unsatisfiable for every {split} passage: {reason}. "
                "Change the rule, or use a model with a subword vocabulary, such as t5."
            )


def encode_passages(passages: Sequence[Passage], plan: ExperimentPlan, model: Seq2Seq) -> list[Example]:
    builder = plan.source_builder
    sources = builder.encode_truncated(model.vocabulary.passages, list(attach_context(passages)))
    return encode_examples(passages, sources, model.vocabulary, builder.preprocessor.preprocess_question)
