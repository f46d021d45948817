"""The one word equality that a mask can enforce: no word twice in a row."""

from collections.abc import Sequence
from itertools import pairwise

from qgkit.rules.language.syntax import (
    CountQuantifier,
    Formula,
    Negation,
    WordEquality,
    get_operands,
    is_regular,
)
from qgkit.text.words import mark_word_boundaries


def is_no_repeat(formula: Formula) -> bool:
    """Return whether `formula` is a form of `forall i: word(i) != word(i + 1)`."""
    match formula:
        case (
            Negation(CountQuantifier(variable, WordEquality(left, right), ">=", 1))
            | CountQuantifier(variable, WordEquality(left, right), "=" | "<=", 0)
            | CountQuantifier(variable, WordEquality(left, right), "<", 1)
        ):
            return left.anchor == right.anchor == variable and {left.offset, right.offset} in (
                {0, 1},
                {-1, 0},
            )
    return False


def is_enforceable(formula: Formula) -> bool:
    return all(is_regular(part) or is_no_repeat(part) for part in get_operands("and", formula))


def remove_repeating_tokens(texts: Sequence[bytes]) -> list[bytes]:
    """Replace tokens such as `??` by empty text, so that no distance relies on them."""

    def contains_repeat(data: bytes) -> bool:
        complete_words = mark_word_boundaries(data.decode(errors="replace")).split(" ")[1:-1]
        return any(left == right for left, right in pairwise(complete_words))

    return [b"" if not data.strip().isalnum() and contains_repeat(data) else data for data in texts]
