"""Reading what a learner left: a teacher's history, or a student's run. Both are stored the same way."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import safetensors.numpy

from .encoding import decode_arrays, decode_table
from .errors import TutelageError
from .frozen import Frozen
from .manifest import Manifest, identity, read_manifest
from .steps import Strip
from .store import File, Location, Store, read
from .strips import Batch, StoredStrip, read_strip, transitions
from .task import Architecture

_INT, _FLOAT, _BOOL = pa.int64(), pa.float64(), pa.bool_()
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
    step: int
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
    lanes: int
    # None for an agent that is not one of our Q-networks.
    architecture: Architecture | None = None
    number: int = 0  # how many manifests this one has replaced
    finished: bool = False
    steps: int = 0
    level: float | None = None
    evaluation: float | None = None
    cost: Cost = Cost()
    segments: tuple[Segment, ...] = ()
    snapshots: tuple[Snapshot, ...] = ()
    tables: dict[str, File] = {}
    checkpoint: File | None = None
    weights: File | None = None


class History:
    """A history or a run, as far as its last published manifest. Every file is checked as it is read."""

    def __init__(self, store: Store, *kinds: str) -> None:
        self.store = store
        self.manifest = read_manifest(store, dict.fromkeys(kinds or ("history", "run"), TrainingManifest))
        self.game = self.manifest.game

    @property
    def steps(self) -> int:
        return self.manifest.steps

    @property
    def identity(self) -> str:
        """Equal for equal steps and weights, wherever and however fast they were made."""
        parts = self.manifest.model_dump(mode="json", include={"game", "segments", "snapshots", "evaluation"})
        return identity(parts)

    @property
    def episodes(self) -> pa.Table:
        """One row a finished game: end_step, length, score (raw), lane, truncated, advised."""
        return self.table("games")

    def table(self, name: str) -> pa.Table:
        """`games`, `evaluations`, `matches` or `metrics`."""
        file = self.manifest.tables.get(name)
        return decode_table(self.read(file), file.path) if file else TABLES[name].empty_table()

    def read(self, file: File) -> bytes:
        return read(self.store, file)

    def arrays(self, file: File) -> dict[str, np.ndarray]:
        return decode_arrays(self.read(file), file.path)

    def snapshot(self, index: int) -> dict[str, np.ndarray]:
        return self.arrays(self.manifest.snapshots[index].weights)

    def final_weights(self) -> dict[str, np.ndarray]:
        if self.manifest.weights:
            return safetensors.numpy.load(self.read(self.manifest.weights))
        if not self.manifest.snapshots:
            raise TutelageError(f"{self.store.name} has no weights{'' if self.manifest.finished else ' yet'}")
        return self.snapshot(-1)

    def strips(self, start: int, stop: int) -> Iterator[tuple[Strip, int]]:
        """The segments that hold steps of [start, stop), each with its first step."""
        for segment in self.part(start, stop).manifest.segments:
            strip = read_strip(self.read, segment.strip, self.game)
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
            raise TutelageError(f"cannot read steps {start} to {stop}: {self.store.name} holds {held}")
        lanes = self.manifest.lanes
        skipped = start % lanes
        strip = self.strip(start - skipped, stop + -stop % lanes)
        batch = transitions(self.game, strip.frames, strip.steps.reshape(-1)[skipped : skipped + stop - start])
        batch["lane"] = np.arange(start, stop) % lanes
        return batch


def open_history(path: Location) -> History:
    """Open one teacher's history, or one student's run for its tables and weights."""
    return History(Store(path))
