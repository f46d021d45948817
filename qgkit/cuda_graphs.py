"""CUDA graph capture. A replay launches all the kernels of a step at once, so the GPU never waits for Python.

A captured function must not read a tensor's value on the host, and must have no data-dependent shape.
"""

import logging
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import attrs
import torch
from torch import Tensor

from qgkit.memory import is_out_of_memory

log = logging.getLogger(__name__)


def iterate_leaves(tree: Any) -> Iterator[Any]:
    """Yield the values in nested tuples, lists, dicts and attrs instances."""
    if attrs.has(type(tree)):
        tree = attrs.astuple(tree, recurse=False)
    if isinstance(tree, tuple | list | dict):
        for child in tree.values() if isinstance(tree, dict) else tree:
            yield from iterate_leaves(child)
    else:
        yield tree


def copy_tensors(destination: Any, source: Any) -> None:
    """Copy each tensor of `source` into its counterpart in `destination`. All else must be equal."""
    for target, value in zip(iterate_leaves(destination), iterate_leaves(source), strict=True):
        if target is value:
            continue
        if isinstance(target, Tensor):
            target.copy_(value)
        elif target != value:
            raise ValueError(f"a value that is not a tensor changes from {target!r} to {value!r}")


class GraphRunner:
    """Captures graphs that share one memory pool. They must not run concurrently."""

    def __init__(self) -> None:
        self._stream: torch.cuda.Stream | None = None
        self._latest_graph: torch.cuda.CUDAGraph | None = None  # keeps the pool allocated between captures
        self._cache: dict[Hashable, tuple[Any, Callable[[], Any] | None]] = {}
        self._has_failed = False

    def capture_graph[T](self, function: Callable[[], T]) -> Callable[[], T] | None:
        """Return a callable that replays `function`, or None if it cannot be captured.

        Capturing executes nothing. `function` must already have run eagerly, which initializes the CUDA
        libraries. A replay's outputs are valid until the next replay of any graph.
        """
        if self._has_failed:
            return None
        graph, self._stream = torch.cuda.CUDAGraph(), self._stream or torch.cuda.Stream()
        pool = self._latest_graph.pool() if self._latest_graph else None
        self._stream.wait_stream(torch.cuda.current_stream())  # capturing resets the generator's device state
        try:
            # `torch.cuda.graph` would also synchronize and empty the cache, which costs more than a search.
            with torch.cuda.stream(self._stream):
                graph.capture_begin(pool, capture_error_mode="thread_local")
                try:
                    outputs = function()
                finally:
                    graph.capture_end()
        except (RuntimeError, ValueError) as error:
            if is_out_of_memory(error):
                raise
            log.warning(
                "CUDA graph capture failed, so the model runs eagerly: %s", error.__context__ or error
            )
            self._has_failed = True
            return None
        torch.cuda.current_stream().wait_stream(self._stream)
        self._latest_graph = graph

        def replay_graph() -> T:
            graph.replay()
            return outputs

        return replay_graph

    def run[I, T](self, function: Callable[[I], T], inputs: I, key: Hashable) -> T:
        """Return `function(inputs)`: eagerly the first time that `key` is seen, and then from a graph.

        `key` must identify the function and the shapes of `inputs`.
        """
        if key not in self._cache:
            outputs = function(inputs)
            self._cache[key] = inputs, self.capture_graph(lambda: function(inputs))
            return outputs
        static_inputs, replay_graph = self._cache[key]
        if replay_graph is None:
            return function(inputs)
        copy_tensors(static_inputs, inputs)
        return replay_graph()
