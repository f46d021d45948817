"""Scores the FAQ's answers against an answer key, and fits the local selector's weights.

python benchmarks/faq_answers.py evaluate DATA/policies/answer-key.json [--cache FILE]
python benchmarks/faq_answers.py fit DATA/policies/answer-key.json [--cache FILE]

The key maps a policy's path, relative to the key, to a list of {question, evidence, must}. `evidence` and
`must` are lists of verbatim snippets. A question with no evidence is unanswerable.
`faq_standard_key.json` is a second, model-labelled key, for the standard questions. It holds digests
of its snippets (see `compute_snippet_digest`), so that the repository has none of the policies' text.
"""

import json
import re
from collections import Counter, defaultdict
from contextlib import contextmanager
from hashlib import sha256
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, softmax

from qgkit.api.answer_selectors import AnswerQuery
from qgkit.api.text_models import get_embedder
from qgkit.documents.reading import read_policy
from qgkit.faq.answering import PolicyAnswerer
from qgkit.faq.entries import CONFIDENCE_THRESHOLD
from qgkit.options import parse_assignments
from qgkit.registry import create_plugin
from qgkit_plugins.answer_selectors import LocalSelectorOptions, cascade
from qgkit_plugins.answer_selectors.local import LocalSelector, select_rows_within_margin

FALSE_ANSWER_RATE = 0.2  # the fraction of unanswerable training questions that pass the fitted threshold
STANDARD_THRESHOLD = 0.5  # too few unanswerable standard questions reach the selector to fit one
L2_PENALTY = 1.0  # on the weights of standardized features

STANDARD_KEY_PATH = Path(__file__).with_name("faq_standard_key.json")

key_argument = click.argument("key_path", type=click.Path(exists=True, path_type=Path))
cache_option = click.option("--cache", type=Path, help="An .npz file that keeps model outputs between runs.")


class TrainingQuery(NamedTuple):
    policy_name: str
    query: AnswerQuery
    candidates: list
    labels: np.ndarray  # whether each candidate's quotation contains evidence
    is_answerable: bool


class RecordingSelector:
    """Records the inputs that a selector is given, and selects nothing."""

    def __init__(self):
        self.calls = []

    def select_answers(self, queries, candidates):
        self.calls += [(query, candidates) for query in queries]
        return [{} for _ in queries]

    def get_threshold(self, query):
        return 1.0


@contextmanager
def persist_model_outputs(path):
    models = [get_embedder(), *(stage.model for stage in cascade.RERANKING_STAGES.values())]
    if path and path.exists():
        with np.load(path) as arrays:
            for model in models:
                inputs = json.loads(arrays.get(f"{model.checkpoint}:inputs", np.array(b"[]")).item())
                model.output_cache.update(
                    zip(map(tuple, inputs), arrays.get(model.checkpoint, ()), strict=True)
                )
    try:
        yield
    finally:
        if path:
            inputs = {
                f"{model.checkpoint}:inputs": json.dumps(list(model.output_cache)).encode()
                for model in models
            }
            np.savez(
                path, **inputs, **{model.checkpoint: list(model.output_cache.values()) for model in models}
            )


def normalize_snippet(text):
    return re.sub(r"[\W_]", "", text.lower())


def contains_any(texts, snippets):
    return any(
        normalize_snippet(snippet) in normalize_snippet(text) for text in texts for snippet in snippets
    )


def compute_snippet_digest(normalized_snippet):
    return f"{len(normalized_snippet)}:{sha256(normalized_snippet.encode()).hexdigest()[:10]}"


def resolve_standard_rows(digests_by_question, passages):
    """Return key rows, with each digest replaced by the snippet of `passages` that has it."""
    text = normalize_snippet(" ".join(passage.text for passage in passages))
    digests = set(chain(*digests_by_question.values()))
    lengths = {int(digest.partition(":")[0]) for digest in digests}
    windows = (text[start : start + length] for length in lengths for start in range(len(text)))
    snippets = {digest: window for window in windows if (digest := compute_snippet_digest(window)) in digests}
    return [
        {"question": question, "evidence": [snippets.get(digest, digest) for digest in evidence], "must": []}
        for question, evidence in digests_by_question.items()
    ]


