import attrs
import pytest

from qgkit import QgkitError
from qgkit.documents.policy import Footnote, Link, Omission

RETENTION_TEXT = "We keep your invoices for six years, because the law says that we must."
SHARING_TEXT = "We share your address with the courier that delivers your order, and with nobody else."
POLICY = f"<h1>Privacy</h1><h2>Retention</h2><p>{RETENTION_TEXT}</p><h2>Sharing</h2><p>{SHARING_TEXT}</p>"
EXPECTED = [("Retention", RETENTION_TEXT), ("Sharing", SHARING_TEXT)]
BANNER = "We use cookies to give you the best experience here."


@pytest.mark.parametrize(
    "boilerplate",
    [
        "<nav><a href='/'>Home</a></nav>",
        "<header><a href='/'>Acme</a> Pricing</header>",
        "<div class='siteFooter'>Copyright Acme</div>",
        "<div><div><a href='/a'>Products</a></div><div><a href='/b'>Careers</a></div></div>",
        f"<div id='onetrust-consent-sdk'><p>{BANNER}</p></div>",
        f"<div class='x7f'><p>{BANNER}</p><div><button>Accept all</button></div></div>",
        f"<div style='display: none'>{BANNER}</div>",
        "<script>document.write('<p>We sell everything that we know about you.</p>')</script>",
        "<ul><li><a href='#one'>Retention</a></li><li>2. <a href='#two'>Sharing</a></li></ul>",
    ],
)
@pytest.mark.parametrize("template", ["{0}<div>{1}</div>", "<div>{1}</div>{0}"])
def test_read_html_removes_boilerplate(read_passages, boilerplate, template):
    assert read_passages("page.html", template.format(boilerplate, POLICY)) == EXPECTED


@pytest.mark.parametrize(
    "wrapper",
    [
        "<form id='aspnetForm'>{}</form>",
        "<div class='has-sidebar menu-open'>{}</div>",
        "<div hidden id='S:0'>{}</div>",
        "<table><tr><td><a href='/'>Home</a></td><td>{}</td></tr><tr><td></td><td></td></tr></table>",
        "<?xml version='1.0' encoding='UTF-8'?><html><body><x-app><font>{}</font></x-app></body></html>",
        "<title>Acme</title><main>{}</main>",
        "<div>" * 150 + "{}",
    ],
)
def test_read_html_keeps_content_of_wrapper_elements(read_passages, wrapper):
    assert read_passages("page.html", wrapper.format(POLICY)) == EXPECTED


@pytest.mark.parametrize(
    "section",
    [
        "<h2><button aria-controls='c'>Cookies</button></h2><div id='c' hidden><p>{}</p></div>",
        "<div class='accordion'><h2>Cookies</h2><div aria-hidden='true'>{}</div></div>",
        "<div id='cookies' class='consent'><h2>Cookies</h2><p>{}</p></div>",
        "<div id='cookie-notice'><h2>Cookies</h2><p>{}</p></div>",
        "<div id='cookie-banner'><h2>Cookies</h2><p>{}</p><button>Accept</button></div>",
        "<div class='js-toc-section'><h2>Cookies</h2><p>{}</p></div>",
        "<div><h2>Cookies</h2><div style='display:none'>{}</div></div>",
        "<h2><a href='#cookies'>Cookies</a></h2><p>{}</p>",
    ],
)
@pytest.mark.parametrize("wrapper", ["main", "div"])
def test_read_html_keeps_sections_that_resemble_boilerplate(read_passages, section, wrapper):
    text = "Our site sets one cookie, which keeps you signed in."
    assert read_passages("page.html", f"<{wrapper}>{POLICY}{section.format(text)}</{wrapper}>") == [
        *EXPECTED,
        ("Cookies", text),
    ]


@pytest.mark.parametrize(
    "heading",
    [
        "<p><b>{}</b></p>",
        "<span style='font-weight: 700'>{}</span><br>",
        "<div class='section-title'>{}</div>",
        "<summary>{}</summary>",
        "<div role='heading' aria-level='2'>{}</div>",
    ],
)
def test_read_html_infers_headings_from_style(read_passages, heading):
    page = f"{heading.format('Retention')}{RETENTION_TEXT}<br><br>{heading.format('Sharing')}{SHARING_TEXT}"
    assert read_passages("page.html", page) == EXPECTED


