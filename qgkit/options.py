"""Conversion between TOML tables and attrs classes, with errors that name the key."""

import logging
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import GenericAlias, NoneType
from typing import Any, Literal, NewType, Union, get_args, get_origin
lazy import tomllib

import attrs
lazy import cattrs

from qgkit.errors import QgkitError, suggest_name

logger = logging.getLogger(__name__)

_LIST_KEYS = ("rules.files", "evaluate.metrics", "train.trackers")

Checkpoint = NewType("Checkpoint", str)
"""A directory if one exists at that path, else a repository name on the Hugging Face hub."""


REMOVED_KEYS = {"decode.splice_judge": "splices were removed, because they produced ungrammatical questions"}
"""Keys of earlier versions, with the reason. A stored run that has one is migrated when it is read."""


class LocalCheckpoint(str):
    """A `Checkpoint` that is a local directory."""


@attrs.frozen
class NoOptions:
    pass


def structure_options[T](
    cls: type[T], table: Mapping[str, Any], location: str = "", base_directory: Path = Path()
) -> T:
    """Validate `table` and return it as a `cls`.

    `location` is the table's dotted name in error messages. Paths are resolved against `base_directory`.
    """
    if table == {}:
        # Defaults need no conversion, which saves importing cattrs. If they are invalid, it reports why.
        with suppress(TypeError, ValueError, QgkitError):
            return cls()
    converter = cattrs.Converter(forbid_extra_keys=True)
    structure_scalar = partial(_structure_scalar, base_directory=base_directory)
    for scalar in (bool, int, float, str, Path):
        converter.register_structure_hook(scalar, structure_scalar)
    converter.register_structure_hook_func(
        lambda annotation: annotation is Checkpoint or get_origin(annotation) is Literal, structure_scalar
    )
    converter.register_structure_hook_func(
        lambda annotation: get_origin(annotation) is Union,
        lambda value, annotation: _structure_union(value, annotation, converter),
    )
    converter.register_structure_hook_func(
        lambda annotation: get_origin(annotation) is tuple, partial(_structure_tuple, converter=converter)
    )
    try:
        return converter.structure(_structure_scalar(table, dict, base_directory), cls)
    except (cattrs.BaseValidationError, ValueError) as error:
        raise QgkitError("\n".join(_format_validation_errors(error, location))) from None


def unstructure_options(value: Any, relative_to: Path | None = None) -> Any:
    """Return the TOML form of `value`. Keys set to `None` are omitted, since TOML has no null.

    With `relative_to`, an absolute path is made relative to it, or reduced to its name if it is outside.
    """
    if attrs.has(type(value)):
        value = attrs.asdict(value, recurse=False)
    if isinstance(value, Mapping):
        return {
            key: unstructure_options(item, relative_to) for key, item in value.items() if item is not None
        }
    if isinstance(value, list | tuple):
        return [unstructure_options(item, relative_to) for item in value]
    if relative_to and isinstance(value, str | Path) and (path := Path(value)).is_absolute():
        return path.relative_to(relative_to).as_posix() if path.is_relative_to(relative_to) else path.name
    return str(value) if isinstance(value, Path) else value


def get_defaults(cls: type) -> dict[str, Any]:
    """Return each option's default in its TOML form, or `None` if it has no default."""
    values: dict[str, Any] = {}
    for field in attrs.fields(cls):
        default: Any = field.default
        if isinstance(default, attrs.Factory):  # type: ignore[arg-type]
            default = None if default.takes_self else default.factory()
        values[field.name] = None if default is attrs.NOTHING else unstructure_options(default)
    return values


# cattrs would coerce these (`bool("false")` is true), so they are checked instead.
_SCALAR_TYPES: dict[Any, tuple[tuple[type, ...], str]] = {
    bool: ((bool,), "true or false"),
    int: ((int,), "an integer"),
    float: ((int, float), "a number"),
    str: ((str,), "a quoted string"),
    dict: ((dict,), "a table"),
    Path: ((str, type(Path())), "a quoted path"),
    Checkpoint: ((str,), "a quoted hub name or directory"),
}


def _structure_scalar(value: Any, annotation: Any, base_directory: Path) -> Any:
    if get_origin(annotation) is Literal:
        if value not in get_args(annotation):
            raise ValueError(
                f"{value!r} is not a valid choice. {suggest_name(str(value), map(str, get_args(annotation)))}"
            )
        return value
    accepted_types, description = _SCALAR_TYPES[annotation]
    if type(value) not in accepted_types or (annotation is float and not math.isfinite(value)):
        raise ValueError(f"expected {description}, not {value!r}.")
    if annotation not in (Path, Checkpoint):
        return annotation(value)
    if any(character < " " for character in str(value)):
        raise ValueError(f"{value!r} contains a control character. Write paths with forward slashes.")
    # Unlike pathlib's, these functions do not raise on an unknown user or an overlong name.
    path = os.path.normpath(base_directory.absolute() / os.path.expanduser(value))  # noqa: PTH111
    if annotation is Path:
        return Path(path)
    return LocalCheckpoint(path) if value and os.path.isdir(path) else value  # noqa: PTH112


def _structure_tuple(value: Any, annotation: Any, converter: Any) -> tuple[Any, ...]:
    """Accept a scalar as a one-element list: `files = "a.rules"`."""
    items = value if isinstance(value, list | tuple) else [value]
    return tuple(converter.structure(items, GenericAlias(list, get_args(annotation)[0])))


def _structure_union(value: Any, annotation: Any, converter: Any) -> Any:
    """Structure a table as the union's attrs class, and any other value as its first other member."""
    if value is None:
        return None
    members = [member for member in get_args(annotation) if member is not NoneType]
    matching_members = [member for member in members if attrs.has(member) == isinstance(value, dict)]
    return converter.structure(value, (matching_members or members)[0])


def _format_validation_errors(error: BaseException, location: str) -> Iterator[str]:
    def join_key(key: object) -> str:
        return f"{location}.{key}" if location else str(key)

    if isinstance(error, cattrs.ClassValidationError | cattrs.IterableValidationError):
        located, unlocated = error.group_exceptions()
        for cause in unlocated:
            yield from _format_validation_errors(cause, location)
        for cause, note in located:
            yield from _format_validation_errors(
                cause, join_key(getattr(note, "name", getattr(note, "index", "")))
            )
    elif isinstance(error, cattrs.ForbiddenExtraKeysError):
        for key in sorted(error.extra_fields):
            if reason := REMOVED_KEYS.get(join_key(key)):
                yield f"{join_key(key)}: {reason}. Delete this key; a trained model stays valid."
            else:
                yield f"{join_key(key)}: unknown key. {suggest_name(key, attrs.fields_dict(error.cl))}"
    elif isinstance(error, KeyError):
        yield f"{location}: this key is required."
    elif isinstance(error, ValueError | QgkitError):
        yield f"{location}: {error.args[0]}" if location else error.args[0]
    else:
        yield f"{location}: expected a table."


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Parse `key=value` pairs from a command line. A value that is not valid TOML is a string.

    The values of a repeated key are concatenated if it takes a list. Otherwise the last one applies.
    """
    values: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = map(str.strip, assignment.partition("="))
        if not equals:
            raise QgkitError(f"'{assignment}' has no value. Write it as key=value.")
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except ValueError, RecursionError:
            value = text
        if key in values and key in _LIST_KEYS:
            parts = (values[key], value)
            value = [item for part in parts for item in (part if isinstance(part, list) else [part])]
        elif key in values and values[key] != value:
            logger.warning("%s is set twice: %r overrides %r.", key, value, values[key])
        values[key] = value
    return values
