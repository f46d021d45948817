"""The review server's HTTP interface. `browser/test_review_page.py` drives the page itself."""

import json
import shutil
from functools import partial
from pathlib import Path

import attrs
import lxml.html
import pytest

from qgkit.faq.entries import Quotation
from qgkit.faq.review import read_faq
from qgkit.faq.review_server import create_review_app, create_review_server
from qgkit.registry import create_plugin

URL = "/token/"
SALE_ID, CHILDREN_ID = "q-is-my-information-ever-sold", "q-do-you-collect-information-from-children"
COOKIES_KEY = "?Do you use cookies?"


@pytest.fixture
def faq_path(tmp_path):
    return Path(shutil.copy(Path(__file__).parent / "stored-faqs" / "released.json", tmp_path / "faq.json"))


@pytest.fixture
def client(faq_path):
    return create_review_app(faq_path, "Ada", None, "token").test_client()


def get_form(client, key):
    page = lxml.html.fromstring(client.get(URL, query_string={"item": key}).text)
    return dict(page.get_element_by_id("editor").form_values())


def submit_action(client, key, action, **fields):
    return client.post(URL, data=get_form(client, key) | {"action": action} | fields)


def get_entry(faq_path, entry_id):
    return next(entry for entry in read_faq(faq_path).entries if entry.id == entry_id)


def test_every_action_is_recorded_and_can_be_undone(client, faq_path):
    actions = [
        (SALE_ID, "approve", {}),
        (SALE_ID, "save", {"question": "Sold?", "reviewer_summary": "No."}),
        (SALE_ID, "move_down", {}),
        (SALE_ID, "append", {"sentence": "5:0"}),
        (SALE_ID, "remove:0", {}),
        (CHILDREN_ID, "shorten_end:0", {}),
        (CHILDREN_ID, "extend_end:0", {}),
        (CHILDREN_ID, "no_answer", {}),
        (SALE_ID, "add_question", {"new_question": "Who is it for?"}),
        ("?Who is it for?", "replace", {"sentence": "4:0"}),
        (COOKIES_KEY, "no_answer", {}),
        ("scope", "append", {"sentence": "4:0"}),
        (SALE_ID, "reject", {}),
    ]
    states = []
    for key, action, fields in actions:
        states.append(read_faq(faq_path))
        assert submit_action(client, key, action, **fields).status_code == 303
    history = read_faq(faq_path).history
    assert [record.reviewer for record in history] == ["Ada"] * len(actions)
    for index, expected in reversed(list(enumerate(states))):
        assert client.post(URL, data={"action": f"undo:{index}"}).status_code == 303
        assert attrs.evolve(read_faq(faq_path), history=expected.history) == expected


def test_edit_clears_approval(client, faq_path):
    submit_action(client, CHILDREN_ID, "approve")
    assert get_entry(faq_path, CHILDREN_ID).decision.reviewer == "Ada"
    submit_action(client, CHILDREN_ID, "shorten_start:0")
    entry = get_entry(faq_path, CHILDREN_ID)
    assert (entry.answer, entry.decision) == ("We close their accounts when we find them.", None)


def test_submit_action_expands_selection_and_warns_on_omitted_context(client, faq_path):
    submit_action(client, CHILDREN_ID, "replace", sentence="2:0")
    assert get_entry(faq_path, CHILDREN_ID).quotations == (Quotation(2, read_faq(faq_path).passages[2].text),)
    submit_action(client, CHILDREN_ID, "shorten_end:0")
    assert "omits a lead-in or an exception" in client.get(URL, query_string={"item": CHILDREN_ID}).text


@pytest.mark.parametrize(
    ("action", "fields", "status_code"),
    [
        ("save", {"question": " "}, 409),
        ("remove:0", {}, 409),
        ("extend_end:0", {}, 409),
        ("replace", {}, 409),
        ("undo:0", {}, 409),
        ("unknown", {}, 409),
        ("replace", {"sentence": "99:0"}, 400),
        ("remove:x", {}, 400),
    ],
)
def test_invalid_action_leaves_file_unchanged(client, faq_path, action, fields, status_code):
    expected = faq_path.read_text()
    assert submit_action(client, SALE_ID, action, **fields).status_code == status_code
    assert faq_path.read_text() == expected


