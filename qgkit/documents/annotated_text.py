"""A string that keeps the offsets of its links and footnotes through concatenation and slicing."""

from collections.abc import Iterable

import attrs

from qgkit.documents.policy import Footnote, Link


class AnnotatedText(str):
    """Ordinary `str` operations drop the annotations. The functions of this module keep them."""

    links: tuple[Link, ...] = ()
    footnotes: tuple[Footnote, ...] = ()


def annotate_text(text: str, links: Iterable[Link] = (), footnotes: Iterable[Footnote] = ()) -> AnnotatedText:
    annotated = AnnotatedText(text)
    annotated.links, annotated.footnotes = tuple(links), tuple(footnotes)
    return annotated


def get_links(text: str) -> tuple[Link, ...]:
    return getattr(text, "links", ())


def get_footnotes(text: str) -> tuple[Footnote, ...]:
    return getattr(text, "footnotes", ())


def join_text(parts: Iterable[str], separator: str = "") -> AnnotatedText:
    """Return `separator.join(parts)`. Links to one URL that only a space separates are merged."""
    parts = list(parts)
    text, offset = separator.join(parts), 0
    links: list[Link] = []
    footnotes: list[Footnote] = []
    for part in parts:
        for link in get_links(part):
            start = link.start + offset
            if links and links[-1].url == link.url and text[links[-1].end : start] in ("", " "):
                start = links.pop().start
            links.append(Link(start, link.end + offset, link.url))
        footnotes += [attrs.evolve(note, offset=note.offset + offset) for note in get_footnotes(part)]
        offset += len(part) + len(separator)
    return annotate_text(text, links, footnotes)


def slice_text(text: str, start: int, end: int | None = None) -> AnnotatedText:
    """Return `text[start:end]`, for non-negative offsets, with the annotations of that range."""
    end = len(text) if end is None else end
    links = [
        Link(max(link.start, start) - start, min(link.end, end) - start, link.url)
        for link in get_links(text)
        if link.start < end and link.end > start
    ]
    footnotes = [
        attrs.evolve(note, offset=note.offset - start)
        for note in get_footnotes(text)
        if start <= note.offset <= end
    ]
    return annotate_text(text[start:end], links, footnotes)
