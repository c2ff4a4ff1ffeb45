"""Steps that someone else played, checked and written as a history."""

from contextlib import ExitStack
from typing import Any

import numpy as np

from ...datasets.architecture import Architecture
from ...datasets.clock import Level, due
from ...datasets.errors import TutelageError
from ...datasets.history import History, TrainingManifest
from ...datasets.journal import Journal
from ...datasets.manifest import MANIFEST
from ...datasets.scoreboard import Scoreboard
from ...datasets.steps import Round, ended, newest_frame
from ...datasets.store import Store
from ...datasets.task import Task
from ...trainer.networks import Weights
from ...trainer.settings import Settings


class Transcript:
    """With `resume` it goes on after what is at `store`, whose last games were cut."""

    def __init__(self, store: Store, task: Task, lanes: int, resume: bool = False) -> None:
        self._task = task
        self._defaults = Settings()
        with ExitStack() as opening:
            opening.enter_context(store.claim())
            earlier = _earlier(store, task, lanes, resume)
            manifest = earlier.manifest if earlier else TrainingManifest(kind="history", task=task, lanes=lanes)
            self._journal = Journal(store, manifest.model_copy(update={"finished": False}), earlier)
            self._open: ExitStack | None = opening.pop_all()
        self._architecture = manifest.architecture
        self._scoreboard = Scoreboard(lanes)
        self._level = Level(self._defaults.level_games, earlier.episodes["score"].to_pylist() if earlier else ())
        self._expected = np.zeros((lanes, *task.obs_shape), task.dtype)
        self._new_game = np.ones(lanes, bool)
        self._new_life = np.zeros(lanes, bool)

    @property
    def steps(self) -> int:
        return self._journal.steps

    @property
    def is_open(self) -> bool:
        return self._open is not None

    def add(self, before: np.ndarray, steps: np.ndarray, after: np.ndarray, scores: np.ndarray | None) -> None:
        """`scores` take the place of the ending games' sums of rewards; NaN leaves a game uncounted."""
        self.require_open()
        jumped = (before != self._expected).reshape(len(steps), -1).any(1)
        if (jumped & ~self._new_game & ~self._new_life).any():
            raise TutelageError("obs is not the last step's next_obs, though no game ended and no life was lost")
        if self._task.stack > 1 and not np.array_equal(before[:, 1:], after[:, :-1]):
            raise TutelageError("next_obs does not continue obs; where a game ends, pass its last observation")
        start = self.steps
        self._journal.add(Round(steps, self._new_game | jumped, before, newest_frame(after, self._task).copy()))
        self._expected = after
        self._new_game = ended(steps)
        self._new_life = steps["life_lost"]
        for game in self._scoreboard.add(steps, start):
            total = game.score if scores is None else float(scores[game.lane])
            if not np.isnan(total):
                self._journal.log("games", game._replace(score=total)._asdict())
                self._level.scores.append(total)
        if due(start, self.steps, self._defaults.checkpoint_every):
            self.publish()

    def snapshot(self, architecture: Architecture | None, weights: Weights) -> None:
        self.require_open()
        self._journal.snapshot(weights)
        self._architecture = architecture
        self.publish()

    def publish(self, wait: bool = False) -> None:
        """All that has been added, as an unfinished history."""
        if self._open and self.steps:
            self._journal.checkpoint(**self._summary())
        if wait:
            self._journal.wait()

    def close(self, finished: bool) -> None:
        if self._open:
            with self._open:
                if finished and self.steps:
                    self._journal.finish(**self._summary())
                else:
                    self.publish(wait=True)
                self._open = None

    def require_open(self) -> None:
        if not self._open:
            raise TutelageError("this Recorder is closed")

    def _summary(self) -> dict[str, Any]:
        return {"architecture": self._architecture, "level": self._level.value}


def _earlier(store: Store, task: Task, lanes: int, resume: bool) -> History | None:
    if not store.exists(MANIFEST):
        return None
    if not resume:
        raise TutelageError(
            f"{store.name} already holds a history; choose another path, or pass resume=True to add to it"
        )
    earlier = History(store, "history")
    other_lanes = earlier.manifest.lanes != lanes and f"it has {earlier.manifest.lanes} lanes, not {lanes}"
    ours = earlier.manifest.method and "it is one of Tutelage's own teachers"
    if difference := task.difference(earlier.task) or other_lanes or ours:
        raise TutelageError(f"cannot add to {store.name}: {difference}")
    return earlier.stopped()