def test_read_html_keeps_list_lead_in_and_nesting(read_passages):
    page = (
        "<p>We never collect:</p><ul><li>your contacts<ul><li>or calls</li></ul></li><li><p>photos</p></ul>"
    )
    assert read_passages("page.html", page) == [
        ("", "We never collect:\n• your contacts\n  • or calls\n• photos")
    ]


def test_read_html_labels_cells_through_row_spans(read_passages):
    purpose = "to run the service " * 15 + "for you"
    page = (
        "<p>We do not sell any of the following:</p><table><tr><th>Data<th>Purpose<th>Kept for"
        f"<tr><td>Email<td rowspan=2>{purpose}<td>A year<tr><td>Phone<td><ul><li>A week<li>A day</ul></table>"
    )
    assert read_passages("page.html", page)[2][1] == (
        f"We do not sell any of the following:\nData: Phone\nPurpose: {purpose}\nKept for: A week; A day"
    )


def test_read_html_omits_deleted_text(read_passages):
    assert read_passages("page.html", "<p>We do <del>sometimes</del><ins>not</ins> sell your data.</p>") == [
        ("", "We do not sell your data.")
    ]


@pytest.mark.parametrize(
    "page", ["", "<div id='root'></div><noscript>You need to enable JavaScript.</noscript>"]
)
def test_read_html_rejects_page_without_text(read_passages, page):
    with pytest.raises(QgkitError, match="no policy text was found"):
        read_passages("page.html", page)


@pytest.fixture
def read_fragment(read_document):
    """Return the `Policy` of a page whose last section is `markup`, without the passages before it."""

    def read_page(markup):
        policy = read_document("page.html", f"<main>{POLICY}<h2>Details</h2>{markup}</main>")
        return attrs.evolve(policy, passages=policy.passages[len(EXPECTED) :])

    return read_page


