"""English inflections and a word list, from lemminflect's lookup tables."""

from functools import cache, lru_cache

lazy import lemminflect


@lru_cache(1 << 16)
def list_inflections(word: str) -> frozenset[str]:
    """Return the normalized `word` and every form of each of its lemmas."""
    if len(word) < 2 or not (word.isascii() and word.isalpha()):
        return frozenset({word})
    lemmas = {lemma for group in lemminflect.getAllLemmas(word).values() for lemma in group}
    tables = [lemminflect.getAllInflections(lemma) for lemma in lemmas]
    # Function words are not in the tables either, and a suffix would turn "hi" into "his".
    if not lemmas and len(word) > 4:
        tables = [lemminflect.getAllInflectionsOOV(word, category) for category in ("NOUN", "VERB")]
    forms = {form for table in tables for group in table.values() for form in group}
    return frozenset({word, *(form.lower() for form in forms | lemmas if form.isalpha())})


@cache
def load_word_list() -> list[str]:
    """Return about 70,000 lowercase word forms, sorted."""
    return sorted({word.lower() for word in lemminflect.Lemmatizer()._getLemmaDict() if word.isalpha()})
