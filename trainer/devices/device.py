"""Everything that differs between a CPU and a GPU: precision, streams, memory and graph capture."""

import copy
import ctypes
import functools
import platform
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from ...datasets.task import Task
from ..encoders import IMAGE_SIDE
from ..layers import HostFunction
from ..networks import OwnNetwork
from .fast_layers import speed_up
from .gpus import find_gpus
from .graphs import Captured, free_together

GPU = "cuda"

_exact_users: list[bool] = []
_exact_lock = threading.Lock()


class Device:
    """Where one run or scoring job computes. Work belongs inside a `with` block, which leaves torch as it found it."""

    def __init__(self, choice: str = "auto", precision: str = "fast", threads: int | None = None) -> None:
        gpus = find_gpus(choice)
        self.is_gpu = bool(gpus)
        self.torch = torch.device(GPU, gpus[0]) if gpus else torch.device("cpu")
        self.threads = threads or torch.get_num_threads()
        self.dtype = torch.bfloat16 if precision == "fast" and self._has_bfloat16() else torch.float32
        # Observation values in one pass without gradients. A CPU is fastest within its cache; a GPU must be filled.
        self.chunk_values = (4096 if gpus else 64) * 4 * 84 * 84
        # Atari lanes that start and stop together. Beside a GPU, each bank costs the other runs some of the GIL.
        self.training_bank = 8 if gpus else 1024
        self.playing_bank = 8 if gpus else 2
        self._graphs: list[Captured] = []
        self._entered = ExitStack()

    @classmethod
    def for_task(cls, task: Task, choice: str, precision: str, threads: int | None = None) -> Self:
        """A step on small observations is too short to share: more threads would only spin, and slow others."""
        return cls(choice, precision, threads if task.frame_bytes >= IMAGE_SIDE**2 else 1)

    def __enter__(self) -> Self:
        _keep_freed_memory()
        self._entered.callback(torch.set_num_threads, torch.get_num_threads())
        # Beside a GPU the cores go to the emulator.
        torch.set_num_threads(1 if self.is_gpu else self.threads)
        # A notebook may have switched gradients off.
        self._entered.enter_context(torch.enable_grad())
        if self.is_gpu:
            stream = _stream_of(threading.get_ident(), self.torch.index)
            self._entered.enter_context(_exact_float32())
            self._entered.enter_context(torch.cuda.stream(stream))
            # Else all runs' backward passes would queue for one thread.
            self._entered.enter_context(torch.autograd.set_multithreading_enabled(False))
            self._entered.callback(free_together, self._graphs)
            self._entered.callback(stream.synchronize)
        return self

    def __exit__(self, *error: object) -> None:
        self._entered.close()

    def _has_bfloat16(self) -> bool:
        if self.is_gpu:
            return torch.cuda.get_device_capability(self.torch)[0] >= 8
        return torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.cpu.get_capabilities()["avx512_bf16"]

    def empty(self, shape: tuple[int, ...], dtype: str) -> Tensor:
        if self.is_gpu:
            return torch.empty(shape, dtype=getattr(torch, dtype), device=self.torch)
        # NumPy asks for huge pages, which makes random reads from a large replay quicker.
        return torch.from_numpy(np.empty(shape, dtype))

    def upload(self, array: np.ndarray) -> Tensor:
        """From pageable memory, a copy would first wait for all that the stream has queued."""
        host = torch.from_numpy(np.ascontiguousarray(array))
        return host.pin_memory().to(self.torch, non_blocking=True) if self.is_gpu else host

    def write_rows(self, tensor: Tensor, where: slice | np.ndarray, rows: np.ndarray) -> None:
        if not self.is_gpu:
            tensor.numpy()[where] = rows
        elif isinstance(where, slice):
            tensor[where].copy_(torch.from_numpy(np.ascontiguousarray(rows)))
        else:
            tensor.index_copy_(0, self.upload(where), self.upload(rows))

    def place[Network: nn.Module](self, network: Network) -> Network:
        """The same network, here and with faster layers that compute the same function."""
        return speed_up(network).to(self.torch)

    def working[Network: nn.Module](self, network: Network) -> Network:
        """The same, and in bfloat16 where that is faster."""
        return speed_up(network, self.dtype).to(self.torch)

    def working_copy[Network: nn.Module](self, network: Network) -> Network:
        return self.working(copy.deepcopy(network))

    def static(self, function: Callable[[Tensor], Tensor], network: nn.Module) -> Callable[[np.ndarray], Tensor]:
        """`function`, which runs `network`, for host arrays of one shape, or with fewer rows than the first.

        On a GPU its result is valid until the next call, and keeps the first call's number of rows. The user's code
        is never captured: it may read values on the host.
        """
        if not self.is_gpu or any(isinstance(part, OwnNetwork | HostFunction) for part in network.modules()):
            return lambda array: function(self.upload(array))
        own: list[Captured] = []

        def captured(array: np.ndarray) -> Tensor:
            host = torch.from_numpy(array)
            if not own:
                own.append(Captured(function, host, self.torch))
                self._graphs.extend(own)
            return own[0](host)

        return captured

    def compiled[Function: Callable[..., Any]](self, function: Function) -> Function:
        """For use inside a static function. A CPU would need a C++ compiler, and gains little."""
        return torch.compile(function, dynamic=False) if self.is_gpu else function  # type: ignore[return-value]


@functools.cache
def _stream_of(thread: int, gpu: int) -> torch.cuda.Stream:
    """One for each thread. Torch hands out its 32 streams in a cycle, so one a job could end up being shared."""
    return torch.cuda.Stream(gpu)


@contextmanager
def _exact_float32() -> Iterator[None]:
    """By default cuDNN rounds float32 to TF32. The switch is the whole process's, so the last user puts it back."""
    with _exact_lock:
        _exact_users.append(_exact_users[0] if _exact_users else torch.backends.cudnn.allow_tf32)
        torch.backends.cudnn.allow_tf32 = False
    try:
        yield
    finally:
        with _exact_lock:
            before = _exact_users.pop()
            if not _exact_users:
                torch.backends.cudnn.allow_tf32 = before


@functools.cache
def _keep_freed_memory() -> None:
    """Stop glibc from returning each update's temporaries to the system, as it does at once in Dask's workers."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold = -1
        mmap_threshold = -3
        ctypes.CDLL(None).mallopt(trim_threshold, 2**28)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**25)
