import pytest

from qgkit import QgkitError
from qgkit.documents.policy import Omission

FIRST_HALF = [
    "We protect the details that you give us when you open an account,",
    "and we tell you about each change to this policy in time. We do not",
]
SECOND_HALF = "sell your data to brokers."
SENTENCES = " ".join([*FIRST_HALF, SECOND_HALF])
LEFT_COLUMN = ["We give your address to the", "courier that brings your order", "and to nobody else at all."]
RIGHT_COLUMN = [
    "We keep each invoice for six",
    "years, because the tax law of",
    "our country says that we must.",
]
SCANNED_PAGE = "q 600 0 0 780 6 6 cm BI /W 1 /H 1 /BPC 8 /CS /G ID x EI Q\n"


@pytest.fixture
def draw_lines(pdf_writer):
    return pdf_writer.draw_lines


@pytest.fixture
def read_pages(read_document, pdf_writer):
    def read_pdf(*contents, page_entries="", **options):
        return read_document(
            "policy.pdf", pdf_writer.build_pdf(*contents, page_entries=page_entries), **options
        )

    return read_pdf


def list_texts(policy):
    return [passage.text for passage in policy.passages]


@pytest.mark.parametrize(
    ("margin", "omitted", "kept"),
    [
        ("BT /R 8 Tf 72 100 Td (Acme, page {}) Tj ET", ["Acme, page 1", "Acme, page 2"], []),
        ("BT /R 10 Tf 300 110 Td ({}) Tj ET", ["1", "2"], []),
        ("BT /R 10 Tf 72 750 Td (Confidential) Tj ET", ["Confidential"], []),
        ("BT /R 50 Tf .7 .7 -.7 .7 150 300 Tm (DRAFT) Tj ET", ["DRAFT"], []),
        ("BT /R 70 Tf 150 400 Td (COPY) Tj ET", ["COPY"], []),
        ("BT /R 7 Tf 72 90 Td ({} See our website.) Tj ET", [], ["¹ See our website.", "² See our website."]),
    ],
)
def test_read_pdf_joins_sentence_across_page_margins(read_pages, draw_lines, margin, omitted, kept):
    policy = read_pages(
        draw_lines(72, 180, *FIRST_HALF) + margin.format(1),
        draw_lines(72, 700, SECOND_HALF) + margin.format(2),
    )
    assert list_texts(policy) == [SENTENCES, *kept]
    assert [omission.text for omission in policy.omissions] == omitted


def test_read_pdf_keeps_unrepeated_footer_after_interrupted_sentence(read_pages, draw_lines):
    first_page = draw_lines(72, 180, *FIRST_HALF) + draw_lines(72, 60, "Ask us for a copy.")
    assert list_texts(read_pages(first_page, draw_lines(72, 700, SECOND_HALF))) == [
        SENTENCES,
        "Ask us for a copy.",
    ]


def test_read_pdf_keeps_edge_lines_that_differ_only_in_digits(read_pages, draw_lines):
    pages = [
        [f"We collect your {name} when you use the service.", f"We keep these records for {days} days."]
        for name, days in (("location", 30), ("messages", 31))
    ]
    policy = read_pages(*(draw_lines(72, 50, *lines) for lines in pages))
    assert " ".join(list_texts(policy)) == " ".join(line for lines in pages for line in lines)


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("data-", "rights@acme.example", "data-rights@acme.example"),
        ("third-", "party staff", "third-party staff"),
        ("informa-", "tion staff", "information staff"),
        ("pri-", "vacy staff", "privacy staff"),
        ("first-", "or third-line staff", "first- or third-line staff"),
    ],
)
def test_read_pdf_removes_only_soft_line_end_hyphens(read_pages, draw_lines, before, after, expected):
    opening = "For any question about your privacy, you can write to our"
    assert list_texts(read_pages(draw_lines(72, 700, f"{opening} {before}", f"{after}."))) == [
        f"{opening} {expected}."
    ]


@pytest.mark.parametrize("is_interleaved", [False, True])
@pytest.mark.parametrize(
    ("matrix", "rotation"), [("", 0), ("", 90), ("0 1 -1 0 612 0 cm ", 90), ("-1 0 0 -1 612 792 cm ", 0)]
)
def test_read_pdf_orders_columns_at_any_rotation(read_pages, draw_lines, is_interleaved, matrix, rotation):
    lines = [
        (x, 500 - 12 * index, text)
        for x, column in ((72, LEFT_COLUMN), (300, RIGHT_COLUMN))
        for index, text in enumerate(column)
    ]
    lines.sort(key=lambda line: -line[1] * is_interleaved)
    policy = read_pages(
        matrix + "".join(draw_lines(*line) for line in lines), page_entries=f"/Rotate {rotation}"
    )
    assert " ".join(list_texts(policy)) == " ".join(LEFT_COLUMN + RIGHT_COLUMN)


