"""Evaluates set expressions as fixed members plus a per-row symmetric difference.

Here a set has only the members that can be listed. An open leaf (a pattern, or a label that the tagger finds
in the question) counts only where a caller assumes that it contains the phrase.
"""

import re
from collections.abc import Iterable, Sequence
from functools import cache, cached_property, lru_cache, reduce
from operator import and_, or_, sub

from qgkit.errors import prefix_errors
from qgkit.fields import Row, RowLike, create_row
from qgkit.predicates import Predicate
from qgkit.rules.language.patterns import can_match_word, split_pattern
from qgkit.rules.language.row_text import RowText, iterate_ngrams
from qgkit.rules.language.syntax import (
    FieldSet,
    Inflections,
    LabelSet,
    LiteralSet,
    Ngrams,
    PassagePhrases,
    PatternSet,
    PredicateCall,
    Rule,
    Set,
    SetItem,
    SetOperation,
    SetSlice,
    is_listable,
    iterate_leaf_sets,
    walk_formula_sets,
    walk_set,
)
from qgkit.tagging import Tagger
from qgkit.text.english import list_inflections
from qgkit.text.words import expand_canonical_equivalents, normalize_phrase
lazy from qgkit.registry import create_plugin

CACHED_PASSAGES = 4096
EMPTY_ROW = Row("")
_PASSAGE_LEAVES = PassagePhrases(), Inflections(PassagePhrases())  # they contain every phrase of the passage
_OPERATORS = {"|": or_, "&": and_, "-": sub}
_NEGATION_SUFFIX = re.compile(r"(?:^|(?<= ))n ' t(?= |$)")
_NEGATION_STEMS = (
    *("ai", "are", "ca", "could", "dare", "did", "do", "does", "had", "has", "have", "is", "might"),
    *("must", "need", "ought", "sha", "should", "was", "were", "wo", "would"),
)


def _expand_spellings(phrases: Iterable[str]) -> frozenset[str]:
    """Return `phrases` with their canonical equivalents, and with "n't" attached to its verbs.

    "don't" is the words `don`, `'` and `t`, so the phrase "n't" alone matches only pretokenized text.
    """
    expanded = expand_canonical_equivalents(phrases)
    for phrase in list(filter(_NEGATION_SUFFIX.search, expanded)):
        attached = re.sub(r" (?=n ' t(?: |$))", "", phrase)
        stems = _NEGATION_STEMS if _NEGATION_SUFFIX.match(phrase) else [""]
        expanded.update(stem + attached for stem in stems)
    return frozenset(expanded)


def _inflect_phrases(phrases: Iterable[str]) -> frozenset[str]:
    """Return `phrases` with the first or the last word in any form: "gave up", "third parties"."""
    result: set[str] = set()
    for phrase in phrases:
        words = phrase.split()
        result.update(" ".join([form, *words[1:]]) for form in list_inflections(words[0]))
        result.update(" ".join([*words[:-1], form]) for form in list_inflections(words[-1]))
    return frozenset(result)


def _collect_word_prefixes(phrases: Iterable[str]) -> set[str]:
    """Return every non-empty word-level prefix of `phrases`, including the phrases themselves."""
    result = set()
    for phrase in phrases:
        while phrase and phrase not in result:
            result.add(phrase)
            phrase = phrase.rpartition(" ")[0]
    return result


