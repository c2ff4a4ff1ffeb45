"""A student's side of a curriculum's windows: the teacher's rows of each minibatch, and the terms that imitate them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor

from ...datasets.clock import due, value_at
from ...datasets.curriculum import Curriculum
from ...datasets.history import Cost
from ...datasets.sampler import Sampler, slot_shape
from ...datasets.scoreboard import FinishedGame
from .. import losses
from ..batches import Columns, FramePool
from ..learner import Term
from ..settings import Settings
from .hooks import Log, Teaching


def teacher_weight(level: float | None, first_level: float | None, teacher_level: float | None) -> float:
    """1 − the teacher-normalised level, within 0 and 1. Levels may be negative, so it is no plain ratio."""
    if level is None or first_level is None or teacher_level is None:
        return 1.0
    if teacher_level <= first_level:
        return float(level < teacher_level)
    return float(np.clip((teacher_level - level) / (teacher_level - first_level), 0, 1))


def lesson_frames(curriculum: Curriculum | None, settings: Settings) -> int:
    """The frames that the held windows take in the pool."""
    return int(np.prod(slot_shape(curriculum.manifest, settings))) if curriculum and settings.uses_windows else 0


class Lessons(Teaching):
    """Its windows take the start of the pool."""

    def __init__(self, curriculum: Curriculum, settings: Settings, pool: FramePool, seed: int) -> None:
        start = pool.reserve(lesson_frames(curriculum, settings))
        assert start == 0
        self.sampler = Sampler(curriculum, seed, settings, pool)
        self._curriculum = curriculum
        self._settings = settings
        self._stack = np.arange(curriculum.task.stack)

    @property
    def strength(self) -> float:
        """What imitation is scaled by now."""
        if not self._settings.fade:
            return 1.0
        manifest = self._curriculum.manifest
        first_level = manifest.teachers[manifest.strongest].first_level
        return teacher_weight(self.sampler.level.value, first_level, self._curriculum.strength)

    def begin_round(self, before: int, after: int, log: Log) -> None:
        if self._settings.stage != "none" and (before == 0 or due(before, after, self._settings.match_every)):
            self.sampler.match()
            log("matches", {"step": before, "level": self.sampler.level.value, "stage": self.sampler.stage})

    def share(self, step: int) -> int:
        """|B| δ(t)"""
        settings = self._settings
        return 0 if settings.stage == "none" else round(settings.batch_size * value_at(settings.share, step))

    def fill(self, rows: np.ndarray, step: int) -> None:
        share = self.share(step)
        if share:
            self.draw(rows[:, :share], step, self.strength)
        if self._settings.live_labels:
            rows["imitation"][:, share : self._settings.batch_size] = self.strength

    def draw(self, rows: np.ndarray, step: int, strength: float) -> None:
        """Fill `rows`, [updates, share], from the held windows."""
        index, weight = (drawn.reshape(rows.shape) for drawn in self.sampler.draw(rows.size, step))
        held = self.sampler.rows
        rows["obs"] = held["frame"][index][..., None] + self._stack
        rows["bootstrap"] = held["bootstrap"][index][..., None] + self._stack
        for name in held.keys() & {"action", "n_step_return", "discount", "teacher_q"}:
            rows[name] = held[name].take(index, axis=0)
        # The thesis averages its margin loss over the teacher's rows alone. Labels count by their share of the
        # minibatch, and so fade with δ.
        scale = self._settings.batch_size / rows.shape[1] if self._settings.imitate == "actions" else 1
        rows["imitation"] = weight * scale * strength
        # A digest's states lead nowhere, so they have no TD error.
        rows["weight"] = 0 if self._curriculum.manifest.digest else weight

    def judge(self, games: list[FinishedGame]) -> list[FinishedGame]:
        self.sampler.level.scores.extend(game.score for game in games if not game.advised)
        return games

    def state(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        return {}, {"sampler": self.sampler.state_dict()}

    def restore(self, arrays: Mapping[str, np.ndarray], plain: Mapping[str, Any]) -> None:
        self.sampler.load_state_dict(plain["sampler"])

    def start_from(self, cost: Cost, scores: list[float]) -> None:
        self.sampler.level.scores.extend(scores)


def margin_term(settings: Settings) -> Term:
    def term(q: Tensor, batch: Columns, unit: Tensor) -> Tensor:
        return batch["imitation"] * settings.margin_weight * losses.margin_loss(q, batch["action"], settings.margin)

    return term


def label_term(settings: Settings, label_temperature: float | None) -> Term:
    """The labels become a policy at `label_temperature`; if that is None, at the student's own."""

    def term(q: Tensor, batch: Columns, unit: Tensor) -> Tensor:
        labels = batch["teacher_q"]
        teacher_logits = labels / (label_temperature or unit * settings.temperature)
        loss = settings.kl_weight * losses.kl_loss(q / settings.temperature, teacher_logits)
        if settings.label_weight:
            loss = loss + settings.label_weight * losses.label_loss(q, labels / unit)
        return batch["imitation"] * loss

    return term
