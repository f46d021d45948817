"""Loads .rules files: follows `use` statements and resolves set names."""

import logging
import os
from collections.abc import Iterable, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import attrs
from lark import Token, Tree

from qgkit.errors import QgkitError, suggest_name
from qgkit.files import read_text
from qgkit.rules.language.formulas import (
    FormulaBuilder,
    parse_field_name,
    split_fields_at_commas,
    unquote_string,
)
from qgkit.rules.language.parser import RulesSource, parse_source
from qgkit.rules.language.patterns import split_pattern
from qgkit.rules.language.phrases import parse_phrases, read_phrase_file
from qgkit.rules.language.syntax import (
    BUILTIN_SETS,
    FieldSet,
    Inflections,
    LabelSet,
    LiteralSet,
    Ngrams,
    PassagePhrases,
    PatternSet,
    Rule,
    Set,
    SetOperation,
    get_subsets,
    is_listable,
    walk_set,
)

logger = logging.getLogger(__name__)

LIBRARY = Path(str(files("qgkit_constraints")))
MAX_USE_DEPTH = 30
MAX_SET_DEPTH = 50
MAX_SET_PARTS = 10_000
MAX_NGRAM_LENGTH = 12

_OPERATORS = {"set": "|", "intersection": "&", "difference": "-"}
_FUNCTION_EXAMPLES = {
    "inflections": 'inflections({"throw", "child"})',
    "items": "items(row.keywords)",
    "ngrams": f"ngrams(passage, 4), with a length from 1 to {MAX_NGRAM_LENGTH}",
    "pattern": 'pattern("[A-Z]+")',
}
_TAGGER_HINT = "If it is another tagger's label, select that tagger with --tagger or in [tagger]."


@attrs.define(eq=False)
class SetDefinition:
    location: str
    tree: Tree
    value: Set | None = None  # None until it is built
    is_referenced: bool = False


type SetScope = dict[str, list[SetDefinition]]  # a name has several definitions if used files disagree


def merge_rules(rules: Iterable[Rule]) -> tuple[Rule, ...]:
    """Deduplicate identical rules. Two different rules with the same name raise `QgkitError`."""
    by_name: dict[str, Rule] = {}
    for rule in rules:
        if (first := by_name.setdefault(rule.name, rule)) != rule:
            raise QgkitError(
                f"{rule.location}: '{rule.name}' is already the name of a different {first.kind}, "
                f"at {first.location}. Rename one of them."
            )
    return tuple(by_name.values())


def load_rules(
    sources: Iterable[Path | str], labels: Sequence[str], base_directory: Path = Path()
) -> list[Rule]:
    """Return the rules of `sources`. A `str` is source text, whose paths are relative to `base_directory`."""
    loader = _RulesLoader(labels)
    for source in sources:
        if isinstance(source, Path):
            loader.load_file(source)
        else:
            loader.load_source(RulesSource("<rules>", source), base_directory)
    for definition, name in loader.checked_definitions.items():
        if not definition.is_referenced:
            logger.warning("%s: the set '%s' is never used, so it has no effect.", definition.location, name)
    return loader.rules


