"""From a curriculum and a student's settings to the teaching that the loop calls."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ...datasets.curriculum import Curriculum
from ...datasets.errors import TutelageError
from ..batches import FramePool
from ..blueprint import Blueprint
from ..devices.device import Device
from ..learner import Learner
from ..policy import Policy
from ..settings import Settings
from .advice import Adviser, LiveLabels, advice_frames
from .hooks import Teaching
from .lessons import Lessons, label_term, lesson_frames, margin_term
from .study import OfflineStudy

# A one-hot row at this temperature leaves nothing to the other actions.
ACTION_TEMPERATURE = 0.05


@dataclass(frozen=True)
class Course:
    """A curriculum, and the way to rebuild its teacher if the settings consult one."""

    curriculum: Curriculum
    live_teacher: Blueprint | None = None

    def frames(self, settings: Settings) -> int:
        """What its teaching takes of the pool."""
        return lesson_frames(self.curriculum, settings) + advice_frames(self.curriculum.task, settings)

    def teaching(
        self,
        settings: Settings,
        learner: Learner,
        pool: FramePool,
        device: Device,
        seed: int,
        rng: np.random.Generator,
        play: Callable[[int, float], list[float]],
    ) -> list[Teaching]:
        """Also gives `learner` its terms. `play(games, epsilon)` gives the student's scores in fresh games."""
        curriculum = self.curriculum
        lessons = Lessons(curriculum, settings, pool, seed)
        teaching: list[Teaching] = []
        if self.live_teacher:
            teacher = Policy(device.working(self.live_teacher.load(curriculum.final_weights())), device)
        if settings.live_labels:
            teaching.append(LiveLabels(teacher))
        if settings.advice != "none":
            teaching.append(adviser := Adviser(teacher, curriculum.task, settings, pool, rng))
            learner.terms += [adviser.term] if settings.advice == "value" else []
        # After the adviser, which marks the games that are not the student's own.
        teaching.append(lessons)
        if settings.offline_updates:
            teaching.append(OfflineStudy(lessons, learner, settings, play))
        if settings.imitate == "actions":
            learner.terms.append(margin_term(settings))
        if settings.imitate == "labels":
            learner.terms.append(label_term(settings, label_temperature(curriculum, settings)))
            if has_our_values(curriculum, settings):
                learner.expect_values(float(np.sqrt(np.square(_best_labels(curriculum), dtype=float).mean())))
        return teaching


def label_temperature(curriculum: Curriculum, settings: Settings) -> float | None:
    """At which its labels become a policy; None for the student's own temperature."""
    gives = curriculum.labeller.gives
    if gives != "values":
        return 1.0 if gives == "logits" else ACTION_TEMPERATURE
    labels = _best_labels(curriculum)
    mean_gap = float((labels.max(1) - labels.mean(1)).mean())
    return settings.sharpness * mean_gap if settings.sharpness and mean_gap > 0 else None


def _best_labels(curriculum: Curriculum) -> np.ndarray:
    labels = curriculum.labels(curriculum.best_window)
    assert labels is not None
    return labels


def has_our_values(curriculum: Curriculum, settings: Settings) -> bool:
    """Whether its labels are the very values that a student with these settings learns."""
    theirs = curriculum.labeller.returns
    return theirs is not None and (theirs.gamma, theirs.clip_rewards) == (settings.gamma, settings.clip_rewards)


def check_fit(curriculum: Curriculum, settings: Settings) -> None:
    """Refuse a curriculum that lacks what the settings need."""
    manifest = curriculum.manifest
    learns_from_steps = settings.offline_td or (settings.uses_windows and settings.imitate != "labels")
    lacks = None
    if manifest.digest and learns_from_steps:
        lacks = "transitions, which a digest such as"
    elif settings.uses_live_teacher and not (manifest.weights and manifest.architecture):
        lacks = "the teacher's weights, which"
    elif settings.imitate == "labels" and not curriculum.has_labels:
        lacks = "labels, which"
    elif settings.advice == "value" and curriculum.labeller.gives != "values":
        lacks = "a teacher that gives values, which"
    if lacks:
        raise TutelageError(f"{settings.method} needs {lacks} {curriculum.name} lacks; try --method tutor")
