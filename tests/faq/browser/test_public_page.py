"""The public page, as a reader uses it on a phone."""

import attrs
import pypdfium2
import pytest

PHONE = {"viewport": {"width": 375, "height": 667}}


@pytest.fixture
def page(open_page, page_url):
    return open_page(page_url, **PHONE)


def search_questions(page, query):
    page.fill("#query", query)
    return page.locator("article:visible h3").all_inner_texts()


def find_entry(page, question):
    return page.locator("article:visible", has=page.get_by_role("heading", name=question))


def is_in_viewport(locator):
    return 0 <= locator.bounding_box()["y"] < PHONE["viewport"]["height"] - 60


def get_highlights(page):
    script = "marks => marks.filter(mark => getComputedStyle(mark).backgroundColor != 'rgba(0, 0, 0, 0)')"
    return page.locator("#policy mark").evaluate_all(f"{script}.map(mark => mark.textContent)")


def test_search_ranks_entries_and_finds_passages(page, faq):
    expected_first_results = {
        "kids": "Do you collect information from children?",
        "erase my account": "Can I delete my information?",
        "selling": "Do you sell my information?",
        "Do you sell my data?": "Do you sell my information?",
        "artificial intelligence": "Is my information used to train AI models?",
        "LOCAT": "Do you collect my location?",
    }
    assert {
        query: search_questions(page, query)[0] for query in expected_first_results
    } == expected_first_results
    assert search_questions(page, "AI") == ["Is my information used to train AI models?"]
    assert search_questions(page, "policy") == ["How will I know if this policy changes?"]

    assert search_questions(page, "credit check") == []
    assert "No answer found" in page.inner_text(".result")
    assert search_questions(page, "Ireland") == []
    assert page.inner_text("#found") == "No answers and 1 passage of the policy found."
    page.click(".result .source")
    assert is_in_viewport(page.locator("#policy p", has_text="Our servers are in Ireland"))
    assert len(search_questions(page, "")) == len(faq.entries)


def test_shared_link_opens_same_entry_after_edit(page, faq, tmp_path):
    find_entry(page, "Which suppliers are there?").locator(".share").click()
    entries = tuple(
        attrs.evolve(entry, question=f"Reworded: {entry.question}") for entry in faq.entries[:0:-1]
    )
    attrs.evolve(faq, entries=entries).save(path := tmp_path / "edited.html")
    page.goto(f"{path.as_uri()}#{page.url.partition('#')[2]}")
    entry = find_entry(page, "Reworded: Which suppliers are there?")
    assert is_in_viewport(entry)
    assert entry.get_by_text("Supplier 59").is_visible()


def test_table_cells_are_on_separate_lines_with_bold_labels(page):
    labels = find_entry(page, "What about helmets?").locator("strong")
    assert labels.all_inner_texts() == ["Record:", "Duration:"]
    assert labels.first.bounding_box()["y"] < labels.last.bounding_box()["y"]
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"]


@pytest.mark.parametrize("has_javascript", [True, False])
def test_print_includes_every_entry_and_passage(open_page, page_url, faq, has_javascript):
    page = open_page(page_url, java_script_enabled=has_javascript, **PHONE)
    if has_javascript:
        page.fill("#query", "kids")
    printed_text = "".join(
        sheet.get_textpage().get_text_range() for sheet in pypdfium2.PdfDocument(page.pdf())
    )
    answers, _, policy = "".join(printed_text.split()).partition("Thefullpolicy")
    for entry in faq.entries:
        assert answers.count("".join(entry.question.split())) == 1
        assert "".join(entry.answer.splitlines()[-1].lstrip("• ").split()) in answers
    assert all("".join(passage.text.splitlines()[-1].split()[-2:]) in policy for passage in faq.passages)


@pytest.mark.parametrize(("has_javascript", "query"), [(False, None), (True, "district")])
def test_source_link_highlights_quotation_and_links_back(open_page, page_url, has_javascript, query):
    page = open_page(page_url, java_script_enabled=has_javascript, **PHONE)
    if query:
        page.fill("#query", query)
    entry, expected = (
        find_entry(page, "Who looks after district 55?"),
        "Supplier 55 maintains the racks of district 55.",
    )
    for _ in range(2):
        entry.locator(".source").click()
        assert is_in_viewport(page.locator("#policy mark", has_text=expected))
    assert get_highlights(page) == [expected]
    assert page.locator(".back:visible").all_inner_texts() == ["Back to “Who looks after district 55?”"]
    assert is_in_viewport(page.locator("#policy mark", has_text=expected))
    page.click(".back:visible")
    assert is_in_viewport(entry)
    entry.locator(".source").click()
    page.go_back()
    assert is_in_viewport(entry)


def test_link_to_filtered_entry_clears_search(page, page_url, faq):
    page.fill("#query", "kids")
    page.goto(f"{page_url}#{faq.entries[5].id}")
    page.wait_for_selector("body:not(.searching)")
    assert is_in_viewport(find_entry(page, faq.entries[5].question))


def test_skip_link_focuses_entry_without_network_requests(page, page_url, faq):
    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))
    page.reload()
    for key in ("Tab", "Enter", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    assert page.evaluate("document.activeElement.id") == faq.entries[1].id
    assert page.locator("nav li").all_inner_texts() == [entry.question for entry in faq.entries]
    page.click(".to-top")
    assert is_in_viewport(page.locator("h1"))
    assert requested_urls == [page_url]
