"""A character-level DFA that tells which patterns match the current word."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

from qgkit.errors import QgkitError
from qgkit.rules.language.patterns import advance_pattern, is_pattern_complete, parse_pattern
from qgkit.text.words import is_word_character

BETWEEN_WORDS = 0
DECIDED = 1  # inside a word whose remaining characters cannot change the result. Higher states are undecided.
_MAX_STATES = 200


class WordClassifier:
    """Bit i of a result is for `patterns[i]`. `characters` are all that the text can contain."""

    def __init__(self, patterns: Sequence[str] = (), characters: Iterable[str] = ()) -> None:
        characters = sorted(set(characters) - {" "})
        states = [tuple(frozenset({parse_pattern(pattern)}) for pattern in patterns)]
        state_indices: dict[tuple, int] = {}  # the start is omitted, since only it is outside a word
        targets: list[dict[str, int]] = []
        for state in states:
            targets.append({})
            for character in characters if len(targets) == 1 else filter(is_word_character, characters):
                next_state = tuple(advance_pattern(part, character) for part in state)
                if state_indices.setdefault(next_state, len(states)) == len(states):
                    states.append(next_state)
                targets[-1][character] = state_indices[next_state]
            if len(states) > _MAX_STATES:
                raise QgkitError(
                    f"the patterns {', '.join(patterns)} need over {_MAX_STATES} states together. "
                    "Use fewer patterns or smaller repeat counts, and list fixed words in a set."
                )
        bits = [
            sum(is_pattern_complete(part) << index for index, part in enumerate(state)) for state in states
        ]
        undecided, successors = {0}, [set(row.values()) for row in targets]
        while added := {
            state
            for state, row in enumerate(successors)
            if state not in undecided
            and any(target in undecided or bits[target] != bits[state] for target in row)
        }:
            undecided |= added
        indices = {state: index + (index > 0) for index, state in enumerate(sorted(undecided))}
        self.state_count = len(indices) + 1
        self._final_bits = {index: bits[state] for state, index in indices.items()}
        self._transitions = {
            index: {
                character: (0, indices[target]) if target in undecided else (bits[target], DECIDED)
                for character, target in targets[state].items()
            }
            for state, index in indices.items()
        }
        self.read_text = lru_cache(1 << 17)(self._classify_words)

    def _classify_words(self, state: int, text: str) -> tuple[tuple[int, ...], int]:
        """Return the newly decided bits of the current word and each later one, and the next state."""
        results = []
        *complete_parts, last_part = text.split(" ")
        for index, part in enumerate([*complete_parts, last_part]):
            bits = 0
            for character in part:
                if state == DECIDED:
                    break
                bits, state = self._transitions[state].get(character, (0, DECIDED))
            if state != BETWEEN_WORDS:
                is_complete = index < len(complete_parts)
                results.append(self._final_bits.get(state, bits) if is_complete else bits)
                state = BETWEEN_WORDS if is_complete else state
        return tuple(results), state
