"""The `[decode]` table."""

from typing import Literal

import attrs
from attrs.validators import ge, gt, le

MAX_TOKENS = 512
# When `count` is above 1, many candidates turn out to have the same meaning.
_CANDIDATES_PER_QUESTION = 4


@attrs.frozen(kw_only=True)
class DecodeOptions:
    strategy: Literal["greedy", "beam", "sample", "mbr"] = "greedy"
    count: int = attrs.field(default=1, validator=[ge(1), le(200)])  # questions for each passage
    beams: int = attrs.field(default=3, validator=[ge(1), le(1000)])
    length_penalty: float = attrs.field(default=0.0, validator=[ge(0), le(4)])
    list_penalty: float = attrs.field(default=0.0, validator=[ge(0), le(100)])
    samples: int = attrs.field(default=96, validator=[ge(1), le(10_000)])  # what MBR draws
    temperature: float = attrs.field(default=1.0, validator=[ge(0.01), le(100)])
    top_p: float = attrs.field(default=1.0, validator=[gt(0), le(1)])
    utility: Literal["overlap", "rouge-l", "ngrams", "meaning", "answerability"] = "overlap"
    specificity: float = attrs.field(default=0.5, validator=[ge(0), le(1)])
    recall_weight: float = attrs.field(default=1.2, validator=[ge(0), le(10)])  # β; 1.2 is coco-caption's
    max_tokens: int = attrs.field(default=64, validator=[ge(2), le(MAX_TOKENS)])  # counts the end token
    seed: int | None = None  # for sampling; by default, the experiment's
    precision: Literal["auto", "int8", "bf16", "fp32"] = "auto"

    @property
    def candidate_count(self) -> int:
        """How many candidates a search should find for each passage."""
        minimum = _CANDIDATES_PER_QUESTION * self.count if self.count > 1 else 1
        return max(minimum, self.samples) if self.strategy == "mbr" else minimum