class _RulesLoader:
    def __init__(self, labels: Sequence[str]) -> None:
        self.rules: list[Rule] = []
        # A used file may be a library of sets, so only top-level and shadowed definitions must be referenced.
        self.checked_definitions: dict[SetDefinition, str] = {}
        self._labels = labels
        self._scopes: dict[str, SetScope] = {}

    def load_file(self, path: Path, depth: int = 0) -> SetScope:
        """Add the rules of `path`, unless it is already loaded, and return the sets that it exports."""
        path = resolve_rules_path(path)
        if (key := os.path.realpath(path)) not in self._scopes:
            self._scopes[key] = {}  # terminates cyclic includes
            self._scopes[key] = self.load_source(RulesSource(str(path), read_text(path)), path.parent, depth)
        return self._scopes[key]

    def load_source(self, source: RulesSource, base_directory: Path, depth: int = 0) -> SetScope:
        statements: list[Any] = parse_source(source).children
        imported: SetScope = {}
        for string in (statement.children[0] for statement in statements if statement.data == "use"):
            for name, definitions in self._load_used_file(string, source, base_directory, depth).items():
                imported[name] = list(dict.fromkeys(imported.get(name, []) + definitions))
        local: dict[str, SetDefinition] = {}
        for name, tree in (statement.children for statement in statements if statement.data == "definition"):
            if name in local:
                message = f"the set '{name}' is defined twice. Rename one, or join them with |."
                raise source.create_error(name, message)
            local[str(name)] = SetDefinition(source.format_location(name), tree)
            checked = imported.get(name, []) + ([] if depth else [local[name]])
            self.checked_definitions |= dict.fromkeys(checked, name)
        sets = _SetBuilder(source, base_directory, local, imported, self._labels)
        for name in local:
            sets.build_definition(name)
        builder = FormulaBuilder(source, sets.build_set)
        self.rules += [builder.build_rule(tree) for tree in statements if tree.data in ("rule", "reward")]
        return imported | {name: [definition] for name, definition in local.items()}

    def _load_used_file(
        self, string: Token, source: RulesSource, base_directory: Path, depth: int
    ) -> SetScope:
        name = unquote_string(string)
        path = base_directory / name
        if name in _list_library_files() and (str(path) == source.name or not os.path.lexists(path)):
            path = LIBRARY / name
        if not os.path.isfile(path):  # noqa: PTH113 (pathlib raises on a name that is too long)
            hint = suggest_name(
                name, {*_list_library_files(), *(file.name for file in base_directory.glob("*.rules"))}
            )
            message = f"'{name}' is neither in this file's directory nor in the library. {hint}"
            raise source.create_error(string, message)
        if depth >= MAX_USE_DEPTH:
            raise source.create_error(string, f"`use` statements are nested over {MAX_USE_DEPTH} files deep.")
        return self.load_file(path, depth + 1)


def resolve_rules_path(path: Path, base_directory: Path = Path()) -> Path:
    """Return `path`, or the library's file of that name if `path` is missing from `base_directory`."""
    is_bare = os.path.abspath(path.parent) == os.path.abspath(base_directory)  # noqa: PTH100 (it also resolves "..")
    is_library_file = is_bare and not os.path.lexists(path) and path.name in _list_library_files()
    return LIBRARY / path.name if is_library_file else path


def _list_library_files() -> list[str]:
    return [path.name for path in LIBRARY.glob("*.rules")]


