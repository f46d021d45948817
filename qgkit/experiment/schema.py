"""The experiment file's schema: TOML to validated settings with defaults applied, and back."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs
from attrs.validators import ge, le
lazy import tomli_w

from qgkit.data.options import DataOptions
from qgkit.data.prompt_template import PromptTemplate
from qgkit.decoding.options import DecodeOptions
from qgkit.errors import QgkitError, prefix_errors, suggest_name
from qgkit.evaluation.options import EvaluateOptions
from qgkit.hookspecs import Spec
from qgkit.options import get_defaults, structure_options, unstructure_options
from qgkit.registry import DEFAULT_TAGGER, PluginKind, get_registry
from qgkit.rules.language.loading import LIBRARY, resolve_rules_path
from qgkit.training.options import TrainOptions


@attrs.frozen(kw_only=True)
class RulesOptions:
    files: tuple[Path, ...] = ()
    weights: dict[str, float] = attrs.field(factory=dict)
    downweight_references: bool = True
    own_samples: int = attrs.field(default=0, validator=[ge(0), le(64)])  # for each passage, at every step
    adaptive_samples: int = attrs.field(default=16, validator=[ge(0), le(64)])  # where a rule is violated


@attrs.frozen
class PluginSelection:
    """A plugin, with its validated options."""

    spec: Spec
    options: Any

    @classmethod
    def from_table(
        cls,
        kind: PluginKind,
        table: Mapping[str, Any],
        base_directory: Path,
        shared_keys: tuple[str, ...] = (),
    ) -> PluginSelection:
        if not isinstance(name := table.get("name"), str):
            names = [item.spec.name for item in get_registry().registrations if item.kind == kind]
            raise QgkitError(f"{kind}.name: this key is required, as a string. {suggest_name('', names)}")
        with prefix_errors(f"{kind}.name"):
            spec = get_registry().get_spec(kind, name)
        core_keys = {"name", *shared_keys}.difference(attrs.fields_dict(spec.options).keys() - {"name"})
        plugin_options = {key: value for key, value in table.items() if key not in core_keys}
        known_keys = ["name", *shared_keys, *attrs.fields_dict(spec.options)]
        if unknown := [key for key in plugin_options if key not in known_keys]:
            raise QgkitError(
                f"{kind}.{unknown[0]}: unknown key for the {kind} '{name}'. "
                f"{suggest_name(unknown[0], known_keys)}"
            )
        return cls(spec, structure_options(spec.options, plugin_options, kind, base_directory))

    def to_table(self) -> dict[str, Any]:
        return {"name": self.spec.name, **attrs.asdict(self.options, recurse=False)}


@attrs.frozen(kw_only=True)
class _TopLevelTables:
    """The file's top level, before the plugin-dependent tables are validated."""

    seed: int = attrs.field(default=0, validator=[ge(0), le(2**32)])
    data: DataOptions
    model: dict[str, Any]
    tagger: dict[str, Any] | None = None
    rules: RulesOptions = attrs.field(factory=RulesOptions)
    train: dict[str, Any] = attrs.field(factory=dict)
    decode: dict[str, Any] = attrs.field(factory=dict)
    evaluate: EvaluateOptions = attrs.field(factory=EvaluateOptions)
    sweep: dict[str, Any] | None = None  # already expanded; listed for spelling suggestions


@attrs.frozen(kw_only=True)
class _SharedTaggerOptions:
    as_input: bool = True


@attrs.frozen(kw_only=True)
class SharedModelOptions:
    """The keys of `[model]` that every model has."""

    prompt_template: str | None = None
    init_from_run: Path | None = None


