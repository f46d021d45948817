"""Rules as numbers on finished texts: the value of `reward` declarations, and a reward function for TRL."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from qgkit.errors import QgkitError
from qgkit.fields import RowLike
from qgkit.rules.language.syntax import Rule
from qgkit.rules.passage_use import uses_passage
from qgkit.rules.ruleset import RuleSet

type Completion = str | Sequence[Mapping[str, Any]]  # a text, or chat messages


class RewardScorer:
    """Σ weight × the mean, over a rule's terms, of the coefficient of each satisfied term."""

    def __init__(self, rules: RuleSet, rewards_only: bool = True) -> None:
        scored = [rule for rule in rules.rules if rule.weight and (rule.kind == "reward" or not rewards_only)]
        self._values: dict[str, float] = {}
        terms: list[Rule] = []
        for rule in scored:
            for index, term in enumerate(rule.terms):
                name = rule.name if len(rule.terms) == 1 else f"{rule.name}[{index}]"
                terms.append(attrs.evolve(rule, name=name, terms=(term,)))
                self._values[name] = rule.weight * term[0] / len(rule.terms)
        self.terms = RuleSet(terms, rules.sets)

    def __bool__(self) -> bool:
        return bool(self._values)

    def compute_rewards(self, questions: Sequence[str], passages: Sequence[RowLike]) -> list[float]:
        if not self:
            return [0.0] * len(questions)
        return [
            sum(self._values[name] * is_satisfied for name, is_satisfied in results.items())
            for results in self.terms.check_batch(questions, passages)
        ]


class RewardFunction:
    """A reward function for TRL's trainers, which pass each column of the data set as a keyword argument."""

    __name__ = "qgkit_rules"  # TRL logs the reward under this name

    def __init__(self, rules: RuleSet) -> None:
        self._scorer = RewardScorer(rules, rewards_only=False)
        self._passage_rules = [rule.name for rule in rules.rules if rule.weight and uses_passage(rule)]

    def __call__(
        self, prompts: Sequence[Any] = (), completions: Sequence[Completion] = (), **columns: Any
    ) -> list[float]:
        if "passage" not in columns and self._passage_rules:
            raise QgkitError(
                f"the rule '{self._passage_rules[0]}' uses `passage`, "
                "but the data set has no column named 'passage'."
            )
        names = [name for name in ("passage", *self._scorer.terms.field_names) if name in columns]
        rows = [
            {"passage": "", **{name: columns[name][i] for name in names}} for i in range(len(completions))
        ]
        return self._scorer.compute_rewards(list(map(_get_completion_text, completions)), rows)


def _get_completion_text(completion: Completion) -> str:
    return completion if isinstance(completion, str) else completion[-1].get("content") or ""
