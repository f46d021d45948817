"""Every hook that a plugin can implement.

A plugin is a module named by an entry point in the `qgkit` group. It sets `QGKIT_API = 1` and marks its
hooks with `@hookimpl`. Hooks return descriptions only, so that listing plugins imports nothing heavy.
"""

from collections.abc import Iterable, Mapping
from pkgutil import resolve_name
from typing import Any

import attrs
import pluggy

from qgkit.errors import QgkitError
from qgkit.options import NoOptions

API_VERSION = 1

hookspec = pluggy.HookspecMarker("qgkit")
hookimpl = pluggy.HookimplMarker("qgkit")


@attrs.frozen
class Spec:
    """Describes one model, tagger, metric, answer selector or predicate."""

    name: str
    summary: str
    implementation: str  # "module:Class", imported when it is first used
    options: type = NoOptions  # an attrs class; it validates the plugin's keys in the experiment file
    # Models only: what suits this model better than qgkit's own defaults for [train] and [decode].
    train_defaults: Mapping[str, Any] = attrs.field(factory=dict)
    decode_defaults: Mapping[str, Any] = attrs.field(factory=dict)

    def load(self) -> Any:
        try:
            return resolve_name(self.implementation)
        except (ImportError, AttributeError, ValueError) as error:
            raise QgkitError(
                f"The plugin '{self.name}' could not import {self.implementation}: {error}. "
                "Install what it needs, or upgrade its package."
            ) from error


@hookspec
def qgkit_models() -> Iterable[Spec]:  # type: ignore[empty-body]
    """Subclasses of `qgkit.api.models.Seq2Seq`, or of `qgkit.api.baselines.Baseline`."""


@hookspec
def qgkit_taggers() -> Iterable[Spec]:  # type: ignore[empty-body]
    """Classes that follow `qgkit.api.Tagger`."""


@hookspec
def qgkit_metrics() -> Iterable[Spec]:  # type: ignore[empty-body]
    """Classes that follow `qgkit.api.metrics.Metric`."""


@hookspec
def qgkit_answer_selectors() -> Iterable[Spec]:  # type: ignore[empty-body]
    """Classes that follow `qgkit.api.answer_selectors.AnswerSelector`."""


@hookspec
def qgkit_predicates() -> Iterable[Spec]:  # type: ignore[empty-body]
    """Classes that follow `qgkit.predicates.Predicate`."""
