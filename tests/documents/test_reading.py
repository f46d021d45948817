import re
import textwrap
from itertools import pairwise

import lxml.html
import pytest
from markdown_it import MarkdownIt

from qgkit import QgkitError
from qgkit.documents import reading
from qgkit.documents.reading import read_policy

RETENTION_TEXT = (
    "We keep your invoices for six years, because the law says that we must. Acme deletes everything else "
    "that you gave us within thirty days of the day on which you close your account."
)
EXPECTED = [("Retention", RETENTION_TEXT), ("Sharing", "We never share with:\n• advertisers\n• data brokers")]


@pytest.mark.parametrize("width", [60, 78, 1000])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("newline_count", [1, 2])
def test_read_plain_text_ignores_wrapping_and_line_endings(read_passages, width, newline, newline_count):
    parts = ["Retention", textwrap.fill(RETENTION_TEXT, width), "Sharing", "We never share with:"]
    text = "\ufeff" + ("\n" * newline_count).join([*parts, "- advertisers\n- data brokers"])
    assert read_passages("policy.txt", text.replace("\n", newline)) == EXPECTED


def test_read_plain_text_reads_unbulleted_lines_as_list(read_passages):
    text = f"We collect:\nName\nEmail address\nPhone\n\nRetention\n\n{RETENTION_TEXT}"
    assert read_passages("policy.txt", text) == [
        ("", "We collect:\n• Name\n• Email address\n• Phone"),
        EXPECTED[0],
    ]


def test_read_markdown_keeps_bold_lines_without_content(read_passages):
    text = f"**We never sell your data**\n\n**Our practices**\n\n**Retention**\n\n{RETENTION_TEXT}"
    assert read_passages("policy.md", text) == [
        ("", "We never sell your data"),
        ("Our practices › Retention", RETENTION_TEXT),
    ]


def test_read_policy_repeats_lead_in_in_each_part_of_long_list(read_passages):
    items = [f"item number {number} of your data" for number in range(600)]
    passages = [text for _, text in read_passages("policy.md", "\n- ".join(["We never collect:\n", *items]))]
    assert len(passages) > 1
    assert all(text.startswith("We never collect:\n• ") for text in passages)
    assert [line[2:] for text in passages for line in text.splitlines()[1:]] == items


def test_read_markdown_strips_front_matter_and_attribute_lists(read_passages):
    text = (
        f"---\ntitle: Acme\n---\n<!-- draft -->\n## Retention\n{{: #keep }}\n\n"
        f"{textwrap.fill(RETENTION_TEXT, 50)}\n\n"
        "##\xa0Sharing\n\nWe **never** share with:\n\n* [advertisers](https://example.com)\n* data brokers\n"
    )
    assert read_passages("policy.MD", text) == EXPECTED


def test_read_markdown_keeps_non_formatting_tags_as_text(read_passages):
    sentence = "We remove <script>alert(1)</script> and <img src=x onerror=alert(1)> from your posts."
    assert read_passages("policy.md", sentence) == [("", sentence)]


def test_read_policy_joins_qualification_to_previous_paragraph(read_passages):
    text = "We do not share your data.\n\nHowever, we give it to the police when we must.\n\nYou can ask why."
    assert [text for _, text in read_passages("policy.txt", text)] == [
        "We do not share your data.\nHowever, we give it to the police when we must.",
        "You can ask why.",
    ]