@attrs.define
class _SetBuilder:
    """Builds one file's sets. Local definitions shadow imported ones, which shadow tagger labels."""

    _source: RulesSource
    _base_directory: Path
    _local: dict[str, SetDefinition]
    _imported: SetScope
    _labels: Sequence[str]
    _stack: list[str] = attrs.Factory(list)  # the definitions that are being built

    def build_definition(self, name: str, depth: int = 0) -> Set:
        if (definition := self._local[name]).value is None:
            self._stack.append(name)
            definition.value = self.build_set(definition.tree, depth + 1)
            self._stack.pop()
        return definition.value

    def build_set(self, tree: Any, depth: int = 0) -> Set:
        if depth > 2 * MAX_SET_DEPTH:
            raise self._create_size_error(tree)
        match tree.data:
            case "phrases":
                return self._build_phrases(tree.children)
            case "reference":
                return self._resolve_name(tree.children[0], depth)
            case "file":
                try:
                    return LiteralSet(
                        read_phrase_file(self._base_directory / unquote_string(tree.children[0]))
                    )
                except (QgkitError, OSError, ValueError) as error:
                    raise self._source.create_error(tree.children[0], str(error)) from None
            case "passage":
                return PassagePhrases()
            case "field":
                return FieldSet(parse_field_name(tree.children[0], self._source))
            case "function":
                combination = self._build_function(tree, depth)
            case _:
                parts = tuple(self.build_set(part, depth + 1) for part in tree.children)
                combination = SetOperation(_OPERATORS[tree.data], parts)
        level: list[Set] = [combination]
        part_count = 0
        for _ in range(MAX_SET_DEPTH):
            level = [part for parent in level for part in get_subsets(parent)]
            if (part_count := part_count + len(level)) > MAX_SET_PARTS:
                break
        if level:
            raise self._create_size_error(tree)
        return combination

    def _build_function(self, tree: Any, depth: int) -> Set:
        name, argument, number = tree.children
        if name not in _FUNCTION_EXAMPLES:
            message = f"no function is named '{name}'. {suggest_name(name, _FUNCTION_EXAMPLES)}"
            raise self._source.create_error(name, message)
        is_valid = 0 < float(number) <= MAX_NGRAM_LENGTH and number.isdigit() if number else True
        is_valid &= (name == "ngrams") == bool(number)
        is_valid &= name != "pattern" or (argument.data == "phrases" and len(argument.children) == 1)
        if not is_valid:
            raise self._source.create_error(name, f"wrong arguments. Write {_FUNCTION_EXAMPLES[name]}.")
        if name == "pattern":
            try:
                return PatternSet(split_pattern(argument.children[0][1:-1]))
            except QgkitError as error:
                raise self._source.create_error(argument, str(error)) from None
        inner = self.build_set(argument, depth + 1)
        if name == "items":
            return split_fields_at_commas(inner)
        if inner != PassagePhrases() and not is_listable(inner):
            message = f"`{name}` takes `passage` alone, or a set whose phrases can be listed."
            raise self._source.create_error(name, message)
        return Ngrams(inner, int(number)) if number else Inflections(inner)

    def _resolve_name(self, name: Token, depth: int) -> Set:
        is_outer = name in self._imported or name in self._labels or name in BUILTIN_SETS
        # In its own definition, a name refers to the set that it shadows: `set ORG = ORG | "acme"`.
        if is_outer and (name not in self._local or self._stack[-1:] == [name]):
            if name in self._imported:
                return self._resolve_imported_name(name)
            return LabelSet(str(name)) if name in self._labels else BUILTIN_SETS[name]
        if name not in self._local:
            hint = suggest_name(name, [*self._local, *self._imported, *self._labels, *BUILTIN_SETS])
            if name.islower():
                hint += f" A field is written `row.{name}`."
            message = f"no set or tagger label is named '{name}'. {hint} {_TAGGER_HINT}"
            raise self._source.create_error(name, message)
        if name in self._stack:
            raise self._source.create_error(name, f"the set '{name}' is defined in terms of itself.")
        self._local[name].is_referenced = True
        return self.build_definition(name, depth)

    def _resolve_imported_name(self, name: Token) -> Set:
        """Return the definition of `name` that equals, or is built from, every other imported one."""
        definitions = self._imported[name]
        for definition in definitions:
            definition.is_referenced = True
        for value in (definition.value for definition in definitions):
            if value and {definition.value for definition in definitions} <= set(walk_set(value)):
                return value
        locations = " and ".join(definition.location for definition in definitions)
        raise self._source.create_error(
            name, f"the set '{name}' has different definitions at {locations}. Rename one, and use | to join."
        )

    def _build_phrases(self, strings: list[Token]) -> LiteralSet:
        texts = {}
        for string in strings:
            texts[f"{self._source.format_location(string)}:{string.column}"] = text = unquote_string(string)
            if not text.strip(" -"):
                message = "this phrase has no words: spaces and hyphens are word separators."
                raise self._source.create_error(string, message)
        return LiteralSet(parse_phrases(texts))

    def _create_size_error(self, tree: Tree) -> QgkitError:
        return self._source.create_error(
            tree,
            f"a set expression has at most {MAX_SET_PARTS:,} parts, nested {MAX_SET_DEPTH} deep. "
            "List its phrases in braces or in a file.",
        )
