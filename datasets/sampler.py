"""Streaming a curriculum: hold the windows that fit the student's level, and draw steps from them."""

import math
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Protocol

import numpy as np

from . import sampling
from .clock import Level, value_at
from .contents import CurriculumManifest, Stage
from .errors import TutelageError
from .sampling import Sampling
from .steps import Strip, gather_obs
from .strips import COLUMNS, Batch, transitions

PREFETCHED = 2
# What a held step takes beside its frame and its labels.
ROW_BYTES = 96

Columns = dict[str, np.ndarray]


class Slots(Protocol):
    def __setitem__(self, where: slice, frames: np.ndarray, /) -> None: ...


class Windows(Protocol):
    """What a sampler needs of a curriculum."""

    name: str
    manifest: CurriculumManifest

    @property
    def identity(self) -> str: ...
    @property
    def has_labels(self) -> bool: ...
    @property
    def best_window(self) -> int: ...
    def stage_at(self, level: float | None) -> int: ...
    def stage(self, index: int) -> Stage: ...
    def stage_scores(self, stage: int, teacher: int) -> np.ndarray | None: ...
    def strip(self, window: int) -> Strip: ...
    def labels(self, window: int) -> np.ndarray | None: ...


def slot_shape(manifest: CurriculumManifest, settings: Sampling) -> tuple[int, int]:
    """How many windows a sampler holds, and the frames of each. Neither grows with the curriculum's length."""
    frames = max(window.shard.frame_count for window in manifest.windows)
    window_bytes = frames * (manifest.task.frame_bytes + 8 * manifest.task.actions + ROW_BYTES)
    count = max(settings.max_teachers, settings.held_bytes // window_bytes)
    return min(count, len(manifest.windows)), frames


class Sampler:
    """Draws from the current stage. What it returns depends on its seed and the calls made, never on timing.

    Frames go to `slots`: NumPy memory of its own, unless a learner lends a part of its device's pool.
    """

    def __init__(self, curriculum: Windows, seed: int, settings: Sampling, slots: Slots | None = None) -> None:
        self.curriculum = curriculum
        self.settings = settings
        self._manifest = curriculum.manifest
        self._task = curriculum.manifest.task
        self._seed = seed
        self._rng = np.random.default_rng(seed)
        self._slot_count, self._slot_frames = slot_shape(self._manifest, settings)
        own_frames = 0 if slots else self._slot_count * self._slot_frames
        self._frames = np.empty((own_frames, *self._task.frame_shape), self._task.dtype)
        self._slots = slots or self._frames
        drawn = self._rng.permutation(len(self._manifest.teachers))[: settings.max_teachers]
        self.teachers = [self._manifest.strongest] if self._manifest.digest else sorted(drawn.tolist())
        self.level = Level(self._manifest.level_games)
        self.stage: int | None = None
        self.windows: list[int] = []
        self.rows: Columns = {}  # of the held windows; `frame` and `bootstrap` point into the slots
        self._queue: list[int] = []
        self._held: dict[int, tuple[int, Columns]] = {}
        self._loading: dict[int, Future[tuple[np.ndarray, Columns]]] = {}
        self._loader = ThreadPoolExecutor(1)

    @property
    def windows_left_out(self) -> int:
        """How many windows do not fit beside the others, and so take turns under `all`."""
        return len(self._manifest.windows) - self._slot_count

    def report(self, game_score: float) -> None:
        """Count one whole game's raw score, and move to the stage that fits."""
        if not math.isfinite(game_score):
            raise TutelageError(f"a game's score must be finite, not {game_score}")
        self.level.scores.append(float(game_score))
        self.match()

    def match(self, rule: str | None = None) -> None:
        """Choose the windows again, by `rule` or else by the `stage` setting."""
        rule = rule or self.settings.stage
        if rule == "best":
            self._hold(None, [self.curriculum.best_window])
        elif rule == "all":
            self._hold(None, self._rotated())
        else:
            matched = self.curriculum.stage_at(self.level.value)
            stage = int(self._rng.integers(len(self._manifest.stages))) if rule == "random" else matched
            self._hold(stage, self._windows_of(stage))

    def draw(self, count: int, step: int) -> tuple[np.ndarray, np.ndarray]:
        """Indices into `rows`, and their importance weights at the student's `step`."""
        if not self.windows:
            self.match()
        if self._priority is None:
            return self._rng.integers(len(self.rows["frame"]), size=count), np.ones(count)
        index = sampling.draw(self._cumulative, count, self._rng)
        beta = value_at(self.settings.beta, step)
        return index, sampling.importance_weights(self._priority[index], beta, self.settings.weight_cap)

    def sample(self, count: int, step: int = 0) -> Batch:
        """`count` steps, drawn with replacement. `step` is the student's own, and drives β."""
        index, weight = self.draw(count, step)
        rows = {name: column[index] for name, column in self.rows.items()}
        if self._manifest.digest:
            labels = rows["teacher_q"]
            obs = gather_obs(self._frames, rows["frame"], self._task)
            batch = Batch(obs=obs, action=labels.argmax(1), teacher_q=labels)
        else:
            batch = transitions(self._task, self._frames, rows, bootstrap_obs=rows.pop("bootstrap"))
            batch.update({name: column for name, column in rows.items() if name not in COLUMNS})
        batch["weight"] = weight.astype(np.float32)
        return batch

    def state_dict(self) -> dict[str, Any]:
        """Plain data that JSON can hold."""
        return {
            "curriculum": self.curriculum.identity,
            "seed": self._seed,
            "teachers": list(self.teachers),
            "rng": self._rng.bit_generator.state,
            "scores": list(self.level.scores),
            "stage": self.stage,
            "windows": list(self.windows),
            "queue": list(self._queue),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["curriculum"] != self.curriculum.identity:
            raise TutelageError(f"this state belongs to another curriculum than {self.curriculum.name}")
        self._seed = state["seed"]
        self.teachers = list(state["teachers"])
        self._queue = list(state["queue"])
        self._rng.bit_generator.state = state["rng"]
        self.level = Level(self._manifest.level_games, state["scores"])
        self.stage = None
        self.windows = []
        self._hold(state["stage"], list(state["windows"]))

    def _windows_of(self, stage: int) -> list[int]:
        windows = self.curriculum.stage(stage).windows
        return [windows[teacher] for teacher in self.teachers]

    def _rotated(self) -> list[int]:
        """The held windows, the oldest replaced by the next of a shuffled pass over all of them."""
        full = len(self.windows) == self._slot_count
        windows = self.windows[1:] if full and self.windows_left_out else list(self.windows)
        while len(windows) < self._slot_count:
            self._queue = self._queue or self._rng.permutation(len(self._manifest.windows)).tolist()
            if (window := self._queue.pop(0)) not in windows:
                windows.append(window)
        return windows

    def _hold(self, stage: int | None, windows: list[int]) -> None:
        if (stage, windows) == (self.stage, self.windows):
            return
        # A window may fail to load after a slot has been given away; the next draw must then match again.
        self.windows = []
        self._held = {window: self._held[window] for window in windows if window in self._held}
        for window in windows:
            if window not in self._held:
                self._place(window)
        parts = [self._held[window][1] for window in windows]
        self.rows = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        self._weigh(stage, [len(part["frame"]) for part in parts])
        self.stage = stage
        self.windows = windows
        self._prefetch()

    def _place(self, window: int) -> None:
        frames, rows = self._loading.pop(window).result() if window in self._loading else self._load(window)
        slot = min(set(range(self._slot_count)) - {taken for taken, _ in self._held.values()})
        start = slot * self._slot_frames
        self._slots[start : start + len(frames)] = frames
        self._held[window] = slot, rows | {name: rows[name] + start for name in ("frame", "bootstrap")}

    def _load(self, window: int) -> tuple[np.ndarray, Columns]:
        strip = self.curriculum.strip(window)
        size = self._manifest.windows[window].size
        steps = strip.steps.reshape(-1)[:size]
        returns = strip.returns(size, self.settings)
        rows = {name: steps[name] for name in COLUMNS} | {
            "lane": np.arange(size) % strip.steps.shape[1],
            "n_step_return": returns.value.astype(np.float32),
            "discount": returns.discount.astype(np.float32),
            "bootstrap": returns.bootstrap,
        }
        if self.curriculum.has_labels:
            rows["teacher_q"] = self.curriculum.labels(window)
        return strip.frames, rows

    def _weigh(self, stage: int | None, sizes: list[int]) -> None:
        self._priority: np.ndarray | None = None
        if stage is None or self.settings.sampling == "uniform":
            return
        scores = [self.curriculum.stage_scores(stage, teacher) for teacher in self.teachers]
        self._priority = sampling.priorities(scores, sizes, self.settings)
        if self.settings.sampling == "shuffled":
            self._priority = np.random.default_rng([self._seed, stage]).permutation(self._priority)
        self._cumulative = np.abs(self._priority).cumsum()

    def _prefetch(self) -> None:
        if self.stage is None:
            coming: Iterable[int] = self._queue
        elif self.settings.stage == "random":
            return
        else:
            later = range(self.stage, len(self._manifest.stages))
            coming = (window for stage in later for window in self._windows_of(stage))
        wanted: dict[int, Future] = {}
        for window in coming:
            if len(wanted) == PREFETCHED:
                break
            if window not in self._held and window not in wanted:
                wanted[window] = self._loading.get(window) or self._loader.submit(self._load, window)
        self._loading = wanted