def test_read_pdf_finds_title_and_headings_of_real_policy(shared_data):
    policy = read_policy(shared_data / "policies/other/mdn-plus.pdf")
    assert policy.title == "MDN Plus Privacy Notice"
    collection_passage = next(
        passage for passage in policy.passages if passage.heading.endswith("Information we collect")
    )
    # This sentence runs over a page break.
    assert "update your MDN Plus account, your IP address is temporarily collected" in collection_passage.text


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("de.txt", "Wir speichern Ihre Daten nur so lange, wie es erforderlich ist.", "unsupported language"),
        ("fr.txt", "Nous ne vendons pas vos données et nous les gardons un an.", "unsupported language"),
        ("zh.txt", "我们不会出售您的个人信息。" * 8, "unsupported language"),
        ("policy.doc", "text", r"unsupported extension \.doc"),
        ("policy.pdf", "text", "corrupt"),
        ("policy.docx", "text", "not a Word document"),
        ("policy.txt", "We keep the data. " * 63_000, "limit of 250,000"),
        ("policy.html", "<div>" * 1500 + RETENTION_TEXT, "recursion limit"),
        ("missing.pdf", None, "no such file"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_read_policy_rejects_invalid_input(read_passages, name, content, message):
    with pytest.raises(QgkitError, match=message):
        read_passages(name, content)


def test_read_policy_rejects_oversized_file(read_passages):
    with pytest.raises(QgkitError, match="exceeds 20 MB"):
        read_passages("policy.pdf", bytes(reading.MAX_MEGABYTES * 10**6 + 1))


def test_read_policy_rejects_german_pdf(shared_data):
    with pytest.raises(QgkitError, match="unsupported language"):
        read_policy(shared_data / "policies/other/mdn-plus.de.pdf")


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("policy.md", "We **never **sell card **** 1234.", "We never sell card **** 1234."),
        ("policy.md", "\x1b[32mWe keep\x01 logs for 90 days.\x1b[0m", "We keep logs for 90 days."),
        ("policy.md", "We keep logs for ~~30~~90 days.", "We keep logs for 90 days."),
        ("policy.md", "We keep these:\n\n3. logs\n4. maps", "We keep these:\n• 3. logs\n• 4. maps"),
        (
            "policy.txt",
            "Retention\n\nLogs are kept 30 days\n\nMaps are kept 90 days",
            "Logs are kept 30 days|Maps are kept 90 days",
        ),
        ("policy.txt", "Data\tKept for\nYour logs\tOne year", "• Data: Your logs; Kept for: One year"),
        (
            "policy.txt",
            "You can write to data-\nprotection@acme.example.",
            "You can write to data-protection@acme.example.",
        ),
    ],
)
def test_read_policy_conserves_words_of_typed_formats(read_passages, name, content, expected):
    assert "|".join(text for _, text in read_passages(name, content)) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("*Last updated: 3rd May 2026*", "Last updated: 3rd May 2026"),
        ("Updated 2026-04-01 | Effective 2026-05-03", "Effective 2026-05-03"),
        ("## Effective date\n\nMay 3, 2026", "Effective date May 3, 2026"),
        ("This Privacy Policy is effective as of 03/05/2026.", "effective as of 03/05/2026"),
        ("The CCPA became effective January 1, 2020.", None),
        ("~~Effective 3 May 2020~~", None),
    ],
)
def test_read_policy_finds_stated_effective_date(read_document, text, expected):
    assert read_document("policy.md", f"{text}\n\n{RETENTION_TEXT}").effective_date == expected


def collect_word_pairs(texts):
    return {pair for text in texts for pair in pairwise(re.findall(r"\w+", text.lower()))}


@pytest.mark.parametrize(
    "name", ["buffer", "deepseek", "github", "open-terms-archive", "qwen-chat", "uptimerobot"]
)
def test_read_html_matches_independent_extraction_of_real_page(shared_data, name):
    markdown = (shared_data / f"policies/html-text/{name}.md").read_text()
    rendered = MarkdownIt().enable("table").render(markdown).replace("<br", " <br")
    reference_lines = lxml.html.fromstring(rendered).text_content().splitlines()
    expected = collect_word_pairs(reference_lines)
    passages = read_policy(shared_data / f"policies/html/{name}.html").passages
    # A page can also hold other legal documents, none of whose headings are in the reference.
    reference_headings = {"", *(line.strip() for line in reference_lines)}
    passages = [passage for passage in passages if reference_headings.intersection(passage.headings)]
    actual = collect_word_pairs(
        line for passage in passages for line in [*passage.headings, *passage.text.splitlines()]
    )
    assert len(actual & expected) >= 0.95 * len(expected)
    assert len(actual & expected) >= 0.9 * len(actual)


def test_read_markdown_keeps_code_spans_and_undefined_references(read_passages):
    content = "We mask `[^a]` and `{#id}`, but not [^b].[^a]\n\n[^a]: In logs."
    assert read_passages("policy.md", content) == [("", "We mask [^a] and {#id}, but not [^b].")]