def test_read_pdf_labels_cells_under_merged_headers(read_pages, draw_lines):
    cells = [
        (72, 700, 100, 40, "Data"), (172, 700, 200, 20, "Sent to"),
        (172, 680, 100, 20, "Banks"), (272, 680, 100, 20, "Brokers"),
        (72, 660, 100, 20, "Your logs"), (172, 660, 100, 40, "Yes"), (272, 660, 100, 20, "No"),
        (72, 640, 100, 20, "Your maps"), (272, 640, 100, 20, ""),
    ]  # fmt: skip
    content = "".join(
        f"{x} {y} {width} {-height} re S\n" + draw_lines(x + 5, y - 14, text)
        for x, y, width, height, text in cells
    )
    icon = "q 9 0 0 9 280 625 cm BI /W 1 /H 1 /BPC 8 /CS /G ID x EI Q"
    assert list_texts(read_pages(content + icon))[0].splitlines() == [
        "• Data: Your logs; Sent to / Banks: Yes; Sent to / Brokers: No",
        "• Data: Your maps; Sent to / Banks: Yes; Sent to / Brokers: [image]",
    ]


@pytest.mark.parametrize("is_drawn_by_column", [False, True])
def test_read_pdf_labels_cells_of_table_without_rules(read_pages, draw_lines, is_drawn_by_column):
    rows = [
        ["Data", "Recipient", "Kept for"],
        ["Your logs", "Our host", "Two years"],
        ["Maps", "Nobody", "A day"],
    ]
    cells = [
        (72 + 120 * column, 700 - 12 * index, text)
        for index, row in enumerate(rows)
        for column, text in enumerate(row)
    ]
    cells.sort(key=lambda cell: cell[0] * is_drawn_by_column)
    assert list_texts(read_pages("".join(draw_lines(*cell) for cell in cells)))[0].splitlines() == [
        "• Data: Your logs; Recipient: Our host; Kept for: Two years",
        "• Data: Maps; Recipient: Nobody; Kept for: A day",
    ]


def test_read_pdf_drops_repeated_header_and_keeps_repeated_data(read_pages, draw_lines):
    page = draw_lines(72, 700, "Data", font="B") + draw_lines(200, 700, "Sold", font="B")
    page += draw_lines(72, 680, "Your logs") + draw_lines(200, 680, "No")
    pages = [page + draw_lines(72, 660, name) + draw_lines(200, 660, "Yes") for name in ("Maps", "Cards")]
    introduction = draw_lines(72, 740, "This table shows the data that we hold:")
    assert list_texts(read_pages(introduction + pages[0], pages[1]))[0].splitlines()[1:] == [
        "• Data: Your logs; Sold: No",
        "• Data: Maps; Sold: Yes",
        "• Data: Your logs; Sold: No",
        "• Data: Cards; Sold: Yes",
    ]


def test_read_pdf_omits_struck_text_and_keeps_links(read_pages, draw_lines):
    content = (
        draw_lines(72, 700, "We keep logs for 3090 days. Ask here.")
        + "174 702.5 12 0.6 re f 72 698 42 0.6 re f"
    )
    annotation = "/Annots[<</Subtype/Link/Rect[264 697 288 709]/A<</S/URI/URI(https://acme.example/ask)>>>>]"
    policy = read_pages(content, page_entries=annotation)
    [passage], [link] = policy.passages, policy.passages[0].links
    assert passage.text == "We keep logs for 90 days. Ask here."
    assert (passage.text[link.start : link.end], link.url) == ("here", "https://acme.example/ask")
    assert policy.omissions == (Omission("30", "struck out"),)


@pytest.mark.parametrize("graphic", ["90 703 80 20 re S", "20 702.5 560 0.6 re f"])
def test_read_pdf_does_not_classify_border_as_strikeout(read_pages, draw_lines, graphic):
    text = "We do not sell your data."
    assert list_texts(read_pages(draw_lines(72, 700, text) + graphic)) == [text]


def test_read_pdf_rejects_scanned_page_unless_skipped(read_pages, draw_lines):
    pages = (
        draw_lines(72, 180, *FIRST_HALF),
        SCANNED_PAGE + draw_lines(300, 40, "2"),
        draw_lines(72, 700, SECOND_HALF),
        "",
    )
    with pytest.raises(QgkitError, match=r"on page 2, .*--skip-unreadable-pages"):
        read_pages(*pages, skip_unreadable_pages=False)
    policy = read_pages(*pages, skip_unreadable_pages=True)
    assert list_texts(policy) == [" ".join(FIRST_HALF), SECOND_HALF]
    assert Omission("page 2", "unreadable page") in policy.omissions


def test_read_pdf_rejects_document_without_text(read_pages):
    with pytest.raises(QgkitError, match="no readable text, so it is probably a scan"):
        read_pages(SCANNED_PAGE, skip_unreadable_pages=True)


@pytest.mark.parametrize("command", ["faq", "compare-policies"])
def test_command_fails_on_scanned_page_and_writes_nothing(tmp_path, cli, pdf_writer, command):
    policy, questions, output = (tmp_path / name for name in ("policy.pdf", "questions.txt", "out.html"))
    policy.write_bytes(pdf_writer.build_pdf(pdf_writer.draw_lines(72, 700, *FIRST_HALF), SCANNED_PAGE))
    questions.write_text("Do you sell my data?")
    result = cli(command, policy, "--questions", questions, "--out", output)
    assert (result.exit_code, output.exists()) == (2, False)
    assert "on page 2" in result.stderr
