"""A seeded random policy, written in each format, must read back as the same sentences in the same order."""

import io
import random
import re
import textwrap
from typing import NamedTuple

import docx
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls

from qgkit.documents.policy import LINE

SUBJECTS = ["We", "Our processors", "Acme and its affiliates"]
VERBS = ["do not sell", "never share", "may keep", "will not read", "collect", "store"]
OBJECTS = [
    "your address",
    "the opt-out records",
    "device identifiers",
    "messages sent to Support",
    "usage logs",
]
ENDINGS = [
    "for {} days",
    "with {} partners in the United States",
    "unless {} courts order it",
    "under Article {}",
]
TOPICS = ["Retention", "Sharing", "Security", "Cookies", "Transfers", "Children", "Payments", "Analytics"]
COLUMN_NAMES = ["Category", "Purpose", "Sold"]


class GeneratedElement(NamedTuple):
    kind: str
    content: str | list
    note: str = ""  # cited at the end of a paragraph


def generate_policy(seed):
    generator = random.Random(seed)

    def generate_phrase():
        return f"{generator.choice(OBJECTS)} {generator.choice(ENDINGS).format(generator.randint(2, 400))}"

    def generate_sentence():
        return f"{generator.choice(SUBJECTS)} {generator.choice(VERBS)} {generate_phrase()}."

    elements = []
    for topic in generator.sample(TOPICS, 6):
        elements.append(GeneratedElement("heading", topic))
        for kind in generator.choices(
            ["paragraph", "note", "bullets", "numbers", "table"], [4, 1, 1, 1, 1], k=4
        ):
            if kind in ("paragraph", "note"):
                text = " ".join(generate_sentence() for _ in range(generator.randint(1, 6)))
                elements.append(GeneratedElement("paragraph", text, generate_sentence() * (kind == "note")))
                continue
            elements.append(
                GeneratedElement(
                    "paragraph", f"{generator.choice(SUBJECTS)} may keep the following records of your use:"
                )
            )
            if kind == "table":
                rows = [
                    [
                        generator.choice(OBJECTS).capitalize(),
                        f"{generate_sentence()} {generate_sentence()}",
                        generator.choice(["Yes", "No"]),
                    ]
                    for _ in range(5)
                ]
                elements.append(GeneratedElement(kind, rows))
            else:
                elements.append(
                    GeneratedElement(kind, [f"{generate_phrase()};" for _ in range(generator.randint(2, 5))])
                )
    return elements


def list_expected_lines(elements):
    for kind, content, note in elements:
        if kind == "heading":
            heading = content
        elif kind == "paragraph":
            yield heading, content, [note] * bool(note)
        elif kind == "table":
            yield from (
                (heading, f"{name}: {cell}", [])
                for row in content
                for name, cell in zip(COLUMN_NAMES, row, strict=True)
            )
        else:
            yield from (
                (heading, f"{number}. " * (kind == "numbers") + item, [])
                for number, item in enumerate(content, 1)
            )


def split_sentences(lines):
    """A PDF does not show whether a sentence that ends a page also ends its paragraph."""
    return [
        (heading, sentence, notes if index == len(sentences) else [])
        for heading, text, notes in lines
        for sentences in [re.split(r"(?<=\.) (?=[A-Z])", text)]
        for index, sentence in enumerate(sentences, 1)
    ]


def write_html(elements):
    parts, notes = [], []
    for kind, content, note in elements:
        if kind == "heading":
            parts.append(f"<h2>{content}</h2>")
        elif kind == "paragraph":
            notes += [f'<li id="n{len(notes) + 1}">{note}</li>'] * bool(note)
            parts.append(
                f"<p>{content}" + f'<sup><a href="#n{len(notes)}">{len(notes)}</a></sup>' * bool(note)
            )
        elif kind == "table":
            parts += [
                "<table><tr><th>" + "<th>".join(COLUMN_NAMES),
                *("<tr><td>" + "<td>".join(row) for row in content),
                "</table>",
            ]
        else:
            tag = "ol" if kind == "numbers" else "ul"
            parts.append(f"<{tag}><li>{'<li>'.join(content)}</{tag}>")
    return "\n".join([*parts, "<ol>", *notes, "</ol>"])


def write_markdown(elements):
    parts, notes = [], []
    for kind, content, note in elements:
        if kind == "heading":
            parts.append(f"## {content}")
        elif kind == "paragraph":
            notes += [f"[^{len(notes) + 1}]: {note}"] * bool(note)
            parts.append(
                textwrap.fill(content, 200, break_on_hyphens=False) + f"[^{len(notes)}]" * bool(note)
            )
        elif kind == "table":
            parts.append("\n".join(f"|{'|'.join(row)}|" for row in [COLUMN_NAMES, "---", *content]))
        else:
            parts.append("\n".join(("1. " if kind == "numbers" else "- ") + item for item in content))
    return "\n\n".join([*parts, "\n".join(notes)])


