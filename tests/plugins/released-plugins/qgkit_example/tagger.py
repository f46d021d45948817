"""A tagger. Its label, PERIOD, is a set in rules."""

import re

from qgkit.api import Mention

_PERIOD = re.compile(r"\b\d+ (?:hour|day|week|month|year)s?\b", re.IGNORECASE)


class Periods:
    labels = ("PERIOD",)

    def __init__(self, options: object) -> None:
        pass

    def phrases(self, label: str) -> set[str]:
        return {"how long"}

    def mentions(self, text: str) -> list[Mention]:
        return [Mention(*match.span(), "PERIOD") for match in _PERIOD.finditer(text)]
