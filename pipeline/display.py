"""What a command shows: progress bars on stderr while it works, and its outcome on stdout."""

import json
import sys
import time
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Self

from rich import progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

from .execution.context import Update

# With no terminal, as in a batch job's log, each piece of work gets a line this often.
LOG_SECONDS = 30


@dataclass
class Outcome:
    """Each of `facts` is also an attribute."""

    paths: list[str] = field(default_factory=list)  # what the command made
    facts: dict[str, Any] = field(default_factory=dict)
    rows: list[dict[str, Any]] = field(default_factory=list)
    shown: list[dict[str, Any]] | None = field(default=None, repr=False)  # `rows` for people, where they differ
    next: str | None = None

    def __getattr__(self, name: str) -> Any:
        if name not in self.__dict__.get("facts", ()):
            raise AttributeError(name)
        return self.facts[name]

    @property
    def outcome(self) -> Self:
        return self

    @property
    def path(self) -> str:
        return self.paths[0]

    def __fspath__(self) -> str:
        return self.path

    def print(self, as_json: bool) -> None:
        if as_json:
            print(json.dumps({"paths": self.paths, **self.facts, "rows": self.rows, "next": self.next}))
            return
        for name, value in self.facts.items():
            print(f"{name}: {value if name == 'seed' else as_text(value)}")
        if rows := self.shown or self.rows:
            table = Table(*rows[0], box=None, pad_edge=False)
            for row in rows:
                table.add_row(*(Text(as_text(value)) for value in row.values()))
            Console(width=None if sys.stdout.isatty() else 400).print(table)
        for path in self.paths:
            print(f"made: {path}")
        if self.next:
            print(f"next: {self.next}")


def as_text(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{as_text(name)}={as_text(item)}" for name, item in value.items())
    if isinstance(value, list | tuple):
        return " ".join(map(as_text, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float):
        return f"{value:,.0f}" if isinstance(value, int) or abs(value) >= 1000 else f"{value:.4g}"
    return "-" if value is None else "".join(c if c.isprintable() else "?" for c in str(value))


class Bars:
    """One bar for each piece of work under way, with its level, speed and time left."""

    def __init__(self) -> None:
        self._console = Console(stderr=True)
        self._progress = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TextColumn("{task.fields[status]}"),
            console=self._console,
            transient=True,
            refresh_per_second=2,
            disable=not self._console.is_terminal,
        )
        self._bars: dict[str, tuple[progress.TaskID, str, float]] = {}

    def __enter__(self) -> Self:
        self._progress.start()
        return self

    def __exit__(self, *error: object) -> None:
        if self._console.is_terminal:
            self._progress.stop()

    def __call__(self, update: Update) -> None:
        bar, unit, logged = self._bars.pop(update.name, (None, None, time.monotonic()))
        if bar is not None and (unit != update.unit or update.done >= update.total):
            self._progress.remove_task(bar)
            bar = None
        if update.done >= update.total:
            return
        if bar is None:
            bar = self._progress.add_task(update.name, total=update.total, completed=update.done, status="")
        self._progress.update(bar, completed=update.done)
        task = next(task for task in self._progress.tasks if task.id == bar)
        status = _status(update, task.speed)
        self._progress.update(bar, status=status)
        if not self._console.is_terminal and time.monotonic() - logged >= LOG_SECONDS:
            print(f"{update.name}: {status}", file=sys.stderr, flush=True)
            logged = time.monotonic()
        self._bars[update.name] = bar, update.unit, logged


def _status(update: Update, speed: float | None) -> str:
    parts = [f"{update.done:,}/{update.total:,} {update.unit}"]
    if update.level is not None:
        parts.append(f"level {update.level:.1f}")
    # Jobs have no steady speed: they differ in length, and those that were done before end at once.
    if speed and update.unit != "jobs":
        if speed >= 1:
            parts.append(f"{speed:,.0f} {update.unit}/s")
        left = timedelta(seconds=round((update.total - update.done) / speed))
        parts.append(f"at most {left} left")
    return "  ".join(parts)
