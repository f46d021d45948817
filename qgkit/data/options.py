"""The `[data]` table of an experiment."""

from pathlib import Path
from typing import Any, Literal

import attrs

from qgkit.data.preprocessing import Style
from qgkit.data.rows import ColumnNames, ParallelFiles


def _validate_positive(_: Any, field: Any, value: int | None) -> None:
    if value is not None and value < 1:
        raise ValueError(f"{field.name} must be at least 1, not {value}. Omit it to use every passage.")


@attrs.frozen
class DataOptions:
    name: Literal["policyqa", "sample"] | None = None
    train: Path | ParallelFiles | None = None
    valid: Path | ParallelFiles | None = None
    test: Path | ParallelFiles | None = None
    passage_column: str | None = None
    question_column: str | None = None
    document_column: str | None = None
    type_column: str | None = None
    split: Literal["document", "passage", "row"] = "document"
    split_seed: int = 0  # independent of the training seed, so that seeds share one test set
    max_train_passages: int | None = attrs.field(default=None, validator=_validate_positive)
    max_valid_passages: int | None = attrs.field(default=None, validator=_validate_positive)
    max_test_passages: int | None = attrs.field(default=None, validator=_validate_positive)
    even_wordings: bool = False
    preprocessing: Style = "standard"

    def __attrs_post_init__(self) -> None:
        if not self.has_training_data and self.test is None:
            raise ValueError(
                'neither `train` nor `name` is set. Set train = "your file", or name = "sample".'
            )
        if not self.has_training_data and self.split != "document":
            raise ValueError(
                f'split = "{self.split}" needs `train` or `name`. Remove it to use `test` whole.'
            )

    @property
    def has_training_data(self) -> bool:
        return self.name is not None or self.train is not None

    @property
    def columns(self) -> ColumnNames:
        return ColumnNames(self.passage_column, self.question_column, self.document_column, self.type_column)
