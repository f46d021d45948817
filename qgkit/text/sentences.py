"""Sentence segmentation, and splitting of text into windows of limited length."""

import re
from collections.abc import Callable, Iterator, Sequence

Span = tuple[int, int]
UnitOffsets = tuple[Sequence[int], Sequence[int]]  # start offsets and end offsets


def _parse_word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


# Abbreviations that never end a sentence.
_NON_TERMINAL_ABBREVIATIONS = _parse_word_set("""
    e.g eg i.e ie cf viz vs v mr mrs ms dr prof st attn approx incl esp
""")
# Abbreviations that do not end a sentence when a digit follows.
_NUMBER_PREFIXES = _parse_word_set("""
    no nos art arts sec secs para p pp ch fig ext tel ste apt jan feb mar apr jun jul aug sep sept oct
    nov dec
""")
# Abbreviations that end a sentence only when a word of `_SENTENCE_STARTERS` follows.
_AMBIGUOUS_ABBREVIATIONS = _parse_word_set("""
    inc ltd llc co corp plc etc jr sr ave blvd rd dept civ cal bus gov al seq
""")
_SENTENCE_STARTERS = _parse_word_set("""
    a accordingly additionally after all also although an any as at because before but by each except
    for from he how however if in it its like no on once our please see she since some such that the
    their there these they this those to under unless we what when where while with you your
""")
# A line that ends in one of these was wrapped in mid-sentence.
_NON_FINAL_WORDS = _parse_word_set("""
    a an and are as at by for from in including is never nor not of on or our than that the this to use
    under unless with your
""")

_WORD = re.compile(r"\S+")
_TOKEN = re.compile(r"[^\s。！？]+[。！？]*|[。！？]+")
_OPENING_PUNCTUATION, _CLOSING_PUNCTUATION = "\"'“‘([«*_", "\"'”’)]»*_"
_LIST_MARKER = re.compile(r"[-*•·▪◦–]|\(?(?:\d{1,2}(?:\.\d{1,2})*|[a-zA-Z]|[ivx]{1,4}|[IVX]{1,4})[.)]")
_CLAUSE_END = re.compile(r"(?:[.!?:;…]|; (?:and|or|and/or))[⁰¹²³⁴-⁹†‡]*(?:\[\d+)?$")
_WH_WORD = re.compile(r"(?:\S*\d\S* )?(?:Who|What|Where|When|Why|How|Which)\b[^.,]{0,50}$")
_INITIALS = re.compile(r"(?:[^\W\d_]\.)*[^\W\d_]")


def find_sentence_spans(text: str) -> list[Span]:
    """Return the `(start, end)` offsets of each sentence. Only whitespace lies outside the spans."""
    spans: list[Span] = []
    start, previous = 0, None
    for token in _TOKEN.finditer(text):
        if previous is None:
            start = token.start()
        elif _is_sentence_boundary(
            previous[0], text[previous.end() : token.start()], token[0], previous.start() == start
        ):
            spans.append((start, previous.end()))
            start = token.start()
        previous = token
    return [*spans, (start, previous.end())] if previous else []


def _is_sentence_boundary(before: str, gap: str, after: str, before_is_first: bool) -> bool:
    if gap.count("\n") > 1 or "\u2029" in gap or after == "•":
        return True
    if before_is_first and _LIST_MARKER.fullmatch(before):
        return False
    if "\n" in gap and _LIST_MARKER.fullmatch(after):
        return True
    before, after = before.rstrip(_CLOSING_PUNCTUATION), after.lstrip(_OPENING_PUNCTUATION)
    if after[:1].islower() and after[1:2].islower():
        return False
    if before.endswith("."):
        return _is_terminal_period(before[:-1].lstrip(_OPENING_PUNCTUATION).lower(), after)
    if before.endswith(tuple("!?…。！？")):
        return not after.islower()
    return "\n" in gap and not (after.islower() or before.endswith(",") or before in _NON_FINAL_WORDS)


def _is_terminal_period(word: str, after: str) -> bool:
    if (
        word in _NON_TERMINAL_ABBREVIATIONS
        or after.islower()
        or (word in _NUMBER_PREFIXES and after[:1].isdigit())
    ):
        return False
    if word in _AMBIGUOUS_ABBREVIATIONS or _INITIALS.fullmatch(word):
        return after.rstrip(",").lower() in _SENTENCE_STARTERS
    return True


def ends_clause(text: str) -> bool:
    """Return whether `text` ends with terminal punctuation, a colon or a semicolon."""
    return _CLAUSE_END.search(text[-12:].rstrip(_CLOSING_PUNCTUATION)) is not None


def continues_sentence(before: str, after: str) -> bool:
    """Return whether the words around a break between two nonblank lines show that it is mid-sentence."""
    last_word, first_word = before.rsplit(maxsplit=1)[-1], after.split(maxsplit=1)[0]
    if ends_clause(before):
        return last_word.lstrip(_OPENING_PUNCTUATION).removesuffix(".").lower() in _NON_TERMINAL_ABBREVIATIONS
    if first_word.lstrip(_OPENING_PUNCTUATION)[:1].islower() or last_word.endswith(","):
        return True
    # A heading such as "Who we share it with" also ends in a function word.
    is_heading = first_word.lower() in _SENTENCE_STARTERS or last_word == "use" or _WH_WORD.match(before)
    return last_word in _NON_FINAL_WORDS and not is_heading


def split_into_windows(text: str, fits: Callable[[str], bool]) -> list[str]:
    """Return substrings that cover `text` in order, except for the whitespace between them.

    Splits are between sentences where possible, else between words, else between characters. `fits` is
    true of each window that is longer than one character.
    """
    if fits(text) or not text.strip():
        return [text]
    return list(
        _pack_units(text, fits, (_find_sentence_offsets, _find_word_offsets, _find_character_offsets))
    )


def _find_sentence_offsets(text: str) -> UnitOffsets:
    spans = find_sentence_spans(text)
    return [start for start, _ in spans], [end for _, end in spans]


def _find_word_offsets(text: str) -> UnitOffsets:
    return [m.start() for m in _WORD.finditer(text)], [m.end() for m in _WORD.finditer(text)]


def _find_character_offsets(text: str) -> UnitOffsets:
    return range(len(text)), range(1, len(text) + 1)


def _pack_units(
    text: str, fits: Callable[[str], bool], segmenters: Sequence[Callable[[str], UnitOffsets]]
) -> Iterator[str]:
    """Greedily pack the units of `segmenters[0]`. An oversized unit is split by the next segmenter."""
    starts, ends = segmenters[0](text)
    first, count = 0, 1

    def slice_units(length: int) -> str:
        return text[starts[first] : ends[first + length - 1]]

    while first < len(starts):
        fitting_count = _find_largest_valid_count(
            lambda length: fits(slice_units(length)), len(starts) - first, initial_count=count
        )
        count = max(fitting_count, 1)
        yield from (
            [slice_units(count)]
            if fitting_count or len(segmenters) == 1
            else _pack_units(slice_units(1), fits, segmenters[1:])
        )
        first += count


def _find_largest_valid_count(is_valid: Callable[[int], bool], limit: int, initial_count: int) -> int:
    """Return the largest valid count up to `limit`, or 0, by exponential search from `initial_count`."""
    low, high = 0, limit + 1
    probe, step = min(initial_count, limit), 1
    while high - low > 1:
        if is_valid(probe):
            low, probe = probe, probe + step
        else:
            high, probe = probe, probe - step
        step *= 2
        if not low < probe < high:
            probe = (low + high) // 2
    return low
