"""The two taggers for privacy policies: a bundled lexicon each, and a pattern for addresses."""

import re
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from qgkit.api import Mention, locate_words
from qgkit_plugins.taggers import LexiconOptions, PolicyOptions
from qgkit_plugins.taggers.lexicon import LexiconTagger

# Every quantifier is bounded or cannot restart inside its own match, so matching takes linear time.
_PATH = r"""(?:[^\s<>"“”()\[\]]*[^\s<>"“”()\[\].,;:!?'’*])"""
_HOST = r"(?:[a-z0-9][a-z0-9-]{0,62}\.){1,8}"
# A bare host needs a common top-level domain that is not a capitalized word, or "services.Info" would match.
_DOMAINS = "com|org|net|edu|gov|mil|info|biz|io|eu|uk|ca|de|fr|au|tv|example"
_TOP_LEVEL_DOMAIN = rf"(?:(?-i:{_DOMAINS})|com|org|edu|gov)"
_WEB = rf"(?:https?://|www\.){_PATH}|{_HOST}{_TOP_LEVEL_DOMAIN}(?![\w@])(?:/{_PATH}?)?"
_EMAIL = rf"\w[\w.+-]{{0,63}}@{_HOST}[a-z]{{2,24}}\b"

# Rules see words and no spaces, so an address in a question is recognized by its characteristic words.
_WEB_WORDS = (rf"\w+ \. (?i:{_DOMAINS})", r"(?i:www) \. \w+", r": / / \w+")
_EMAIL_WORDS = (r"\w+ @ \w+", r"@ \w+ \. \w+")


class _PolicyTagger(LexiconTagger):
    lexicon_filename: str
    address_pattern: re.Pattern[str]
    address_words: tuple[str, ...]

    def __init__(self, options: PolicyOptions) -> None:
        self._file = options.file or Path(str(files("qgkit_constraints")), "lexicons", self.lexicon_filename)
        super().__init__(LexiconOptions(self._file))

    def save(self, directory: Path) -> PolicyOptions:
        """Return options with the lexicon's path, so that the run copies it and upgrades keep its tags."""
        return PolicyOptions(self._file)

    @property
    def labels(self) -> Sequence[str]:
        return tuple(dict.fromkeys(("LEGAL", "CONTENT", "ORG", "PERSON", "URL", *super().labels)))

    def patterns(self, label: str) -> Sequence[str]:
        return self.address_words if label == "URL" else ()

    def mentions(self, text: str) -> Sequence[Mention]:
        words = locate_words(text)
        index_by_start = {word.start: index for index, word in reversed(list(enumerate(words)))}
        index_by_end = {word.end: index for index, word in enumerate(words)}
        mentions: list[Mention] = []
        next_index = 0
        for match in self.address_pattern.finditer(text):
            # Rules match whole words, so an address must align with word boundaries.
            if match.start() in index_by_start and match.end() in index_by_end:
                mentions += [
                    *self._match_phrases(words[next_index : index_by_start[match.start()]]),
                    Mention(*match.span(), "URL"),
                ]
                next_index = index_by_end[match.end()] + 1
        return [*mentions, *self._match_phrases(words[next_index:])]


class PrivacyTagger(_PolicyTagger):
    lexicon_filename = "privacy.csv"
    address_words = _WEB_WORDS + _EMAIL_WORDS
    address_pattern = re.compile(rf"(?<![\w@])(?:{_EMAIL}|{_WEB})", re.IGNORECASE)


class DissertationTagger(_PolicyTagger):
    lexicon_filename = "dissertation.csv"
    address_words = _WEB_WORDS
    address_pattern = re.compile(rf"(?<![\w@])(?:{_WEB})", re.IGNORECASE)
