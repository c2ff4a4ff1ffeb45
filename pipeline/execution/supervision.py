"""What surrounds long work: its progress bars, and stopping in good order on a signal."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ..display import Bars
from .context import Context, StoppedError


@contextmanager
def supervised(device: str = "auto", on_metrics: Callable[[dict[str, Any]], Any] | None = None) -> Iterator[Context]:
    """The first Ctrl-C or SIGTERM makes jobs save and stop, and then raises KeyboardInterrupt. A second, at once."""
    stop = threading.Event()

    def on_signal(number: int, frame: object) -> None:
        if stop.is_set():
            raise KeyboardInterrupt
        stop.set()

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, on_signal) for number in numbers}
    try:
        with Bars() as bars:
            yield Context(device, None, bars, stop.is_set, on_metrics or (lambda row: None))
    except StoppedError as error:
        raise KeyboardInterrupt(str(error)) from None
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
