"""Train models to ask the questions a privacy policy answers."""

from qgkit.errors import QgkitError
lazy from qgkit.experiment.pipeline import run
lazy from qgkit.experiment.stored import Run, load
lazy from qgkit.facade import Rules
lazy from qgkit.faq.pipeline import make_faq

__all__ = ["QgkitError", "Rules", "Run", "load", "make_faq", "run"]
