"""Builds formulas from the parse tree, and checks variable scopes and numeric ranges."""

import math
import re
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import Any

from lark import Token, Tree

from qgkit.errors import suggest_name
from qgkit.rules.language.parser import RulesSource, suggest_keyword
from qgkit.rules.language.syntax import (
    FIRST,
    LAST,
    Connective,
    Constant,
    CountQuantifier,
    FieldSet,
    Formula,
    HasAll,
    Inflections,
    LiteralSet,
    Membership,
    PassageHas,
    PatternSet,
    Position,
    PositionComparison,
    PredicateCall,
    Rule,
    Set,
    SetOperation,
    WordEquality,
    create_presence_test,
    is_listable,
    join_formulas,
    negate_formula,
)
from qgkit.text.words import normalize_phrase

MAX_VARIABLES = 6
MAX_NUMBER = 1_000_000
MAX_TALLY_BOUND = 50
_TALLY_EXAMPLE = "`count(i: F) >= 0.5 * count(i: G) up to 20`"

Scope = tuple[str, ...]


def unquote_string(string: Token) -> str:
    return re.sub(r'\\(["\\])', r"\1", string[1:-1])


def parse_field_name(field: Token, source: RulesSource) -> str:
    if (name := field.removeprefix("row.").strip('"')) in ("passage", "question"):
        raise source.create_error(field, f"'{name}' is not a field. Write `{name}` without `row.`.")
    return name


def split_fields_at_commas(phrases: Set) -> Set:
    """Return `phrases` with each field read as a list of items."""
    match phrases:
        case FieldSet(name):
            return FieldSet(name, splits_at_commas=True)
        case SetOperation(operator, parts):
            return SetOperation(operator, tuple(map(split_fields_at_commas, parts)))
        case Inflections(inner):
            return Inflections(split_fields_at_commas(inner))
    return phrases


def _compares_tallies(left: Tree, right: Tree) -> bool:
    kinds = {left.data, right.data}
    return "scaled" in kinds or ("count" in kinds and "position" not in kinds)