def read_keys(key_path):
    """Return {policy name: (passages, {key name: rows})}. Policies are relative to `key_path`."""
    reader_key, standard_key = (json.loads(path.read_text()) for path in (key_path, STANDARD_KEY_PATH))
    policies = {}
    for name in reader_key | standard_key:
        passages = read_policy(key_path.parent / name).passages
        policies[name] = (
            passages,
            {
                "readers' questions": reader_key.get(name, []),
                "standard questions": resolve_standard_rows(standard_key.get(name, {}), passages),
            },
        )
    return policies


def collect_training_queries(policies):
    for name, (passages, rows_by_key) in policies.items():
        recorder = RecordingSelector()
        answerer = PolicyAnswerer(passages, range(len(passages)), recorder)
        for row in chain(*rows_by_key.values()):
            answerer.answer_question(row["question"], "team")
            if recorder.calls:
                query, candidates = recorder.calls.pop()
                labels = [contains_any([candidate.quotation], row["evidence"]) for candidate in candidates]
                yield TrainingQuery(name, query, candidates, np.array(labels), bool(row["evidence"]))


def fit_ranker(feature_matrices, label_vectors):
    """Maximize the softmax probability of each query's correct candidates."""
    scale = np.concatenate([features - features.mean(0) for features in feature_matrices]).std(0)
    groups = [
        (features / scale, labels)
        for features, labels in zip(feature_matrices, label_vectors, strict=True)
        if labels.any()
    ]

    def compute_loss_and_gradient(weights):
        loss, gradient = L2_PENALTY * weights @ weights, 2 * L2_PENALTY * weights
        for features, labels in groups:
            probabilities = softmax(features @ weights)
            correct_mass = probabilities[labels].sum()
            loss -= np.log(correct_mass)
            gradient += (probabilities - probabilities * labels / correct_mass) @ features
        return loss, gradient

    return minimize(compute_loss_and_gradient, np.zeros(len(scale)), jac=True).x / scale


def fit_logistic_regression(features, labels):
    """Return the coefficients, followed by the intercept."""
    mean, scale = features.mean(0), features.std(0)

    def compute_loss(parameters):
        logits = (features - mean) / scale @ parameters[:-1] + parameters[-1]
        return (np.logaddexp(0, logits) - labels * logits).sum() + L2_PENALTY * parameters[:-1] @ parameters[
            :-1
        ]

    *weights, intercept = minimize(compute_loss, np.zeros(len(mean) + 1)).x
    return np.array([*(weights / scale), intercept - (weights / scale) @ mean])


def fit_weights(examples, size="large"):
    standard = [example for example in examples if example.query.kind == "standard"]
    free_form = [example for example in examples if example.query.kind != "standard"]
    standard_weights = fit_cascade(standard, "medium")
    for name in ("small", "medium"):
        standard_weights[name]["threshold"] = STANDARD_THRESHOLD
    return {"standard": standard_weights, "free_form": fit_cascade(free_form, size)}


def fit_cascade(examples, size):
    """Fit the stages in order, each on the shortlists that the earlier stages produce."""
    weights = {}
    shortlists = [
        cascade.compute_retrieval_features(example.query, example.candidates) for example in examples
    ]
    for name in ["retrieval", *cascade.RERANKING_STAGES]:
        stage = cascade.RERANKING_STAGES.get(name)
        pairs = list(zip(examples, shortlists, strict=True))
        if stage:
            pairs = [
                (
                    example,
                    cascade.add_stage_feature(stage, example.query.question, example.candidates, shortlist),
                )
                for example, shortlist in pairs
            ]
        ranking = fit_ranker(
            [shortlist.features for _, shortlist in pairs],
            [example.labels[shortlist.indices] for example, shortlist in pairs],
        )
        shortlists = [shortlist.sort_by_score(ranking) for _, shortlist in pairs]
        weights[name] = {"ranking": ranking.round(4).tolist()}
        if stage:
            weights[name] |= fit_calibration(examples, shortlists, ranking)
        if name == size:
            break
    return weights


