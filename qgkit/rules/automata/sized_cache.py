"""A least-recently-used cache whose limit is the total size of its values."""

from collections.abc import Callable, Hashable

_MAX_VALUES = 512  # a key can keep more memory alive than its value


class SizedCache[Key: Hashable, Value]:
    def __init__(
        self, compute_value: Callable[[Key], Value], get_size: Callable[[Value], int], max_size: int
    ) -> None:
        self._compute_value, self._get_size, self._free_size = compute_value, get_size, max_size
        self._values: dict[Key, Value] = {}

    def get_value(self, key: Key) -> Value:
        if key in self._values:
            value = self._values.pop(key)
        else:
            value = self._compute_value(key)
            self._free_size -= self._get_size(value)
            while self._values and (self._free_size < 0 or len(self._values) >= _MAX_VALUES):
                self._free_size += self._get_size(self._values.pop(next(iter(self._values))))
        self._values[key] = value
        return value
