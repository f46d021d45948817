"""Reads phrase files, and reports phrases that would not match what their author meant."""

import logging
import re
from collections.abc import Mapping
from pathlib import Path

from qgkit.errors import QgkitError
from qgkit.files import read_text
from qgkit.text.words import normalize_phrase

logger = logging.getLogger(__name__)

_LINE = re.compile(
    r"""\s* (?: (?:[-*•+]|\d+[.)]) \s+ (?=\S) )?              # list marker
    (?: ["“„] (?P<double>.+?) ["“”] | ['‘] (?P<single>.+?) ['’] | (?P<bare>[^\s\#].*?) )??
    [\s,;]*                                                   # separators
    (?P<comment> (?<!\S) \# .* )?""",
    re.VERBOSE,
)
_ABBREVIATION = "inc|ltd|llc|llp|plc|co|corp|gmbh|etc|jr|sr|mr|mrs|ms|dr"

# No pattern matches punctuation that has spaces around it. That is how a phrase asks for the literal
# character, and how `to_source` writes every phrase, so the rules of a stored run always load.
_ERRORS = {
    r"[“”].*[\s,{(|&=-][“”„][^\s“”„][^“”„]*$": (
        'mixes straight and curly quotes. Write each phrase between two straight quotes (")'
    ),
    r"[^\W\d]{2}\.?\*(?![\w*])|(?<![\w*])\*[^\W\d]{2}": (
        'has a wildcard, and phrases are literal. Write inflections("throw") or pattern("throw.*")'
    ),
}
_WARNINGS = {
    r"\\\w|\.[*+]|\w[?*|%]\w|\[\w-\w]|^\^\w|\w\$$": "looks like a pattern, but it is matched literally",
    rf"(?i)[^\s\d][,;，、]\s*(?![\s\d]|(?:{_ABBREVIATION})\b|\w\.)\S": (
        "looks like a list, but it is matched as one phrase. Write each item as a phrase of its own"
    ),
}
_FILE_ERRORS = _ERRORS | {
    r"""\S["”'’]\s*[,;\t]\s*["“„'‘]\S""": "has several quoted phrases. Write one phrase per line"
}
_FILE_WARNINGS = _WARNINGS | {
    r"\S *(\t|\| )\s*\S": "has several columns, but it is matched as one phrase. Write one phrase per line",
    rf"""(?i)^["“„[{{]\S|^//|\S["”\]}}:]$|\b(?!(?:{_ABBREVIATION})\.)\w\w+\.$""": (
        "matches only text that has its leading or trailing punctuation. Remove that punctuation"
    ),
}


def parse_phrases(texts: Mapping[str, str], from_file: bool = False) -> frozenset[str]:
    """Return the normalized phrases of `texts`, which maps each source location to the text written there."""
    errors, warnings = (_FILE_ERRORS, _FILE_WARNINGS) if from_file else (_ERRORS, _WARNINGS)
    punctuated = {location: text for location, text in texts.items() if not text.replace(" ", "").isalnum()}
    for pattern, problem in (errors | warnings).items():
        if locations := [location for location, text in punctuated.items() if re.search(pattern, text)]:
            message = (
                f'{_format_locations(locations)}: the phrase "{texts[locations[0]][:80]}" {problem}. '
                "If the punctuation is literal, put spaces around it."
            )
            if pattern in errors:
                raise QgkitError(message)
            logger.warning(message)
    if locations := [location for location, text in punctuated.items() if not normalize_phrase(text)]:
        logger.warning("%s: the phrase has no words, so it is ignored.", _format_locations(locations))
    return frozenset(map(normalize_phrase, texts.values())) - {""}


def read_phrase_file(path: Path) -> frozenset[str]:
    """Return each line's phrase, without its list marker, quotes, trailing separators or comment."""
    texts, hashtag_locations = {}, []
    for line_number, line in enumerate(read_text(path).splitlines(), 1):
        fields = _LINE.fullmatch(line)
        assert fields, "`bare` and `comment` together match any line"
        # A line with only a comma or a semicolon lists that character.
        separator = line.strip() if line.strip() in (",", ";") else None
        if text := fields["double"] or fields["single"] or fields["bare"] or separator:
            texts[f"{path}:{line_number}"] = text
        if re.match(r"#\w", fields["comment"] or ""):
            hashtag_locations.append(f"{path}:{line_number}")
    if hashtag_locations:
        logger.warning(
            "%s: '#' starts a comment. Put a space after it, or quote the line if '#' is part of the phrase.",
            _format_locations(hashtag_locations),
        )
    if not texts:
        logger.warning("%s has no phrases, so its set is empty.", path)
    return parse_phrases(texts, from_file=True)


def _format_locations(locations: list[str]) -> str:
    return locations[0] + (f" (and {len(locations) - 1:,} more)" if len(locations) > 1 else "")
