"""What a job needs from whoever runs it. Work is a plain function of a job and a `Context`."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...datasets.errors import TutelageError

POLL_SECONDS = 0.5


class StoppedError(TutelageError):
    """The user or the system asked us to stop."""

    def __init__(self, message: str = "stopped; the work so far is saved, and the same command continues it") -> None:
        super().__init__(message)


class Update(NamedTuple):
    """How far one piece of work has come."""

    name: str
    done: int
    total: int
    unit: str
    level: float | None = None


class Needs(NamedTuple):
    """What each of a list of jobs takes while it runs."""

    host_bytes: int = 0
    device_bytes: int = 0  # on a CPU, these come from the host's memory too
    # Whether several can be threads of one process: Python hardly runs in them, and the user's code not at all.
    shares_process: bool = False
    is_long: bool = False
    # Whether all together take less time than starting workers does.
    is_brief: bool = False


@dataclass
class Context:
    device: str = "auto"
    threads: int | None = None
    report: Callable[[Update], None] = lambda update: None
    should_stop: Callable[[], bool] = lambda: False
    on_metrics: Callable[[dict[str, Any]], None] = lambda row: None
    _polled: float = field(default=0.0, init=False)

    def poll(self, update: Callable[[], Update] | None = None) -> None:
        """Report progress, and raise if asked to stop. Cheap enough to call on every step."""
        if time.monotonic() - self._polled >= POLL_SECONDS:
            self._polled = time.monotonic()
            if update:
                self.report(update())
            if self.should_stop():
                raise StoppedError
