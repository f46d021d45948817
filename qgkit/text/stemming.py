"""English stemming."""

from functools import lru_cache

lazy import snowballstemmer


@lru_cache(maxsize=1 << 16)
def stem_word(word: str) -> str:
    """Return the Snowball stem of the lower-case `word`."""
    # A stemmer instance is stateful, so it cannot be shared between threads.
    return snowballstemmer.stemmer("english").stemWord(word)
