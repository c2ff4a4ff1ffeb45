"""Which states a digest keeps. Each is chosen by its worth, times its distance from those that are kept already."""

import hashlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from ...datasets.curriculum import Curriculum
from ...datasets.errors import TutelageError
from ...datasets.sampling import averaged
from ...datasets.steps import gather_obs
from ...datasets.task import Task
from ...trainer import losses
from ...trainer.batches import FramePool
from ...trainer.blueprint import Blueprint
from ...trainer.devices.device import Device
from ...trainer.learner import CALIBRATION_ROWS, Learner
from ...trainer.settings import Settings
from ...trainer.teaching.course import label_temperature
from ...trainer.teaching.lessons import label_term

CHOICES = ("gap", "loss", "progress", "coverage", "random")
CANDIDATE_BYTES = 10**9
MOST_CANDIDATES = 100_000
# Distances are taken between random projections of this size.
PROJECTED = 48
# Logits are kept to this step, and none further than this below the best.
LOGIT_STEP = 0.5
LOGIT_DEPTH = 6
# Under `loss`, the states grow by this factor between one look at the trial student and the next.
GROWTH = 1.3
FIRST_STATES = 100
UPDATES_A_LOOK = 400


class Recipe(NamedTuple):
    greed: int  # the power of its worth in a state's chance of being drawn
    sharpness: float  # of the labels, as the setting of that name


# Few images fit, so they must be the decisive ones. Small states fit by the thousand, and teach better if they are
# more varied and their labels softer.
RECIPES = {"image": Recipe(4, 0.3), "grid": Recipe(1, 1.0), "vector": Recipe(1, 1.0)}


class Candidates(NamedTuple):
    obs: np.ndarray
    logits: np.ndarray  # as the digest stores them
    gap: np.ndarray  # max − min of the labels
    progress: np.ndarray


