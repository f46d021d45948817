"""Rules and rewards, with the set evaluator that resolves their tagger labels."""

import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path

import attrs

from qgkit.errors import QgkitError, prefix_errors, suggest_name
from qgkit.fields import Row, RowLike, create_row
from qgkit.rules.automata.compiler import format_rule_names
from qgkit.rules.automata.validation import check_satisfiability, validate_rules
from qgkit.rules.language.checker import FormulaChecker
from qgkit.rules.language.formulas import MAX_NUMBER
from qgkit.rules.language.loading import load_rules, merge_rules
from qgkit.rules.language.sets import SetEvaluator
from qgkit.rules.language.syntax import PredicateCall, Rule, collect_field_names, walk_formula
from qgkit.tagging import Tagger
lazy from qgkit.rules.language.printing import format_rules

logger = logging.getLogger(__name__)

# Violated rules of total weight w scale a reference by exp(-4w): 1.8% at weight 1, 67% at weight 0.1.
_VIOLATION_PENALTY = 4.0
_MIN_REFERENCE_WEIGHT = 1e-12


type RuleFiles = Iterable[str | PathLike[str]] | str | PathLike[str]


class RuleSet:
    def __init__(self, rules: Iterable[Rule], sets: SetEvaluator) -> None:
        self.rules, self.sets = merge_rules(rules), sets
        self._formulas = {rule.name: rule.formula for rule in self.rules}
        self._last_extension: dict[tuple[Rule, ...], RuleSet] = {}

    @classmethod
    def load(cls, paths: Sequence[Path], tagger: Tagger) -> RuleSet:
        """A bare name that does not exist is looked up in the shipped library."""
        return cls(load_rules(map(Path, paths), tagger.labels), SetEvaluator(tagger))

    @classmethod
    def parse(cls, text: str, tagger: Tagger, base_directory: Path = Path()) -> RuleSet:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
        return cls(load_rules([text], tagger.labels, base_directory), SetEvaluator(tagger))

    def __bool__(self) -> bool:
        return bool(self.rules)

    def __add__(self, other: RuleSet) -> RuleSet:
        """Return the union, under `self`'s tagger. A rule in both sets takes its weight from `other`."""
        weights = {rule.name: rule.weight for rule in other.rules if rule.name in self.names}
        return RuleSet(self.replace_weights(weights).rules + other.rules, self.sets)

    @property
    def names(self) -> list[str]:
        return list(self._formulas)

    @cached_property
    def _predicate_calls(self) -> list[PredicateCall]:
        parts = (part for formula in self._formulas.values() for part in walk_formula(formula))
        return list(dict.fromkeys(part for part in parts if isinstance(part, PredicateCall)))

    @cached_property
    def _rules_by_field(self) -> dict[str, Rule]:
        result: dict[str, Rule] = {}
        for rule in reversed(self.rules):
            names = collect_field_names(rule.formula)
            for call in (part for part in walk_formula(rule.formula) if isinstance(part, PredicateCall)):
                with prefix_errors(rule.location):
                    names.update(getattr(self.sets.get_predicate(call), "field_names", ()))
            result |= dict.fromkeys(sorted(names), rule)
        return result

    @property
    def field_names(self) -> frozenset[str]:
        """The fields that the rules refer to as `row.name`, and those that their predicates read."""
        return frozenset(self._rules_by_field)

    def resolve_row(self, passage: RowLike) -> Row:
        """Return `passage` as a row with only `field_names`. A missing field raises `QgkitError`."""
        row = create_row(passage)
        for name, rule in self._rules_by_field.items():
            if name not in row.fields:
                hint = (
                    suggest_name(name, row.fields)
                    if row.fields
                    else f'Pass the passage as a mapping, such as {{"passage": ..., "{name}": ...}}.'
                )
                raise QgkitError(
                    f"the rule '{rule.name}' needs the field '{name}', and the row has none. {hint}"
                )
        if len(row.fields) == len(self._rules_by_field):
            return row
        return Row(row.passage, frozendict({name: row.fields[name] for name in self._rules_by_field}))

    @property
    def hard(self) -> RuleSet:
        return RuleSet((rule for rule in self.rules if rule.kind == "hard rule"), self.sets)

    def extend_hard_rules(self, files: RuleFiles) -> RuleSet:
        """Return this set's hard rules together with those in `files`, validated."""
        items = list(files) if isinstance(files, Iterable) and not isinstance(files, str) else [files]
        if invalid := [type(item).__name__ for item in items if not isinstance(item, str | PathLike)]:
            raise QgkitError(
                f"rules: expected the path of a .rules file or a list of them, not {invalid[0]}."
            )
        paths = [Path(item) for item in items]
        added = RuleSet.load(paths, self.sets.tagger)
        if not added:
            return self.hard
        problem = "only hard rules constrain generation. Write `hard rule` for each one that must hold."
        if not added.hard:
            raise QgkitError(f"{', '.join(map(str, paths))}: no rule here is hard, and {problem}")
        if soft_rules := [rule for rule in added.rules if rule.kind != "hard rule"]:
            logger.warning(
                "%s: ignoring %s: %s", soft_rules[0].location, format_rule_names(soft_rules), problem
            )
        # Validation takes longer than decoding one passage, so the last result is kept.
        if added.rules not in self._last_extension:
            added.hard.validate()
            # A stored run has a copy of its rules, which may differ from the current version of their file.
            stored = self.hard
            extended = stored + RuleSet(map(stored._rename_on_collision, added.hard.rules), self.sets)
            check_satisfiability(extended.rules, self.sets)
            self._last_extension = {added.rules: extended}
        return self._last_extension[added.rules]

    def _rename_on_collision(self, rule: Rule) -> Rule:
        """Return `rule`, with a suffix on its name if this set has a different formula under that name."""
        while self._formulas.get(rule.name, rule.formula) != rule.formula:
            rule = attrs.evolve(rule, name=f"{rule.name}_added")
        return rule

    def replace_weights(self, weights: Mapping[str, float]) -> RuleSet:
        for name, weight in weights.items():
            if name not in self.names:
                raise QgkitError(f"there is no rule named '{name}'. {suggest_name(name, self.names)}")
            if not 0 <= weight <= MAX_NUMBER:
                raise QgkitError(f"the weight of '{name}' must be from 0 to {MAX_NUMBER:,}, not {weight}.")
        rules = (attrs.evolve(rule, weight=float(weights.get(rule.name, rule.weight))) for rule in self.rules)
        return RuleSet(rules, self.sets)

    def check(self, question: str, passage: RowLike = "") -> dict[str, bool]:
        """Return whether `question` satisfies each rule. A reward requires all of its terms."""
        return self.check_batch([question], [passage])[0]

    def check_batch(self, questions: Sequence[str], passages: Sequence[RowLike]) -> list[dict[str, bool]]:
        """Return `check` of each question and its passage. Each predicate is called once."""
        rows = list(map(self.resolve_row, passages))
        values = {
            call: self._evaluate_predicate(call, questions, rows) for call in self._predicate_calls if rows
        }
        checkers = (
            FormulaChecker(question, row, self.sets, {call: column[index] for call, column in values.items()})
            for index, (question, row) in enumerate(zip(questions, rows, strict=True))
        )
        return [
            {name: checker.evaluate_formula(formula) for name, formula in self._formulas.items()}
            for checker in checkers
        ]

    def _evaluate_predicate(
        self, call: PredicateCall, questions: Sequence[str], rows: list[Row]
    ) -> list[bool]:
        values = list(map(bool, self.sets.get_predicate(call).evaluate(questions, rows)))
        if len(values) != len(questions):
            raise QgkitError(
                f"the predicate '{call.name}' returned {len(values)} values for {len(questions)} questions."
            )
        return values

    def is_satisfied_by(self, question: str, passage: RowLike) -> bool:
        return all(self.check(question, passage).values())

    def compute_reference_weight(self, question: str, passage: RowLike) -> float:
        """Return the cross-entropy weight of the reference `question`: below 1 if it violates rules."""
        results = self.check(question, passage)
        violated_weight = sum(
            rule.weight for rule in self.rules if rule.kind != "reward" and not results[rule.name]
        )
        return max(math.exp(-_VIOLATION_PENALTY * violated_weight), _MIN_REFERENCE_WEIGHT)

    def to_source(self) -> str:
        """Serialize the rules as self-contained text that parses to equal rules."""
        return format_rules(self.rules, self.sets.tagger.labels)

    def validate(self) -> None:
        """Raise `QgkitError` for oversize or contradictory rules, and log each part that has no effect."""
        self._rules_by_field  # noqa: B018 (loads the predicates)
        validate_rules(self.rules, self.sets)
