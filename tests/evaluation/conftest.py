import random

import pytest

from qgkit.api.metrics import MeanMetric, RowMetric
from qgkit.data.passages import Passage, Prediction, Question, Reference
from qgkit.evaluation.cases import PROTOCOLS, build_cases
from qgkit.evaluation.evaluator import Evaluator
from qgkit.evaluation.options import EvaluateOptions
from qgkit.evaluation.scorer import MetricScorer
from qgkit.hookspecs import Spec
from qgkit.registry import Registration, get_registry

WORDINGS = {
    "sharing": ["Do you share my data with other companies?", "Who else receives my data?"],
    "retention": ["How long do you keep my records?", "When are old logs deleted?"],
    "children": ["Can children use this service?", "Is there a minimum age to sign up?"],
    "security": ["How is my account kept safe?", "Do you encrypt what I send?"],
}


@pytest.fixture(scope="session")
def passages():
    """Forty passages on four topics, each with one to three rows."""
    generator = random.Random(0)
    return [
        Passage(
            f"Section {number} is about {topic}.",
            tuple(
                Reference(text, topic)
                for text in generator.choices(WORDINGS[topic], k=generator.randint(1, 3))
            ),
        )
        for number, topic in enumerate(list(WORDINGS) * 10)
    ]


@pytest.fixture(scope="session")
def make_predictions(passages):
    """Predictions from a function that gives a passage's questions."""
    return lambda get_questions, test_passages=passages: [
        Prediction(passage, tuple(Question(text, 0.5) for text in get_questions(passage)))
        for passage in test_passages
    ]


@pytest.fixture(scope="session")
def simulate_model(make_predictions):
    """The predictions of a model that reads a passage with this probability, and otherwise guesses."""

    def predictions(accuracy=1.0, seed=0):
        generator = random.Random(seed)

        def get_questions(passage):
            topic = (
                passage.references[0].type
                if generator.random() < accuracy
                else generator.choice(list(WORDINGS))
            )
            return [generator.choice(WORDINGS[topic])]

        return make_predictions(get_questions)

    return predictions


@pytest.fixture(scope="session")
def evaluator():
    with Evaluator(EvaluateOptions()) as evaluator:
        yield evaluator


@pytest.fixture(scope="session")
def compute_scores():
    """Return a function that gives the scores under each protocol, without controls."""
    default_scorer = MetricScorer(EvaluateOptions())
    return lambda predictions, scorer=default_scorer: {
        protocol: scorer.compute_statistics(build_cases(predictions), protocol).compute_scores()
        for protocol in PROTOCOLS
    }


class ErrorRate(MeanMetric):
    name, signature, lower_is_better = "error-rate", "words:1", True

    def __init__(self, options):
        pass

    def similarity(self, hypothesis, reference):
        return float(hypothesis.split()[:2] != reference.split()[:2])


class MentionsTopic(RowMetric):
    """Whether the question has the row's `topic`, or else the passage's last word."""

    name, signature = "mentions-topic", "words:1"

    def __init__(self, options):
        pass

    def score_items(self, items):
        return [item.fields.get("topic", item.passage.split()[-1]) in item.question for item in items]


@pytest.fixture
def register_plugin(monkeypatch):
    def register_class(kind, name, implementation):
        spec = Spec(name, f"The {name} plugin", f"{implementation.__module__}:{implementation.__name__}")
        registrations = [Registration(kind, spec, "tests")]
        monkeypatch.setitem(get_registry()._registrations_by_name, (kind, name), registrations)

    return register_class


@pytest.fixture
def plugin_metrics(register_plugin):
    for metric in (ErrorRate, MentionsTopic):
        register_plugin("metric", metric.name, metric)
