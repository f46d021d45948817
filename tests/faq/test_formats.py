import json

import attrs
import lxml.html
import pytest
from markdown_it import MarkdownIt

from qgkit.data.reading import read_passages
from qgkit.documents.policy import Footnote, Link, PolicyPassage
from qgkit.faq.entries import Entry, Faq, HistoryRecord, Quotation, ReviewDecision
from qgkit.faq.review import read_faq

MARKUP_SAMPLES = [
    "</script><script>alert(1)</script> <!-- <b onclick='x'>",
    "# [link](javascript:alert(1)) ![a](https://example.com/a.png) **bold** `code` _it_ ~~old~~ a|b",
    "1. &lt; &amp; \\* {{ 7 * 7 }} <https://example.com>",
    "- --- 😉",
]
PUBLIC_FORMATS = ("html", "md", "squad")


def build_faq_with_text(text):
    """Return a FAQ in which every published field is `text`."""
    passage = PolicyPassage(f"😉 First.\n{text}", text, footnotes=(Footnote(8, text, text),))
    return Faq(
        title=text,
        effective_date=text,
        passages=(PolicyPassage("We keep logs."), passage),
        entries=(Entry(text, text, 1, topic=text, reviewer_summary=text, id="entry"),),
        confirmed_unanswered=(f"Other {text}",),
    )


def build_single_entry_faq(passage, answer=None):
    return Faq(passages=(passage,), entries=(Entry("Why?", answer or passage.text, 0),))


def parse_rendered(faq, format):
    text = faq.render(format)
    if format == "md":
        text = MarkdownIt().enable(["table", "strikethrough"]).render(text)
    return lxml.html.fromstring(text)


@pytest.mark.parametrize("format", ["html", "md"])
@pytest.mark.parametrize("text", MARKUP_SAMPLES)
def test_render_escapes_markup(text, format):
    page, plain_page = (parse_rendered(build_faq_with_text(sample), format) for sample in (text, "Plain."))
    assert [element.tag for element in page.iter()] == [element.tag for element in plain_page.iter()]
    assert [page.xpath(path)[0].text_content().strip() for path in ("//h3", "//blockquote")] == [text, text]
    assert f"Other {text}" in page.xpath("//li/text()")


@pytest.mark.parametrize("text", MARKUP_SAMPLES)
def test_schema_data_escapes_markup(text):
    page = parse_rendered(build_faq_with_text(text), "html")
    schema = json.loads(page.xpath("//script[@type='application/ld+json']")[0].text)
    assert (schema["@type"], schema["mainEntity"][0]["name"]) == ("FAQPage", text)
    answer = schema["mainEntity"][0]["acceptedAnswer"]["text"]
    assert lxml.html.fromstring(f"<p>{answer}</p>").text == f"From “{text}”: {text}"


@pytest.mark.parametrize("text", MARKUP_SAMPLES)
def test_squad_has_correct_offsets_and_round_trips(text, tmp_path):
    build_faq_with_text(text).save(path := tmp_path / "corpus.json", "squad")
    [paragraph] = json.loads(path.read_text())["data"][0]["paragraphs"]
    assert paragraph["context"][paragraph["qas"][0]["answers"][0]["answer_start"] :] == text
    [passage] = read_passages(path)
    assert (passage.references[0].text, passage.references[0].answers) == (text, (text,))


def test_html_marks_each_source_when_quotations_overlap():
    answers = ["We keep logs. They are small.", "They are small. We drop them."]
    faq = Faq(
        passages=(PolicyPassage("We keep logs. They are small. We drop them. That is all."),),
        entries=tuple(Entry("Why?", answer, 0) for answer in answers),
    )
    page = parse_rendered(faq, "html")
    for link, answer in zip(page.xpath("//a[@class='source']/@href"), answers, strict=True):
        marks = [mark.text for mark in page.iter("mark") if link[1:] in mark.get("data-anchors").split()]
        assert "".join(marks) == answer
    assert {link[1:] for link in page.xpath("//a/@href")} <= set(page.xpath("//@id"))
    assert len(set(page.xpath("//@id"))) == len(page.xpath("//@id"))


def test_span_prefers_occurrence_that_is_whole_sentence():
    faq = build_single_entry_faq(
        PolicyPassage("It is false that We sell data. We sell data."), "We sell data."
    )
    assert faq.span(faq.entries[0]) == (31, 44)


@pytest.mark.parametrize("format", ["html", "md"])
def test_render_keeps_links_and_footnotes(format):
    url = "https://example.com/a_(b)?c=1&d=2"
    passage = PolicyPassage(
        "Opt out!Click here if you are 13. Or run this. Not quoted.",
        links=(Link(8, 18, url), Link(41, 45, "javascript:alert(1)")),
        footnotes=(Footnote(32, "2", "16 in the EU."), Footnote(58, "3", "Unrelated.")),
    )
    page = parse_rendered(build_single_entry_faq(passage, passage.text[:46]), format)
    [quotation] = page.xpath("//blockquote")
    [link] = quotation.iter("a")
    assert (link.text, link.get("href").replace("%28", "(").replace("%29", ")")) == ("Click here", url)
    actual = " ".join(quotation.text_content().split())
    assert actual == "Opt out!Click here if you are 13[2]. Or run this. [2] 16 in the EU."
    assert not page.xpath("//img | //a[starts-with(@href, 'javascript')]")


