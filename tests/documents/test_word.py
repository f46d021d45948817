import io
import zipfile

import docx
import pytest
from docx.enum.style import WD_STYLE_TYPE
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls

from qgkit.documents.policy import Footnote, Omission

INTRODUCTION = "This policy describes the data that we hold about you."


def build_run(text, properties=""):
    return f'<w:r><w:rPr>{properties}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def build_cell(text, properties=""):
    return f"<w:tc><w:tcPr>{properties}</w:tcPr><w:p>{build_run(text)}</w:p></w:tc>"


def build_document(body):
    """Return a document whose body is `INTRODUCTION` and the WordprocessingML `body`."""
    document = docx.Document()
    document.add_paragraph(INTRODUCTION)
    document.styles.add_style("Secret", WD_STYLE_TYPE.CHARACTER).font.hidden = True
    document.styles.add_style("Derived", WD_STYLE_TYPE.CHARACTER).base_style = document.styles["Secret"]
    document.styles.add_style("Clause", WD_STYLE_TYPE.PARAGRAPH).base_style = document.styles["Heading 1"]
    for element in parse_xml(
        f'<w:body {nsdecls("w")} xmlns:v="urn:schemas-microsoft-com:vml">{body}</w:body>'
    ):
        document.element.body.sectPr.addprevious(element)
    return document


def serialize_document(document):
    document.save(stream := io.BytesIO())
    return stream.getvalue()


@pytest.mark.parametrize(
    ("markup", "expected"),
    [
        (build_run("not ", '<w:vanish w:val="false"/>'), "not "),
        (build_run("not ", '<w:rStyle w:val="Derived"/>'), ""),
        (build_run("not ", '<w:rStyle w:val="Derived"/><w:vanish w:val="0"/>'), "not "),
        (build_run("not ", "<w:strike/>"), ""),
        (build_run("not ", "<w:dstrike/>"), ""),
        (build_run("not ", '<w:strike w:val="off"/>'), "not "),
        (
            f"<w:ins>{build_run('not ')}</w:ins><w:del><w:r><w:delText>often </w:delText></w:r></w:del>",
            "not ",
        ),
        (f'<w:fldSimple w:instr="REF a">{build_run("not ")}</w:fldSimple>', "not "),
        (f"<w:sdt><w:sdtContent>{build_run('not ')}</w:sdtContent></w:sdt>", "not "),
        ('<w:r><w:t>not</w:t><w:br w:type="page"/></w:r>', "not "),
        (build_run("2 ", '<w:position w:val="8"/><w:sz w:val="16"/>'), "² "),
        (build_run("2 ", '<w:position w:val="1"/><w:sz w:val="22"/>'), "2 "),
        (build_run("û ", '<w:rFonts w:ascii="Wingdings"/>'), "✗ "),
    ],
)
def test_read_docx_keeps_exactly_the_visible_runs(read_passages, markup, expected):
    document = build_document(f"<w:p>{build_run('We do ')}{markup}{build_run('read messages.')}</w:p>")
    assert read_passages("policy.docx", serialize_document(document))[1:] == [
        ("", f"We do {expected}read messages.")
    ]


def test_read_docx_resolves_inherited_heading_style(read_passages):
    document = build_document(
        f'<w:p><w:pPr><w:pStyle w:val="Clause"/></w:pPr>{build_run("Sale", "<w:b w:val='0'/>")}</w:p>'
    )
    document.add_paragraph("We sell nothing.")
    document.add_heading("Retention", 1)
    document.add_paragraph("We keep nothing.")
    assert read_passages("policy.docx", serialize_document(document))[1:] == [
        ("Sale", "We sell nothing."),
        ("Retention", "We keep nothing."),
    ]


