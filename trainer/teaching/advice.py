"""Live advice on a budget, and the Advice Replay Memory of the ARM paper."""

from collections.abc import Mapping

import numpy as np

from ...datasets.task import Game
from ..batches import FramePool
from ..settings import Settings


def importance(q: np.ndarray) -> np.ndarray:
    """max Q − min Q: [B, A] -> [B]"""
    return q.max(1) - q.min(1)


def asks(student_q: np.ndarray, settings: Settings) -> np.ndarray:
    """Where the teacher is shown the state. Under the teacher's own triggers it watches every one. [B, A] -> [B]"""
    important = importance(student_q) >= settings.ask_threshold
    if settings.trigger == "ask-uncertain":
        return ~important
    return important if settings.trigger.startswith("ask") else np.ones_like(important)


def answers(teacher_q: np.ndarray, intended: np.ndarray, settings: Settings) -> np.ndarray:
    """Where the teacher, once shown the state and the student's intended action, advises. [B, A], [B] -> [B]"""
    important = importance(teacher_q) >= settings.importance_threshold
    if settings.trigger in ("mistake", "ask-correcting"):
        return important & (teacher_q.argmax(1) != intended)
    return important if settings.trigger == "importance" else np.ones_like(important)


def advice_budget(settings: Settings) -> int:
    return round(settings.advice_budget * settings.steps) if settings.advice != "none" else 0


def advice_frames(game: Game, settings: Settings) -> int:
    """The frames that the memory takes in the pool."""
    return advice_budget(settings) * game.stack if settings.advice == "value" else 0


class Adviser:
    """Decides which lanes are advised. With `advice = "value"` it keeps each (state, action, value) for replay."""

    def __init__(self, game: Game, settings: Settings, pool: FramePool, offset: int) -> None:
        self._game, self._settings, self._pool, self._offset = game, settings, pool, offset
        self._budget = advice_budget(settings)
        self._remembers = settings.advice == "value"
        self._action, self._value = np.zeros(self._budget, np.int32), np.zeros(self._budget, np.float32)
        self.queries = self.given = 0

    @property
    def spent(self) -> bool:
        return self.given >= self._budget

    def advise(self, obs: np.ndarray, student_q: np.ndarray, intended: np.ndarray, teacher_q: np.ndarray) -> np.ndarray:
        """The lanes that must play the teacher's action."""
        asked = asks(student_q, self._settings)
        advised = asked & answers(teacher_q, intended, self._settings)
        # Lanes take their turns in order, and nobody is heard once the budget is gone.
        in_budget = self.given + advised.cumsum() - advised < self._budget
        advised &= in_budget
        self.queries += int((asked & in_budget).sum())
        self._remember(obs[advised], teacher_q[advised].argmax(1), teacher_q[advised].max(1))
        return advised

    def fill(self, rows: np.ndarray, rng: np.random.Generator) -> None:
        """Fill `rows` with uniform draws from the memory, which must not be empty."""
        index = rng.integers(self.given, size=rows.shape)
        rows["obs"] = self._offset + index[..., None] * self._game.stack + np.arange(self._game.stack)
        rows["action"], rows["n_step_return"], rows["weight"] = self._action[index], self._value[index], 1

    def state(self) -> dict[str, np.ndarray]:
        frames = self._pool.frames[self._span(0, self.given if self._remembers else 0)]
        return {
            # A view will do: remembered frames never change.
            "advice.frames": frames.cpu().numpy(),
            "advice.action": self._action[: self.given].copy(),
            "advice.value": self._value[: self.given].copy(),
            "advice.queries": np.array(self.queries),
        }

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.queries = int(arrays["advice.queries"])
        self._remember(arrays["advice.frames"], arrays["advice.action"], arrays["advice.value"])

    def _remember(self, obs: np.ndarray, action: np.ndarray, value: np.ndarray) -> None:
        start, self.given = self.given, self.given + len(action)
        self._action[start : self.given], self._value[start : self.given] = action, value
        if self._remembers and len(action):
            self._pool[self._span(start, self.given)] = obs.reshape(-1, *self._game.frame_shape)

    def _span(self, start: int, stop: int) -> slice:
        return slice(self._offset + start * self._game.stack, self._offset + stop * self._game.stack)