def draw_candidates(curriculum: Curriculum, settings: Settings, rng: np.random.Generator) -> Candidates:
    """An even sample of all windows, with no state twice."""
    manifest = curriculum.manifest
    task = curriculum.task
    total = sum(window.size for window in manifest.windows)
    share = min(1.0, min(MOST_CANDIDATES, CANDIDATE_BYTES // (task.frame_bytes * task.stack)) / total)
    parts = []
    for index, window in enumerate(manifest.windows):
        rows = np.sort(rng.permutation(window.size)[: max(1, int(share * window.size))])
        strip = curriculum.strip(index)
        labels = curriculum.labels(index)
        assert labels is not None
        scores = averaged([curriculum.scores(i) for i, entry in enumerate(manifest.scores) if entry.window == index])
        progress = np.zeros(len(rows)) if scores is None else scores[rows] / (np.abs(scores).mean() or 1)
        parts.append((gather_obs(strip.frames, strip.steps.reshape(-1)["frame"][rows], task), labels[rows], progress))
    obs, labels, progress = map(np.concatenate, zip(*parts, strict=True))
    del parts
    distinct = sorted({hashlib.blake2b(one.tobytes()).digest(): index for index, one in enumerate(obs)}.values())
    obs, labels, progress = (column[distinct] for column in (obs, labels, progress))
    below_best = (labels - labels.max(1, keepdims=True)) / (label_temperature(curriculum, settings) or 1.0)
    logits = np.round(below_best / LOGIT_STEP).clip(-LOGIT_DEPTH / LOGIT_STEP) * LOGIT_STEP + 0.0
    return Candidates(obs, logits.astype(np.float32), np.ptp(labels, axis=1), progress)


class Selection:
    """An order of the candidates, worked out as far as it is asked for."""

    def __init__(
        self,
        candidates: Candidates,
        choice: str,
        greed: int,
        student: "TrialStudent",
        rng: np.random.Generator,
        poll: Callable[[], None],
    ) -> None:
        if choice == "progress" and not candidates.progress.any():
            raise TutelageError("this curriculum has no progress scores to choose by")
        self._candidates = candidates
        self._choice = choice
        self._greed = greed
        self._student = student
        self._rng = rng
        self._poll = poll
        self._order: list[int] = rng.permutation(len(candidates.obs)).tolist() if choice == "random" else []
        self._points = _projected(candidates.obs, rng)
        self._squares = np.square(self._points).sum(1)
        self._distance = np.full(len(self._points), np.inf, np.float32)
        self._is_free = np.ones(len(self._points), bool)

    def first(self, count: int) -> np.ndarray:
        count = min(count, len(self._points))
        while len(self._order) < count:
            self._grow(max(FIRST_STATES, int(GROWTH * len(self._order))) if self._choice == "loss" else count)
        return np.array(self._order[:count])

    def _worth(self) -> np.ndarray:
        candidates = self._candidates
        if self._choice == "loss" and self._order:
            return self._student.losses_after_study(np.array(self._order), self._rng, self._poll)
        worths = {"coverage": np.ones(len(candidates.gap)), "progress": candidates.progress.clip(0)}
        return worths.get(self._choice, candidates.gap)

    def _grow(self, count: int) -> None:
        """Drawn in proportion, not greedily: the very worst states are mostly freaks."""
        worth = self._worth().astype(float) ** self._greed
        merit = (worth / (worth.mean() or 1) + 1e-3) / self._rng.exponential(size=len(worth))
        while len(self._order) < min(count, len(merit)):
            self._poll()
            chosen = int(np.where(self._is_free, merit * self._distance if self._order else merit, -1).argmax())
            self._order.append(chosen)
            self._is_free[chosen] = False
            squared = self._squares + self._squares[chosen] - 2 * self._points @ self._points[chosen]
            np.minimum(self._distance, np.sqrt(squared.clip(0)), out=self._distance)


def _projected(obs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    flat = obs.reshape(len(obs), -1)
    sample = flat[:: len(flat) // 500 + 1].astype(np.float32)
    mean = sample.mean(0)
    directions = rng.standard_normal((flat.shape[1], PROJECTED), np.float32)
    if obs.dtype.kind == "f":
        directions /= np.where(sample.std(0) > 0, sample.std(0), 1)[:, None]
    return np.concatenate(
        [(chunk - mean).astype(np.float32) @ directions for chunk in np.array_split(flat, len(flat) // 500 + 1)]
    )


class TrialStudent:
    """Goes on learning the states that are kept, and says how wrong it is on every candidate."""

    def __init__(self, task: Task, candidates: Candidates, settings: Settings, device: Device) -> None:
        self._task = task
        self._candidates = candidates
        self._settings = settings
        self._device = device
        self._learner: Learner | None = None

    def losses_after_study(self, kept: np.ndarray, rng: np.random.Generator, poll: Callable[[], None]) -> np.ndarray:
        settings = self._settings
        learner = self._learner or self._start(rng)
        for _ in range(UPDATES_A_LOOK // 20):
            poll()
            learner.update(
                self._rows(learner, rng.choice(kept, (20, settings.batch_size))),
                settings.offline_learning_rate / 2,
                td=False,
            )
        chunk = max(1, self._device.chunk_values // max(4096, self._candidates.obs[0].size))
        found = []
        with torch.no_grad():
            for start in range(0, len(self._candidates.obs), chunk):
                poll()
                obs, logits = (self._device.upload(part[start : start + chunk]) for part in self._candidates[:2])
                outputs = learner.online.outputs(learner.online.prepare(obs))
                found.append(losses.kl_loss(outputs / settings.temperature, logits))
        return torch.cat(found).clamp(min=0).cpu().numpy()

    def _start(self, rng: np.random.Generator) -> Learner:
        task = self._task
        frames = self._candidates.obs.reshape(-1, *task.frame_shape)
        pool = FramePool(task, 0, self._device)
        pool.frames = self._device.upload(frames)
        self._learner = Learner(
            Blueprint(task, self._settings.architecture), self._settings, pool, self._device, seed=0
        )
        self._learner.terms.append(label_term(self._settings, label_temperature=1.0))
        self._learner.calibrate(
            self._rows(self._learner, rng.integers(len(self._candidates.obs), size=(1, CALIBRATION_ROWS)))
        )
        return self._learner

    def _rows(self, learner: Learner, states: np.ndarray) -> np.ndarray:
        rows = np.zeros(states.shape, learner.rows)
        rows["obs"] = states[..., None] * self._task.stack + np.arange(self._task.stack)
        rows["teacher_q"] = self._candidates.logits[states]
        rows["imitation"] = 1
        return rows
