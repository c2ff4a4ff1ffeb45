"""Writing a history or a run while its learner trains. Encoding and writing happen on another thread."""

import re
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa

from .encoding import (
    PARQUET,
    SAFETENSORS,
    ZARR,
    encode_arrays,
    encode_table,
    encode_weights,
    first_not_finite,
    in_parts,
)
from .errors import TutelageError
from .files import File
from .history import TABLES, Best, History, Segment, Snapshot, TrainingManifest, cut_last
from .manifest import MANIFEST
from .steps import Round, Strip
from .store import Store
from .strips import write_strip

FOLDERS = ("segments", "snapshots", "tables", "checkpoints", "weights")
# What a killed writer may have left there. Any other file is the user's.
LEFTOVER = re.compile(r"/(\w+-[0-9a-f]{12}\.(parquet|zarr\.zip|safetensors)|\.[0-9a-f]{32}\.partial)$")
SEGMENT_BYTES = 2**28

Arrays = Mapping[str, np.ndarray]
Rows = dict[str, list[Mapping[str, Any]]]


class Journal:
    """Starts at `manifest`, which may list the files of `earlier`. Only what a published manifest lists counts.

    With `keep_steps`, only that many of the newest steps stay on disk, and none once the run is finished.
    """

    def __init__(
        self, store: Store, manifest: TrainingManifest, earlier: History | None = None, keep_steps: int | None = None
    ) -> None:
        self.store = store
        self._keep_steps = keep_steps
        self.manifest = manifest
        self.steps = self.manifest.steps
        self._published = self._current()
        self._tables = {name: earlier.table(name) if earlier else TABLES[name].empty_table() for name in TABLES}
        self._segments = list(manifest.segments)
        self._snapshots = list(manifest.snapshots)
        self._best = manifest.best
        self._rounds: list[Round] = []
        self._bytes = 0
        self._rows: Rows = {name: [] for name in TABLES}
        self._writer = ThreadPoolExecutor(1)
        self._writing: list[Future[None]] = []

    def add(self, played: Round) -> None:
        # Whole observations are needed only where a strip or a game starts.
        needed = not self._rounds or bool(played.fresh.any())
        self._rounds.append(played if needed else played._replace(obs=played.obs[:0].copy()))
        self.steps += len(played.steps)
        self._bytes += played.next_frame.nbytes + played.steps.nbytes + needed * played.obs.nbytes
        if self._bytes >= SEGMENT_BYTES:
            self.wait()
            self._end_segment()

    def log(self, table: str, row: Mapping[str, Any]) -> None:
        self._rows[table].append(row)

    def snapshot(self, weights: Arrays) -> None:
        """Keep `weights`, which the caller must not change afterwards, as the snapshot at this step."""
        if bad := first_not_finite(weights):
            raise TutelageError(f"the snapshot at step {self.steps:,} is refused: {bad} holds NaN or infinite weights")
        self._later(self._write_snapshot, self.steps, weights)

    def evaluated(self, score: float, weights: Arrays) -> None:
        """Keep `weights` if no evaluation has done better."""
        self._later(self._write_best, self.steps, score, weights)

    def checkpoint(self, state: Arrays | None = None, final_weights: Arrays | None = None, **fields: Any) -> None:
        """Publish all that has been added, with the learner's `state` and, of a student, its weights."""
        self.wait()
        self._end_segment()
        rows = self._rows
        self._rows = {name: [] for name in TABLES}
        self._later(self._publish, rows, state, final_weights, {"steps": self.steps, **fields})

    def finish(self, weights: Arrays | None = None, **fields: Any) -> TrainingManifest:
        self.checkpoint(None, weights, finished=True, **fields)
        self.wait()
        listed = {file.path for file in self.manifest.files()}
        for path in (f"{folder}/{name}" for folder in FOLDERS for name in self.store.list(folder)):
            if path not in listed and LEFTOVER.search(path):
                self.store.delete(path)
        return self.manifest

    def wait(self) -> None:
        """Until all is written. Raises what the writing thread raised."""
        for write in self._writing:
            write.result()
        self._writing = []

    def _later(self, write: Callable[..., None], *arguments: Any) -> None:
        earlier = self._writing[-1:]

        def unless_failed() -> None:
            # After a failed write, such as on a full disk, a later manifest would have a hole in it.
            if not any(future.exception() for future in earlier):
                write(*arguments)
            else:
                earlier[0].result()

        self._writing.append(self._writer.submit(unless_failed))

    def _end_segment(self) -> None:
        rounds = self._rounds
        self._rounds = []
        self._bytes = 0
        if rounds:
            self._later(self._write_segment, rounds, self.steps - len(rounds) * self.manifest.lanes)

    def _write_segment(self, rounds: list[Round], start: int) -> None:
        strip = Strip.of_rounds(self.manifest.task, rounds)
        self._segments.append(Segment(strip=write_strip(self.store, f"segments/{start:09d}", strip, start)))

    def _write_snapshot(self, step: int, weights: Arrays) -> None:
        file = self.store.put(f"snapshots/{step:09d}", ZARR, encode_arrays(weights))
        self._snapshots = [*(kept for kept in self._snapshots if kept.step < step), Snapshot(step=step, weights=file)]

    def _write_best(self, step: int, score: float, weights: Arrays) -> None:
        if self._best is None or score >= self._best.score:
            self._best = Best(step=step, score=score, weights=self._write_weights(weights))

    def _write_weights(self, weights: Arrays) -> File:
        return self.store.put("weights/agent", SAFETENSORS, encode_weights(weights))

    def _publish(self, rows: Rows, state: Arrays | None, weights: Arrays | None, fields: dict[str, Any]) -> None:
        finished = fields.get("finished", False)
        if finished:
            self._segments = list(cut_last(self._segments))
        if self._keep_steps is not None:
            oldest = fields["steps"] - (0 if finished else self._keep_steps)
            self._segments = [segment for segment in self._segments if segment.strip.stop > oldest]
        # Weights and moments hardly compress, so the fastest level will do.
        parts = (encode_arrays(part, level=-5) for part in in_parts(state)) if state else ()
        changes = {
            "number": self.manifest.number + 1,
            "segments": tuple(self._segments),
            "snapshots": tuple(self._snapshots),
            "tables": self.manifest.tables | {name: self._extend(name, new) for name, new in rows.items() if new},
            "checkpoint": tuple(self.store.put("checkpoints/state", ZARR, part) for part in parts),
            "weights": self._write_weights(weights) if weights else None,
            "best": self._best,
        }
        # Checked as a reader will check it, so that it never replaces a sound one with one that cannot be read.
        manifest = TrainingManifest.model_validate(dict(self.manifest) | changes | fields)
        if self._current() != self._published:
            raise TutelageError(f"another command is writing {self.store.name}")
        encoded = manifest.encode()
        self.store.write(MANIFEST, encoded)
        self._published = encoded
        for file in set(self.manifest.files()) - set(manifest.files()):
            self.store.delete(file.path)
        self.manifest = manifest

    def _current(self) -> bytes | None:
        return self.store.fetch(MANIFEST, 2**30) if self.store.exists(MANIFEST) else None

    def _extend(self, name: str, rows: list[Mapping[str, Any]]) -> File:
        table = pa.concat_tables([self._tables[name], pa.Table.from_pylist(rows, TABLES[name])]).combine_chunks()
        self._tables[name] = table
        return self.store.put(f"tables/{name}", PARQUET, encode_table(table))
