"""Finds the date that a policy states for itself."""

import re
from collections.abc import Iterable

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
_DATE = (
    rf"(?:{_DAY}(?: of)?[ -])?{_MONTH}(?: {_DAY})?(?:, ?|[ -])\d{{4}}"
    r"|\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d(?:\d\d)?"
)
# The label must start a sentence or follow "this policy", so that the date of a statute does not match.
_STATEMENT = re.compile(
    r"(?:^|(?<=[.|(•·–—] )|(?<=\()|(?<=\d )|(?<=\d, )"
    r"|\b(?:this|our|the) (?:\w+ ){0,3}(?:policy|notice|statement|version|document|page),? "
    r"(?:(?:is|was|has been|becomes|became) )?)"
    r"(?P<statement>(?:(?:date(?: of)? )?(?:(?:last|latest|most recently) )?"
    r"(?:updated?|modified|revised|revision|reviewed|amended|changed|edited|published)|date"
    r"|(?P<effective>effective|(?:takes|took|in|comes into|came into) (?:effect|force)|valid))"
    rf"(?: (?:date|as of|as at|from|on|since|starting))*[ :–—-]*\s(?:\w+day,? )?(?:the )?(?:{_DATE}))\b",
    re.I | re.M,
)
_MAX_DISTANCE = 200  # characters between a revision date and the effective date of the same revision


def find_effective_date(texts: Iterable[str]) -> str | None:
    """Return the first date statement in `texts`, or the "effective" statement directly after it."""
    matches = list(_STATEMENT.finditer("\n".join(texts)))
    nearby = [match for match in matches if match.start() - matches[0].end() < _MAX_DISTANCE]
    best = max(nearby, key=lambda match: bool(match["effective"]), default=None)
    return " ".join(best["statement"].split()) if best else None