@pytest.mark.parametrize("format", ["html", "md"])
@pytest.mark.parametrize(
    "passage",
    [
        PolicyPassage("Data: Notes: all\nKept for: 30 days", row=True),
        PolicyPassage("• Data: Notes; Kept for: 30 days"),
    ],
)
def test_render_bolds_table_labels(passage, format):
    page = parse_rendered(build_single_entry_faq(passage), format)
    assert page.xpath("//blockquote//strong/text()") == ["Data:", "Kept for:"]


@pytest.mark.parametrize("format", ["html", "md"])
def test_render_shows_date_scope_lead_in_and_every_quotation(format):
    passages = (
        PolicyPassage("This policy excludes business accounts."),
        PolicyPassage("We never:\n• rent data\n• sell data"),
        PolicyPassage("We share logs.", "Logs"),
    )
    entry = Entry("Why?", "", 0).replace_quotations(
        [Quotation(1, "sell data"), Quotation(2, "We share logs.")]
    )
    scope = (Quotation(0, passages[0].text),)
    page = parse_rendered(
        Faq(effective_date="1 May", scope=scope, entries=(entry,), passages=passages), format
    )
    actual = [" ".join(quotation.text_content().split()) for quotation in page.iter("blockquote")]
    assert actual == [passages[0].text, "We never: […] sell data", "We share logs."]
    assert page.xpath("//*[text()='1 May']")


@pytest.mark.parametrize("format", PUBLIC_FORMATS)
def test_render_omits_reviewer_only_content(format):
    rejection = ReviewDecision("rejected", "PRIVATE", "2027-01-01T00:00:00+00:00")
    faq = Faq(
        passages=(PolicyPassage("We keep logs."),),
        entries=(
            Entry("PRIVATE rejected?", "We keep logs.", 0, decision=rejection),
            Entry("PRIVATE removed?", "PRIVATE", -1, status="removed"),
            Entry("Modified?", "We keep logs.", 0, status="modified", reviewer_summary="PRIVATE"),
        ),
        unanswered_questions=("PRIVATE unconfirmed?",),
        unanswered_topics=("PRIVATE",),
        notes=("PRIVATE",),
        answer_candidates={"PRIVATE?": (Quotation(0, "We keep logs."),)},
        history=(HistoryRecord("PRIVATE", "PRIVATE", "PRIVATE"),),
    )
    assert "Modified?" in faq.render(format)
    assert "private" not in faq.render(format).lower()


@pytest.mark.parametrize("format", ["html", "md"])
def test_render_omits_confirmed_unanswered_question_with_published_entry(format):
    faq = build_single_entry_faq(PolicyPassage("We keep logs."))
    reworded_entry = attrs.evolve(faq.entries[0], question="For what reason?")
    confirmed = ("why", "For what reason ?", "Do you sell data?")
    page = parse_rendered(
        attrs.evolve(faq, entries=(reworded_entry,), confirmed_unanswered=confirmed), format
    )
    assert page.xpath("//h2[.='No answer found in the policy']/following-sibling::ul/li/text()") == [
        confirmed[2]
    ]


@pytest.mark.parametrize("format", ["html", "md"])
def test_render_keeps_footnote_links_after_json_round_trip(tmp_path, format):
    links = Link(8, 12, "https://example.com/out"), Link(0, 3, "javascript:alert(1)")
    passage = PolicyPassage("We do not sell it.", footnotes=(Footnote(18, "1", "Opt out here.", links),))
    build_single_entry_faq(passage).save(tmp_path / "faq.json")
    page = parse_rendered(read_faq(tmp_path / "faq.json"), format)
    assert [(link.text, link.get("href")) for link in page.xpath("//blockquote//a")] == [
        ("here", "https://example.com/out")
    ]


@pytest.mark.parametrize("format", ["html", "md"])
@pytest.mark.parametrize(
    ("heading", "text", "expected"),
    [
        ("Use › We do not", "• Sell your data.", "We do not Sell your data."),
        ("What we never collect › Health", "Diagnoses.", "What we never collect › Health Diagnoses."),
        ("Can I opt out?", "Yes.", "Can I opt out? Yes."),
        ("Do Not Track", "We honor it.", "We honor it."),
    ],
)
def test_render_prepends_heading_that_governs_quotation(heading, text, expected, format):
    page = parse_rendered(build_single_entry_faq(PolicyPassage(text, heading)), format)
    assert " ".join(page.xpath("//blockquote")[0].text_content().split()) == expected


def test_entry_drops_duplicate_quotation():
    quotations = Quotation(0, "Old."), Quotation(1, "New.")
    assert Entry("Why?", "New.", 1, quotations=quotations).quotations == quotations[1:]