class SetEvaluator:
    """Evaluates sets under one tagger, and caches the results for each row."""

    def __init__(self, tagger: Tagger) -> None:
        self.tagger = tagger
        self.get_row_text = lru_cache(CACHED_PASSAGES)(lambda row: RowText(create_row(row), tagger))
        self.get_phrase_set = cache(lambda phrases: PhraseSet(phrases, self))
        self.get_fixed_members = cache(self._evaluate_fixed_members)
        self.get_fixed_prefixes = cache(lambda leaf: _collect_word_prefixes(self.get_fixed_members(leaf)))
        self.get_row_members = lru_cache(CACHED_PASSAGES)(self._evaluate_row_members)
        self.get_patterns = cache(self._list_patterns)
        self.get_predicate = cache(_create_predicate)

    def is_opaque(self, leaf: Set) -> bool:
        """Return whether `leaf` is a label whose mentions in a question only the tagger itself can find."""
        return isinstance(leaf, LabelSet) and not hasattr(self.tagger, "patterns")

    def list_items(self, phrases: Set, row: RowLike) -> list[frozenset[str]]:
        """Return, for each phrase that `has all` requires, the forms that satisfy it."""
        match phrases:
            case Inflections(inner):
                return list(dict.fromkeys(map(_inflect_phrases, self.list_items(inner, row))))
            case SetOperation("|", parts):
                return list(dict.fromkeys(item for part in parts for item in self.list_items(part, row)))
            case SetOperation(_, (first, *others)):
                if not is_listable(first):  # `passage & row.keywords`
                    first = next(filter(is_listable, others))
                members = self.get_phrase_set(phrases)
                items = (members.select_members(item, row) for item in self.list_items(first, row))
                return [frozenset(item) for item in items if item]
            case FieldSet():
                texts: Iterable[str] = self.get_row_text(row).list_field_phrases(phrases)
            case LiteralSet(literals):
                texts = sorted(literals)
            case _:
                texts = sorted(self.get_phrase_set(phrases).list_members(row))
        return list(dict.fromkeys(_expand_spellings([text]) for text in texts))

    def _list_patterns(self, leaf: Set) -> tuple[PatternSet, ...]:
        if isinstance(leaf, LabelSet) and (get_patterns := getattr(self.tagger, "patterns", None)):
            with prefix_errors(f"the tagger's label {leaf.name}"):
                return tuple(PatternSet(split_pattern(text)) for text in get_patterns(leaf.name))
        return (leaf,) if isinstance(leaf, PatternSet) else ()

    def _evaluate_fixed_members(self, phrases: Set) -> frozenset[str]:
        """Return the members of `phrases` for an empty row."""
        match phrases:
            case LiteralSet(members):
                return _expand_spellings(members)
            case LabelSet(name):
                return _expand_spellings(map(normalize_phrase, self.tagger.phrases(name))) - {""}
            case SetOperation(operator, parts):
                return reduce(_OPERATORS[operator], map(self.get_fixed_members, parts))
            case Inflections(inner) | Ngrams(inner) if not self.get_phrase_set(inner).is_passage_dependent:
                return self._derive_members(phrases, self.get_fixed_members(inner))
            case SetSlice(inner):
                source = self.get_phrase_set(inner)
                return frozenset(source.slice_members(phrases, source.list_fixed_candidates(), EMPTY_ROW))
        return frozenset()

    def _evaluate_row_members(self, leaf: Set, row: RowLike) -> frozenset[str]:
        """Return the members that `row` adds to `leaf`, other than the phrases of `passage`."""
        text = self.get_row_text(row)
        match leaf:
            case LabelSet(name):
                return frozenset(text.mentions.get(name, ()))
            case FieldSet():
                return _expand_spellings(text.list_field_phrases(leaf))
            case SetItem(inner, index):
                return frozenset().union(*self.list_items(inner, row)[index : index + 1])
            case Ngrams(PassagePhrases(), length):
                return frozenset(expand_canonical_equivalents(iterate_ngrams(text.words, length)))
            case Inflections(inner) | Ngrams(inner) if self.get_phrase_set(inner).is_passage_dependent:
                return self._derive_members(leaf, self.get_phrase_set(inner).list_members(row))
        return frozenset()

    def _derive_members(self, function: Set, members: Iterable[str]) -> frozenset[str]:
        if isinstance(function, Ngrams):
            length = function.length
            return frozenset(ngram for phrase in members for ngram in iterate_ngrams(phrase.split(), length))
        return _inflect_phrases(members)


def _create_predicate(call: PredicateCall) -> Predicate:
    return create_plugin("predicate", call.name, dict(call.options))


def collect_fixed_phrases(rules: Iterable[Rule], sets: SetEvaluator) -> set[str]:
    """Return every literal or tagger phrase of `rules`."""
    return {
        phrase
        for rule in rules
        for leaf in walk_formula_sets(rule.formula)
        if not isinstance(leaf, SetOperation)
        for phrase in sets.get_fixed_members(leaf)
    }


