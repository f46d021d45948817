"""The `[evaluate]` table."""

from typing import Any

import attrs

from qgkit.registry import get_registry


@attrs.frozen
class EvaluateOptions:
    metrics: tuple[str, ...] = ("bleu", "rouge-l")
    options: dict[str, Any] = attrs.field(factory=dict)  # a table for each metric that takes options
    split_question_mark: bool = True  # score `?` as a word of its own
    group_by: tuple[str, ...] = ()  # fields whose values are scored separately

    def __attrs_post_init__(self) -> None:
        if not self.metrics:
            raise ValueError('metrics is empty. Name at least one, as in metrics = ["bleu"].')
        for name in self.metrics:
            get_registry().get_spec("metric", name)
        for name in self.options:
            if name not in self.metrics:
                raise ValueError(f"options.{name} is set, but '{name}' is not in metrics. Add it there.")
