"""Serializes rules as self-contained `.rules` text."""

import math
from collections.abc import Collection, Iterable
from itertools import count

from qgkit.rules.language.syntax import (
    ANYWHERE,
    BUILTIN_SETS,
    FIRST,
    LAST,
    Connective,
    Constant,
    CountQuantifier,
    FieldSet,
    Formula,
    HasAll,
    Inflections,
    LabelSet,
    LiteralSet,
    Membership,
    Negation,
    Ngrams,
    PassageHas,
    PatternSet,
    Position,
    PositionComparison,
    PredicateCall,
    Rule,
    Set,
    SetOperation,
    WordEquality,
    negate_formula,
)

_MAX_INLINE_PHRASES = 8


def format_rules(rules: Iterable[Rule], labels: Collection[str]) -> str:
    formatter = _RuleFormatter(labels, _MAX_INLINE_PHRASES)
    statements = [formatter.format_rule(rule) for rule in rules]
    definitions = [
        f"set {name} = {_format_phrases(phrases)}\n" for phrases, name in formatter.named_sets.items()
    ]
    return "\n".join(definitions + statements)


def format_formula(formula: Formula) -> str:
    return _RuleFormatter(()).format_formula(formula)


def format_set(phrases: Set) -> str:
    return _RuleFormatter(()).format_set(phrases)


def _format_phrases(phrases: LiteralSet) -> str:
    return "{" + ", ".join(map(_format_value, sorted(phrases.members))) + "}"


def _format_value(value: str | float | bool) -> str:
    if isinstance(value, str):
        return '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'
    return str(value).lower()


def _format_field(name: str) -> str:
    return f"row.{name}" if name.isidentifier() else f'row."{name}"'


def _format_position(position: Position) -> str:
    sign = "+" if position.offset > 0 else "-"
    return f"{position.anchor} {sign} {abs(position.offset)}" if position.offset else position.anchor


class _RuleFormatter:
    def __init__(self, labels: Collection[str], max_inline_phrases: float = math.inf) -> None:
        self._labels, self._max_inline_phrases = labels, max_inline_phrases
        self.named_sets: dict[LiteralSet, str] = {}
        self._names = (name for number in count(1) if (name := f"PHRASES_{number}") not in labels)

    def format_rule(self, rule: Rule) -> str:
        if rule.kind == "reward":
            body = ",\n    ".join(
                f"{coefficient} * {self.format_formula(formula)}" for coefficient, formula in rule.terms
            )
        else:
            body = self.format_formula(rule.terms[0][1])
        return f"{rule.kind} {rule.name} weight {rule.weight}:\n    {body}\n"

    def format_formula(self, formula: Formula) -> str:
        match formula:
            case PositionComparison(left, comparison, right):
                if left == Position(LAST) and right.anchor == FIRST and right.offset >= -1:
                    return f"length {comparison} {right.offset + 1}"
                return f"{_format_position(left)} {comparison} {_format_position(right)}"
            case Membership(position, phrases):
                keyword = "ends" if formula.is_end else "in"
                return f"word({_format_position(position)}) {keyword} {self.format_set(phrases)}"
            case WordEquality(left, right):
                return f"word({_format_position(left)}) = word({_format_position(right)})"
            case Negation(WordEquality(left, right)):
                return f"word({_format_position(left)}) != word({_format_position(right)})"
            case PassageHas(phrases, field, is_whole):
                subject = _format_field(field) if field else "passage"
                return f"{subject} {'in' if is_whole else 'has'} {self.format_set(phrases)}"
            case HasAll(phrases):
                return f"question has all {self.format_set(phrases)}"
            case PredicateCall(name, options):
                arguments = (f", {key} = {_format_value(value)}" for key, value in options)
                return f"predicate({_format_value(name)}{''.join(arguments)})"
            case Constant(value):
                return "length >= 0" if value else "length < 0"
            case Negation(CountQuantifier(variable, body) as inner) if (
                inner.is_exists and variable != ANYWHERE
            ):
                return f"forall {variable}: {self.format_formula(negate_formula(body))}"
            case Negation(body):
                return f"not {self._format_operand(body)}"
            case Connective(operator, parts):
                return f" {operator} ".join(map(self._format_operand, parts))
            case CountQuantifier(variable, Membership(_, phrases)) if variable == ANYWHERE:
                return f"question has {self.format_set(phrases)}"
            case CountQuantifier(variable, body, comparison, number):
                if formula.is_exists:
                    return f"exists {variable}: {self.format_formula(body)}"
                return f"count({variable}: {self.format_formula(body)}) {comparison} {number}"
        raise AssertionError(f"unsupported formula node: {formula!r}")

    def _format_operand(self, formula: Formula) -> str:
        text = self.format_formula(formula)
        return (
            f"({text})"
            if isinstance(formula, Connective) or text.startswith(("forall ", "exists "))
            else text
        )

    def format_set(self, phrases: Set) -> str:
        match phrases:
            case LiteralSet(members) if len(members) <= self._max_inline_phrases:
                return _format_phrases(phrases)
            case LiteralSet():
                if phrases not in self.named_sets:
                    self.named_sets[phrases] = next(self._names)
                return self.named_sets[phrases]
            case LabelSet(name):
                return name
            case SetOperation(operator, parts):
                return "(" + f" {operator} ".join(map(self.format_set, parts)) + ")"
            case FieldSet(name, splits_at_commas):
                return f"items({_format_field(name)})" if splits_at_commas else _format_field(name)
            case PatternSet(words):
                names = (
                    name
                    for name, value in BUILTIN_SETS.items()
                    if value == phrases and name not in self._labels
                )
                return next(names, f'pattern("{" ".join(words)}")')
            case Inflections(inner):
                return f"inflections({self.format_set(inner)})"
            case Ngrams(inner, length):
                return f"ngrams({self.format_set(inner)}, {length})"
        return "passage"
