"""What a task needs from whoever runs it. Tasks are plain functions of a job and a `Context`."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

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


@dataclass
class Context:
    device: str = "auto"
    threads: int | None = None
    report: Callable[[Update], None] = lambda update: None
    should_stop: Callable[[], bool] = lambda: False
    _polled: float = field(default=0.0, init=False)

    def poll(self, update: Callable[[], Update] | None = None) -> None:
        """Report progress, and raise if asked to stop. Cheap enough to call on every step."""
        if time.monotonic() - self._polled >= POLL_SECONDS:
            self._polled = time.monotonic()
            if update:
                self.report(update())
            if self.should_stop():
                raise StoppedError
