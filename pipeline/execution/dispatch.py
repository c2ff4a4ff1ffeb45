"""Handing jobs to the workers of a Dask cluster, ours or the user's."""

import pickle
import queue
import time
import traceback
import uuid
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import cloudpickle
from distributed import Client, Event, Future, KilledWorker, get_worker

from ...datasets.errors import TutelageError, one_line
from ...datasets.store import Store
from . import machine, workers
from .context import Context, Needs, StoppedError, Update

CONNECT_SECONDS = 10
# How long a cluster may be without workers, as when it is starting or replacing them, before that is an error.
EMPTY_SECONDS = 60


class Slot(NamedTuple):
    """A place for one job."""

    worker: str
    threads: int


class Dispatcher:
    """Its caller's thread hears all that jobs say, through `context`."""

    def __init__(self, client: Client, context: Context) -> None:
        self._client = client
        self._context = context
        self._name = f"tutelage-{uuid.uuid4().hex}"
        self._heard: queue.SimpleQueue[Future | tuple[str, Any]] = queue.SimpleQueue()
        self._checked: dict[str, machine.Abilities] = {}
        client.subscribe_topic(self._name, lambda event: self._heard.put(tuple(event[1])))

    def spread(
        self,
        work: Callable,
        jobs: Sequence,
        find_slots: Callable[[int], list[Slot]],
        count: Callable[[int], None],
        patience: float,
    ) -> list:
        """Each job's result or exception. `find_slots` and `count` are given how many have ended.

        Dask cannot place these jobs itself. It knows neither their memory nor a worker's GPU unless the user starts
        workers with our resource names, and it queues long jobs behind each other while another worker is idle.
        """
        context = self._context
        waiting = list(enumerate(jobs))[::-1]
        results: dict[int, Any] = {}
        running: dict[Future, tuple[int, Slot]] = {}
        deadline = time.monotonic() + patience
        try:
            while running or (waiting and not context.should_stop()):
                count(len(results))
                if context.should_stop():
                    Event(self._name, self._client).set()
                if slots := find_slots(len(results)):
                    deadline = time.monotonic() + EMPTY_SECONDS
                elif time.monotonic() > deadline:
                    needs_gpu = context.device not in ("auto", "cpu")
                    raise TutelageError(f"the cluster has no worker{' with a GPU' * needs_gpu}")
                for slot in _free(slots, [slot for _, slot in running.values()]):
                    if waiting and not context.should_stop():
                        index, job = waiting.pop()
                        running[self._submit(work, job, slot)] = index, slot
                if future := self._listen(0.5 if running and len(slots) > 1 else 0.05):
                    results[running.pop(future)[0]] = _outcome(future)
        finally:
            self._stop_and_wait(list(running))
        return [results.get(index, StoppedError()) for index in range(len(jobs))]

    def _submit(self, work: Callable, job: Any, slot: Slot) -> Future:
        try:
            sent = cloudpickle.dumps((work, job))
        except Exception as error:
            raise TutelageError(
                f"your environment or network cannot be sent to a worker ({one_line(error)}); define it in a module"
            ) from error
        arguments = sent, self._context.device, slot.threads, self._name
        future = self._client.submit(_on_worker, *arguments, pure=False, workers=slot.worker, allow_other_workers=True)
        future.add_done_callback(self._heard.put)
        return future

    def _listen(self, seconds: float) -> Future | None:
        """Pass on what jobs say until one ends, or for that long."""
        until = time.monotonic() + seconds
        while True:
            try:
                heard = self._heard.get(timeout=max(0.0, until - time.monotonic()))
            except queue.Empty:
                return None
            if isinstance(heard, Future):
                return heard
            kind, said = heard
            if kind == "metrics":
                self._context.on_metrics(said)
            else:
                self._context.report(Update(*said))

    def _stop_and_wait(self, running: list[Future]) -> None:
        """After an error in this process, as in the user's `on_metrics`, jobs still save their work."""
        if running and not self._context.should_stop():
            Event(self._name, self._client).set()
            until = time.monotonic() + workers.ORPHAN_SECONDS
            while time.monotonic() < until and not all(future.done() for future in running):
                time.sleep(0.05)

    def local_slots(self, threads: int) -> list[Slot]:
        return _in_turns({address: (count, threads) for address, count in self._client.nthreads().items()})

    def remote_slots(self, needs: Needs, root: Store) -> list[Slot]:
        """A worker's threads are the cores that it may use. They are shared among the jobs that fit on it."""
        threads = self._client.nthreads()
        self._check([address for address in threads if address not in self._checked], root)
        needs_gpu = self._context.device not in ("auto", "cpu")
        shares = {}
        for address, count in threads.items():
            if (found := self._checked.get(address)) and (found.gpu_bytes or not needs_gpu):
                jobs = min(count, found.room_for(needs)) if needs.shares_process else min(1, found.room_for(needs))
                on_host = sum(_host(other) == _host(address) for other in threads)
                cores = max(count, found.cores // on_host) if found.gpu_bytes else count
                shares[address] = jobs, max(1, cores // jobs)
        return _in_turns(shares)

    def _check(self, addresses: list[str], root: Store) -> None:
        if not addresses:
            return
        marker = f".{self._name}"
        root.write(marker, b"")
        try:
            asking = machine.abilities, self._context.device, root / marker
            answers = self._client.run(*asking, workers=addresses, on_error="return")
        finally:
            root.delete(marker)
        for address, found in answers.items():
            if isinstance(found, OSError):
                continue  # It has just gone.
            if isinstance(found, TutelageError):
                raise TutelageError(f"worker {address}: {found}")
            if isinstance(found, Exception) or found.code != machine.code_version():
                raise TutelageError(f"worker {address} lacks this version of Tutelage; install the same one everywhere")
            if not found.sees_root:
                raise TutelageError(f"worker {address} cannot see {root.name}; use a shared --root, such as s3://")
            self._checked[address] = found


def _host(address: str) -> str:
    return address.rpartition(":")[0]


def _in_turns(shares: dict[str, tuple[int, int]]) -> list[Slot]:
    """From each worker's number of jobs and their threads, so that few jobs spread evenly."""
    turns = range(max((jobs for jobs, _ in shares.values()), default=0))
    return [Slot(address, threads) for turn in turns for address, (jobs, threads) in shares.items() if turn < jobs]


def _free(slots: list[Slot], taken: list[Slot]) -> list[Slot]:
    """A job whose worker died is now on some other."""
    free = list(slots)
    for slot in sorted(taken, key=lambda slot: slot not in slots):
        if free:
            free.remove(slot if slot in free else free[0])
    return free


def _on_worker(sent: bytes, device: str, threads: int, name: str) -> bytes:
    """Errors come back as results, so that Dask logs no traceback for them."""
    worker = get_worker()
    stop = Event(name)
    state = worker.state.tasks[worker.get_current_task()]

    def should_stop() -> bool:
        # Dask cannot interrupt the job of a client that has died; it only marks it.
        return workers.orphaned.is_set() or state.state == "cancelled" or stop.is_set()

    context = Context(
        device,
        threads,
        report=lambda update: worker.log_event(name, ("update", tuple(update))),
        should_stop=should_stop,
        on_metrics=lambda row: worker.log_event(name, ("metrics", row)),
    )
    try:
        work, job = pickle.loads(sent)
        return cloudpickle.dumps(work(job, context))
    except TutelageError as error:
        return pickle.dumps(StoppedError() if isinstance(error, StoppedError) else TutelageError(str(error)))
    except Exception:
        return pickle.dumps(RuntimeError(f"a job failed on a worker:\n{traceback.format_exc()}"))


def _outcome(future: Future) -> Any:
    try:
        return pickle.loads(future.result())
    except KilledWorker:
        return TutelageError("every worker that tried one job died: for lack of memory, or in the environment's code")
