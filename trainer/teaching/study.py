"""Offline study: updates on the curriculum alone, before the first step."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ...datasets.clock import due, value_at
from ...datasets.history import Cost
from ..learner import CALIBRATION_ROWS, Learner
from ..settings import Settings
from .hooks import Teaching
from .lessons import Lessons

# Few enough to stop between calls within a second or so.
UPDATES_AT_ONCE = 20
# The games that set the level which a student is first matched by, and their ε.
PLACEMENT = 8, 0.001


class OfflineStudy(Teaching):
    def __init__(
        self, lessons: Lessons, learner: Learner, settings: Settings, play: Callable[[int, float], list[float]]
    ) -> None:
        self._lessons = lessons
        self._learner = learner
        self._settings = settings
        self._play = play
        self._is_placed = not (settings.steps and (settings.stage == "matched" or settings.fade))

    @property
    def preparing(self) -> bool:
        return self._learner.updates < self._settings.offline_updates or not self._is_placed

    def prepare(self) -> None:
        if self._learner.updates < self._settings.offline_updates:
            self._study()
        else:
            self._lessons.sampler.level.scores.extend(self._play(*PLACEMENT))
            self._is_placed = True

    def _study(self) -> None:
        settings = self._settings
        learner = self._learner
        before = learner.updates
        if before == 0:
            self._lessons.sampler.match(settings.offline_stage)
            learner.calibrate(self._rows(1, CALIBRATION_ROWS))
        turns_left = self._turns_by(settings.offline_updates) - self._turns_by(before)
        count = min(UPDATES_AT_ONCE, max(1, (settings.offline_updates - before) // (turns_left + 1)))
        last_rate = min(settings.offline_learning_rate, value_at(settings.learning_rate, 0) * settings.final_rate)
        rate = value_at(((0, settings.offline_learning_rate), (settings.offline_updates, last_rate)), before)
        learner.update(self._rows(count, settings.batch_size), rate, settings.offline_td or settings.imitate == "none")
        is_done = learner.updates == settings.offline_updates
        if is_done or due(before * settings.update_every, learner.updates * settings.update_every, settings.sync_every):
            learner.sync()
        for _ in range(0 if is_done else self._turns_by(learner.updates) - self._turns_by(before)):
            self._lessons.sampler.match(settings.offline_stage)

    def _turns_by(self, updates: int) -> int:
        """How often a held window has given way to another: at every match, and often enough to see them all."""
        settings = self._settings
        left_out = self._lessons.sampler.windows_left_out if settings.offline_stage == "all" else 0
        if not left_out:
            return 0
        at_matches = updates * settings.update_every // settings.match_every
        return max(at_matches, min(left_out, updates * (left_out + 1) // max(1, settings.offline_updates - 1)))

    def _rows(self, count: int, size: int) -> np.ndarray:
        rows = np.zeros((count, size), self._learner.rows)
        self._lessons.draw(rows, step=0, strength=1.0)
        return rows

    def restore(self, arrays: Mapping[str, np.ndarray], plain: Mapping[str, Any]) -> None:
        self._is_placed = self._is_placed or bool(plain["step"] or plain["sampler"]["scores"])

    def start_from(self, cost: Cost, scores: list[float]) -> None:
        self._is_placed = self._is_placed or bool(scores)
