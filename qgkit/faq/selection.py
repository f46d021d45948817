"""Chooses a FAQ's entries, so that no question is asked twice."""

from collections.abc import Callable, Iterable

from qgkit.api.text_models import compute_similarities
from qgkit.faq.entries import Entry, Origin

_MIN_DUPLICATE_SIMILARITY = 0.8


class EntrySelection:
    def __init__(self, entries: Iterable[Entry], satisfies_rules: Callable[[Entry], bool]) -> None:
        self.entries = list(entries)
        self._satisfies_rules = satisfies_rules

    def add_entries(
        self, entries: Iterable[Entry | None], max_total: int, allow_shared_answers: bool = False
    ) -> None:
        """Add `entries` in order until there are `max_total`. A lazy iterator is consumed only that far."""
        if len(self.entries) >= max_total:
            return
        for entry in filter(None, entries):
            is_redundant = self._is_duplicate_question(entry) or (
                self._is_duplicate_answer(entry) and not allow_shared_answers
            )
            if self._satisfies_rules(entry) and not is_redundant:
                self.entries.append(entry)
                if len(self.entries) >= max_total:
                    return

    def count_entries(self, origin: Origin) -> int:
        return sum(entry.origin == origin for entry in self.entries)

    def _is_duplicate_question(self, entry: Entry) -> bool:
        # Two different standard questions are never duplicates, however similar their embeddings are.
        questions = [
            other.question
            for other in self.entries
            if not other.origin == entry.origin == "standard" or other.question == entry.question
        ]
        return bool((compute_similarities([entry.question], questions) >= _MIN_DUPLICATE_SIMILARITY).any())

    def _is_duplicate_answer(self, entry: Entry) -> bool:
        """One item of a long list is not a repeat of an entry that quotes the whole list."""
        return any(
            entry.answer in quotation.text and len(quotation.text) < 2 * len(entry.answer)
            for other in self.entries
            for quotation in other.quotations
        )
