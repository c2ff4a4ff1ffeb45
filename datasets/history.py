"""Reading what a learner left: a teacher's history, or a student's run. Both are stored the same way."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from pydantic import Field, NonNegativeInt, model_validator

from .architecture import Architecture
from .encoding import decode_arrays, decode_table, decode_weights, from_parts, malformed
from .errors import TutelageError
from .files import File, MissingError, read
from .frozen import Frozen, added
from .manifest import Manifest, identity, read_manifest
from .steps import Strip
from .store import Location, Store, as_store
from .strips import Batch, StoredStrip, read_strip, transitions

_INT = pa.int64()
_FLOAT = pa.float64()
_BOOL = pa.bool_()
# The first column of each is a step, and never falls.
TABLES = {
    "games": pa.schema(
        {"end_step": _INT, "length": _INT, "score": _FLOAT, "lane": _INT, "truncated": _BOOL, "advised": _BOOL}
    ),
    "evaluations": pa.schema({"step": _INT, "updates": _INT, "score": _FLOAT}),
    "matches": pa.schema({"step": _INT, "level": _FLOAT, "stage": _INT}),
    "metrics": pa.schema(
        {"step": _INT, "updates": _INT} | dict.fromkeys(("seconds", "level", "epsilon", "loss", "q_value"), _FLOAT)
    ),
}


class Segment(Frozen):
    strip: StoredStrip
    # The run stopped here, so the games that were being played count as truncated.
    cut: bool = False


def cut_last(segments: Sequence[Segment]) -> tuple[Segment, ...]:
    return (*segments[:-1], *(Segment(strip=last.strip, cut=True) for last in segments[-1:]))


class Snapshot(Frozen):
    step: NonNegativeInt
    weights: File


class Best(Frozen):
    """The weights that had the highest mean score in an evaluation."""

    step: int
    score: float
    weights: File


class Cost(Frozen):
    updates: int = 0
    samples: int = 0
    seconds: float = 0.0
    queries: int = 0
    advice: int = 0


class TrainingManifest(Manifest):
    kind: Literal["history", "run"]
    method: str | None = None
    seed: int | None = None
    lanes: int = Field(ge=1)
    # None for an agent whose function is not stored.
    architecture: Architecture | None = None
    number: int = 0  # how many manifests this one has replaced
    finished: bool = False
    steps: NonNegativeInt = 0
    level: float | None = None
    evaluation: float | None = None
    cost: Cost = Cost()
    segments: tuple[Segment, ...] = ()
    snapshots: tuple[Snapshot, ...] = ()
    tables: dict[str, File] = {}
    checkpoint: tuple[File, ...] = ()
    weights: File | None = None
    best: Best | None = added(None)
    # The smaller budgets at which it had finished before it was continued.
    continued_from: tuple[int, ...] = added(())
    # Where its curriculum lay, to be shown.
    taught_from: str | None = added(None)

    @model_validator(mode="after")
    def _holds_together(self) -> "TrainingManifest":
        strips = [segment.strip for segment in self.segments]
        if any(strip.lanes != self.lanes or strip.start % self.lanes for strip in strips):
            raise ValueError("a segment has other lanes than the rest")
        edges = [strip.start for strip in strips] + [self.steps]
        if edges[1:] != [strip.stop for strip in strips] or (self.kind == "history" and edges[0] != 0):
            raise ValueError("its segments do not cover its steps")
        taken = [snapshot.step for snapshot in self.snapshots]
        if taken != sorted(set(taken)) or max(taken, default=0) > self.steps:
            raise ValueError("its snapshots are out of order")
        if self.tables.keys() - TABLES.keys():
            raise ValueError("it lists an unknown table")
        return self


class StillTrainingError(TutelageError):
    """A writer has moved on since the manifest was read."""


class History:
    """A history or a run, as far as its last published manifest. Every file is checked as it is read."""

    def __init__(self, store: Store, *kinds: str) -> None:
        self.store = store
        self.manifest = read_manifest(store, dict.fromkeys(kinds or ("history", "run"), TrainingManifest))
        self.task = self.manifest.task

    @property
    def steps(self) -> int:
        return self.manifest.steps

    @property
    def identity(self) -> str:
        """Equal for equal steps and weights, wherever and however fast they were made."""
        parts = self.manifest.model_dump(mode="json", include={"task", "segments", "snapshots", "evaluation"})
        return identity(parts)

    @property
    def episodes(self) -> pa.Table:
        """One row a finished game: end_step, length, score (raw), lane, truncated, advised."""
        return self.table("games")

    def table(self, name: str) -> pa.Table:
        """`games`, `evaluations`, `matches` or `metrics`."""
        if name not in TABLES:
            raise TutelageError(f"there is no table {name!r}; there are {', '.join(TABLES)}")
        file = self.manifest.tables.get(name)
        if not file:
            return TABLES[name].empty_table()
        try:
            table = decode_table(self.read(file), file.path)
        except StillTrainingError:
            # Tables only grow, so the newer one starts with this one.
            table = History(self.store).table(name)
            return table.filter(table.column(0).to_numpy() <= self.steps)
        with malformed(f"{self.store.name}/{file.path}"):
            _check_table(name, table)
        return table

    def read(self, file: File) -> bytes:
        try:
            return read(self.store, file)
        except MissingError:
            if History(self.store).manifest.number == self.manifest.number:
                raise
        raise StillTrainingError(f"{self.store.name} has gone on training since it was opened; open it again")

    def checkpoint(self) -> dict[str, np.ndarray]:
        return from_parts(decode_arrays(self.read(file), file.path) for file in self.manifest.checkpoint)

    def weights(self, file: File) -> dict[str, np.ndarray]:
        return decode_weights(self.read(file), f"{self.store.name}/{file.path}")

    def snapshot(self, index: int) -> dict[str, np.ndarray]:
        return self.weights(self.manifest.snapshots[index].weights)

    def final_weights(self) -> dict[str, np.ndarray]:
        """Of an unfinished learner, the latest that it has published."""
        if self.manifest.weights:
            return self.weights(self.manifest.weights)
        if not self.manifest.snapshots:
            unfinished = "" if self.manifest.finished else " yet: it is still training, or was stopped"
            raise TutelageError(f"{self.store.name} has no weights{unfinished}")
        return self.snapshot(-1)

    def best_weights(self) -> dict[str, np.ndarray]:
        if not self.manifest.best:
            raise TutelageError(f"{self.store.name} has kept no best weights: it has not been evaluated")
        return self.weights(self.manifest.best.weights)

    def strips(self, start: int, stop: int) -> Iterator[tuple[Strip, int]]:
        """The segments that hold steps of [start, stop), each with its first step."""
        for segment in self.part(start, stop).manifest.segments:
            strip = read_strip(self.read, segment.strip, self.task)
            if segment.cut:
                strip.steps["truncated"][-1] = ~strip.steps["terminated"][-1]
            yield strip, segment.strip.start

    def part(self, start: int, stop: int) -> "History":
        """This history with only the segments of steps [start, stop), which is small enough to send to a worker."""
        segments = tuple(s for s in self.manifest.segments if s.strip.start < stop and s.strip.stop > start)
        return self._with(segments=segments, snapshots=())

    def stopped(self) -> "History":
        """This history as it is to go on: with the games that were being played cut."""
        return self._with(segments=cut_last(self.manifest.segments))

    def _with(self, **fields: Any) -> "History":
        changed = copy.copy(self)
        changed.manifest = self.manifest.model_copy(update=fields)
        return changed

    def strip(self, start: int, stop: int) -> Strip:
        """Steps [start, stop), both whole rounds, as one strip."""
        lanes = self.manifest.lanes
        return Strip.join(
            [
                (strip, slice(max(0, start - first) // lanes, (stop - first) // lanes))
                for strip, first in self.strips(start, stop)
            ]
        )

    def transitions(self, start: int = 0, stop: int | None = None) -> Batch:
        """Steps [start, stop) in the order played: obs, action, reward (raw), next_obs, the flags, and lane."""
        stop = self.steps if stop is None else stop
        if not (self.manifest.segments and self.manifest.segments[0].strip.start <= start < stop <= self.steps):
            held = f"steps 0 to {self.steps}" if self.manifest.kind == "history" else "no steps"
            held += "" if self.manifest.finished else " so far, since it is unfinished"
            raise TutelageError(f"cannot read steps {start} to {stop}: {self.store.name} holds {held}")
        lanes = self.manifest.lanes
        skipped = start % lanes
        strip = self.strip(start - skipped, stop + -stop % lanes)
        batch = transitions(self.task, strip.frames, strip.steps.reshape(-1)[skipped : skipped + stop - start])
        batch["lane"] = np.arange(start, stop) % lanes
        return batch


def _check_table(name: str, table: pa.Table) -> None:
    if table.schema != TABLES[name]:
        raise ValueError(f"its columns are not those of the table {name}")
    if table.column(0).null_count or (np.diff(table.column(0).to_numpy()) < 0).any():
        raise ValueError("its steps are out of order")
    if "score" not in table.column_names:
        return
    if any(column.null_count for column in table.columns) or not np.isfinite(table["score"].to_numpy()).all():
        raise ValueError("a value is missing or not finite")


def open_history(path: Location) -> History:
    """Open one teacher's history, or one student's run for its tables and weights."""
    return History(as_store(path))