@attrs.frozen(kw_only=True)
class Experiment:
    seed: int
    data: DataOptions
    model: PluginSelection
    prompt_template: str | None
    init_from_run: Path | None
    tagger: PluginSelection
    tags_as_input: bool
    rules: RulesOptions
    train: TrainOptions
    decode: DecodeOptions
    evaluate: EvaluateOptions

    @classmethod
    def from_table(cls, table: Mapping[str, Any], base_directory: Path) -> Experiment:
        _reject_misplaced_keys(table)
        tables = structure_options(_TopLevelTables, table, base_directory=base_directory)
        model, shared = _structure_model_table(tables.model, base_directory)
        tagger = {"name": DEFAULT_TAGGER, "as_input": tables.tagger is not None, **(tables.tagger or {})}
        return cls(
            seed=tables.seed,
            data=tables.data,
            model=model,
            prompt_template=shared.prompt_template,
            init_from_run=shared.init_from_run,
            tagger=PluginSelection.from_table("tagger", tagger, base_directory, shared_keys=("as_input",)),
            tags_as_input=structure_options(
                _SharedTaggerOptions, {"as_input": tagger["as_input"]}, "tagger"
            ).as_input,
            rules=attrs.evolve(
                tables.rules,
                files=tuple(resolve_rules_path(file, base_directory) for file in tables.rules.files),
            ),
            train=structure_options(TrainOptions, {**model.spec.train_defaults, **tables.train}, "train"),
            decode=structure_options(
                DecodeOptions, {**model.spec.decode_defaults, **tables.decode}, "decode"
            ),
            evaluate=tables.evaluate,
        )

    def __attrs_post_init__(self) -> None:
        with prefix_errors("model.prompt_template"):
            self.parse_template()
        if not self.data.has_training_data and self.train.epochs:
            raise QgkitError(
                'data: neither `train` nor `name` is set. Set train = "your file", or set train.epochs = 0 '
                "to score the model on `test` without training."
            )

    def parse_template(self) -> PromptTemplate:
        return (
            PromptTemplate() if self.prompt_template is None else PromptTemplate.parse(self.prompt_template)
        )

    def to_tables(self) -> dict[str, Any]:
        """Return the file's tables, with paths as `Path` and unset keys as `None`."""
        tables = attrs.asdict(self, recurse=False)
        tagger = self.tagger.to_table() | {"as_input": tables.pop("tags_as_input")}
        shared = {key: tables.pop(key) for key in attrs.fields_dict(SharedModelOptions)}
        model = {"name": self.model.spec.name} | shared | self.model.to_table()
        return {
            name: table if isinstance(table, int | dict) else attrs.asdict(table, recurse=False)
            for name, table in (tables | {"model": model, "tagger": tagger}).items()
        }

    def get_default_tables(self) -> dict[str, Any]:
        """Return the default of every key in `to_tables`, including the selected plugins' options."""
        tables = attrs.asdict(self, recurse=False) | {
            "model": self.model.options,
            "tagger": self.tagger.options,
        }
        defaults = {
            name: get_defaults(type(table)) for name, table in tables.items() if attrs.has(type(table))
        }
        defaults["model"] = get_defaults(SharedModelOptions) | defaults["model"]
        defaults["tagger"] |= get_defaults(_SharedTaggerOptions)
        return {**get_defaults(_TopLevelTables), **defaults}

    def to_toml(self, relative_to: Path | None = None) -> str:
        """Return the experiment file. With `relative_to`, it contains no absolute path."""
        settings = self.to_tables()
        # A library file is stored by name, which is independent of the install location.
        settings["rules"]["files"] = [
            file.name if file.parent == LIBRARY else file for file in self.rules.files
        ]
        return tomli_w.dumps(unstructure_options(settings, relative_to))


def _structure_model_table(
    table: Mapping[str, Any], base_directory: Path
) -> tuple[PluginSelection, SharedModelOptions]:
    shared_keys = tuple(attrs.fields_dict(SharedModelOptions))
    model = PluginSelection.from_table("model", table, base_directory, shared_keys)
    # A plugin that has an option with one of these names keeps its own meaning for it.
    shared_table = {
        key: table[key] for key in shared_keys if key in table and not hasattr(model.options, key)
    }
    shared = structure_options(SharedModelOptions, shared_table, "model", base_directory)
    if shared.prompt_template is not None and hasattr(model.options, "prefix"):
        if table.get("prefix"):
            raise QgkitError(
                "model.prefix: model.prompt_template is set too, and replaces it. "
                "Move the prefix to the start of the template."
            )
        model = attrs.evolve(model, options=attrs.evolve(model.options, prefix=""))
    return model, shared


def _reject_misplaced_keys(table: Mapping[str, Any]) -> None:
    """Report a key that belongs to another table, as happens when it is appended to the file."""
    option_classes = {
        "": _TopLevelTables,
        "data": DataOptions,
        "rules": RulesOptions,
        "train": TrainOptions,
        "decode": DecodeOptions,
        "evaluate": EvaluateOptions,
    }
    keys = {name: attrs.fields_dict(options) for name, options in option_classes.items()}
    owned_keys = keys | {"model": attrs.fields_dict(SharedModelOptions)}
    for name, known_keys in keys.items():
        given_keys = table.get(name) if name else table
        for key in given_keys if isinstance(given_keys, dict) else ():
            if key not in known_keys and (
                owners := [owner for owner in owned_keys if key in owned_keys[owner]]
            ):
                destination = (
                    f"in [{owners[0]}], as {owners[0]}.{key}" if owners[0] else "above the first table"
                )
                raise QgkitError(f"{f'{name}.{key}'.lstrip('.')}: this key belongs {destination}.")
