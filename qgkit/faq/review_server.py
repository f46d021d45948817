"""The review page's server. It holds no state: every request reads the FAQ's JSON, and writes it back."""

import logging
import secrets
import socket
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import attrs
from filelock import FileLock
from flask import Flask, Response, abort, redirect, request, url_for
from flask.typing import ResponseReturnValue
from werkzeug.serving import BaseWSGIServer, make_server

from qgkit.api.answer_selectors import AnswerSelector
from qgkit.documents.policy import Policy
from qgkit.errors import QgkitError
from qgkit.faq import history, review_actions
from qgkit.faq.checksums import get_journal_path
from qgkit.faq.entries import CONFIDENCE_THRESHOLD, Faq
from qgkit.faq.formats import render_template
from qgkit.faq.layout import find_quotation_span
from qgkit.faq.pipeline import answer_questions
from qgkit.faq.review import find_omitted_context, read_faq, validate_faq
from qgkit.faq.review_actions import ReviewItem, find_review_item, list_review_items
from qgkit.faq.word_diff import diff_words

_HOST = "127.0.0.1"
_SECURITY_HEADERS = {
    "Content-Security-Policy": "frame-ancestors 'none'; form-action 'self'; connect-src 'self'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # the URL holds the token
    "Cache-Control": "no-store",
}
_TEXT_FIELDS = ("question", "topic", "reviewer_summary")

type SelectorFactory = Callable[[], AnswerSelector]  # most reviews need no model, so it is called on demand


def create_review_server(
    path: Path, reviewer: str, get_selector: SelectorFactory, port: int = 0
) -> tuple[BaseWSGIServer, str]:
    """Return a server that is bound to loopback, and the URL of the page, which holds a random token."""
    read_faq(path)  # an invalid file fails here, in the terminal
    token = secrets.token_urlsafe()
    app = create_review_app(path.resolve(), reviewer, get_selector, token)
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    try:
        with socket.create_server((_HOST, port)) as listener:
            server = make_server(_HOST, port, app, threaded=True, fd=listener.fileno())
            return server, f"http://{_HOST}:{listener.getsockname()[1]}/{token}/"
    except OSError as error:
        raise QgkitError(f"cannot listen on port {port}: {error.strerror}. Choose another --port.") from None


def create_review_app(path: Path, reviewer: str, get_selector: SelectorFactory, token: str) -> Flask:
    app = Flask(__name__, static_folder=None)
    app.config["TRUSTED_HOSTS"] = [_HOST, "localhost"]  # prevents DNS rebinding

    @app.before_request
    def reject_cross_origin_request() -> None:
        if request.origin and request.origin != request.host_url.rstrip("/"):
            abort(403)

    @app.after_request
    def add_security_headers(response: Response) -> Response:
        response.headers.update(_SECURITY_HEADERS)
        return response

    @app.errorhandler(QgkitError)
    def show_file_error(error: QgkitError) -> ResponseReturnValue:
        return Response(
            f"{error}\n\nNothing was changed. Fix the file, and reload this page.", 409, mimetype="text/plain"
        )

    @app.get(f"/{token}/")
    def show_item() -> str:
        return _render_page(read_faq(path), path, reviewer, request.args.get("item", ""))

    @app.get(f"/{token}/faq.html")
    def show_preview() -> str:
        return read_faq(path).render("html")

    @app.post(f"/{token}/")
    def submit_action() -> ResponseReturnValue:
        key = request.form.get("item", "")
        try:
            with FileLock(path.with_name(f"{path.name}.lock")):
                faq, key = _handle_action(read_faq(path), key, reviewer, get_selector)
                validate_faq(faq)
                faq.save(path, "json")  # raises if another program has written the file since it was read
                history.write_journal(faq, get_journal_path(path))
        except (QgkitError, OSError) as error:
            return _render_page(read_faq(path), path, reviewer, key, str(error)), 409
        if request.form["action"] == "autosave" and (item := find_review_item(faq, key)):
            return {"version": item.version}
        return redirect(url_for("show_item", item=key), 303)

    return app


def _handle_action(faq: Faq, key: str, reviewer: str, get_selector: SelectorFactory) -> tuple[Faq, str]:
    """Apply the submitted form. Return the new FAQ, and the key of the item to show next."""
    action, _, argument = request.form["action"].partition(":")
    if action == "add_question":
        question = _get_form_text("new_question")
        return review_actions.add_question(faq, question, reviewer), f"?{question}"
    if action == "undo" and argument.isdecimal():
        return history.undo_action(faq, int(argument), reviewer), key
    item = find_review_item(faq, key)
    if item is None or item.version != request.form["version"]:
        raise QgkitError("This entry was changed in another tab or in the file. Check it, and try again.")
    if item.entry:
        # A browser normalizes whitespace, so only a field whose words differ counts as edited.
        fields: dict[str, Any] = {
            name: text
            for name in _TEXT_FIELDS
            if (text := _get_form_text(name)).split() != getattr(item.entry, name).split()
        }
        faq = review_actions.edit_fields(
            faq, item.entry, fields | {"partial": "partial" in request.form}, reviewer
        )
        item = find_review_item(faq, item.key) or item
    if action in ("save", "autosave"):
        return faq, key
    if action == "find_candidates":
        answers = answer_questions(Policy(faq.title, faq.passages), [item.question], get_selector())
        return attrs.evolve(faq, answer_candidates=faq.answer_candidates | answers.answer_candidates), key
    try:
        indices = [int(index) for index in (argument or request.form.get("sentence", "")).split(":") if index]
        edited = review_actions.apply_action(faq, item, action, indices, reviewer)
    except LookupError, ValueError:
        abort(400)
    if action in ("approve", "reject", "no_answer"):
        items = list_review_items(faq)
        index = items.index(item)
        key = next((other.key for other in items[index + 1 :] + items[:index] if other.state == "to do"), key)
    return edited, key


def _get_form_text(name: str) -> str:
    return " ".join(request.form[name].split())


def _render_page(faq: Faq, path: Path, reviewer: str, key: str, error: str = "") -> str:
    items = list_review_items(faq)
    pending_items = [item for item in items if item.state == "to do"]
    item: ReviewItem = find_review_item(faq, key) or (pending_items or items)[0]
    highlights: dict[int, dict[str, tuple[int, int]]] = defaultdict(dict)
    for index, quotation in enumerate(item.quotations):
        span = find_quotation_span(faq.passages[quotation.passage], quotation.text)
        highlights[quotation.passage][f"quotation-{index}"] = span
    return render_template(
        "review.html",
        faq=faq,
        file_name=path.name,
        reviewer=reviewer,
        items=items,
        item=item,
        pending_count=len(pending_items),
        highlights=highlights,
        warnings=list(find_omitted_context(item.entry, faq.passages)) if item.entry else [],
        is_low_confidence=item.entry and item.entry.score < CONFIDENCE_THRESHOLD,
        undoable_indices=history.list_undoable_indices(faq),
        resize_quotation=review_actions.resize_quotation,
        diff_words=diff_words,
        error=error,
        unsaved_fields={name: request.form[name] for name in _TEXT_FIELDS if name in request.form},
    )
