"""Mapping a task over jobs: on a cluster that starts itself, on the user's own, or in this process for a lone job."""

import math
import queue
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, Self, TypeVar

from distributed import Client, Event, Future, KilledWorker, get_worker

from ...datasets.errors import TutelageError
from ...datasets.store import Store
from ...trainer.devices.device import find_gpus
from . import workers
from .context import Context, StoppedError, Update

Job = TypeVar("Job")
Result = TypeVar("Result")

RUNS_PER_GPU = 8
CONNECT_SECONDS = 10
# How long a cluster may be without workers, as when it is replacing them, before that is an error.
EMPTY_SECONDS = 60


class Cluster:
    """`report` gets each task's progress, from any thread. Setting `stop` makes tasks save and `map` raise."""

    def __init__(
        self,
        root: Store,
        device: str = "auto",
        scheduler: str | None = None,
        report: Callable[[Update], None] = lambda update: None,
        stop: threading.Event | None = None,
    ) -> None:
        self._root, self._device, self._scheduler = root, device.lower(), scheduler
        self._report, self._stop = report, stop or threading.Event()
        self._gpus = find_gpus("cpu" if scheduler and self._device in ("cuda", "gpu") else device)
        self._open, self._name = ExitStack(), f"tutelage-{uuid.uuid4().hex}"
        self._client: Client | None = None
        self._layout = (0, 0)
        self._checked: dict[str, workers.Abilities] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._open.close()

    def map(
        self,
        task: Callable[[Job, Context], Result],
        jobs: Sequence[Job],
        memory: int = 0,
        label: str | None = None,
        long: bool = False,
    ) -> list[Result]:
        """`task` on each job, where each needs `memory` bytes. If one fails the others still finish.

        `long` jobs that do not divide by the cores start with the remainder, so that no core idles at the end.
        """
        if not jobs:
            return []
        if self._scheduler:
            return self._spread(self._connect(), task, jobs, memory, None, label)
        processes, each = self.layout(len(jobs), memory, long)
        threads = max(1, workers.CORES // (processes * each))
        if processes * each > 1:
            later = processes * each if self._gpus else min(processes, workers.CORES)
            client = self._start(processes, each)
            return self._spread(client, task, jobs, memory, threads, label, (processes * each, later))
        results: list[Result] = []
        for job in jobs:
            self._count(label, len(results), len(jobs))
            results.append(task(job, self.context()))
        self._count(label, len(jobs), len(jobs))
        return results

    def context(self) -> Context:
        """For work in this process."""
        return Context(self._device, workers.CORES, self._report, self._stop.is_set)

    def layout(self, jobs: int, memory: int, long: bool = False) -> tuple[int, int]:
        """Local worker processes, and the jobs that each runs at once."""
        room = self._fitting(workers.abilities(self._device).memory, memory)
        if not self._gpus:
            evened = workers.CORES + jobs % workers.CORES
            return min(jobs, evened if long and evened <= room else workers.CORES, room), 1
        processes = min(jobs, len(self._gpus))
        return processes, min(-(-jobs // processes), RUNS_PER_GPU, room)

    @staticmethod
    def _fitting(available: int, memory: int) -> int:
        if memory > available:
            raise TutelageError(
                f"one task needs {memory / 1e9:,.1f} GB of memory and there are {available / 1e9:,.1f} GB; "
                "lower replay_size or max_teachers"
            )
        return available // max(1, memory)

    def _start(self, processes: int, threads: int) -> Client:
        if not self._client or self._layout[0] < processes or self._layout[1] < threads:
            self._open.close()
            environments = workers.gpu_environments(self._gpus) or [{}] * processes
            self._use(Client(self._open.enter_context(workers.local_cluster(environments[:processes], threads))))
            self._layout = processes, threads
        assert self._client
        return self._client

    def _connect(self) -> Client:
        if not self._client:
            try:
                self._use(Client(self._scheduler, timeout=CONNECT_SECONDS))
            except (OSError, ValueError):
                raise TutelageError(f"cannot reach a Dask scheduler at {self._scheduler}") from None
        assert self._client
        return self._client

    def _use(self, client: Client) -> None:
        self._client = self._open.enter_context(client)
        client.subscribe_topic(self._name, lambda event: self._report(Update(*event[1])))

    def _spread(
        self,
        client: Client,
        task: Callable,
        jobs: Sequence,
        memory: int,
        threads: int | None,
        label: str | None,
        at_once: tuple[float, float] = (math.inf, math.inf),
    ) -> list:
        """`at_once` limits the tasks that start together, and those that run once the first have ended."""
        # A local worker sees one GPU at most, whichever the user chose.
        device = "auto" if self._gpus and not self._scheduler else self._device
        waiting = list(enumerate(jobs))[::-1]
        results: dict[int, Any] = {}
        running: dict[Future, tuple[int, str]] = {}
        finished: queue.SimpleQueue[Future] = queue.SimpleQueue()
        slots, deadline = [], time.monotonic() + CONNECT_SECONDS
        looked = 0.0
        while running or (waiting and not self._stop.is_set()):
            if time.monotonic() - looked > 1:
                slots, looked = self._slots(client, memory), time.monotonic()
                if not slots and looked > deadline:
                    raise TutelageError(f"the cluster has no worker{' with a GPU' * (device not in ('auto', 'cpu'))}")
                deadline = looked + EMPTY_SECONDS if slots else deadline
            self._count(label, len(results), len(jobs))
            if self._stop.is_set():
                Event(self._name, client).set()
            # Tasks are long, so each is handed out only when a slot is free: none queues behind another.
            free = list(slots)
            for _, worker in running.values():
                if free:
                    free.remove(worker if worker in free else free[0])
            while free and waiting and len(running) < at_once[bool(results)] and not self._stop.is_set():
                (index, job), worker = waiting.pop(), free.pop(0)
                arguments = (task, job, device, threads, self._name)
                future = client.submit(_on_worker, *arguments, pure=False, workers=[worker], allow_other_workers=True)
                running[future] = index, worker
                future.add_done_callback(finished.put)
            try:
                future = finished.get(timeout=0.2)
            except queue.Empty:
                continue
            results[running.pop(future)[0]] = _outcome(future)
        errors = [result for result in results.values() if isinstance(result, TutelageError)]
        if errors or waiting:
            raise errors[0] if errors else StoppedError()
        self._count(label, len(jobs), len(jobs))
        return [results[index] for index in range(len(jobs))]

    def _slots(self, client: Client, memory: int) -> list[str]:
        """The address of each suitable worker, once for each task that it can run, spread evenly."""
        threads = client.nthreads()
        if self._scheduler:
            self._check([address for address in threads if address not in self._checked], client)
            needs_gpu = self._device not in ("auto", "cpu")
            threads = {
                address: min(count, self._fitting(found.memory, memory))
                for address, count in threads.items()
                if (found := self._checked.get(address)) and (found.gpus or not needs_gpu)
            }
        return [a for turn in range(max(threads.values(), default=0)) for a, count in threads.items() if turn < count]

    def _check(self, addresses: list[str], client: Client) -> None:
        if not addresses:
            return
        marker = f".{self._name}"
        self._root.write(marker, b"")
        try:
            answers = client.run(
                workers.abilities, self._device, self._root / marker, workers=addresses, on_error="return"
            )
        finally:
            self._root.delete(marker)
        for address, found in answers.items():
            if isinstance(found, OSError):
                continue  # It has just gone.
            if isinstance(found, TutelageError):
                raise TutelageError(f"worker {address}: {found}")
            if isinstance(found, Exception) or found.code != workers.code_version():
                raise TutelageError(f"worker {address} lacks this version of Tutelage; install the same one everywhere")
            if not found.sees_root:
                raise TutelageError(
                    f"worker {address} cannot see {self._root.name}; use a shared --root, such as s3://"
                )
            self._checked[address] = found

    def _count(self, label: str | None, done: int, total: int) -> None:
        if label:
            self._report(Update(label, done, total, "tasks"))


def _on_worker(task: Callable, job: Any, device: str, threads: int | None, name: str) -> Any:
    """Errors meant for the user come back as results, so that Dask logs no traceback for them."""
    worker, stop = get_worker(), Event(name)
    state = worker.state.tasks[worker.get_current_task()]

    def should_stop() -> bool:
        # Dask cannot interrupt the task of a client that has died; it only marks it.
        return state.state == "cancelled" or stop.is_set()

    try:
        return task(job, Context(device, threads, lambda update: worker.log_event(name, tuple(update)), should_stop))
    except TutelageError as error:
        return error


def _outcome(future: Future) -> Any:
    try:
        return future.result()
    except KilledWorker:
        return TutelageError("every worker that tried one task died, probably for lack of memory")
