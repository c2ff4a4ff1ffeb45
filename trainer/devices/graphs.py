"""CUDA graphs: a function of one shape is captured once and then replayed, with no Python in between."""

import gc
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

# Calls that run eagerly before capture, so that libraries have chosen their kernels.
WARM_CALLS = 2
# Runs in other threads go on replaying, but take turns to warm up, compile, capture and free.
_one_at_a_time = threading.RLock()


class Captured:
    """Its result is valid until the next call."""

    def __init__(self, function: Callable[[Tensor], Tensor], like: Tensor, device: torch.device) -> None:
        self._function = function
        self._input = torch.zeros(like.shape, dtype=like.dtype, device=device)
        self._calls = 0
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, host: Tensor) -> Tensor:
        """`host` may have fewer rows than the first. Those after it keep their old values."""
        self._input[: len(host)].copy_(host.pin_memory(), non_blocking=True)
        self._calls += 1
        if self._calls <= WARM_CALLS:
            with _one_at_a_time:
                return self._function(self._input)
        if self._graph is None:
            self._capture()
        assert self._graph
        self._graph.replay()
        return self._output

    def _capture(self) -> None:
        with _one_at_a_time, _no_garbage_collection():
            self._graph = torch.cuda.CUDAGraph()
            # Other runs keep launching kernels meanwhile, which only the thread-local mode allows.
            self._graph.capture_begin(capture_error_mode="thread_local")
            try:
                self._output = self._function(self._input)
            finally:
                self._graph.capture_end()

    def free(self) -> None:
        if self._graph:
            self._graph.reset()
        self.__dict__.clear()


def free_together(graphs: list[Captured]) -> None:
    """Freeing one graph frees its stream's cuBLAS workspace, which the others use (pytorch#193402)."""
    with _one_at_a_time:
        while graphs:
            graphs.pop().free()
        torch.cuda.empty_cache()


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """Whatever it freed on the device would end the capture."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
