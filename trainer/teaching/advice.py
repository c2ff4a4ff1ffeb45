"""Live advice on a budget, and the Advice Replay Memory of the ARM paper."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from torch import Tensor

from ...datasets.history import Cost
from ...datasets.scoreboard import FinishedGame
from ...datasets.task import Task
from .. import losses
from ..batches import Columns, FramePool
from ..settings import Settings
from .hooks import Choice, Teaching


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


def advice_frames(task: Task, settings: Settings) -> int:
    """The frames that the memory takes in the pool."""
    return advice_budget(settings) * task.stack if settings.advice == "value" else 0


class LiveLabels(Teaching):
    """The live teacher labels each of the student's own steps."""

    def __init__(self, teacher: Callable[[np.ndarray], np.ndarray]) -> None:
        self._teacher = teacher

    def steer(self, choice: Choice) -> None:
        choice.teacher_q = self._teacher(choice.obs)

    def labels(self, obs: np.ndarray) -> np.ndarray:
        return self._teacher(obs)


class Adviser(Teaching):
    """Decides which lanes are advised. With `advice = "value"` it keeps each (state, action, value) for replay."""

    def __init__(
        self,
        teacher: Callable[[np.ndarray], np.ndarray],
        task: Task,
        settings: Settings,
        pool: FramePool,
        rng: np.random.Generator,
    ) -> None:
        self._teacher = teacher
        self._task = task
        self._settings = settings
        self._pool = pool
        self._rng = rng
        self._offset = pool.reserve(advice_frames(task, settings))
        self._budget = advice_budget(settings)
        self._action = np.zeros(self._budget, np.int32)
        self._value = np.zeros(self._budget, np.float32)
        self._remembered = 0
        self._in_this_game = np.zeros(settings.lanes, bool)
        self.queries = 0
        self.given = 0

    def steer(self, choice: Choice) -> None:
        if self.given >= self._budget:
            return
        teacher_q = self._teacher(choice.obs) if choice.teacher_q is None else choice.teacher_q
        asked = asks(choice.q, self._settings)
        advised = asked & answers(teacher_q, choice.actions, self._settings)
        # Lanes take their turns in order, and nobody is heard once the budget is gone.
        in_budget = self.given + advised.cumsum() - advised < self._budget
        advised &= in_budget
        self.queries += int((asked & in_budget).sum())
        self.given += int(advised.sum())
        self._remember(choice.obs[advised], teacher_q[advised].argmax(1), teacher_q[advised].max(1))
        self._in_this_game |= advised
        choice.actions = np.where(advised, teacher_q.argmax(1), choice.actions)
        choice.explored = choice.explored & ~advised

    def extra_rows(self) -> int:
        return self._settings.batch_size if self._remembered else 0

    def fill(self, rows: np.ndarray, step: int) -> None:
        """ARM's second minibatch: uniform draws from the memory."""
        if self._remembered:
            extra = rows[:, self._settings.batch_size :]
            index = self._rng.integers(self._remembered, size=extra.shape)
            extra["obs"] = self._offset + index[..., None] * self._task.stack + np.arange(self._task.stack)
            extra["action"] = self._action[index]
            extra["n_step_return"] = self._value[index]

    def term(self, q: Tensor, batch: Columns, unit: Tensor) -> Tensor:
        """ARM's Eq. 1."""
        extra = slice(self._settings.batch_size, None)
        return losses.td_loss(q[extra], batch["action"][extra], batch["n_step_return"][extra] / unit)

    def judge(self, games: list[FinishedGame]) -> list[FinishedGame]:
        """A score earned with advice is partly the teacher's, so it says nothing of the student's level."""
        marked = [game._replace(advised=bool(self._in_this_game[game.lane])) for game in games]
        self._in_this_game[[game.lane for game in games]] = False
        return marked

    def costs(self) -> dict[str, int]:
        return {"queries": self.queries, "advice": self.given}

    def state(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        arrays = {
            # A view will do: remembered frames never change.
            "advice.frames": self._pool.frames[self._span(0, self._remembered)].cpu().numpy(),
            "advice.action": self._action[: self._remembered].copy(),
            "advice.value": self._value[: self._remembered].copy(),
            "advice.queries": np.array(self.queries),
        }
        return arrays, {"advice": self.given}

    def restore(self, arrays: Mapping[str, np.ndarray], plain: Mapping[str, Any]) -> None:
        self.queries = int(arrays["advice.queries"])
        self.given = plain.get("advice", len(arrays["advice.action"]))
        self._remember(arrays["advice.frames"], arrays["advice.action"], arrays["advice.value"])

    def start_from(self, cost: Cost, scores: list[float]) -> None:
        self.queries = cost.queries
        self.given = cost.advice

    def _remember(self, obs: np.ndarray, action: np.ndarray, value: np.ndarray) -> None:
        if self._settings.advice == "value" and len(action):
            start = self._remembered
            self._remembered += len(action)
            self._action[start : self._remembered] = action
            self._value[start : self._remembered] = value
            self._pool[self._span(start, self._remembered)] = obs.reshape(-1, *self._task.frame_shape)

    def _span(self, start: int, stop: int) -> slice:
        return slice(self._offset + start * self._task.stack, self._offset + stop * self._task.stack)