def fit_calibration(examples, shortlists, ranking):
    features = np.array([shortlist.features[0] for shortlist in shortlists])
    is_correct = [
        example.labels[
            shortlist.indices[
                select_rows_within_margin(example.query, example.candidates, shortlist, ranking)
            ]
        ].any()
        for example, shortlist in zip(examples, shortlists, strict=True)
    ]
    calibration = fit_logistic_regression(features, np.array(is_correct))
    probabilities = expit(features @ calibration[:-1] + calibration[-1])
    is_unanswerable = [not example.is_answerable for example in examples]
    threshold = np.quantile(probabilities[is_unanswerable], 1 - FALSE_ANSWER_RATE)
    return {"calibration": calibration.round(4).tolist(), "threshold": round(float(threshold), 4)}


def score_policy(passages, rows, selector):
    counts = Counter()
    answerer = PolicyAnswerer(passages, range(len(passages)), selector)
    for row in rows:
        entry = answerer.answer_question(row["question"], "team")
        texts = [quotation.text for quotation in entry.quotations] if entry else []
        best_texts = [quotation.text for quotation in answerer.best_quotations[row["question"]]]
        is_right = contains_any(texts, row["evidence"])
        is_confident = bool(entry) and entry.score >= CONFIDENCE_THRESHOLD
        counts.update(
            {
                "answerable": bool(row["evidence"]),
                "unanswerable": not row["evidence"],
                "right": is_right,
                "false answer": bool(entry) and not row["evidence"],
                "best three": contains_any(best_texts, row["evidence"]),
                "lacks qualification": is_right
                and not all(contains_any(texts, [snippet]) for snippet in row["must"]),
                "entries": bool(entry),
                "words": sum(len(text.split()) for text in texts),
                "score": entry.score if entry else 0,
                "confident": is_confident,
                "confident and right": is_confident and is_right,
            }
        )
    return counts


def print_results(label, counts):
    click.echo(f"\n{label}")
    for description, numerator, denominator in [
        ("Answerable questions with the right quotation", "right", "answerable"),
        ("Unanswerable questions that get an answer", "false answer", "unanswerable"),
        ("Right quotation among the best three", "best three", "answerable"),
        ("Right entries that lack a qualification", "lacks qualification", "right"),
        ("Entries that are right", "right", "entries"),
        (f"Entries scored {CONFIDENCE_THRESHOLD} or more that are right", "confident and right", "confident"),
    ]:
        fraction = counts[numerator] / max(counts[denominator], 1)
        click.echo(f"  {description}: {counts[numerator]} of {counts[denominator]} ({fraction:.1%})")
    entry_count = max(counts["entries"], 1)
    click.echo(
        f"  Mean entry: {counts['words'] / entry_count:.0f} words, score {counts['score'] / entry_count:.2f}"
    )


@click.group()
def main():
    pass


@main.command("evaluate")
@key_argument
@cache_option
@click.option(
    "--size", type=click.Choice(list(cascade.RERANKING_STAGES)), default="large", help="The largest."
)
@click.option("--selector", help="Score this installed selector as it is, without fitting.")
@click.option("--option", multiple=True, help="KEY=VALUE, for --selector.")
def evaluate_selector(key_path, cache, size, selector, option):
    """Score each size of the local selector, fitting on all policies but the one being scored."""
    policies, totals = read_keys(key_path), defaultdict(Counter)
    with persist_model_outputs(cache):
        examples = [] if selector else list(collect_training_queries(policies))
        for name, (passages, rows_by_key) in policies.items():
            if selector:
                selectors = {selector: create_plugin("answer_selector", selector, parse_assignments(option))}
            else:
                weights = fit_weights([example for example in examples if example.policy_name != name], size)
                selectors = {
                    size: LocalSelector(LocalSelectorOptions(size), weights)
                    for size in list(weights["free_form"])[1:]
                }
            for label, instance in selectors.items():
                for key_name, rows in rows_by_key.items():
                    totals[f"{key_name}: {label}"].update(score_policy(passages, rows, instance))
    for label, counts in sorted(totals.items()):
        print_results(label, counts)


@main.command("fit")
@key_argument
@cache_option
def write_weights(key_path, cache):
    """Fit on every policy in the key, and overwrite the local selector's weights.json."""
    with persist_model_outputs(cache):
        weights = fit_weights(list(collect_training_queries(read_keys(key_path))))
    Path(cascade.__file__).with_name("weights.json").write_text(json.dumps(weights, indent=2) + "\n")


if __name__ == "__main__":
    main()
