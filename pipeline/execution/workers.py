"""A local Dask cluster whose workers are plain processes. Run as a module, this file is such a worker.

Dask's own local workers import the user's script again, which a script with no `__main__` guard cannot survive.
"""

import asyncio
import logging
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Self

import dask.config
from distributed import Scheduler, SpecCluster, Worker

from ...datasets.errors import TutelageError

# By default the dashboard listens on every interface, whatever the host.
LOOPBACK: dict[str, Any] = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "dashboard": False}
QUIET = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.large-graph-warning-threshold": "1GB",
    "distributed.scheduler.work-stealing": False,
    # A simulator may hold the GIL for minutes.
    "distributed.scheduler.worker-ttl": None,
    "distributed.diagnostics.nvml": False,
}
# Those to which Dask gives a level of their own.
LOGGERS = ["distributed", "distributed.client", "distributed.gc"]
RESTARTS_PER_WORKER = 16
# How long the workers of a command that was killed have for saving.
ORPHAN_SECONDS = 5


@contextmanager
def quiet_dask() -> Iterator[None]:
    """A cluster's own `silence_logs` ends before its event loop does, and spares the handlers that a script set up."""
    with dask.config.set(QUIET), ExitStack() as restoring:
        for logger in map(logging.getLogger, LOGGERS):
            restoring.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        yield


def gpu_environments(gpus: list[int]) -> list[dict[str, str]]:
    """For each GPU, the environment of a worker that sees it alone. Numbers count within the user's own list."""
    allowed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return [{"CUDA_VISIBLE_DEVICES": allowed.split(",")[gpu].strip() if allowed else str(gpu)} for gpu in gpus]


class LocalWorkers:
    """One process for each environment, all on loopback."""

    def __init__(self, environments: Sequence[dict[str, str]], threads: int) -> None:
        self._environments = environments
        self._threads = threads
        self._restarts = 0

    def __enter__(self) -> Self:
        with ExitStack() as opening:
            self._processes: list[subprocess.Popen] = []
            self._processes += map(self._start, self._environments)
            opening.enter_context(quiet_dask())
            scheduler = {"cls": Scheduler, "options": {**LOOPBACK, "port": 0}}
            self.cluster = opening.enter_context(SpecCluster({}, scheduler))
            opening.callback(self._end)
            for process in self._processes:
                self._tell_address(process)
            self._open = opening.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._open.close()

    def replace_the_dead(self) -> None:
        for index, process in enumerate(self._processes):
            if process.poll() is not None:
                self._restarts += 1
                if self._restarts > RESTARTS_PER_WORKER * len(self._processes):
                    raise TutelageError(f"the workers keep dying, the last with exit status {process.returncode}")
                self._processes[index] = self._start(self._environments[index])
                self._tell_address(self._processes[index])

    def _start(self, environment: dict[str, str]) -> subprocess.Popen:
        path = os.pathsep.join(folder or os.getcwd() for folder in sys.path)
        # Ctrl-C and Slurm signal every process of a job. Workers must outlive that for long enough to save.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
        try:
            return subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(self._threads)],
                env={"OMP_NUM_THREADS": "1", **os.environ, "PYTHONPATH": path, **environment},
                stdin=subprocess.PIPE,
                stdout=2,  # An environment may print, and stdout is for results.
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)

    def _tell_address(self, process: subprocess.Popen) -> None:
        assert process.stdin
        process.stdin.write(f"{self.cluster.scheduler_address}\n".encode())
        process.stdin.flush()

    def _end(self) -> None:
        for process in self._processes:
            process.kill()
        for process in self._processes:
            process.communicate()


# Set in a local worker whose command has died.
orphaned = threading.Event()


def _outlive_the_command_briefly() -> None:
    sys.stdin.read()
    orphaned.set()
    threading.Event().wait(ORPHAN_SECONDS)
    os._exit(1)


def serve(threads: int) -> None:
    async def work(address: str) -> None:
        # No memory limit: Dask would pause a worker for holding its replay. Memory is counted before a job starts.
        async with Worker(address, nthreads=threads, memory_limit=0, **LOOPBACK) as worker:
            await worker.finished()

    sys.stdout = sys.stderr
    address = sys.stdin.readline().strip()
    threading.Thread(target=_outlive_the_command_briefly, daemon=True).start()
    with quiet_dask():
        asyncio.run(work(address))


if __name__ == "__main__":
    # Under its own name, so that jobs see the same `orphaned`.
    from tutelage.pipeline.execution import workers

    workers.serve(int(sys.argv[1]))
