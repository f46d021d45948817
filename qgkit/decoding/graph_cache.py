"""Reuse of a captured decoding step by later batches of the same shapes."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from copy import deepcopy
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import attrs
import torch
from torch import Tensor

from qgkit.api.vocabulary import EncodedSource
from qgkit.cuda_graphs import GraphRunner, copy_tensors, iterate_leaves

_MEMORY_FRACTION = 0.125  # of the device, for the buffers of all cached graphs
_MAX_GRAPH_COUNT = 64
_MIN_WIDTH = 32


class _CapturedStep(NamedTuple):
    inputs: Any
    state: Any
    replay: Callable[[], None]
    byte_count: int
    step: Callable[[Any], Any]  # keeps alive every tensor that the graph reads


_caches: WeakKeyDictionary[GraphRunner, OrderedDict[Hashable, _CapturedStep]] = WeakKeyDictionary()


def get_step_graph[I, S](
    runner: GraphRunner, key: Hashable, create_step: Callable[[I], Callable[[S], S]], inputs: I, state: S
) -> tuple[S, Callable[[], None] | None]:
    """Return a buffer with the values of `state`, and a function that advances it by one step, in place.

    `key` identifies the step apart from the shapes of `inputs` and `state`. The buffer is valid until the
    next call. The function is None if the step cannot be captured.
    """
    cache, leaves = _caches.setdefault(runner, OrderedDict()), list(iterate_leaves((inputs, state)))
    key = key, tuple((leaf.shape, leaf.dtype) if isinstance(leaf, Tensor) else leaf for leaf in leaves)
    if cached := cache.get(key):
        cache.move_to_end(key)
        copy_tensors((cached.inputs, cached.state), (inputs, state))
        return cached.state, cached.replay

    tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
    byte_count, byte_limit = sum(tensor.nbytes for tensor in tensors), _get_byte_limit(tensors[0].device)
    if is_cached := byte_count <= byte_limit:
        byte_limit -= byte_count
        while len(cache) >= _MAX_GRAPH_COUNT or sum(each.byte_count for each in cache.values()) > byte_limit:
            cache.popitem(last=False)
        # Later batches overwrite the buffers, and the originals belong to the caller or to other caches.
        copies = {id(leaf): leaf.clone() if isinstance(leaf, Tensor) else leaf for leaf in leaves}
        inputs, state = deepcopy((inputs, state), copies)
    step = create_step(inputs)

    # The graph must cast trained weights itself: autocast's copies are stale after the next update.
    was_caching = torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(False)
    try:
        replay = runner.capture_graph(lambda: copy_tensors(state, step(state)))
    finally:
        torch.set_autocast_cache_enabled(was_caching)
    if replay and is_cached:
        cache[key] = _CapturedStep(inputs, state, replay, byte_count, step)
    return state, replay


def create_padding_sources(sources: list[EncodedSource], max_width: int) -> list[EncodedSource]:
    """Return the sources to append so that the batch's size and width are each one of a few values."""
    longest = max(sources, key=lambda source: len(source.ids))
    width = max(min(_round_up(max(len(longest.ids), _MIN_WIDTH), 1), max_width), len(longest.ids))

    def resize_source(length: int) -> EncodedSource:
        fields = {name: getattr(longest, name) for name in ("ids", "tags", "words", "target_ids")}
        resized: Any = {
            name: (list(values) * -(-length // len(longest.ids)))[:length] for name, values in fields.items()
        }
        return attrs.evolve(longest, **resized)

    return [resize_source(width), *[resize_source(1)] * (_round_up(len(sources) + 1, 2) - len(sources) - 1)]


def _round_up(size: int, precision_bits: int) -> int:
    """Round up to one of 2 ** `precision_bits` values between consecutive powers of two."""
    unit = 1 << max((size - 1).bit_length() - 1 - precision_bits, 0)
    return -(-size // unit) * unit


def _get_byte_limit(device: torch.device) -> float:
    if device.type != "cuda":
        return float("inf")
    return torch.cuda.get_device_properties(device).total_memory * _MEMORY_FRACTION