@pytest.mark.parametrize(
    ("markup", "expected"),
    [
        ("<p>We do not <button class='menu'>sell</button> or rent it.</p>", "We do not sell or rent it."),
        (
            "<p>We <span class='tooltip'>never<span role=tooltip>At no time</span></span> do.</p>",
            "We never do.",
        ),
        ("<p>We do <span aria-hidden=true>not</span> do <span hidden>a </span>so.</p>", "We do not do so."),
        (
            "<p>Press <input type=button value=Refuse> or the <img alt=gear> icon.",
            "Press Refuse or the gear icon.",
        ),
        ("<style>.c2{text-decoration:line-through}</style><p>For <b class=c2>30</b>90 days.", "For 90 days."),
        (
            "<style>.a{display:none}@media print{.a{display:block}}</style><p class=a>We keep it.",
            "We keep it.",
        ),
        ("<style>main p>.a{display:none}</style><p>We <i class=a>never </i>sell it.", "We sell it."),
        ("<style>nav .a,main>.a,.a.b{display:none}</style><p>We <i class=a>never </i>do.", "We never do."),
        (
            "<style>.a.b{text-decoration:line-through}</style><p>For <i class='b a'>3</i>9 days.",
            "For 9 days.",
        ),
        ("<style>main ol{list-style:lower-alpha}</style><ol><li>ads<li>maps</ol>", "• a. ads\n• b. maps"),
        ("<p>We <span style='font-size:0'>never </span>sell it.", "We sell it."),
        (
            "<p>We never sell:</p><ul><li>logs</ul><table><tr><th>Data<th>Sold<tr><td>Email<td>Yes</table>",
            "We never sell:\n• logs|• Data: Email; Sold: Yes",
        ),
        ("<p>It is 9 m<sup>2</sup>.</p><ol><li>ads<li>maps</ol>", "It is 9 m².\n• 1. ads\n• 2. maps"),
        ("<s><p>We sell it.</p></s><p>We keep it.</p>", "We keep it."),
        ("<p>We do not<br>sell data to<br>\nGoogle.</p>", "We do not sell data to Google."),
        ("<div>We do not <div style='display:inline'>sell</div> data.</div>", "We do not sell data."),
        ("<p>We do not</p><p>sell data.</p>", "We do not sell data."),
        ("<p>We\x01 keep <del>no</del>\x0bit&#2; all.</p>", "We keep it all."),
        ("</main></body></html><p>We also share it.</p>", "We also share it."),
        ("<p>Under 13<sup>2</sup>, from the 1<sup>st</sup>.</p>", "Under 13², from the 1st."),
        ("<p>ACME DOES NOT SELL DATA</p>", "ACME DOES NOT SELL DATA"),
        ("<p><b>No.</b></p>", "No."),
        ("<h3>Nothing is sold</h3>", "Nothing is sold"),
        ("<div id=cookie-consent>We ask first. <button>Accept</button></div>", "We ask first. Accept"),
        ("<footer>Write to our officer.</footer>", "Write to our officer."),
        ("<p>Sold?</p><p>No.</p><p>Rented?</p><p>No.</p>", "Sold?\nNo.|Rented?\nNo."),
        ("<ol type=a start=2><li>ads<li value=5>maps</ol>", "• b. ads\n• e. maps"),
        ("<ol style='list-style-type:upper-roman' reversed><li>ads<li>maps</ol>", "• II. ads\n• I. maps"),
        ("<ol><li>(a) ads<li>(b) maps</ol>", "• (a) ads\n• (b) maps"),
        ("<ul><li>✓ Email<li><i class='fa fa-times'></i>Photos</ul>", "• ✓ Email\n• ✗ Photos"),
        (
            "<p>We collect:</p><ul><li><a href=#a>Logs</a><li><a href=#b>Maps</a></ul>",
            "We collect:\n• Logs\n• Maps",
        ),
    ],
)
def test_read_html_conserves_visible_words(read_fragment, markup, expected):
    assert "|".join(passage.text for passage in read_fragment(markup).passages) == expected


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (
            "<tr><td>Account data<td>Until closed<tr><td>Logs<td>30 days",
            "Account data: Until closed|Logs: 30 days",
        ),
        ("<tr><td>Data<td>Kept for<tr><td>Logs<td>A year", "Data: Logs; Kept for: A year"),
        (
            "<tr><td><b>What we hold on to when you leave us</b><td><b>Term</b><tr><td>Logs<td>1 day",
            "What we hold on to when you leave us: Logs; Term: 1 day",
        ),
        (
            "<tr><th rowspan=2>Data<th colspan=2>Sent to<tr><td>Banks<td>Brokers<tr><td>Logs<td>Yes<td>No",
            "Data: Logs; Sent to / Banks: Yes; Sent to / Brokers: No",
        ),
        (
            "<tr><th>Data<th>Shared<th>Sold<tr><td colspan=3>Staff<tr><td>Logs<td colspan=2>No",
            "Staff|Data: Logs; Shared: No; Sold: No",
        ),
        (
            "<tr><th>Data<th>Sold<tr><td>Logs<td>●<tr><td>Maps<td>",
            "Data: Logs; Sold: ●|Data: Maps; Sold: [blank]",
        ),
        (
            "<tr><th>Data<th>Sold<tr><td>A<td><svg aria-label=No></svg><tr><td>B<td><img src=tick.png>"
            "<tr><td>C<td><img src=7.png><tr><td>D<td><font face=Wingdings>û</font>",
            "Data: A; Sold: No|Data: B; Sold: ✓|Data: C; Sold: [image]|Data: D; Sold: ✗",
        ),
    ],
)
def test_read_html_labels_each_cell_with_its_column(read_fragment, rows, expected):
    [passage] = read_fragment(f"<table>{rows}</table>").passages
    assert passage.text.replace("• ", "").split("\n") == expected.split("|")


