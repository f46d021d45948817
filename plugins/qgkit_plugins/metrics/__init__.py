"""The built-in metrics."""

from typing import Any

import attrs
from attrs.validators import ge, le

from qgkit.api import Spec, hookimpl

QGKIT_API = 1


@attrs.frozen
class RougeOptions:
    stem: bool = False  # match words by their Porter stems


@attrs.frozen
class AnswerabilityOptions:
    selector: str = "local"  # an answer selector plugin
    selector_options: dict[str, Any] = attrs.field(factory=dict)
    check_answer: bool = True  # whether the question must ask for the row's `answer`, if it has one
    contrast_passages: int = attrs.field(default=2, validator=[ge(0), le(20)])


@hookimpl
def qgkit_metrics() -> list[Spec]:
    return [
        Spec("bleu", "Corpus BLEU-1 to BLEU-4, equal to coco-caption's", f"{__name__}.bleu:Bleu"),
        Spec(
            "rouge-l",
            "ROUGE-L as rouge-score computes it, for any script",
            f"{__name__}.rouge:RougeL",
            RougeOptions,
        ),
        Spec("meteor", "METEOR from NLTK; needs WordNet", f"{__name__}.meteor:Meteor"),
        Spec("coco-rouge-l", "ROUGE-L as coco-caption computes it", f"{__name__}.coco_rouge:CocoRougeL"),
        Spec(
            "coco-meteor",
            "METEOR 1.5 from coco-caption; needs Java and the coco extra",
            f"{__name__}.coco_meteor:CocoMeteor",
        ),
        Spec(
            "answerability",
            "Whether the passage answers the question; needs no references",
            f"{__name__}.answerability:Answerability",
            AnswerabilityOptions,
        ),
    ]