class FormulaBuilder:
    def __init__(self, source: RulesSource, build_set: Callable[[Tree], Set]) -> None:
        self._source, self._build_set = source, build_set

    def build_rule(self, tree: Any) -> Rule:
        try:
            return self._build_statement(tree)
        except RecursionError:
            message = "this rule is nested too deeply. Split it into several rules."
            raise self._source.create_error(tree, message) from None

    def _build_statement(self, tree: Any) -> Rule:
        if tree.data == "rule":
            hard, name, weight, body = tree.children
            kind, terms = "hard rule" if hard else "rule", [(1.0, self._build_formula(body, ()))]
        else:
            name, weight, *parts = tree.children
            kind = "reward"
            terms = [
                (self._parse_weight(coefficient), self._build_formula(body, ()))
                for coefficient, body in (part.children for part in parts)
            ]
        return Rule(
            str(name.children[0]),
            tuple(terms),
            self._parse_weight(weight),
            kind,
            self._source.format_location(name),
        )

    def _build_formula(self, tree: Any, scope: Scope) -> Formula:
        def build_subformula(part: Tree) -> Formula:
            return self._build_formula(part, scope)

        match tree.data, *tree.children:
            case "negation", body:
                return negate_formula(build_subformula(body))
            case "conjunction", *parts:
                return join_formulas("and", *map(build_subformula, parts))
            case "disjunction", *parts:
                return join_formulas("or", *map(build_subformula, parts))
            case "implies", left, right:
                return join_formulas("or", negate_formula(build_subformula(left)), build_subformula(right))
            case "iff", left, right:
                return Connective("<->", (build_subformula(left), build_subformula(right)))
            case "forall" | "exists", variables, body:
                formula = self._build_formula(body, self._bind_variables(variables.children, scope))
                formula = negate_formula(formula) if tree.data == "forall" else formula
                for variable in reversed(variables.children):
                    formula = CountQuantifier(str(variable), formula)
                return negate_formula(formula) if tree.data == "forall" else formula
            case "order", *chain, bound:
                links = [chain[index : index + 3] for index in range(0, len(chain) - 1, 2)]
                if bound and not any(_compares_tallies(left, right) for left, _, right in links):
                    raise self._source.create_error(bound, "`up to` applies only between two counts.")
                return join_formulas("and", *(self._build_comparison(link, bound, scope) for link in links))
        return self._build_atom(tree, scope)

    def _build_comparison(self, link: list[Any], bound: Token | None, scope: Scope) -> Formula:
        left, comparison, right = link[0], str(link[1].children[0]), link[2]
        if _compares_tallies(left, right):
            return self._build_tally_comparison(left, comparison, right, bound, scope)
        name = right.children[0] if right.data == "position" and left.data != "position" else None
        if name and name.type == "NAME" and name not in scope:
            raise self._source.create_error(name, f"unexpected '{name}'. Expected a number.")
        if left.data != "count" and right.data != "count":
            return PositionComparison(
                self._build_position(left, scope), comparison, self._build_position(right, scope)
            )
        if right.data == "count":
            left, comparison, right = right, comparison.translate(str.maketrans("<>", "><")), left
        if right.data != "position" or len(right.children) > 1:
            raise self._source.create_error(
                right, "compare a count with a number, `length` or another count."
            )
        return self._build_tally(left, scope)(comparison, self._parse_integer(right.children[0]))

    def _build_tally(self, tree: Any, scope: Scope) -> Callable[[str, int], Formula]:
        """Return a function that compares `length` or a count with a number."""
        if tree.data == "length":
            return lambda comparison, number: PositionComparison(
                Position(LAST), comparison, Position(FIRST, number - 1)
            )
        if tree.data != "count":
            raise self._source.create_error(
                tree, f"a factor goes between two counts, as in {_TALLY_EXAMPLE}."
            )
        variable, body = tree.children
        formula = self._build_formula(body, self._bind_variables([variable], scope))
        return partial(CountQuantifier, str(variable), formula)

    def _build_tally_comparison(
        self, left: Any, comparison: str, right: Any, bound: Token | None, scope: Scope
    ) -> Formula:
        """Expand into one case for each value of the right side. Neither side may exceed `bound`."""
        factor = Fraction(1)
        if right.data == "scaled":
            factor, right = Fraction(str(self._parse_weight(right.children[0]))), right.children[1]
        compare_left, compare_right = self._build_tally(left, scope), self._build_tally(right, scope)
        if bound is None or (limit := self._parse_integer(bound)) > MAX_TALLY_BOUND:
            message = (
                f"a comparison of two counts needs a bound of at most {MAX_TALLY_BOUND} on both, "
                f"as in {_TALLY_EXAMPLE}."
            )
            raise self._source.create_error(bound or right, message)
        cases = []
        for value in range(limit + 1):
            threshold = factor * value
            if comparison in ("=", "!=") and threshold.denominator > 1:
                test: Formula = Constant(comparison == "!=")
            else:
                rounded = math.ceil(threshold) if comparison in ("<", ">=") else math.floor(threshold)
                is_above_zero = rounded > 0 or comparison not in ("<", ">=")
                test = (
                    compare_left(comparison, min(rounded, limit + 1))
                    if is_above_zero
                    else Constant(comparison == ">=")
                )
            cases.append(join_formulas("and", compare_right("=", value), test))
        return join_formulas("and", compare_left("<=", limit), join_formulas("or", *cases))

    def _build_atom(self, tree: Any, scope: Scope) -> Formula:
        def build_word_position(part: Any) -> Position:
            if (tokens := part.children[0].children)[0].type == "NUMBER" and not float(tokens[0]):
                message = "positions start at 1, so word(0) never exists. The first word is word(1)."
                raise self._source.create_error(tokens[0], message)
            return self._build_position(part.children[0], scope)

        match tree.data, *tree.children:
            case "member_end", left, keyword, phrases:
                if keyword != "ends":
                    message = f"unexpected '{keyword}'. Expected 'in', 'not in', 'ends', '=' or '!='."
                    raise self._source.create_error(keyword, message)
                return Membership(build_word_position(left), self._build_set(phrases), is_end=True)
            case "member", left, phrases:
                return Membership(build_word_position(left), self._build_set(phrases))
            case "not_member", left, phrases:
                return negate_formula(Membership(build_word_position(left), self._build_set(phrases)))
            case "word_is", left, comparison, text:
                return self._apply_equality_operator(
                    Membership(build_word_position(left), self._build_set(Tree("phrases", [text]))),
                    comparison,
                )
            case "same_word", left, comparison, right:
                return self._apply_equality_operator(
                    WordEquality(build_word_position(left), build_word_position(right)), comparison
                )
            case "question_has", phrases:
                return create_presence_test(self._build_set(phrases))
            case "question_has_all", phrases:
                return self._build_has_all(phrases)
            case "field_has" | "field_in" | "field_not_in", field, phrases:
                name = parse_field_name(field, self._source)
                test = PassageHas(self._build_set(phrases), name, is_whole=tree.data != "field_has")
                return negate_formula(test) if tree.data == "field_not_in" else test
            case "field_is", field, comparison, value:
                text = normalize_phrase(unquote_string(value) if value.type == "STRING" else value)
                test = PassageHas(
                    LiteralSet(frozenset({text} - {""})), parse_field_name(field, self._source), True
                )
                if not text:  # an empty field has no word
                    is_empty = negate_formula(PassageHas(PatternSet((".+",)), test.field))
                    return self._apply_equality_operator(is_empty, comparison)
                return self._apply_equality_operator(test, comparison)
            case "predicate", name, *options:
                return PredicateCall(
                    unquote_string(name), tuple(sorted(dict(map(self._parse_option, options)).items()))
                )
        return PassageHas(self._build_set(tree.children[0]))

    def _build_has_all(self, tree: Tree) -> Formula:
        phrases = split_fields_at_commas(self._build_set(tree))
        if not is_listable(phrases):
            message = (
                "`has all` needs a set whose phrases can be listed, and `passage` or a pattern is not one."
            )
            raise self._source.create_error(tree, message)
        inner = phrases.set if isinstance(phrases, Inflections) else phrases
        if not isinstance(inner, LiteralSet) or not inner.members:
            return HasAll(phrases)
        items = (LiteralSet(frozenset({member})) for member in sorted(inner.members))
        return join_formulas(
            "and", *(create_presence_test(item if inner is phrases else Inflections(item)) for item in items)
        )

    def _parse_option(self, tree: Any) -> tuple[str, str | float | bool]:
        name, _, *tokens = tree.children
        key, text = str(name.children[0]), "".join(tokens)
        if tokens[0].type == "STRING":
            return key, unquote_string(tokens[0])
        if tokens[0].type != "NAME" and math.isfinite(float(text)):
            return key, int(text) if tokens[-1].isdigit() else float(text)
        if text not in ("true", "false"):
            raise self._source.create_error(tokens[0], 'an option is a "string", a number, true or false.')
        return key, text == "true"

    def _apply_equality_operator(self, formula: Formula, comparison: Any) -> Formula:
        if comparison.children[0] not in ("=", "!="):
            raise self._source.create_error(
                comparison, f"the operator '{comparison.children[0]}' is not defined for words. Use = or !=."
            )
        return formula if comparison.children[0] == "=" else negate_formula(formula)

    def _bind_variables(self, variables: list[Token], scope: Scope) -> Scope:
        if len(scope) + len(variables) > MAX_VARIABLES:
            message = f"at most {MAX_VARIABLES} variables can be nested. Split this into several rules."
            raise self._source.create_error(variables[-1], message)
        return (*scope, *map(str, variables))

    def _build_position(self, tree: Any, scope: Scope) -> Position:
        if tree.data == "length":
            return Position(LAST)
        if len(tree.children) == 1:
            return Position(FIRST, self._parse_integer(tree.children[0]) - 1)
        anchor, sign, number = tree.children
        if anchor not in (anchors := (*scope, FIRST, LAST)):
            if keyword := suggest_keyword(anchor):
                hint = f"Did you mean '{keyword}'?"
            else:
                hint = (
                    f"{suggest_name(anchor, anchors)} `forall {anchor}:` or `exists {anchor}:` declares it."
                )
            raise self._source.create_error(anchor, f"the variable '{anchor}' is not in scope. {hint}")
        offset = self._parse_integer(number) if sign else 0
        return Position(str(anchor), -offset if sign == "-" else offset)

    def _parse_integer(self, number: Token) -> int:
        if not number.isdigit() or float(number) > MAX_NUMBER:
            raise self._source.create_error(
                number, f"expected an integer from 0 to {MAX_NUMBER:,}, got {number}."
            )
        return int(float(number))

    def _parse_weight(self, number: Token | None) -> float:
        if number is None:
            return 1.0
        if float(number) > MAX_NUMBER:
            raise self._source.create_error(
                number, f"expected a number from 0 to {MAX_NUMBER:,}, got {number}."
            )
        return float(number)
