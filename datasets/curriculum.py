"""Reading a curriculum: windows of teachers' steps, their scores and labels, and the table of stages."""

import bisect
from functools import cached_property, partial
from typing import Any

import numpy as np

from .contents import CurriculumManifest, Labeller, Stage
from .encoding import decode_table, decode_weights, encode_table, malformed
from .errors import TutelageError
from .files import File, read
from .manifest import identity, read_manifest
from .sampler import Sampler
from .sampling import Sampling, averaged
from .sources import Downloads, open_source, retried
from .states import StoredStates, read_states
from .steps import MAX_REWARD, Strip
from .store import Location, Store, as_store
from .strips import read_strip


def encode_scores(scores: np.ndarray) -> bytes:
    return encode_table({"score": scores.astype(np.float32)})


def encode_labels(labels: np.ndarray) -> bytes:
    return encode_table({f"q{action}": np.ascontiguousarray(column) for action, column in enumerate(labels.T)})


def decode_values(data: bytes, name: str, shape: tuple[int, int]) -> np.ndarray:
    """A file of scores or labels as [steps, columns]."""
    table = decode_table(data, name)
    with malformed(name):
        values = np.stack([column.to_numpy() for column in table.columns], axis=1).astype(np.float32)
        if values.shape != shape or not np.isfinite(values).all():
            raise ValueError(f"it does not hold {shape[0]} finite rows of {shape[1]}")
    return values


class Curriculum:
    """A curriculum in a folder, a packed file or behind a URL. Files are fetched when needed, and checked.

    With `manifest`, one that is still being made and has published none.
    """

    def __init__(self, location: Location | Store, manifest: CurriculumManifest | None = None) -> None:
        self.store = as_store(location)
        self.source = open_source(self.store)
        fetch = partial(read_manifest, self.source, {"curriculum": CurriculumManifest})
        self.manifest = manifest or (fetch() if self.store.is_local else retried(fetch))
        self.name = self.source.name
        self.task = self.manifest.task
        self._lows = [stage.low or 0.0 for stage in self.manifest.stages[1:]]

    @cached_property
    def identity(self) -> str:
        """Equal for curricula that teach alike, wherever they lie."""
        shaping = {"task", "level_games", "weights", "windows", "scores", "stages"}
        return identity(self.manifest.model_dump(mode="json", include=shaping))

    @property
    def has_labels(self) -> bool:
        return all(window.labels for window in self.manifest.windows)

    @property
    def best_window(self) -> int:
        """The strongest teacher's last."""
        return max(i for i, window in enumerate(self.manifest.windows) if window.teacher == self.manifest.strongest)

    @property
    def labeller(self) -> Labeller:
        strongest = self.manifest.teachers[self.manifest.strongest]
        return self.manifest.labeller or Labeller(name=strongest.name, returns=self.manifest.returns)

    @property
    def strength(self) -> float | None:
        """The score of the agent that it teaches to be."""
        if self.labeller.score is not None:
            return self.labeller.score
        return self.manifest.teachers[self.manifest.strongest].strength

    def sampler(self, seed: int = 0, **settings: Any) -> Sampler:
        """A stream of NumPy batches that follows a student's level. `settings` are the fields of `Sampling`."""
        return Sampler(self, seed, Sampling.checked(self.manifest.returns.model_dump() | settings))

    def stage_at(self, level: float | None) -> int:
        """The stage for a level; the lowest before a student's first game."""
        return 0 if level is None else bisect.bisect_right(self._lows, level)

    def stage(self, index: int) -> Stage:
        """That stage, with an entry for every teacher."""
        stages = self.manifest.stages
        latest = [changes[bisect.bisect_right(changes, index, key=lambda at: at[0]) - 1] for changes in self._changes]
        return Stage(
            low=stages[index].low,
            matches=tuple(stages[stage].matches[entry] for stage, entry in latest),
            windows=tuple(stages[stage].windows[entry] for stage, entry in latest),
            scores=tuple(stages[stage].scores[entry] for stage, entry in latest),
            perplexity=stages[index].perplexity,
        )

    @cached_property
    def _changes(self) -> list[list[tuple[int, int]]]:
        """For each teacher, the stages that have an entry for it, and which entry that is."""
        changes: list[list[tuple[int, int]]] = [[] for _ in self.manifest.teachers]
        for index, stage in enumerate(self.manifest.stages):
            for entry, teacher in enumerate(stage.teachers or range(len(changes))):
                changes[teacher].append((index, entry))
        return changes

    def read(self, file: File) -> bytes:
        return read(self.source, file) if self.store.is_local else Downloads().read(self.source, file)

    def strip(self, window: int) -> Strip:
        shard = self.manifest.windows[window].shard
        if isinstance(shard, StoredStates):
            return read_states(self.read, shard, self.task)
        return read_strip(self.read, shard, self.task)

    def labels(self, window: int) -> np.ndarray | None:
        """The labeller's outputs, [steps, actions]."""
        listed = self.manifest.windows[window]
        if not listed.labels:
            return None
        labels = decode_values(self.read(listed.labels), listed.labels.path, (listed.size, self.task.actions))
        with malformed(listed.labels.path):
            if np.abs(labels).max() > 1000 * MAX_REWARD:
                raise ValueError("a label is out of range")
        return labels

    def scores(self, index: int) -> np.ndarray:
        entry = self.manifest.scores[index]
        size = self.manifest.windows[entry.window].size
        return decode_values(self.read(entry.file), entry.file.path, (size, 1))[:, 0]

    def stage_scores(self, stage: int, teacher: int) -> np.ndarray | None:
        """The averaged scores of a teacher's window at a stage; None where every scorer abstains."""
        return averaged([self.scores(index) for index in self.stage(stage).scores[teacher]])

    def final_weights(self) -> dict[str, np.ndarray]:
        if not self.manifest.weights:
            raise TutelageError(f"{self.name} carries no teacher's weights")
        return decode_weights(self.read(self.manifest.weights), f"{self.name}/{self.manifest.weights.path}")


def open_curriculum(path_or_url: Location) -> Curriculum:
    """Open a curriculum's folder, its packed file, or an https://, s3:// or hf:// URL of either."""
    return Curriculum(path_or_url)
