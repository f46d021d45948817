"""The review page, served by the real command."""

import subprocess
import sys

import pytest

import qgkit

SAMPLE_ROWS = [
    ("Sale", "Do you sell my information?", "We give city transport", "We do not sell", "We share your"),
    ("Retention", "How long do you keep my information?", "We keep your account details"),
    ("Cookies", "Do you use beacons?", "Our website uses two cookies"),
]
GITHUB_ROWS = [
    (
        "Sale",
        "Do you sell my information?",
        "Partners and Resellers",
        "We do not “sell”",
        "Vendors, Partners",
    ),
    ("Retention", "How long do you keep my information?", "GitHub uses appropriate administrative"),
    ("Cookies", "Do you use beacons?", "Cookies are small text files"),
]


@pytest.fixture
def start_server(tmp_path):
    """Return a function that runs `qgkit review` on `tmp_path`/faq.json, and returns its process and URL."""
    processes = []

    def start_process():
        arguments = ["review", tmp_path / "faq.json", "--no-browser", "--reviewer", "Ada"]
        processes.append(
            subprocess.Popen([sys.executable, "-m", "qgkit", *arguments], stdout=subprocess.PIPE, text=True)
        )
        return processes[-1], processes[-1].stdout.readline().strip()

    yield start_process
    for process in processes:
        process.kill()
        process.communicate()


def press_and_wait(page, key):
    with page.expect_navigation():
        page.keyboard.press(key)


@pytest.mark.slow
@pytest.mark.parametrize("policy_name", ["sample", "github"])
def test_keyboard_review_updates_public_page(
    request, policy_name, build_faq, start_server, open_page, tmp_path
):
    if policy_name == "sample":
        policy_path, rows = request.getfixturevalue("sample_policy"), SAMPLE_ROWS
    else:
        policy_path, rows = request.getfixturevalue("shared_data") / "policies/other/github.md", GITHUB_ROWS
    faq = build_faq(policy_path, rows, unanswered_questions=("Do you run credit checks?", "Any pets?"))
    faq.save(tmp_path / "faq.json")
    process, url = start_server()
    page = open_page(url)
    assert page.inner_text("#progress") == "5 of 5 left to do"
    assert page.locator(".candidate").count() == 3

    press_and_wait(page, "2")
    assert page.locator("aside mark").first.inner_text() in faq.answer_candidates[rows[0][1]][1].text
    page.keyboard.press("e")
    page.fill("#question", "Is my data sold?")
    page.keyboard.press("Escape")
    page.keyboard.press("s")
    page.keyboard.type("No <b>.")
    page.keyboard.press("Escape")
    press_and_wait(page, "a")
    for key in ("+", "Shift+K", "r", "u"):
        press_and_wait(page, key)

    process.kill()
    page = open_page(start_server()[1])
    assert page.inner_text("#progress") == "4 of 5 left to do"
    for key in ("a", "r", "n", "r"):
        press_and_wait(page, key)
    page.keyboard.press("q")
    page.keyboard.type("Is there an age limit?")
    press_and_wait(page, "Enter")
    page.keyboard.press("/")
    page.keyboard.type("knowingly" if policy_name == "sample" else "under the age of 13")
    page.keyboard.press("Enter")
    for key in ("x", "a"):
        press_and_wait(page, key)
    assert page.inner_text("#progress") == "Nothing left to do"

    with page.expect_popup() as popup:
        page.keyboard.press("p")
    preview = popup.value
    preview.wait_for_load_state()
    assert preview.locator("article h3").all_inner_texts() == [
        rows[1][1],
        "Is my data sold?",
        "Is there an age limit?",
    ]
    assert preview.inner_text(".summary") == "Our summary (not the policy’s words): No <b>."
    assert preview.locator("#unanswered li").all_inner_texts() == ["Do you run credit checks?"]
    reviewed = qgkit.make_faq(tmp_path / "faq.json")
    assert reviewed.entries[0].answer.startswith(f"{faq.entries[1].answer} ")
    assert {entry.decision.reviewer for entry in reviewed.entries} == {"Ada"}
    with page.expect_download() as download:
        page.click("a[download]")
    assert download.value.path().read_text() == reviewed.render("html")


def test_navigation_autosaves_form_fields(
    build_faq, sample_policy, start_server, open_page, wait_until, tmp_path
):
    build_faq(sample_policy, SAMPLE_ROWS).save(path := tmp_path / "faq.json")
    page = open_page(start_server()[1])
    page.fill("#summary", "Typed before a click.")
    with page.expect_navigation():
        page.click("nav li:nth-child(2) a")
    page.focus("#summary")
    page.keyboard.type("Typed before closing.")
    page.close(run_before_unload=True)
    expected = ["Typed before a click.", "Typed before closing.", ""]
    wait_until(lambda: [entry.reviewer_summary for entry in qgkit.make_faq(path).entries] == expected)