def test_submit_action_rejects_stale_version_of_same_entry_only(client, faq_path):
    outdated_forms = [get_form(client, key) for key in (SALE_ID, CHILDREN_ID)]
    submit_action(client, SALE_ID, "approve", reviewer_summary="No.")
    responses = [
        client.post(URL, data=form | {"action": "reject", "topic": "Typed"}) for form in outdated_forms
    ]
    assert [response.status_code for response in responses] == [409, 303]
    assert "Your topic: Typed" in responses[0].text
    assert get_entry(faq_path, SALE_ID).reviewer_summary == "No."
    assert [get_entry(faq_path, key).decision.verdict for key in (SALE_ID, CHILDREN_ID)] == [
        "approved",
        "rejected",
    ]


def test_journal_restores_decisions_after_stale_write(client, faq_path):
    editor_buffer = json.loads(faq_path.read_text())
    submit_action(client, SALE_ID, "approve", reviewer_summary="No.")
    submit_action(client, SALE_ID, "move_down")
    submit_action(client, COOKIES_KEY, "no_answer")
    editor_buffer["entries"][0]["topic"] = "Money"
    del editor_buffer["entries"][-1]
    faq_path.write_text(json.dumps(editor_buffer))
    submit_action(client, CHILDREN_ID, "reject")

    table = json.loads(faq_path.read_text())
    entry = table["entries"][1]
    assert (entry["topic"], entry["reviewer_summary"], entry["decision"]["verdict"]) == (
        "Money",
        "No.",
        "approved",
    )
    assert (len(table["entries"]), table["confirmed_unanswered"]) == (5, ["Do you use cookies?"])


def test_invalid_file_is_reported_and_not_overwritten(client, faq_path):
    form = get_form(client, SALE_ID)
    faq_path.write_text("{ half edited")
    response = client.post(URL, data=form | {"action": "approve"})
    assert (response.status_code, faq_path.read_text()) == (409, "{ half edited")
    assert "not valid JSON" in response.text


@pytest.mark.parametrize(
    ("url", "headers", "status_code"),
    [
        ("/", {}, 404),
        ("/guess/", {}, 404),
        (URL, {"Origin": "https://other.example"}, 403),
        (URL, {"Origin": "http://localhost:1"}, 403),
        (URL, {"Origin": "null"}, 403),
        (URL, {"Host": "other.example"}, 400),
    ],
)
def test_request_from_other_origin_is_rejected(client, faq_path, url, headers, status_code):
    form, expected = get_form(client, SALE_ID) | {"action": "reject"}, faq_path.read_text()
    responses = [client.get(url, headers=headers), client.post(url, headers=headers, data=form)]
    assert [response.status_code for response in responses] == [status_code] * 2
    assert all("token" not in response.text for response in responses)
    assert faq_path.read_text() == expected


def test_server_binds_loopback_and_reports_port_in_use(faq_path, cli):
    server, url = create_review_server(faq_path, "Ada", None)
    with server:
        host, port = server.socket.getsockname()
        result = cli("review", faq_path, "--port", port, "--no-browser")
    assert (host, url.startswith(f"http://127.0.0.1:{port}/")) == ("127.0.0.1", True)
    assert (result.exit_code, "Choose another --port" in result.stderr) == (2, True)


@pytest.mark.hub
@pytest.mark.slow
def test_find_candidates_stores_alternatives_that_can_be_used(faq_path):
    get_selector = partial(create_plugin, "answer_selector", "local", {"size": "small"})
    client, question = (
        create_review_app(faq_path, "Ada", get_selector, "token").test_client(),
        "How long are invoices kept?",
    )
    submit_action(client, SALE_ID, "add_question", new_question=question)
    for action in ("find_candidates", "replace:0"):
        assert submit_action(client, f"?{question}", action).status_code == 303
    faq = read_faq(faq_path)
    assert len(faq.answer_candidates[question]) == 3
    assert (faq.entries[-1].question, "7 years" in faq.entries[-1].answer) == (question, True)
