"""A learner's own recent steps: a ring of single frames for each lane."""

import numpy as np

from ..datasets.steps import STEP, Round, n_step_returns
from ..datasets.task import Task
from .batches import FramePool
from .settings import Settings


def replay_frames(task: Task, settings: Settings) -> int:
    """No more than its budget could fill, even with a new game at every step."""
    rounds = settings.steps // settings.lanes + 2
    return min(settings.replay_size // settings.lanes, rounds * (task.stack + 1)) * settings.lanes


class Replay:
    """A step expires with its oldest frame."""

    def __init__(self, task: Task, settings: Settings, pool: FramePool) -> None:
        frames = replay_frames(task, settings)
        self._task = task
        self._pool = pool
        self._rule = settings
        self._size = frames // settings.lanes
        self._ring = pool.reserve(frames) + np.arange(settings.lanes) * self._size
        self._ahead = np.arange(settings.n_step)[:, None]
        self._stack = np.arange(task.stack)
        self._steps = np.zeros((self._size, settings.lanes), STEP)
        self._labels = (
            np.zeros((self._size, settings.lanes, task.actions), np.float32) if settings.live_labels else None
        )
        # These count upwards for ever, as does a step's `frame`; positions are remainders.
        self._written = np.zeros(settings.lanes, np.int64)
        self._oldest = 0
        self._rounds = 0

    def __len__(self) -> int:
        """The steps that can be drawn: those whose whole return has been played."""
        return max(0, self._rounds - self._oldest - len(self._ahead) + 1) * len(self._ring)

    def add(self, played: Round, labels: np.ndarray | None = None) -> None:
        if len(lanes := played.fresh.nonzero()[0]):
            first = played.obs[lanes].reshape(-1, *self._task.frame_shape)
            self._pool[self._locate(self._written[lanes], lanes).ravel()] = first
            self._written[lanes] += self._task.stack
        self._pool[self._ring + self._written % self._size] = played.next_frame
        at = self._rounds % self._size
        self._steps[at] = played.steps
        self._steps["frame"][at] = self._written - self._task.stack
        if self._labels is not None:
            self._labels[at] = labels
        self._written += 1
        self._rounds += 1
        while (self._steps["frame"][self._oldest % self._size] < self._written - self._size).any():
            self._oldest += 1

    def fill(self, rows: np.ndarray, rng: np.random.Generator) -> None:
        """Fill `rows`, of any shape, with uniform draws."""
        age, lane = np.divmod(rng.integers(len(self), size=rows.size), len(self._ring))
        at = (self._oldest + age + self._ahead) % self._size
        ahead = self._steps.reshape(-1).take(at * len(self._ring) + lane)
        returns = n_step_returns(ahead, self._rule)
        columns = {
            "obs": self._locate(ahead["frame"][0], lane),
            "bootstrap": self._locate(returns.bootstrap, lane),
            "action": ahead["action"][0],
            "n_step_return": returns.value,
            "discount": returns.discount,
        }
        if self._labels is not None:
            columns["teacher_q"] = self._labels[at[0], lane]
        for name, column in columns.items():
            rows[name] = column.reshape(*rows.shape, *column.shape[1:])
        rows["weight"] = 1

    def _locate(self, first: np.ndarray, lane: np.ndarray) -> np.ndarray:
        """[B] -> [B, stack] places in the pool"""
        return self._ring[lane, None] + (first[:, None] + self._stack) % self._size
