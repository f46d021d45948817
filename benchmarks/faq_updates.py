"""Which quotations `qgkit faq --previous-faq` flags, after seeded edits to Markdown policies.

python benchmarks/faq_updates.py POLICY.md... [--convert]

Every sentence of a policy is treated as an answer. No model is involved. `--convert` also compares each
policy with its PDF from Chromium and its DOCX from LibreOffice.
"""

import random
import re
import subprocess
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import click
from markdown_it import MarkdownIt

from qgkit.documents.policy import Policy
from qgkit.documents.reading import read_policy
from qgkit.faq.entries import Quotation
from qgkit.faq.layout import list_sentence_spans
from qgkit.faq.quoting import expand_to_required_context
from qgkit.faq.version_alignment import VersionAlignment

EDITS_PER_KIND = 10
SENTENCE_EDITS: dict[str, Callable[[str], str]] = {
    "change a number": lambda text: re.sub(r"(?<=[a-z] )\d+", lambda match: f"{match[0]}0", text, count=1),
    "delete a negation": lambda text: text.replace(" not ", " ", 1),
    "insert a negation": lambda text: re.sub(r"\b(may|will) (?!not)", r"\1 not ", text, count=1),
    "delete an exception": lambda text: re.sub(r",? (except|unless) .*", ".", text),
    "append an exception clause": lambda text: re.sub(r"\.$", ", except for partners.", text),
    "append a sentence": lambda text: re.sub(r"\.$", ". Paid plans are a different matter.", text),
    "append a paragraph": lambda text: re.sub(
        r"\.$", f".\n\nPlan {len(text)} is excluded from it.\n\n", text
    ),
}


def list_quotations(policy: Policy) -> list[tuple[str, Quotation]]:
    """Return each sentence of `policy`, with the quotation that contains it."""
    return [
        (
            passage.text[slice(*span)],
            Quotation(index, passage.text[slice(*expand_to_required_context(passage, span))]),
        )
        for index, passage in enumerate(policy.passages)
        for span in list_sentence_spans(passage)
    ]


def measure_policy(path: Path, directory: Path, converts: bool = False) -> Iterator[tuple[str, list]]:
    """Yield each kind of edit, with the changes that were found for each quotation."""
    policy, generator = read_policy(path), random.Random(0)
    text = re.sub(r"(?s)\A---.*?\n---\n", "", path.read_text())  # without its front matter
    pairs = list_quotations(policy)

    def track_quotations(name: str, new_text: str | None, tracked_pairs: list) -> list:
        if new_text is not None:
            (directory / name).write_text(new_text)
        new_policy = read_policy(directory / name)
        alignment = VersionAlignment((policy.title, new_policy.title), policy.passages, new_policy.passages)
        return [alignment.track_quotation(quotation).changes for _, quotation in tracked_pairs]

    for kind, edit_sentence in SENTENCE_EDITS.items():
        editable = [pair for pair in pairs if text.count(pair[0]) == 1 and edit_sentence(pair[0]) != pair[0]]
        sampled, edited_text = generator.sample(editable, min(len(editable), EDITS_PER_KIND)), text
        for sentence, _ in sampled:
            edited_text = edited_text.replace(sentence, edit_sentence(sentence))
        yield kind, track_quotations("edited.md", edited_text, sampled)

    preamble, *sections = re.split(r"(?m)^(?=##+ |.+\n---+$)", text)
    generator.shuffle(sections)
    renumbered = (
        re.sub(r"^(#+ |)(\d+\\?\. )?", rf"\g<1>{number}\\. ", section) + "\n\n"
        for number, section in enumerate(sections, 1)
    )
    yield (
        "reorder and renumber sections",
        track_quotations("edited.md", preamble + "".join(renumbered), pairs),
    )
    html = f"<!doctype html><meta charset=utf-8>{MarkdownIt().enable('table').render(text)}"
    yield "convert to HTML", track_quotations("policy.html", html, pairs)
    if converts:
        commands = {
            "pdf": "chromium --headless --no-sandbox --no-pdf-header-footer --print-to-pdf=policy.pdf",
            "docx": f"soffice -env:UserInstallation={directory.as_uri()} --writer --convert-to docx",
        }
        for extension, command in commands.items():
            subprocess.run([*command.split(), "policy.html"], cwd=directory, check=True, capture_output=True)
            yield f"convert to {extension.upper()}", track_quotations(f"policy.{extension}", None, pairs)


@click.command(help=__doc__)
@click.argument("paths", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option("--convert", is_flag=True)
@click.option("--verbose", is_flag=True, help="Print the changes that a reordering or a conversion gives.")
def main(paths: tuple[Path, ...], convert: bool, verbose: bool) -> None:
    flagged_counts, total_counts = Counter[str](), Counter[str]()
    with tempfile.TemporaryDirectory() as directory:
        for path in paths:
            for kind, changes in measure_policy(path, Path(directory), convert):
                flagged_counts[kind] += sum(map(bool, changes))
                total_counts[kind] += len(changes)
                if verbose and kind not in SENTENCE_EDITS:
                    for change in dict.fromkeys(change for group in changes for change in group):
                        click.echo(f"{path.name}, {kind}: {change}")
    for kind, total_count in total_counts.items():
        click.echo(f"{kind}: {flagged_counts[kind]} of {total_count} flagged")


if __name__ == "__main__":
    main()
