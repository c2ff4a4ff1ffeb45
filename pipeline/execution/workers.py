"""Starting local Dask workers, and finding out what any worker can do."""

import functools
import logging
import multiprocessing.resource_tracker
import os
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import dask.config
import torch
from dask.system import CPU_COUNT
from distributed import Nanny, Scheduler, SpecCluster
from distributed.system import MEMORY_LIMIT

from ...datasets.store import Store, digest
from ...trainer.devices.device import find_gpus

CORES, MEMORY = CPU_COUNT, MEMORY_LIMIT
# By default the dashboard listens on every interface, whatever the host.
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
QUIET = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.large-graph-warning-threshold": "1GB",
    "distributed.scheduler.work-stealing": False,
    "distributed.diagnostics.nvml": False,
    "logging.distributed": "critical",
}


class Abilities(NamedTuple):
    code: str
    gpus: int
    memory: int  # of its first GPU if it is to use one, else of its machine
    sees_root: bool


@functools.cache
def code_version() -> str:
    """A hash of the source: two commits can share a version number."""
    package = Path(__file__).parents[2]
    files = sorted(path for folder in ("datasets", "trainer", "pipeline") for path in (package / folder).rglob("*.py"))
    return digest(b"".join(path.read_bytes() for path in files))[:12]


def abilities(device: str, marker: Store | None = None) -> Abilities:
    gpus = find_gpus("cpu" if device == "cpu" else "auto")
    memory = torch.cuda.get_device_properties(gpus[0]).total_memory if gpus else MEMORY
    return Abilities(code_version(), len(gpus), memory, marker is None or marker.exists())


def gpu_environments(gpus: list[int]) -> list[dict[str, str]]:
    """For each GPU, the environment of a worker that sees it alone. Numbers count within the user's own list."""
    allowed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return [{"CUDA_VISIBLE_DEVICES": allowed.split(",")[gpu].strip() if allowed else str(gpu)} for gpu in gpus]


@contextmanager
def local_cluster(environments: list[dict[str, str]], threads: int) -> Iterator[SpecCluster]:
    """One worker process for each environment, all on loopback."""
    # No memory limit: Dask would kill a worker for holding its replay. `Cluster` counts memory before it starts.
    options = {**LOOPBACK, "nthreads": threads, "memory_limit": 0, "silence_logs": logging.CRITICAL}
    workers: dict[Any, Any] = {
        index: {"cls": Nanny, "options": {**options, "env": env}} for index, env in enumerate(environments)
    }
    scheduler = {"cls": Scheduler, "options": {**LOOPBACK, "port": 0, "dashboard": False}}
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(QUIET))
        with _children_deaf_to_signals():
            cluster = stack.enter_context(SpecCluster(workers, scheduler, silence_logs=logging.CRITICAL))
        yield cluster


@contextmanager
def _children_deaf_to_signals() -> Iterator[None]:
    """Ctrl-C and Slurm signal every process of a job. Workers must outlive that for long enough to save."""
    # Started later, the tracker would lift the mask.
    multiprocessing.resource_tracker.ensure_running()
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
