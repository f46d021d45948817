"""Reads Markdown by rendering it to HTML."""

import re
from pathlib import Path
from typing import Any

from markdown_it import MarkdownIt

from qgkit.documents.blocks import ParsedDocument, normalize_text, remove_invisible_characters
from qgkit.documents.html.reader import parse_html
from qgkit.documents.policy import Omission
from qgkit.files import read_text

_FRONT_MATTER = re.compile(r"\A\s*(---|\+\+\+)[ \t]*\n(?P<fields>\s*\w[\w-]* ?[:=].*?)\n\1[ \t]*\n", re.S)
_TITLE_FIELD = re.compile(r"^title ?[:=]\s*[\"']?(.*?)[\"']?\s*$", re.M)
_FOOTNOTE_DEFINITION = re.compile(r"^ {0,3}\[\^([\w-]+)\]:(.*(?:\n+(?: {4}|\t).*)*)", re.M)
# A code span, a footnote reference, or a Kramdown or Pandoc attribute list.
_INLINE_EXTENSION = re.compile(
    r"`[^`\n]+`|\[\^(?P<label>[\w-]+)\]|(?P<attributes>\{:[^{}\n]*\}|\{ ?#[\w-]+ ?\})"
)
# CommonMark does not parse "**bold **" or "**Label:**text" as emphasis.
_LOOSE_BOLD = re.compile(r"(?<![\w*])\*\*([^*\n]*?[^\W\d][^*\n]*)\*\*(?!\*)")
# Authors use these tags for formatting. Any other tag, such as <script>, is text that the policy mentions.
_LITERAL_TAG = re.compile(
    r"<(?!!--|/?(a|b|i|u|s|p|br|hr|em|strong|su[bp]|span|div|section|details|summary|[oud]l|li|d[td]|h[1-6]|del|ins"
    r"|strike|table|thead|tbody|tfoot|t[rhd]|col|colgroup|caption|code|small|abbr|time|mark|font|center|blockquote"
    r"|address|kbd|button)[\s/>]|img (?![^>]*\bon\w+=))",
    re.I,
)


def read_markdown(path: Path) -> ParsedDocument:
    # CommonMark does not accept a no-break space after `#` or `-`.
    text, title, omissions = remove_invisible_characters(read_text(path)).replace("\xa0", " "), "", []
    if front_matter := _FRONT_MATTER.match(text):
        text, title = text[front_matter.end() :], "".join(_TITLE_FIELD.findall(front_matter["fields"])[:1])
        omissions.append(Omission(normalize_text(front_matter["fields"]), "front matter"))
    labels = {label for label, _ in _FOOTNOTE_DEFINITION.findall(text)}
    text = _FOOTNOTE_DEFINITION.sub(_format_footnote, text)
    text = _INLINE_EXTENSION.sub(lambda match: _expand_inline_extension(match, labels), text)
    parser = MarkdownIt("commonmark", {"maxNesting": 100}).enable(["table", "strikethrough"])
    # An invalid destination would leave the link's syntax in the text. `parse_html` filters the schemes.
    parser.validateLink = lambda url: True  # type: ignore[method-assign]
    for rule in ("html_block", "html_inline"):
        parser.add_render_rule(rule, _render_raw_html)
    document = parse_html(_LOOSE_BOLD.sub(r"<strong>\1</strong>", parser.render(text)))
    return ParsedDocument(document.blocks, normalize_text(title), [*omissions, *document.omissions])


def _format_footnote(definition: re.Match[str]) -> str:
    return f'\n<a id="note-{definition[1]}"><sup>{definition[1]}</sup></a> {" ".join(definition[2].split())}'


def _expand_inline_extension(match: re.Match[str], note_labels: set[str]) -> str:
    """Link a reference to a defined note, and remove an attribute list. Any other match is literal text."""
    if (label := match["label"]) in note_labels:
        return f'<a role="doc-noteref" href="#note-{label}">\\[{label}\\]</a>'
    return "" if match["attributes"] else match[0]


def _render_raw_html(_renderer: Any, tokens: Any, index: int, *_: Any) -> str:
    return _LITERAL_TAG.sub("&lt;", tokens[index].content)