def test_read_docx_formats_multilevel_list_labels(read_passages):
    items = [(0, "Purposes"), (1, "ads"), (1, "maps"), (2, "routes"), (0, "Rights"), (1, "access")]
    document = build_document(
        "".join(
            f'<w:p><w:pPr><w:numPr><w:ilvl w:val="{level}"/><w:numId w:val="90"/></w:numPr></w:pPr>'
            f"{build_run(text)}</w:p>"
            for level, text in items
        )
    )
    levels = "".join(
        f'<w:lvl w:ilvl="{level}"><w:start w:val="{start}"/><w:numFmt w:val="{style}"/>'
        f'<w:lvlText w:val="{template}"/></w:lvl>'
        for level, (start, style, template) in enumerate(
            [(3, "decimal", "%1."), (1, "lowerLetter", "(%2)"), (4, "lowerRoman", "%1.%2.%3")]
        )
    )
    document.part.numbering_part.element.extend(
        parse_xml(
            f'<w:numbering {nsdecls("w")}><w:abstractNum w:abstractNumId="90">{levels}</w:abstractNum>'
            '<w:num w:numId="90"><w:abstractNumId w:val="90"/></w:num></w:numbering>'
        )
    )
    assert read_passages("policy.docx", serialize_document(document))[0][1].splitlines()[1:] == [
        "• 3. Purposes",
        "  • (a) ads",
        "  • (b) maps",
        "    • 3.b.iv routes",
        "• 4. Rights",
        "  • (a) access",
    ]


def test_read_docx_labels_merged_skipped_and_wrapped_cells(read_passages):
    rows = [
        build_cell("Data") + build_cell("Recipient") + build_cell("Retention"),
        build_cell("Logs") + build_cell("Hosts", '<w:vMerge w:val="restart"/>') + build_cell("A year"),
        build_cell("Maps")
        + build_cell("", "<w:vMerge/>")
        + f"<w:sdt><w:sdtContent>{build_cell('A day')}</w:sdtContent></w:sdt>",
        '<w:trPr><w:gridBefore w:val="1"/></w:trPr>' + build_cell("Banks") + build_cell("A week"),
    ]
    document = build_document(f"<w:tbl>{''.join(f'<w:tr>{row}</w:tr>' for row in rows)}</w:tbl>")
    assert read_passages("policy.docx", serialize_document(document))[0][1].splitlines()[1:] == [
        "• Data: Logs; Recipient: Hosts; Retention: A year",
        "• Data: Maps; Recipient: Hosts; Retention: A day",
        "• Recipient: Banks; Retention: A week",
    ]


def test_read_docx_reads_footnotes_text_boxes_and_margins(read_document, add_footnotes):
    content = f"<w:txbxContent><w:p>{build_run('We train models.')}</w:p></w:txbxContent>"
    text_box = f"<w:pict><v:shape><v:textbox>{content}</v:textbox></v:shape></w:pict>"
    document = build_document(
        f'<w:p>{build_run("You must be 13")}<w:r><w:footnoteReference w:id="1"/>{text_box}</w:r>'
        f"{build_run(' or older.')}</w:p>"
    )
    add_footnotes(document, ["16 in Spain."])
    document.sections[0].footer.paragraphs[0].text = "Effective 3 May 2026"
    policy = read_document("policy.docx", serialize_document(document))
    assert [passage.text for passage in policy.passages[1:]] == [
        "You must be 13 or older.",
        "We train models.",
    ]
    assert policy.passages[1].footnotes == (Footnote(14, "1", "16 in Spain."),)
    assert policy.omissions == (Omission("Effective 3 May 2026", "page header or footer"),)
    assert policy.effective_date == "Effective 3 May 2026"


def test_read_docx_accepts_strict_namespace(read_passages):
    original = serialize_document(
        build_document(
            f"<w:p>{build_run('We keep it ')}{build_run('not ', '<w:vanish/>')}{build_run('safe.')}</w:p>"
        )
    )
    with (
        zipfile.ZipFile(io.BytesIO(original)) as source,
        zipfile.ZipFile(stream := io.BytesIO(), "w") as target,
    ):
        for name in source.namelist():
            namespaces = (
                b"schemas.openxmlformats.org/wordprocessingml/2006/main",
                b"purl.oclc.org/ooxml/wordprocessingml/main",
            )
            target.writestr(name, source.read(name).replace(*namespaces))
    assert read_passages("policy.docx", stream.getvalue()) == [("", INTRODUCTION), ("", "We keep it safe.")]
