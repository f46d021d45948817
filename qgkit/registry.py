"""Finds installed plugins. One that is broken is reported, and the others keep working."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

import attrs
import pluggy

from qgkit import hookspecs
from qgkit.errors import QgkitError, suggest_name
from qgkit.hookspecs import API_VERSION, Spec
from qgkit.options import structure_options

PluginKind = Literal["model", "tagger", "metric", "answer_selector", "predicate"]
KINDS: tuple[PluginKind, ...] = get_args(PluginKind)
DEFAULT_TAGGER = "privacy"
DEFAULT_ANSWER_SELECTOR = "local"


class Registration(NamedTuple):
    kind: PluginKind
    spec: Spec
    package: str


class Registry:
    def __init__(self) -> None:
        self._registrations_by_name: dict[tuple[PluginKind, str], list[Registration]] = defaultdict(list)
        self._failures: list[str] = []
        for entry_point in entry_points(group="qgkit"):
            package = entry_point.dist.name if entry_point.dist else entry_point.module
            try:
                registrations = _load_registrations(entry_point, package)
            except Exception as error:
                self._failures.append(
                    f"The plugin '{entry_point.name}' from {package} was skipped: "
                    f"{type(error).__name__}: {error}. Upgrade or uninstall {package}."
                )
                continue
            for registration in registrations:
                self._registrations_by_name[registration.kind, registration.spec.name].append(registration)

    @property
    def registrations(self) -> list[Registration]:
        return [registration for matches in self._registrations_by_name.values() for registration in matches]

    @property
    def problems(self) -> list[str]:
        return self._failures + [
            _format_name_conflict(matches)
            for matches in self._registrations_by_name.values()
            if len(matches) > 1
        ]

    def get_spec(self, kind: PluginKind, name: str) -> Spec:
        matches = self._registrations_by_name.get((kind, name))
        if not matches:
            known_names = [
                registration.spec.name for registration in self.registrations if registration.kind == kind
            ]
            message = f"no {kind} named '{name}' is installed. {suggest_name(name, known_names)}"
            raise QgkitError("\n".join([f"{message} `qgkit plugins` lists them.", *self._failures]))
        if len(matches) > 1:
            raise QgkitError(_format_name_conflict(matches))
        return matches[0].spec


def _load_registrations(entry_point: EntryPoint, package: str) -> list[Registration]:
    module = entry_point.load()
    if (version := getattr(module, "QGKIT_API", None)) != API_VERSION:
        raise QgkitError(f"it has QGKIT_API = {version}, and this qgkit needs QGKIT_API = {API_VERSION}")
    # One manager per plugin isolates an exception in its hooks from the other plugins.
    manager = pluggy.PluginManager("qgkit")
    manager.add_hookspecs(hookspecs)
    manager.register(module)
    manager.check_pending()
    registrations = [
        Registration(kind, spec, package)
        for kind in KINDS
        for specs in getattr(manager.hook, f"qgkit_{kind}s")()
        for spec in specs
    ]
    if not all(
        isinstance(registration.spec, Spec) and attrs.has(registration.spec.options)
        for registration in registrations
    ):
        raise QgkitError("each hook must return a list of Spec, whose `options` is an attrs class")
    return registrations


def _format_name_conflict(matches: list[Registration]) -> str:
    kind, spec, _ = matches[0]
    packages = " and ".join(sorted(registration.package for registration in matches))
    return f"{packages} each provide a {kind} named '{spec.name}'. Uninstall one, or rename its {kind}."


@cache
def get_registry() -> Registry:
    return Registry()


def create_plugin(
    kind: PluginKind, name: str, options: Mapping[str, Any] | None = None, base: Path = Path()
) -> Any:
    """Build a plugin that is not a model from its name and its table of options."""
    spec = get_registry().get_spec(kind, name)
    validated_options: Any = structure_options(spec.options, dict(options or {}), kind, base)
    return spec.load()(validated_options)