def write_docx(elements, add_footnotes):
    document, notes = docx.Document(), []
    numbering = document.part.numbering_part.element
    abstract_id = numbering.num_having_numId(
        document.styles["List Number"].element.pPr.numPr.numId.val
    ).abstractNumId.val
    for kind, content, note in elements:
        if kind == "heading":
            document.add_heading(content, 2)
        elif kind == "paragraph":
            paragraph = document.add_paragraph(content)
            if note:
                notes.append(note)
                paragraph.add_run()._r.append(
                    parse_xml(f'<w:footnoteReference {nsdecls("w")} w:id="{len(notes)}"/>')
                )
        elif kind == "table":
            table = document.add_table(0, 3)
            for row in [COLUMN_NAMES, *content]:
                for cell, text in zip(table.add_row().cells, row, strict=True):
                    cell.text = text
        else:
            restart = numbering.add_num(abstract_id)
            restart.add_lvlOverride(0).add_startOverride(1)
            for item in content:
                paragraph = document.add_paragraph(
                    item, "List Number" if kind == "numbers" else "List Bullet"
                )
                if kind == "numbers":
                    paragraph._p.pPr.get_or_add_numPr().get_or_add_numId().val = restart.numId
    add_footnotes(document, notes)
    document.save(stream := io.BytesIO())
    return stream.getvalue()


def write_pdf(elements, pdf_writer, seed):
    """Typeset `elements`, breaking pages inside paragraphs and table rows. Even seeds draw table rules."""
    draw_lines, generator = pdf_writer.draw_lines, random.Random(seed)
    width, bottom, has_rules = generator.randint(60, 78), generator.randint(170, 420), seed % 2 == 0
    pages, y, note_count, note_y = [""], 720, 0, 150

    def draw_row(cells, font="R", is_table=False):
        """Draw `(x, lines)` cells side by side, one cell at a time on each page."""
        nonlocal y, note_y
        while any(lines for _, lines in cells):
            if y < bottom:
                pages.append("")
                y, note_y = 720, 150
            count = min(max(len(lines) for _, lines in cells), (y - bottom) // 12 + 1)
            pages[-1] += "".join(draw_lines(x, y, *lines[:count], font=font) for x, lines in cells)
            if is_table and has_rules:
                pages[-1] += "".join(
                    f"{x} {y + 11} {w} {-12 * count - 6} re S\n"
                    for x, w in ((68, 120), (188, 290), (478, 50))
                )
            y -= 12 * count
            cells = [(x, lines[count:]) for x, lines in cells]
        y -= 6

    for kind, content, note in elements:
        if kind == "heading":
            draw_row([(72, [content])], "B")
        elif kind == "paragraph":
            draw_row([(72, lines := textwrap.wrap(content, width))])
            if note:
                note_count += 1
                pages[-1] += draw_lines(72 + 6 * len(lines[-1]), y + 22, str(note_count), size=6)
                pages[-1] += draw_lines(72, note_y, f"{note_count} {note}", size=7)
                note_y -= 9
        elif kind == "table":
            for row in [COLUMN_NAMES, *content]:
                cells = [
                    (x, textwrap.wrap(text, length))
                    for x, length, text in zip((72, 192, 482), (18, 46, 5), row, strict=True)
                ]
                draw_row(cells, "B" if row is COLUMN_NAMES else "R", is_table=True)
        else:
            for number, item in enumerate(content, 1):
                draw_row(
                    [
                        (80, [f"{number}." if kind == "numbers" else "•"]),
                        (102, textwrap.wrap(item, width - 5)),
                    ]
                )
        y -= 6
    margins = [
        draw_lines(72, 760, "Acme Privacy Policy", size=8)
        + draw_lines(280, 50, f"Page {number} of {len(pages)}")
        for number in range(1, len(pages) + 1)
    ]
    return pdf_writer.build_pdf(*(margin + page for margin, page in zip(margins, pages, strict=True)))


@pytest.mark.parametrize(
    ("suffix", "seed"),
    [
        (suffix, seed)
        for suffix, count in {"html": 5, "md": 5, "docx": 3, "pdf": 16}.items()
        for seed in range(count)
    ],
)
def test_read_policy_conserves_generated_sentences_and_footnotes(
    read_document, pdf_writer, add_footnotes, suffix, seed
):
    elements = generate_policy(seed)
    writers = {
        "html": lambda: write_html(elements),
        "md": lambda: write_markdown(elements),
        "docx": lambda: write_docx(elements, add_footnotes),
        "pdf": lambda: write_pdf(elements, pdf_writer, seed),
    }
    actual = [
        (passage.heading, line[2], [note.text for note in passage.footnotes if note.offset == line.end()])
        for passage in read_document(f"policy.{suffix}", writers[suffix]()).passages
        for line in LINE.finditer(passage.text)
    ]
    assert split_sentences(actual) == split_sentences(list_expected_lines(elements))
