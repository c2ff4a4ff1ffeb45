"""Reading a curriculum: windows of teachers' steps, their scores and labels, and the table of stages."""

import bisect
from functools import cached_property, partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import safetensors.numpy
from pydantic import Field, NonNegativeInt, model_validator

from .encoding import MAX_DECODED_BYTES, decode_table, encode_table, malformed
from .errors import DamagedError, TutelageError
from .frozen import Frozen
from .history import Cost
from .manifest import Manifest, identity, read_manifest
from .sampling import Sampling, averaged
from .sources import Downloads, open_source, retried
from .steps import Strip
from .store import File, Location, Store, as_store, read
from .strips import StoredStrip, read_strip
from .task import Architecture

if TYPE_CHECKING:
    from .sampler import Sampler


class Teacher(Frozen):
    name: str
    seed: int | None
    steps: int
    cost: Cost
    # Its final evaluation or, lacking one, its last level. None if it never finished a game.
    strength: float | None
    # The level of its first games, which stands for random play.
    first_level: float | None
    snapshot_steps: tuple[int, ...]
    snapshot_levels: tuple[float | None, ...]


class Window(Frozen):
    teacher: NonNegativeInt
    snapshot: NonNegativeInt
    # The steps that may be drawn: the first of the shard. The rest is padding for their returns.
    size: int = Field(ge=1)
    shard: StoredStrip
    labels: File | None


class Scores(Frozen):
    """One scorer's progress scores for one window. After `--dedupe`, the stage's average, with no one scorer."""

    teacher: NonNegativeInt | None
    snapshot: NonNegativeInt | None
    window: NonNegativeInt
    file: File


class Stage(Frozen):
    """What a student gets from level `low` to the next stage's. The tuples have one entry a teacher."""

    low: float | None
    matches: tuple[NonNegativeInt, ...]
    windows: tuple[NonNegativeInt, ...]
    scores: tuple[tuple[NonNegativeInt, ...], ...]  # the entries of `scores` to average for that window
    perplexity: tuple[float, float] | None = None  # before and after `--dedupe`


class CurriculumManifest(Manifest):
    kind: Literal["curriculum"] = "curriculum"
    level_games: int = Field(ge=1, le=10**6)
    teachers: tuple[Teacher, ...] = Field(min_length=1)
    strongest: NonNegativeInt
    architecture: Architecture | None  # of the strongest teacher
    weights: File | None
    windows: tuple[Window, ...]
    scores: tuple[Scores, ...]
    stages: tuple[Stage, ...] = Field(min_length=1)
    seconds: float = 0.0  # spent scoring
    card: File | None = None

    @model_validator(mode="after")
    def _holds_together(self) -> "CurriculumManifest":
        for window in self.windows:
            if max(window.shard.frame_count * self.game.frame_bytes, 64 * window.size) > MAX_DECODED_BYTES:
                raise ValueError(f"a window is larger than the limit of {MAX_DECODED_BYTES:,} bytes")
            if window.size > window.shard.stop - window.shard.start:
                raise ValueError("a window is longer than its shard")
        if {window.teacher for window in self.windows} != set(range(len(self.teachers))):
            raise ValueError("its windows and its teachers do not agree")
        lows = [stage.low for stage in self.stages[1:]]
        if self.strongest >= len(self.teachers) or None in lows or any(a >= b for a, b in pairwise(lows)):  # type: ignore[operator]
            raise ValueError("its strongest teacher or the order of its stages is wrong")
        for stage in self.stages:
            if not len(stage.matches) == len(stage.windows) == len(stage.scores) == len(self.teachers):
                raise ValueError("a stage does not have one entry a teacher")
            for window_index, scores in zip(stage.windows, stage.scores, strict=True):
                known = all(i < len(self.scores) and self.scores[i].window == window_index for i in scores)
                if window_index >= len(self.windows) or not known:
                    raise ValueError("a stage names a window or scores that are not there")
        return self


