"""Everything that differs between a CPU and a GPU: precision, streams and graph capture."""

import copy
import ctypes
import functools
import platform
import re
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from ...datasets.errors import TutelageError
from ...datasets.task import Game
from ..networks import QNetwork

Network = TypeVar("Network", bound=nn.Module)

# Calls that run eagerly before capture, so that libraries have chosen their kernels.
WARM_CALLS = 3
_capturing = threading.Lock()


def find_gpus(choice: str) -> list[int]:
    """The visible GPUs that `auto`, `cpu`, `cuda` or `cuda:N` stands for. It does not start CUDA."""
    found = re.fullmatch(r"auto|cpu|(cuda|gpu)(?::(\d+))?", choice.lower())
    if not found:
        raise TutelageError(f"unknown device {choice!r}; use auto, cpu, cuda or cuda:N")
    visible = [] if found[0] == "cpu" else list(range(torch.cuda.device_count()))
    chosen = visible if found[2] is None else [gpu for gpu in visible if gpu == int(found[2])]
    if found[1] and not chosen:
        raise TutelageError(f"no GPU for --device {choice}: torch {torch.__version__} sees {len(visible)} GPUs")
    return chosen


def useful_threads(game: Game, threads: int | None) -> int | None:
    """A step on small observations is too short to share: more threads would only spin, and slow their neighbours."""
    return threads if game.frame_bytes >= 36 * 36 else 1


@functools.cache
def _stream_of(thread: int, gpu: int) -> torch.cuda.Stream:
    """One for each thread. Torch hands out its 32 streams in a cycle, so one a task could end up being shared."""
    return torch.cuda.Stream(gpu)


def _keep_freed_memory() -> None:
    """Stop glibc from returning each update's temporaries to the system, as it does at once in Dask's workers."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 2**28)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**25)


class Device:
    """Where one run or scoring task computes."""

    def __init__(self, choice: str = "auto", precision: str = "fast", threads: int | None = None) -> None:
        gpus = find_gpus(choice)
        self.torch = torch.device("cuda", gpus[0]) if gpus else torch.device("cpu")
        self.is_gpu = bool(gpus)
        self.threads = threads or torch.get_num_threads()
        # Beside a GPU the cores go to the emulator.
        torch.set_num_threads(1 if gpus else self.threads)
        self._stream = _stream_of(threading.get_ident(), gpus[0]) if gpus else None
        self.dtype = torch.bfloat16 if precision == "fast" and self._has_bfloat16() else torch.float32
        # Observation values in one pass of scoring. A CPU is fastest within its cache; a GPU needs to be filled.
        self.chunk_values = (4096 if gpus else 64) * 4 * 84 * 84
        _keep_freed_memory()

    def _has_bfloat16(self) -> bool:
        if self.is_gpu:
            return torch.cuda.get_device_capability(self.torch)[0] >= 8
        return torch.cpu._is_avx512_bf16_supported()

    def own_stream(self) -> AbstractContextManager:
        """Work inside this context overlaps with other runs on the same GPU."""
        return torch.cuda.stream(self._stream) if self._stream else nullcontext()

    def empty(self, shape: tuple[int, ...], dtype: str) -> Tensor:
        if self.is_gpu:
            return torch.empty(shape, dtype=getattr(torch, dtype), device=self.torch)
        # NumPy asks for huge pages, which makes random reads from a large replay quicker.
        return torch.from_numpy(np.empty(shape, dtype))

    def upload(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.torch, non_blocking=True)

    def place(self, network: Network) -> Network:
        return network.to(self.torch, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def working_copy(self, network: Network) -> Network:
        """A copy that computes fast. The head stays float32: a TD error is a small difference of large values."""
        fast = self.place(copy.deepcopy(network))
        if isinstance(fast, QNetwork) and fast.kind != "vector":
            fast.trunk.to(self.dtype)
            fast.hidden.to(self.dtype)
        return fast

    def static(self, function: Callable[[Tensor], Tensor]) -> Callable[[np.ndarray], Tensor]:
        """`function` for host arrays of one shape. On a GPU its result is valid until the next call."""
        if self._stream:
            return _Captured(function, self._stream)
        return lambda array: function(torch.from_numpy(array))


class _Captured:
    """A function that is replayed as one CUDA graph after its first few calls."""

    def __init__(self, function: Callable[[Tensor], Tensor], stream: torch.cuda.Stream) -> None:
        self._function, self._stream = function, stream
        self._calls = 0
        self._graph = torch.cuda.CUDAGraph()

    def __call__(self, array: np.ndarray) -> Tensor:
        host = torch.from_numpy(array)
        if self._calls == 0:
            self._input = torch.empty_like(host, device=self._stream.device)
        self._input.copy_(host, non_blocking=True)
        self._calls += 1
        if self._calls <= WARM_CALLS:
            return self._function(self._input)
        if self._calls == WARM_CALLS + 1:
            # Other runs keep launching kernels meanwhile, which only the thread-local mode allows.
            with _capturing, torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
                self._output = self._function(self._input)
        self._graph.replay()
        return self._output
