"""Mapping work over jobs: on a cluster that starts itself, on the user's own, or in this process for a lone job."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Self

from ...datasets.errors import TutelageError
from ...datasets.store import Store
from ...datasets.urls import redacted
from ...trainer.devices.gpus import find_gpus
from . import machine
from .context import Context, Needs, StoppedError, Update

if TYPE_CHECKING:
    from .dispatch import Dispatcher

# A lone job that needs less is not weighed against the machine's memory: finding that out imports Dask.
SMALL_BYTES = 2 * 10**9


class Cluster:
    """`context` is the caller's: it hears every job, and its `should_stop` makes them save and `map` raise."""

    def __init__(self, root: Store, context: Context, scheduler: str | None = None) -> None:
        self._root = root
        self._scheduler = scheduler
        device = context.device.lower()
        self._gpus = find_gpus("cpu" if scheduler and device in ("cuda", "gpu") else device)
        self.context = dataclasses.replace(context, device=device, threads=machine.cores())
        self._open = ExitStack()
        self._dispatcher: Dispatcher | None = None
        self._layout = (0, 0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._open.close()

    def map[Job, Result](
        self,
        work: Callable[[Job, Context], Result],
        jobs: Sequence[Job],
        needs: Needs,
        label: str | None = None,
        here: bool = False,
    ) -> list[Result]:
        """`work` on each job. If one fails the others still finish. With `here`, all run in this process."""
        if not jobs:
            return []

        def count(done: int) -> None:
            if label:
                self.context.report(Update(label, done, len(jobs), "jobs"))

        if self._scheduler and not here:
            results = self._on_theirs(work, jobs, needs, count)
        elif (layout := self.layout(1 if here or (needs.is_brief and not self._dispatcher) else len(jobs), needs)) != (
            1,
            1,
        ):
            results = self._on_ours(work, jobs, layout, count)
        else:
            results = self._here(work, jobs, count)
        count(len(jobs))
        errors = sorted((one for one in results if isinstance(one, Exception)), key=lambda e: type(e) is StoppedError)
        if errors:
            raise errors[0]
        return results

    def layout(self, jobs: int, needs: Needs) -> tuple[int, int]:
        """Local worker processes, and the jobs that each runs at once.

        Long jobs that do not divide by the cores start with the remainder, so that no core idles at the end.
        """
        if jobs == 1 and not self._gpus and needs.host_bytes + needs.device_bytes < SMALL_BYTES:
            return 1, 1
        cores = machine.cores()
        room = machine.abilities(self.context.device).room_for(needs, len(self._gpus))
        if not self._gpus:
            evened = cores + jobs % cores
            return min(jobs, evened if needs.is_long and evened <= room else cores, room), 1
        if not needs.shares_process:
            return min(jobs, cores, room), 1
        processes = min(jobs, len(self._gpus), room)
        return processes, min(-(-jobs // processes), room // processes)

    def _here(self, work: Callable, jobs: Sequence, count: Callable[[int], None]) -> list:
        results: list[Any] = []
        for job in jobs:
            count(len(results))
            try:
                results.append(StoppedError() if self.context.should_stop() else work(job, self.context))
            except Exception as error:
                results.append(error)
        return results

    def _on_ours(self, work: Callable, jobs: Sequence, layout: tuple[int, int], count: Callable[[int], None]) -> list:
        from .dispatch import EMPTY_SECONDS, Slot

        processes, each = layout
        dispatcher = self._start(processes, each)
        threads = max(1, machine.cores() // (processes * each))

        def find_slots(ended: int) -> list[Slot]:
            self._workers.replace_the_dead()
            at_once = min(processes, machine.cores()) if ended and not self._gpus else processes * each
            return dispatcher.local_slots(threads)[:at_once]

        return dispatcher.spread(work, jobs, find_slots, count, EMPTY_SECONDS)

    def _start(self, processes: int, each: int) -> "Dispatcher":
        from distributed import Client

        from .dispatch import Dispatcher
        from .workers import LocalWorkers, gpu_environments

        if not self._dispatcher or self._layout[0] < processes or self._layout[1] != each:
            self._open.close()
            environments = list(itertools.islice(itertools.cycle(gpu_environments(self._gpus) or [{}]), processes))
            self._workers = self._open.enter_context(LocalWorkers(environments, each))
            client = self._open.enter_context(Client(self._workers.cluster, set_as_default=False))
            # A local worker sees one GPU at most, whichever the user chose.
            context = dataclasses.replace(self.context, device="auto" if self._gpus else "cpu")
            self._dispatcher = Dispatcher(client, context)
            self._layout = processes, each
        return self._dispatcher

    def _on_theirs(self, work: Callable, jobs: Sequence, needs: Needs, count: Callable[[int], None]) -> list:
        from distributed import Client

        from .dispatch import CONNECT_SECONDS, Dispatcher

        if not self._dispatcher:
            try:
                client = Client(self._scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
            except (OSError, ValueError):
                raise TutelageError(f"cannot reach a Dask scheduler at {redacted(str(self._scheduler))}") from None
            self._dispatcher = Dispatcher(self._open.enter_context(client), self.context)
        dispatcher = self._dispatcher
        return dispatcher.spread(
            work, jobs, lambda _: dispatcher.remote_slots(needs, self._root), count, CONNECT_SECONDS
        )
