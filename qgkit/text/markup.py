"""Escaping for the output formats, so that user-supplied text is never interpreted as markup."""

import re

lazy import jinja2

_MARKDOWN_SYNTAX = re.compile(r"[\\`*_\[\]#|~${}]|^[-+=]|:(?=//)")
_ORDERED_LIST_MARKER = re.compile(r"^(\d+)([.)])")
_HTML_ENTITIES = str.maketrans({"<": "&lt;", ">": "&gt;", "&": "&amp;"})


def escape_markdown(text: str) -> str:
    """Return `text` as one line of Markdown that renders literally."""
    escaped = _MARKDOWN_SYNTAX.sub(r"\\\g<0>", " ".join(text.split()))
    return _ORDERED_LIST_MARKER.sub(r"\1\\\2", escaped).translate(_HTML_ENTITIES)


def create_template_environment(package: str) -> jinja2.Environment:
    """Return an autoescaping Jinja environment for the `templates` directory of `package`."""
    return jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
