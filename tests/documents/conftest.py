from types import SimpleNamespace

import pytest
from docx.opc.constants import CONTENT_TYPE, RELATIONSHIP_TYPE
from docx.opc.packuri import PackURI
from docx.opc.part import Part
from docx.oxml.ns import nsdecls

from qgkit.documents.reading import read_policy


@pytest.fixture
def read_document(tmp_path):
    """Write `content`, if given, to the file `name`, and return its `Policy`."""

    def read_file(name, content=None, **options):
        if content is not None:
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_policy(tmp_path / name, **options)

    return read_file


@pytest.fixture
def read_passages(read_document):
    """Return the `(heading, text)` of each passage of a document."""
    return lambda *arguments: [
        (passage.heading, passage.text) for passage in read_document(*arguments).passages
    ]


def draw_lines(x, y, *texts, size=10, font="R", leading=12):
    """Return PDF operators for `texts`, one per line, in Courier (`R`) or Courier-Bold (`B`)."""
    escaped = [text.replace("(", r"\(").replace(")", r"\)") for text in texts]
    return "".join(
        f"BT /{font} {size} Tf {x} {y - leading * index} Td ({text}) Tj ET\n"
        for index, text in enumerate(escaped)
    )


def build_pdf(*contents, page_entries=""):
    """Return a US Letter PDF with one page for each content stream."""
    fonts = "".join(
        f"/{key}<</Type/Font/Subtype/Type1/BaseFont/{name}/Encoding/WinAnsiEncoding>>"
        for key, name in (("R", "Courier"), ("B", "Courier-Bold"))
    )
    references = " ".join(f"{3 + 2 * index} 0 R" for index in range(len(contents)))
    objects = ["<</Type/Catalog/Pages 2 0 R>>", f"<</Type/Pages/Kids[{references}]/Count {len(contents)}>>"]
    for content in contents:
        objects += [
            f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]/Resources<</Font<<{fonts}>>>>"
            f"/Contents {len(objects) + 2} 0 R{page_entries}>>",
            f"<</Length {len(content)}>>stream\n{content}\nendstream",
        ]
    body = "".join(f"{number} 0 obj\n{source}\nendobj\n" for number, source in enumerate(objects, 1))
    return f"%PDF-1.7\n{body}trailer<</Root 1 0 R>>\n%%EOF".encode("cp1252")


@pytest.fixture(scope="session")
def pdf_writer():
    return SimpleNamespace(draw_lines=draw_lines, build_pdf=build_pdf)


@pytest.fixture(scope="session")
def add_footnotes():
    """Add a footnotes part to a python-docx document. The notes' ids count from 1."""

    def add_part(document, texts):
        notes = "".join(
            f'<w:footnote w:id="{number}"><w:p><w:r><w:t>{text}</w:t></w:r></w:p></w:footnote>'
            for number, text in enumerate(texts, 1)
        )
        content = f"<w:footnotes {nsdecls('w')}>{notes}</w:footnotes>".encode()
        part = Part(
            PackURI("/word/footnotes.xml"), CONTENT_TYPE.WML_FOOTNOTES, content, document.part.package
        )
        document.part.relate_to(part, RELATIONSHIP_TYPE.FOOTNOTES)

    return add_part