def encode_scores(scores: np.ndarray) -> bytes:
    return encode_table({"score": scores.astype(np.float32)})


def encode_labels(q: np.ndarray) -> bytes:
    return encode_table({f"q{action}": np.ascontiguousarray(column) for action, column in enumerate(q.T)})


def decode_values(data: bytes, name: str, shape: tuple[int, int]) -> np.ndarray:
    """A file of scores or labels as [steps, columns]."""
    table = decode_table(data, name)
    with malformed(name):
        values = np.stack([column.to_numpy() for column in table.columns], axis=1).astype(np.float32)
        if values.shape != shape or not np.isfinite(values).all():
            raise ValueError(f"it does not hold {shape[0]} finite rows of {shape[1]}")
    return values


class Curriculum:
    """A curriculum in a folder, a packed file or behind a URL. Files are fetched when needed, and checked."""

    def __init__(self, location: Location | Store) -> None:
        self.store = as_store(location)
        self.source = open_source(self.store)
        fetch = partial(read_manifest, self.source, {"curriculum": CurriculumManifest})
        self.manifest = fetch() if self.store.is_local else retried(fetch)
        self.name, self.game = self.source.name, self.manifest.game
        self._lows = [stage.low or 0.0 for stage in self.manifest.stages[1:]]

    @cached_property
    def identity(self) -> str:
        """Equal for curricula that teach alike, wherever they lie."""
        shaping = {"game", "level_games", "weights", "windows", "scores", "stages"}
        return identity(self.manifest.model_dump(mode="json", include=shaping))

    @property
    def has_labels(self) -> bool:
        return all(window.labels for window in self.manifest.windows)

    @property
    def best_window(self) -> int:
        return max(i for i, window in enumerate(self.manifest.windows) if window.teacher == self.manifest.strongest)

    def sampler(self, seed: int = 0, **settings: Any) -> "Sampler":
        """A stream of NumPy batches that follows a student's level. `settings` are the fields of `Sampling`."""
        from .sampler import Sampler

        scored_with = {key: value for key, value in self.manifest.settings.items() if key in ("n_step", "gamma")}
        return Sampler(self, seed, Sampling.checked(scored_with | settings))

    def stage_at(self, level: float | None) -> int:
        """The stage for a level; the lowest before a student's first game."""
        return 0 if level is None else bisect.bisect_right(self._lows, level)

    def read(self, file: File) -> bytes:
        return read(self.source, file) if self.store.is_local else Downloads().read(self.source, file)

    def strip(self, window: int) -> Strip:
        return read_strip(self.read, self.manifest.windows[window].shard, self.game)

    def labels(self, window: int) -> np.ndarray | None:
        """The strongest teacher's final Q-values, [steps, actions]."""
        file, size = self.manifest.windows[window].labels, self.manifest.windows[window].size
        return decode_values(self.read(file), file.path, (size, self.game.actions)) if file else None

    def scores(self, index: int) -> np.ndarray:
        entry = self.manifest.scores[index]
        size = self.manifest.windows[entry.window].size
        return decode_values(self.read(entry.file), entry.file.path, (size, 1))[:, 0]

    def stage_scores(self, stage: int, teacher: int) -> np.ndarray | None:
        """The averaged scores of a teacher's window at a stage; None where every scorer abstains."""
        return averaged([self.scores(index) for index in self.manifest.stages[stage].scores[teacher]])

    def final_weights(self) -> dict[str, np.ndarray]:
        if not self.manifest.weights:
            raise TutelageError(f"{self.name} carries no teacher's weights")
        try:
            return safetensors.numpy.load(self.read(self.manifest.weights))
        except (safetensors.SafetensorError, KeyError):
            raise DamagedError(f"{self.name}/{self.manifest.weights.path} does not follow the format") from None


def open_curriculum(path_or_url: Location) -> Curriculum:
    """Open a curriculum's folder, its packed file, or an https://, s3:// or hf:// URL of either."""
    return Curriculum(path_or_url)
