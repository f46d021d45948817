"""`qgkit rules mine`: print a .rules file mined from a data file."""

import math
from itertools import product
from pathlib import Path
from typing import Any

import click

from qgkit.cli.shared import PATH, add_tagger_options
from qgkit.errors import QgkitError
lazy from qgkit.data.reading import group_rows, read_passages
lazy from qgkit.data.rows import ColumnNames
lazy from qgkit.files import read_text
lazy from qgkit.rules.mining import MiningOptions, load_default_stop_words, mine_rules
lazy from qgkit.tagging import Tagger


def _add_number_option(name: str, default: float, value_type: click.ParamType, description: str) -> Any:
    return click.option(name, default=default, type=value_type, show_default=True, help=description)


@click.command("mine")
@click.argument("data", type=PATH)
@_add_number_option("--support", 0.01, click.FloatRange(0, 1, min_open=True), "The minimum support.")
@_add_number_option("--confidence", 0.3, click.FloatRange(0, 1), "The minimum confidence.")
@_add_number_option("--lift", 1.5, click.FloatRange(0), "The minimum lift of an association.")
@_add_number_option("--rewards", 3, click.IntRange(0, 1000), "The maximum number of item-set rewards.")
@_add_number_option("--associations", 10, click.IntRange(0, 1000), "The maximum number of association rules.")
@_add_number_option("--weight", 0.2, click.FloatRange(0, 1e6), "The weight of each rule and reward.")
@_add_number_option("--max-size", 3, click.IntRange(2, 8), "The maximum number of items in a set.")
@_add_number_option(
    "--max-items", 400, click.IntRange(2, 2000), "How many of the most frequent items to use."
)
@click.option(
    "--stop-words", type=PATH, multiple=True, help="A file of words to ignore, replacing the default."
)
@click.option("--stop-word", multiple=True, metavar="WORD", help="One more word to ignore.")
@click.option("--passage-column", multiple=True, metavar="NAME", help="A column that holds passages.")
@click.option("--question-column", multiple=True, metavar="NAME", help="A column that holds questions.")
@add_tagger_options
def print_mined_rules(
    data: Path,
    stop_words: tuple[Path, ...],
    stop_word: tuple[str, ...],
    passage_column: tuple[str, ...],
    question_column: tuple[str, ...],
    tagger: Tagger,
    **numbers: Any,
) -> None:
    """Find frequent item sets and associations in DATA, and print them as a .rules file."""
    for name, value in numbers.items():
        if not math.isfinite(value):
            raise QgkitError(f"--{name}: {value} is not a finite number.")
    ignored_words = [read_text(path) for path in stop_words] or load_default_stop_words()
    passages = group_rows(
        passage
        for names in dict.fromkeys(product(passage_column or [None], question_column or [None]))
        for passage in read_passages(data, ColumnNames(*names), questions_required=bool(question_column))
    )
    questions = {passage.text: [reference.text for reference in passage.references] for passage in passages}
    options = MiningOptions(stop_words=[*ignored_words, *stop_word], **numbers)
    click.echo(mine_rules(questions, tagger, options), nl=False)
