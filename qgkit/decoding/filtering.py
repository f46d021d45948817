"""From generated text to questions that the checker has accepted, whatever the mask allowed."""

from collections.abc import Callable, Sequence

import attrs

from qgkit.fields import RowLike
from qgkit.rules.ruleset import RuleSet


@attrs.frozen
class QuestionFilter:
    format_text: Callable[[str], str | None]  # raw text to the output, or None to reject it
    hard_rules: RuleSet | None = None
    _unchecked_texts: set[str] = attrs.field(factory=set, init=False)

    def accept_texts(
        self, raw_texts: Sequence[str], rows: Sequence[RowLike], defers_check: bool = False
    ) -> list[str | None]:
        """Return each text as it is output, or None if it is rejected. A predicate is called once for all.

        Checking every sample costs more than a GPU takes to draw it. With `defers_check`, a text that
        formatting left unchanged is trusted to the mask, until `is_valid` is called on it.
        """
        texts = list(map(self.format_text, raw_texts))
        if not self.hard_rules:
            return texts
        checked = {}
        for index, (text, raw_text) in enumerate(zip(texts, raw_texts, strict=True)):
            if text and defers_check and text.strip() == raw_text.strip():
                self._unchecked_texts.add(text)
            elif text:
                checked[index] = text
        results = self.hard_rules.check_batch(list(checked.values()), [rows[index] for index in checked])
        for index, result in zip(checked, results, strict=True):
            texts[index] = texts[index] if all(result.values()) else None
        return texts

    def is_valid(self, text: str, row: RowLike) -> bool:
        """Complete the check of a text that `accept_texts` returned."""
        return not (self.hard_rules and text in self._unchecked_texts) or self.hard_rules.is_satisfied_by(
            text, row
        )
