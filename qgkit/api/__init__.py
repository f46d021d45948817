"""What a plugin author imports. This module is light; `qgkit.api.models` and its like import torch."""

from qgkit.errors import QgkitError, suggest_name
from qgkit.hookspecs import Spec, hookimpl
from qgkit.options import Checkpoint
lazy from qgkit.data.passages import Passage, Question, Reference
lazy from qgkit.data.tables import read_table
lazy from qgkit.fields import Row
lazy from qgkit.files import read_json, read_lines, read_text
lazy from qgkit.predicates import Predicate
lazy from qgkit.tagging import Mention, Tagger
lazy from qgkit.text.stemming import stem_word
lazy from qgkit.text.tfidf import TfidfIndex
lazy from qgkit.text.words import Word, locate_words, split_words

__all__ = [
    "Checkpoint",
    "Mention",
    "Passage",
    "Predicate",
    "QgkitError",
    "Question",
    "Reference",
    "Row",
    "Spec",
    "Tagger",
    "TfidfIndex",
    "Word",
    "hookimpl",
    "locate_words",
    "read_json",
    "read_lines",
    "read_table",
    "read_text",
    "split_words",
    "stem_word",
    "suggest_name",
]
