"""Test oracles: random formulas with a reference interpreter, and enumeration of token sequences."""

import itertools
import logging
import math
import operator
import random
import re
from functools import cache

import pytest
lazy from transformers import AutoTokenizer

from qgkit.rules.ruleset import RuleSet
from qgkit.tagging import Mention
from qgkit.text.words import split_words

COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    "=": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    ">": operator.gt,
}


class CapitalsTagger:
    """Labels `data` and any sequence of capitalized words as ORG."""

    labels = ("ORG",)

    def phrases(self, label):
        return ["Data"]

    def mentions(self, text):
        return [Mention(*match.span(), "ORG") for match in re.finditer(r"[A-Z]\w*( [A-Z]\w*)*", text)]


def collect_ngrams(words):
    return {tuple(words[start:end]) for end in range(len(words) + 1) for start in range(end)}


class FormulaGenerator:
    """Each method returns source text and an independent evaluator of (words, passage, assignment)."""

    def __init__(self, seed, phrases, equality=False):
        self.random, self.phrases, self.equality = random.Random(seed), phrases, equality

    def generate_set(self, depth=2):
        sample = self.random.random()
        if sample < 0.3 and depth:
            (left, evaluate_left), (right, evaluate_right) = (
                self.generate_set(depth - 1),
                self.generate_set(depth - 1),
            )
            symbol, join = self.random.choice(
                [("|", operator.or_), ("&", operator.and_), ("-", operator.sub)]
            )
            return f"({left} {symbol} {right})", lambda passage: join(
                evaluate_left(passage), evaluate_right(passage)
            )
        if sample < 0.45:
            return "passage", lambda passage: collect_ngrams(split_words(passage))
        if sample < 0.55:
            return (
                "ORG",
                lambda passage: (
                    {("data",)}
                    | {
                        tuple(split_words(passage[start:end]))
                        for start, end, _ in CapitalsTagger().mentions(passage)
                    }
                ),
            )
        phrases = self.random.sample(self.phrases, self.random.randint(1, 3))
        members = {tuple(split_words(phrase)) for phrase in phrases}
        return "{" + ", ".join(f'"{phrase}"' for phrase in phrases) + "}", lambda passage: members

    def generate_position(self, scope):
        anchor, offset = (
            self.random.choice([*scope * 3, "first", "last"]),
            self.random.choice([0, 0, 0, 1, -1, 2, -2]),
        )
        return f"{anchor} {offset:+}" if offset else anchor, lambda assignment: assignment[anchor] + offset

    def generate_atom(self, scope):
        (left, evaluate_left), (right, evaluate_right), (phrases, members) = (
            self.generate_position(scope),
            self.generate_position(scope),
            self.generate_set(),
        )
        symbol, number, members = (
            self.random.choice(list(COMPARISONS)),
            self.random.randint(0, 4),
            cache(members),
        )
        compare = COMPARISONS[symbol]

        def evaluate_membership(words, passage, assignment):
            index = evaluate_left(assignment)
            return index >= 1 and any(
                tuple(words[index - 1 : index - 1 + len(member)]) == member for member in members(passage)
            )

        def evaluate_equality(words, passage, assignment):
            return (
                all(
                    1 <= index <= len(words)
                    for index in (evaluate_left(assignment), evaluate_right(assignment))
                )
                and words[evaluate_left(assignment) - 1] == words[evaluate_right(assignment) - 1]
            )

        return self.random.choice(
            [(f"word({left}) in {phrases}", evaluate_membership)] * 4
            + [(f"word({left}) = word({right})", evaluate_equality)] * 4 * self.equality
            + [
                (
                    f"word({left}) not in {phrases}",
                    lambda words, passage, assignment: not evaluate_membership(words, passage, assignment),
                ),
                (
                    f"{left} {symbol} {right}",
                    lambda words, passage, assignment: compare(
                        evaluate_left(assignment), evaluate_right(assignment)
                    ),
                ),
                (f"length {symbol} {number}", lambda words, passage, assignment: compare(len(words), number)),
                (
                    f"question has {phrases}",
                    lambda words, passage, assignment: bool(collect_ngrams(words) & members(passage)),
                ),
                (
                    f"passage has {phrases}",
                    lambda words, passage, assignment: bool(
                        collect_ngrams(split_words(passage)) & members(passage)
                    ),
                ),
            ]
        )

    def generate_formula(self, depth=3, scope=()):
        kinds = ["atom", "not", "and", "or", "->", "<->", "forall", "exists", "forall", "exists", "count"]
        kind = self.random.choice(kinds) if depth else "atom"
        if kind == "atom":
            return self.generate_atom(scope)
        if kind in ("forall", "exists", "count"):
            name, symbol = self.random.choice("ijk"), self.random.choice(list(COMPARISONS))
            number, (text, body) = self.random.randint(0, 2), self.generate_formula(depth - 1, (*scope, name))

            def evaluate_body(words, passage, assignment):
                return [
                    body(words, passage, assignment | {name: index}) for index in range(1, len(words) + 1)
                ]

            if kind == "count":
                return f"count({name}: {text}) {symbol} {number}", lambda *arguments: COMPARISONS[symbol](
                    sum(evaluate_body(*arguments)), number
                )
            return f"({kind} {name}: {text})", lambda *arguments: (all if kind == "forall" else any)(
                evaluate_body(*arguments)
            )
        (left, evaluate_left), (right, evaluate_right) = (
            self.generate_formula(depth - 1, scope),
            self.generate_formula(depth - 1, scope),
        )
        if kind == "not":
            return f"not {left}", lambda *arguments: not evaluate_left(*arguments)
        join = {"and": operator.and_, "or": operator.or_, "->": operator.le, "<->": operator.eq}[kind]
        return f"({left} {kind} {right})", lambda *arguments: join(
            evaluate_left(*arguments), evaluate_right(*arguments)
        )


@pytest.fixture(scope="session")
def tagger():
    return CapitalsTagger()


@pytest.fixture(scope="session")
def parse_rules(tagger):
    return lambda text: RuleSet.parse(text, tagger)


@pytest.fixture
def get_warnings(caplog, monkeypatch):
    """A function that returns the logged warnings, whatever handlers the CLI has installed."""
    monkeypatch.setattr(logging.getLogger("qgkit"), "handlers", [caplog.handler])
    monkeypatch.setattr(logging.getLogger("qgkit"), "propagate", False)
    return lambda: [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]


@pytest.fixture(scope="session")
def random_formulas():
    return FormulaGenerator


@pytest.fixture(scope="session")
def tokenizer():
    names = {
        "t5": "google-t5/t5-small",
        "gpt2": "openai-community/gpt2",
        "bert": "google-bert/bert-base-cased",
    }
    return cache(lambda name: AutoTokenizer.from_pretrained(names.get(name, name)))


@pytest.fixture(scope="session")
def enumerate_probability():
    """P(rule) by its definition. `distributions` has a {token: probability} for each position."""

    def compute_probability(rules, decode, end, distributions, passage=""):
        totals, check = dict.fromkeys(rules.names, 0.0), cache(rules.check)
        for sequence in itertools.product(*(distribution.items() for distribution in distributions)):
            tokens = list(itertools.takewhile(lambda token: token != end, (token for token, _ in sequence)))
            for name, satisfied in check(" ".join(split_words(decode(tokens))), passage).items():
                totals[name] += satisfied * math.prod(probability for _, probability in sequence)
        return totals

    return compute_probability
