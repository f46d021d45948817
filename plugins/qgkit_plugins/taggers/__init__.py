"""The built-in taggers."""

from pathlib import Path

import attrs

from qgkit.api import Checkpoint, Spec, hookimpl

QGKIT_API = 1


@attrs.frozen
class LexiconOptions:
    file: Path  # a table with the columns `phrase` and `label`
    plurals: bool = True  # also match each phrase's regular English plural


@attrs.frozen
class PolicyOptions:
    file: Path | None = None  # a lexicon to use instead of the bundled one


@attrs.frozen
class ClassifierOptions:
    checkpoint: Checkpoint


@hookimpl
def qgkit_taggers() -> list[Spec]:
    return [
        Spec(
            "privacy",
            "Privacy terms from a precise lexicon, with patterns for web and email addresses",
            f"{__name__}.policies:PrivacyTagger",
            PolicyOptions,
        ),
        Spec(
            "dissertation",
            "The entities of Lamba (2021), Appendix A",
            f"{__name__}.policies:DissertationTagger",
            PolicyOptions,
        ),
        Spec(
            "lexicon",
            "Your own phrases and labels, from a CSV or TSV file",
            f"{__name__}.lexicon:LexiconTagger",
            LexiconOptions,
        ),
        Spec(
            "hf",
            "Any Hugging Face token classifier",
            f"{__name__}.classifier:ClassifierTagger",
            ClassifierOptions,
        ),
    ]
