"""The public page in Firefox and WebKitGTK. Each is skipped unless its WebDriver server is on PATH."""

import base64
import http.client
import json
import os
import shutil
import signal
import socket
import subprocess

import pypdfium2
import pytest

BROWSERS = {
    "firefox": (["geckodriver"], {"moz:firefoxOptions": {"args": ["-headless"]}}),
    "webkit": (["xvfb-run", "--auto-servernum", "WebKitWebDriver"], {}),
}
TAB, ENTER, BACKSPACE = "\ue004", "\ue007", "\ue003"


class WebDriverSession:
    def __init__(self, port, capabilities):
        self.port, self.path = port, "/session"
        session = self.send_command("", capabilities={"alwaysMatch": capabilities})
        self.path, self.browser_name = (
            f"/session/{session['sessionId']}",
            session["capabilities"]["browserName"],
        )

    def send_command(self, command, method="POST", **body):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        connection.request(
            method, self.path + command, json.dumps(body), {"Content-Type": "application/json"}
        )
        with connection.getresponse() as response:
            value = json.load(response)["value"]
        connection.close()
        assert response.status == 200, value
        return value

    def evaluate_all(self, selector, expression):
        """Evaluate `expression` for each displayed `element` that matches `selector`."""
        script = f"""return [...document.querySelectorAll(arguments[0])]
            .filter(element => element.getClientRects().length).map(element => {expression})"""
        return self.send_command("/execute/sync", script=script, args=[selector])

    def is_in_viewport(self, selector):
        return self.evaluate_all(
            selector, "Math.floor(element.getBoundingClientRect().top / innerHeight)"
        ) == [0]

    def click_element(self, selector):
        [element_id] = self.send_command("/element", using="css selector", value=selector).values()
        self.send_command(f"/element/{element_id}/click")

    def press_keys(self, keys):
        actions = [{"type": event, "value": key} for key in keys for event in ("keyDown", "keyUp")]
        self.send_command("/actions", actions=[{"type": "key", "id": "keyboard", "actions": actions}])


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(params=BROWSERS)
def session(request, wait_until):
    command, capabilities = BROWSERS[request.param]
    if not (shutil.which(command[0]) and shutil.which(command[-1])):
        pytest.skip(f"needs {command[-1]} on PATH")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with subprocess.Popen([*command, f"--port={port}"], start_new_session=True) as process:
        try:
            wait_until(lambda: is_listening(port))
            yield (session := WebDriverSession(port, capabilities))
            session.send_command("", "DELETE")
        finally:
            os.killpg(process.pid, signal.SIGTERM)


@pytest.mark.slow
def test_page_supports_keyboard_search_links_and_printing(session, page_url, faq, wait_until):
    session.send_command("/window/rect", width=450, height=750)
    session.send_command("/url", url=page_url)
    wait_until(lambda: session.evaluate_all("#query", "true"))
    session.press_keys([TAB, ENTER, TAB, TAB, ENTER])
    wait_until(lambda: session.is_in_viewport(f"#{faq.entries[1].id}:target"))
    assert session.evaluate_all("#q-what-about-helmets strong", "element.textContent") == [
        "Record:",
        "Duration:",
    ]
    session.click_element(".to-top")

    expected_first_results = {
        "kids": "Do you collect information from children?",
        "erase my account": "Can I delete my information?",
        "selling": "Do you sell my information?",
        "AI": "Is my information used to train AI models?",
        "Ireland": "In the full policy",
        "looks after": "Who looks after district 55?",
    }
    session.click_element("#query")
    for query, expected in expected_first_results.items():
        session.press_keys(BACKSPACE * session.evaluate_all("#query", "element.value.length")[0] + query)
        assert session.evaluate_all("#results :is(h2, h3)", "element.textContent")[0] == expected

    entry_selector = "#q-who-looks-after-district-55"
    for _ in range(2):
        session.click_element(f"{entry_selector} .source")
        wait_until(lambda: session.is_in_viewport("mark[data-anchors*='district-55']"))
    highlights = "getComputedStyle(element).backgroundColor != 'rgba(0, 0, 0, 0)' && element.textContent"
    assert list(filter(None, session.evaluate_all("mark", highlights))) == [faq.entries[-2].answer]
    session.click_element(".back[data-anchors*='district-55']")
    wait_until(lambda: session.is_in_viewport(entry_selector))

    if session.browser_name == "firefox":  # WebKitWebDriver has no print command
        document = pypdfium2.PdfDocument(base64.b64decode(session.send_command("/print")))
        printed_text = "".join("".join(sheet.get_textpage().get_text_range().split()) for sheet in document)
        assert all(printed_text.count("".join(entry.question.split())) == 1 for entry in faq.entries)
