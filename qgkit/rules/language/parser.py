"""Parses `.rules` text into a Lark tree. Syntax errors give the line and column."""

import re
from functools import cache
from importlib.resources import files
from typing import NamedTuple
lazy from difflib import get_close_matches

from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedToken

from qgkit.errors import QgkitError

_TERMINAL_DESCRIPTIONS = {
    "NAME": "a name",
    "NUMBER": "a number",
    "STRING": 'a "phrase"',
    "FIELD": "a field such as row.answer",
    "_ALL": "'all'",
    "_PREDICATE": "'predicate'",
    "_UP_TO": "'up to'",
    "$END": "the end of the file",
}
_OPENING_KEYWORDS = ("forall", "exists", "not", "word", "question", "passage", "length", "count")
_CHARACTER_HINTS = {
    "'": "Put phrases in double quotes.",
    "‘": "Put phrases in double quotes.",
    '"': "Close the quote on the same line.",
    "“": "Close the quote on the same line.",
    "!": "Write 'not'.",
    "[": 'Write a set as {"a", "b"}.',
    ";": "Statements have no terminator.",
    "/": "Comments start with #.",
}
# A name that is not a keyword, and not a misspelled `question` or `passage`.
_FIELD = r"(?<![\w.])(?!(?i:qu\w*n|pas\w*ge?|word|length|not|set)\b)([^\W\d]\w*)"
_NEAR_MISSES = {
    rf"{_FIELD}\s+has\b": r"`row.\1 has ...` for a field, or `question has ...`",
    rf'(?<!set ){_FIELD}\s*(!?=)=?\s*(["“][^"”\n]*["”])': r"`row.\1 \2 \3` for a field, or `word(i) \2 \3`",
    r"""\brow\s*\[\s*["']?(\w+)""": r"`row.\1`",
    r"\b(question|passage)\s+(contains|includes|mentions)\b": r"`\1 has ...`",
    r"\bquestion\s+(starts|begins|opens)\b": "`word(first) in ...`",
    r"\bquestion\s+ends\b": "`word(last) ends ...`",
    r"\bends\s+(with|in)\b\s*.?": "`word(last) ends ...`",
    r"\)\s*not\s+ends\b": "`not word(last) ends ...`",
    r"\bhas\s+(any|some)\b(\s+of)?\s*.?": "`question has ...`, which holds for any one member",
    r"\bhas\s+(no|none|not)\b(\s+of)?\s*.?": "`not question has ...`",
    r"\bhas\s+(all\s+of|every|each)\b\s*.?": "`question has all ...`",
    r"\b(passage|row\.\w+)\s+has\s+all\b": r"`\1 has A and \1 has B`: only `question` takes `has all`",
    r"\blength\s+(between|in)\b": "`5 <= length <= 20`",
    r"\d\s*\*\s*(count|length)\b": "the factor on the right: `count(i: F) >= 0.5 * count(i: G) up to 20`",
    r'\b(pattern|inflections|predicate)\s+"': r'`\1("...")`',
    r"\)\s*(matches|like)\b": 'word(i) in pattern("...")',
}


class RulesSource(NamedTuple):
    name: str
    text: str

    def format_location(self, node: Token | Tree) -> str:
        return f"{self.name}:{_get_line_and_column(node)[0]}"

    def create_error(self, node: Token | Tree, message: str) -> QgkitError:
        line, column = _get_line_and_column(node)
        start = max(0, column - 80)
        excerpt = self.text.split("\n")[line - 1][start : start + 120].replace("\t", " ").rstrip()
        return QgkitError(f"{self.name}:{line}:{column}: {message}\n  {excerpt}\n  {'^':>{column - start}}")


def _get_line_and_column(node: Token | Tree) -> tuple[int, int]:
    position = node.meta if isinstance(node, Tree) else node
    return getattr(position, "line", 1), getattr(position, "column", 1)


@cache
def _get_parser() -> Lark:
    grammar = files("qgkit_grammars").joinpath("rules.lark").read_text(encoding="utf-8")
    return Lark(grammar, parser="lalr", lexer="basic", propagate_positions=True)


def parse_source(source: RulesSource) -> Tree:
    try:
        return _get_parser().parse(source.text)
    except UnexpectedCharacters as error:
        node = Token("", error.char, line=error.line, column=error.column)
        form = _find_near_miss(error, source)
        hint = f"Write {form}." if form else _CHARACTER_HINTS.get(error.char, "Remove it.")
        raise source.create_error(node, f"unexpected {error.char!r}. {hint}") from None
    except UnexpectedToken as error:
        raise _create_unexpected_token_error(error, source) from None


def _find_near_miss(error: UnexpectedCharacters | UnexpectedToken, source: RulesSource) -> str | None:
    """Return the correct form of a known mistake whose text includes the position of `error`."""
    start = max(0, (offset := error.pos_in_stream or 0) - 200)
    for pattern, form in _NEAR_MISSES.items():
        for match in re.compile(pattern).finditer(source.text, start, offset + 200):
            if match.start() <= offset <= match.end():
                return match.expand(form)
    return None


def _create_unexpected_token_error(error: UnexpectedToken, source: RulesSource) -> QgkitError:
    if form := _find_near_miss(error, source):
        return source.create_error(error.token, f"unexpected '{error.token[:40]}'. Write {form}.")
    # A misspelled keyword is lexed as a variable, so the parser reports the token after it.
    *_, previous_token, name = None, None, *error.interactive_parser.parser_state.value_stack
    if (
        isinstance(name, Token)
        and previous_token not in ("set", "rule", "reward")
        and name.type == "NAME"
        and (keyword := suggest_keyword(name))
    ):
        return source.create_error(name, f"unexpected '{name}'. Did you mean '{keyword}'?")
    return source.create_error(error.token, _describe_unexpected_token(error))


def suggest_keyword(name: str) -> str | None:
    """Return the formula keyword that `name` is a probable misspelling of, or None."""
    return next(iter(get_close_matches(name.lower(), _OPENING_KEYWORDS, n=1, cutoff=0.8)), None)


def _describe_unexpected_token(error: UnexpectedToken) -> str:
    expected = sorted(
        _TERMINAL_DESCRIPTIONS.get(name) or f"'{_get_parser().get_terminal(name).pattern.value}'"
        for name in error.accepts or error.expected
    )
    if error.token.type == "$END":
        description = "unexpected end of file after this token."
    else:
        description = f"unexpected '{error.token[:40]}'."
        if nearest := get_close_matches(f"'{error.token[:40].lower()}'", expected, n=1, cutoff=0.75):
            return f"{description} Did you mean {nearest[0]}?"
    *others, last = expected
    return f"{description} Expected {', '.join(others)}{' or ' if others else ''}{last}."
