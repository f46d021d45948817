"""Reads a policy in any supported format, and rejects input that cannot produce a FAQ."""

import logging
import textwrap
from pathlib import Path

lazy import py3langid

from qgkit.documents.blocks import ParsedDocument
from qgkit.documents.dates import find_effective_date
from qgkit.documents.footnotes import attach_footnotes
from qgkit.documents.outline import extract_title, remove_table_of_contents, split_sections
from qgkit.documents.passages import build_passages, merge_split_sentences
from qgkit.documents.policy import HEADING_SEPARATOR, Policy
from qgkit.errors import QgkitError
from qgkit.files import translate_read_errors
lazy from qgkit.documents.html.reader import read_html
lazy from qgkit.documents.markdown import read_markdown
lazy from qgkit.documents.pdf.reader import read_pdf
lazy from qgkit.documents.plain import read_plain_text
lazy from qgkit.documents.word import read_docx

MAX_MEGABYTES = 20
MAX_WORDS = 250_000  # 300 dense PDF pages
_MIN_WORDS = 5
_LANGUAGE_SAMPLE_CHARACTERS = 2000

logger = logging.getLogger(__name__)


def read_policy(path: Path, *, skip_unreadable_pages: bool = True) -> Policy:
    """Read the policy at `path`.

    A PDF page without a text layer is logged and listed in `omissions`. Commands that quote the policy pass
    `skip_unreadable_pages=False` by default, which makes it an error.
    """
    try:
        with translate_read_errors(path):
            document = _parse_document(path, skip_unreadable_pages)
        if (word_count := sum(len(block.text.split()) for block in document.blocks)) > MAX_WORDS:
            raise QgkitError(
                f"{path}: word count {word_count:,} exceeds the limit of {MAX_WORDS:,}. Split the file."
            )
        policy = _build_policy(document)
        _validate_text(path, " ".join(passage.text for passage in policy.passages))
    except ModuleNotFoundError as error:
        raise QgkitError(
            f"{path}: reading this format requires {error.name}. Run: pip install 'qgkit[documents]'"
        ) from None
    except RecursionError:
        raise QgkitError(
            f"{path}: element nesting exceeds the recursion limit. Save the policy as plain text."
        ) from None
    if footnote_count := len({note.text for passage in policy.passages for note in passage.footnotes}):
        message = "%s: %d footnote(s) are attached to their passages, and are not searched for answers."
        logger.warning(message, path, footnote_count)
    return policy


def _parse_document(path: Path, skip_unreadable_pages: bool) -> ParsedDocument:
    if path.stat().st_size > MAX_MEGABYTES * 10**6:
        raise QgkitError(f"{path}: file size exceeds {MAX_MEGABYTES} MB. Save only the policy's text.")
    match path.suffix.lower():
        case ".html" | ".htm" | ".xhtml":
            return read_html(path)
        case ".md" | ".markdown":
            return read_markdown(path)
        case ".pdf":
            return read_pdf(path, skip_unreadable_pages)
        case ".docx":
            return read_docx(path)
        case ".txt" | "":
            return read_plain_text(path)
    raise QgkitError(
        f"{path}: unsupported extension {path.suffix}. Expected .html, .md, .pdf, .docx or .txt."
    )


def _build_policy(document: ParsedDocument) -> Policy:
    blocks, contents = remove_table_of_contents(merge_split_sentences(attach_footnotes(document.blocks)))
    title, body = extract_title(blocks, document.metadata_title)
    passages = [
        passage
        for headings, section in split_sections(body)
        for passage in build_passages(section, HEADING_SEPARATOR.join(headings))
    ]
    # A page can hold several legal documents, each with its own date.
    privacy_texts = [passage.text for passage in passages if "privacy" in passage.headings[0].lower()]
    margin_texts = [omission.text for omission in document.omissions if "header" in omission.reason]
    effective_date = (
        find_effective_date(privacy_texts[:2] if "privacy" not in title.lower() else [])
        or find_effective_date(block.text for block in blocks)
        or find_effective_date(margin_texts)
    )
    return Policy(title, tuple(passages), effective_date, (*document.omissions, *contents))


def _validate_text(path: Path, text: str) -> None:
    if len(text.split()) < _MIN_WORDS and len(text) < 50:
        raise QgkitError(
            f"{path}: no policy text was found. The file is empty, or is a page that JavaScript renders: "
            "open such a page in a browser, and save it from there as a complete web page."
        )
    samples = textwrap.wrap(text, _LANGUAGE_SAMPLE_CHARACTERS, max_lines=50, placeholder="")
    languages = [py3langid.classify(sample)[0] for sample in samples]
    if languages.count("en") < len(languages) / 4:
        raise QgkitError(
            f"{path}: unsupported language (detected: {max(languages, key=languages.count)}). "
            "The models support only English. Use the policy's English version."
        )