class PhraseSet:
    """An evaluated set. For a row, its members are `fixed ^ get_changes(row)`.

    `passage` has quadratically many phrases, but rules only test whether some member starts at a position.
    So a phrase is omitted when one of its prefixes has the same membership.
    """

    def __init__(self, phrases: Set, sets: SetEvaluator) -> None:
        self._set, self._sets = phrases, sets
        self._source = phrases.set if isinstance(phrases, SetSlice) else phrases
        self._leaves = list(dict.fromkeys(iterate_leaf_sets(self._source)))
        self.open_leaves = [leaf for leaf in self._leaves if sets.get_patterns(leaf) or sets.is_opaque(leaf)]
        self._uses_passage = any(leaf in _PASSAGE_LEAVES for leaf in self._leaves)
        self._fixed_prefixes = set().union(*map(sets.get_fixed_prefixes, self._leaves))
        self._get_changes_and_prefixes = lru_cache(CACHED_PASSAGES)(self._compute_changes_and_prefixes)
        self.is_passage_dependent = any(
            isinstance(part, PassagePhrases | LabelSet | FieldSet | SetItem) for part in walk_set(phrases)
        )

    @property
    def fixed(self) -> frozenset[str]:
        return self._sets.get_fixed_members(self._set)

    def get_changes(self, row: RowLike) -> frozenset[str]:
        return self._get_changes_and_prefixes(row)[0] if self.is_passage_dependent else frozenset()

    def list_members(self, row: RowLike) -> frozenset[str]:
        return self.fixed ^ self.get_changes(row)

    def list_fixed_candidates(self) -> set[str]:
        return set().union(*map(self._sets.get_fixed_members, self._leaves))

    def get_max_length(self, row: RowLike) -> int:
        """Return a word count past which a phrase is a member only if a shorter part of it is."""
        phrases = (phrase for leaf in self._leaves for phrase in self._sets.get_row_members(leaf, row))
        return (
            max([self._max_fixed_length, *(phrase.count(" ") + 1 for phrase in phrases)]) + self._uses_passage
        )

    @cached_property
    def _max_fixed_length(self) -> int:
        lengths = [len(part.words) for leaf in self._leaves for part in self._sets.get_patterns(leaf)]
        return max([0, *lengths, *(phrase.count(" ") + 1 for phrase in self._fixed_prefixes)])

    def find_match_starts(self, words: Sequence[str], row: RowLike) -> int:
        """Return a bitmask whose bit i is set if a member starts at `words[i]`."""
        changes, changed_prefixes = (
            self._get_changes_and_prefixes(row) if self.is_passage_dependent else ((), ())
        )
        result, fixed = 0, self.fixed
        for start, phrase in enumerate(words):
            end = start + 1
            while phrase in self._fixed_prefixes or phrase in changed_prefixes:
                if (phrase in fixed) != (phrase in changes):
                    result |= 1 << start
                    break
                if end == len(words):
                    break
                phrase, end = f"{phrase} {words[end]}", end + 1
        return result

    def select_members(
        self, candidates: Iterable[str], row: RowLike, assumed: frozenset[Set] = frozenset()
    ) -> set[str]:
        """Return the `candidates` that are members, if the leaves in `assumed` contain all of them."""
        phrases = set(candidates)

        def select_from(part: Set) -> set[str]:
            if isinstance(part, SetOperation):
                return reduce(_OPERATORS[part.operator], map(select_from, part.parts))
            if part in assumed:
                return phrases
            members = phrases & self._sets.get_fixed_members(part) | phrases & self._sets.get_row_members(
                part, row
            )
            if part in _PASSAGE_LEAVES:
                members.update(filter(self._sets.get_row_text(row).contains_phrase, phrases))
            return members

        return select_from(self._source) if phrases else phrases

    def contains_unlisted_phrases(self, assumed: frozenset[Set]) -> bool:
        """Return whether a phrase is a member if the leaves in `assumed` contain it, and no others do."""
        return bool(self.select_members(["UNLISTED"], EMPTY_ROW, assumed))

    def slice_members(self, set_slice: SetSlice, candidates: Iterable[str], row: RowLike) -> set[str]:
        """Return the `candidates` that are members of `set_slice`, which is a slice of this set."""
        phrases = {
            phrase
            for phrase in candidates
            if (phrase.count(" ") + 1 in set_slice.lengths) != set_slice.excludes_lengths
        }
        for leaf in set_slice.assumed:
            patterns = [
                part.words for part in self._sets.get_patterns(leaf) if len(part.words) in set_slice.lengths
            ]
            phrases = {
                phrase
                for phrase in phrases
                if any(all(map(can_match_word, pattern, phrase.split(), strict=True)) for pattern in patterns)
            }
        members = self.select_members(phrases, row, set_slice.assumed)
        return phrases - members if self.contains_unlisted_phrases(set_slice.assumed) else members

    def _compute_changes_and_prefixes(self, row: RowLike) -> tuple[frozenset[str], set[str]]:
        candidates: set[str] = set().union(*(self._sets.get_row_members(leaf, row) for leaf in self._leaves))
        set_slice = self._set if isinstance(self._set, SetSlice) else None
        if self._uses_passage and set_slice and not set_slice.excludes_lengths:
            words = self._sets.get_row_text(row).words
            candidates.update(
                ngram for length in set_slice.lengths for ngram in iterate_ngrams(words, length)
            )
        elif self._uses_passage:
            words, row_prefixes = self._sets.get_row_text(row).words, _collect_word_prefixes(candidates)
            min_length = max(set_slice.lengths, default=0) + 1 if set_slice else 1
            for start, phrase in enumerate(words):
                candidates.add(phrase)
                end = start + 1
                while end < len(words) and (
                    end - start < min_length or phrase in self._fixed_prefixes or phrase in row_prefixes
                ):
                    phrase, end = f"{phrase} {words[end]}", end + 1
                    candidates.add(phrase)
        candidates = expand_canonical_equivalents(candidates)
        members = (
            self.slice_members(set_slice, candidates, row)
            if set_slice
            else self.select_members(candidates, row)
        )
        changes = candidates & self.fixed ^ members
        return frozenset(changes), _collect_word_prefixes(changes)
