"""What surrounds a long command: its cluster, its progress bars, and stopping in good order on a signal."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from ..display import Bars
from ..workspace import Workspace
from .cluster import Cluster


@contextmanager
def supervised(workspace: Workspace) -> Iterator[Cluster]:
    """The first Ctrl-C or SIGTERM makes tasks save and stop. A second ends the program at once."""
    stop = threading.Event()

    def on_signal(number: int, frame: object) -> None:
        if stop.is_set():
            raise KeyboardInterrupt
        stop.set()

    before = {number: signal.signal(number, on_signal) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        with Bars() as bars, Cluster(workspace.store, workspace.device, workspace.scheduler, bars, stop) as cluster:
            yield cluster
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
