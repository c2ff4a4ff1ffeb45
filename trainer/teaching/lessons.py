"""A student's side of a curriculum: the teacher's rows of each minibatch, and the live teacher if it uses one."""

import numpy as np

from ...datasets.clock import value_at
from ...datasets.curriculum import Curriculum
from ...datasets.errors import TutelageError
from ...datasets.sampler import Sampler, slot_shape
from ...datasets.task import Game
from ..batches import FramePool
from ..devices.device import Device
from ..networks import load_network
from ..policy import Policy
from ..settings import Settings


def teacher_weight(level: float | None, first_level: float | None, teacher_level: float | None) -> float:
    """1 − the teacher-normalised level, within 0 and 1. Levels may be negative, so it is no plain ratio."""
    if level is None or first_level is None or teacher_level is None:
        return 1.0
    if teacher_level <= first_level:
        return float(level < teacher_level)
    return float(np.clip((teacher_level - level) / (teacher_level - first_level), 0, 1))


def lesson_frames(curriculum: Curriculum | None, settings: Settings) -> int:
    """The frames that the held windows take in the pool."""
    return int(np.prod(slot_shape(curriculum, settings))) if curriculum and settings.uses_windows else 0


def check_fit(curriculum: Curriculum, game: Game, settings: Settings) -> None:
    """Refuse a curriculum that lacks what the method needs."""
    game.require_same(curriculum.game, curriculum.name)
    lacks = None
    if settings.uses_live_teacher and not (curriculum.manifest.weights and curriculum.manifest.architecture):
        lacks = "the teacher's weights"
    if settings.imitate == "labels" and settings.uses_windows and not curriculum.has_labels:
        lacks = "labels"
    if lacks:
        raise TutelageError(f"{settings.method} needs {lacks}, which {curriculum.name} lacks; try --method zpd")


class Lessons:
    def __init__(self, curriculum: Curriculum, settings: Settings, pool: FramePool, device: Device, seed: int) -> None:
        self._settings, manifest = settings, curriculum.manifest
        self.sampler = Sampler(curriculum, seed, settings, pool)
        self._strongest = manifest.teachers[manifest.strongest]
        self._stack = np.arange(curriculum.game.stack)
        self.live: Policy | None = None
        if settings.uses_live_teacher and manifest.architecture:
            network = load_network(curriculum.game, manifest.architecture, curriculum.final_weights())
            self.live = Policy(device.working_copy(network), device)

    @property
    def strength(self) -> float:
        """What imitation is scaled by now."""
        if not self._settings.fade:
            return 1.0
        return teacher_weight(self.sampler.level.value, self._strongest.first_level, self._strongest.strength)

    def share(self, step: int) -> int:
        """|B| δ(t): how many rows of a minibatch are the teacher's."""
        settings = self._settings
        return 0 if settings.stage == "none" else round(settings.batch_size * value_at(settings.share, step))

    def fill(self, rows: np.ndarray, step: int, strength: float) -> None:
        """Fill `rows`, [updates, share], from the held windows."""
        index, weight = (drawn.reshape(rows.shape) for drawn in self.sampler.draw(rows.size, step))
        held = self.sampler.rows
        rows["obs"] = held["frame"][index][..., None] + self._stack
        rows["bootstrap"] = held["bootstrap"][index][..., None] + self._stack
        for name in held.keys() & {"action", "n_step_return", "discount", "teacher_q"}:
            rows[name] = held[name][index]
        # The thesis averages its margin loss over the teacher's rows alone. Labels count by their share of the
        # minibatch, and so fade with δ.
        scale = self._settings.batch_size / rows.shape[1] if self._settings.imitate == "actions" else 1
        rows["weight"], rows["imitation"] = weight, weight * scale * strength
