"""The `[train]` table. A model's `train_defaults` replace the defaults here."""

from typing import Literal

import attrs
from attrs.validators import ge, gt, le, optional


@attrs.frozen(kw_only=True)
class TrainOptions:
    epochs: int = attrs.field(default=8, validator=ge(0))
    max_steps: int | None = attrs.field(default=None, validator=optional(ge(1)))
    batch_size: int = attrs.field(default=32, validator=ge(1))  # questions a step, over all processes
    learning_rate: float = attrs.field(default=1e-3, validator=gt(0))
    teaching_rate_factor: float = attrs.field(default=1.0, validator=gt(0))  # applies without references
    optimizer: Literal["adamw", "sgd"] = "adamw"
    schedule: Literal["linear", "constant"] = "linear"
    warmup: float = attrs.field(default=0.05, validator=[ge(0), le(1)])  # as a share of all steps
    weight_decay: float = attrs.field(default=0.01, validator=ge(0))
    max_gradient_norm: float = attrs.field(default=1.0, validator=ge(0))  # 0 turns clipping off
    patience: int | None = attrs.field(default=None, validator=optional(ge(1)))
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    gradient_accumulation: int = attrs.field(default=1, validator=ge(1))
    gradient_checkpointing: bool = False
    checkpoint_minutes: float = attrs.field(default=5.0, validator=ge(0))
    trackers: tuple[str, ...] = ()