def test_read_html_keeps_links_with_allowed_schemes(read_fragment):
    address = bytes([7, *(byte ^ 7 for byte in b"dpo@acme.example")]).hex()
    [passage] = read_fragment(
        "<base href='https://acme.example/legal/'><p>We offer:</p>"
        "<ul><li>a form <a href='opt-out'> right <b>here</b></a>"
        "<li><a href='javascript:go()'>a script</a> or <a href='tel:+123'>a call</a>"
        f"<li><a href='/cdn-cgi/l/email-protection' data-cfemail='{address}'>[email protected]</a></ul>"
    ).passages
    assert [(passage.text[link.start : link.end], link.url) for link in passage.links] == [
        ("right here", "https://acme.example/legal/opt-out"),
        ("a call", "tel:+123"),
        ("dpo@acme.example", "mailto:dpo@acme.example"),
    ]


@pytest.mark.parametrize(
    ("marker", "note", "label"),
    [
        ("<sup><a id=r href=#n>2</a></sup>", "<ol><li id=n>16 in Spain. <a href=#r>↩</a></ol>", "2"),
        ("<a href=#n>[2]</a>", "<p><a name=n href=#r>[2]</a> 16 in Spain.</p>", "2"),
        ("<a href=#n>2</a>", "<p id=n>16 in Spain.</p>", "2"),
        ("<sup>2</sup>", "<p><sup>2</sup> 16 in Spain.</p>", "2"),
        ("<sup>2</sup>", "<h3>Notes</h3><ol start=2><li>16 in Spain.</ol>", "2"),
        ("*", "<p>* 16 in Spain.</p>", "*"),
    ],
)
def test_read_html_attaches_footnote_to_citing_passage(read_fragment, marker, note, label):
    [passage] = read_fragment(f"<p>You must be 13{marker} or older.</p>{note}").passages
    assert passage.text == "You must be 13 or older."
    assert passage.footnotes == (Footnote(len("You must be 13"), label, "16 in Spain."),)


@pytest.mark.parametrize("marker", ["<sup><a href=#n>1</a></sup>", "<sup>1</sup>"])
def test_read_html_keeps_links_and_omits_struck_text_in_footnote(read_fragment, marker):
    note = "Within <s>30</s>90 days, opt out <a href='https://acme.example/out'>here</a>."
    policy = read_fragment(f"<p>We do not sell it.{marker}</p><ol><li id=n>{note}</ol>")
    [footnote] = policy.passages[0].footnotes
    assert footnote.text == "Within 90 days, opt out here."
    assert footnote.links == (Link(24, 28, "https://acme.example/out"),)
    assert Omission("30", "struck out") in policy.omissions


@pytest.mark.parametrize("lead_in", ["We never collect these kinds of data.", "Data that we do not collect"])
def test_read_html_repeats_negated_lead_in_in_each_table_row(read_fragment, lead_in):
    rows = f"<tr><td>Health<td>{'Any medical record. ' * 15}" * 2
    passages = read_fragment(f"<p>{lead_in}</p><table><tr><th>Kind<th>Example{rows}</table>").passages
    assert [passage.text.splitlines()[0] for passage in passages if passage.row] == [lead_in] * 2


def test_read_html_ends_term_heading_with_its_list(read_fragment):
    passages = read_fragment("<dl><dt>Logs<dd>We keep them.</dl><p>We sell nothing.</p>").passages
    assert [passage.heading for passage in passages] == ["Details › Logs", "Details"]


def test_read_html_lists_omissions(read_fragment):
    policy = read_fragment("<nav>Home</nav><p>We keep it for <s>30</s>90 days.</p><p hidden>Draft</p>")
    assert policy.omissions == (
        Omission("30", "struck out"),
        Omission("Draft", "hidden"),
        Omission("Home", "navigation"),
    )


@pytest.mark.parametrize(
    ("declared", "encoding"),
    [("", "utf-8"), ("", "utf-16"), ("", "cp1252"), ("iso-8859-1", "cp1252"), ("iso-8859-15", "iso-8859-15")],
)
def test_read_html_decodes_declared_and_undeclared_encodings(read_passages, declared, encoding):
    text = "We charge the café €5 for each copy of your data."
    assert read_passages("page.html", f"<meta charset='{declared}'><p>{text}".encode(encoding)) == [
        ("", text)
    ]
