"""A learner's own recent steps: a ring of single frames for each lane."""

import numpy as np

from ..datasets.steps import STEP, Round, n_step_returns
from ..datasets.task import Game
from .batches import FramePool
from .settings import Settings


class Replay:
    """Uses `settings.replay_size` frames of the pool, from `offset`. A step expires with its oldest frame."""

    def __init__(self, game: Game, settings: Settings, pool: FramePool, offset: int) -> None:
        self._game, self._pool = game, pool
        self._ahead, self._gamma = np.arange(settings.n_step)[:, None], settings.gamma
        self._size = settings.replay_size // settings.lanes
        self._ring = offset + np.arange(settings.lanes) * self._size
        self._steps = np.zeros((self._size, settings.lanes), STEP)
        self._labels = np.zeros((self._size, settings.lanes, game.actions), np.float32)
        # These count upwards for ever, as does a step's `frame`; positions are remainders.
        self._written = np.zeros(settings.lanes, np.int64)
        self._oldest = self._rounds = 0

    def __len__(self) -> int:
        """The steps that can be drawn: those whose whole return has been played."""
        return max(0, self._rounds - self._oldest - len(self._ahead) + 1) * len(self._ring)

    def add(self, played: Round, labels: np.ndarray | None = None) -> None:
        if played.fresh.any():
            lanes = np.flatnonzero(played.fresh)
            first = played.obs[lanes].reshape(-1, *self._game.frame_shape)
            self._pool[self._locate(self._written[lanes], lanes).ravel()] = first
            self._written[lanes] += self._game.stack
        self._pool[self._ring + self._written % self._size] = played.next_frame
        at = self._rounds % self._size
        self._steps[at] = played.steps
        self._steps["frame"][at] = self._written - self._game.stack
        if labels is not None:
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
        returns = n_step_returns(ahead, self._gamma)
        columns = {
            "obs": self._locate(ahead["frame"][0], lane),
            "bootstrap": self._locate(returns.bootstrap, lane),
            "action": ahead["action"][0],
            "n_step_return": returns.value,
            "discount": returns.discount,
            "teacher_q": self._labels[at[0], lane],
        }
        for name, column in columns.items():
            rows[name] = column.reshape(*rows.shape, *column.shape[1:])
        rows["weight"] = 1

    def _locate(self, first: np.ndarray, lane: np.ndarray) -> np.ndarray:
        """[B] -> [B, stack] places in the pool"""
        return self._ring[lane, None] + (first[:, None] + np.arange(self._game.stack)) % self._size
