"""What the report shows of one stage: its scores, a map of its states, and its most extreme steps."""

import io
from itertools import combinations
from typing import NamedTuple

import numpy as np
import torch
from matplotlib import colormaps
from PIL import Image
from scipy.stats import spearmanr
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE
from threadpoolctl import threadpool_limits

from ...datasets.curriculum import Curriculum
from ...datasets.steps import Strip, gather_obs
from ...datasets.task import Task
from ...trainer.networks import QNetwork

MAPPED_STATES = 600
EXTREMES = 4
SHOWN_TEACHERS = 5


class Clip(NamedTuple):
    gif: bytes | None  # None for observations that are no pictures
    action: int
    reward: float
    score: float


class Extremes(NamedTuple):
    scorers: int | None  # how many teachers stand behind each of these scores; None if that is not stored
    highest: list[Clip]
    lowest: list[Clip]


class StageView(NamedTuple):
    scores: np.ndarray
    mapped: tuple[np.ndarray, np.ndarray] | None  # points [N, 2] and their scores
    extremes: list[Extremes]  # by one teacher, then by all


def stage_levels(curriculum: Curriculum, stage: int) -> tuple[float | None, float | None]:
    """The student's levels that lead to it: from the first, to below the second. None is open."""
    stages = curriculum.manifest.stages
    return stages[stage].low, stages[stage + 1].low if stage + 1 < len(stages) else None


def correlations(curriculum: Curriculum, stage: int) -> list[float]:
    """Spearman's ρ between each two scorers of one window."""
    found = []
    for entries in curriculum.stage(stage).scores[:SHOWN_TEACHERS]:
        varied = [scores for scores in map(curriculum.scores, entries) if np.ptp(scores) > 0]
        found += [float(spearmanr(a, b).statistic) for a, b in combinations(varied, 2)]
    return found


def view_stage(curriculum: Curriculum, index: int, network: QNetwork | None) -> StageView:
    """The stage must have scores."""
    stage = curriculum.stage(index)
    teachers = [teacher for teacher, scored in enumerate(stage.scores) if scored][:SHOWN_TEACHERS]
    parts = [part for teacher in teachers if (part := curriculum.stage_scores(index, teacher)) is not None]
    strips = [curriculum.strip(stage.windows[teacher]) for teacher in teachers]
    scores = np.concatenate(parts)
    steps = [(strip, row) for strip, part in zip(strips, parts, strict=True) for row in range(len(part))]

    # Of one window, so that every step shown has the same scorers.
    most = max(range(len(teachers)), key=lambda at: len(stage.scores[teachers[at]]))
    entries = stage.scores[teachers[most]]
    of_window = [(strips[most], row) for row in range(len(parts[most]))]
    is_simulated = curriculum.manifest.scores[entries[0]].teacher is None
    extremes = [_extremes(of_window, parts[most], None if is_simulated else len(entries))]
    if len(entries) > 1:
        extremes.insert(0, _extremes(of_window, curriculum.scores(entries[0]), 1))
    sample = np.random.default_rng(index).permutation(len(steps))[:MAPPED_STATES]
    if network is None or len(sample) < 10:
        return StageView(scores, None, extremes)
    chosen = (steps[i] for i in sample)
    obs = np.concatenate([gather_obs(s.frames, s.steps["frame"].flat[[row]], curriculum.task) for s, row in chosen])
    with torch.no_grad():
        activations = network.activations(network.prepare(torch.from_numpy(obs))).numpy()
    if not np.ptp(activations, axis=0).any():
        return StageView(scores, None, extremes)
    # t-SNE's threads wait for each other by spinning, which beside a training job takes minutes in place of a second.
    with threadpool_limits(1):
        reduced = PCA(min(50, *activations.shape), random_state=0).fit_transform(activations)
        points = TSNE(perplexity=min(30, len(sample) / 4), max_iter=500, random_state=0).fit_transform(reduced)
    return StageView(scores, (points, scores[sample]), extremes)


def _extremes(steps: list[tuple[Strip, int]], scores: np.ndarray, scorers: int | None) -> Extremes:
    """Thesis Fig. 12."""

    def clip(index: int) -> Clip:
        strip, row = steps[index]
        step = strip.steps.reshape(-1)[row]
        frames = strip.frames[step["frame"] : step["frame"] + strip.task.stack + 1]
        action = int(step["action"]) + strip.task.first_action
        return Clip(_animation(frames, strip.task), action, float(step["reward"]), float(scores[index]))

    order = scores.argsort()
    return Extremes(scorers, [clip(i) for i in order[::-1][:EXTREMES]], [clip(i) for i in order[:EXTREMES]])


def _animation(frames: np.ndarray, task: Task) -> bytes | None:
    if frames.ndim == 4 and task.dtype == "bool":
        # A grid with one channel for each kind of object.
        palette = np.vstack([[0, 0, 0], 255 * colormaps["tab10"](np.arange(frames.shape[3]) % 10)[:, :3]])
        frames = palette[(frames * np.arange(1, frames.shape[3] + 1)).max(3)].astype(np.uint8)
    if frames.dtype != np.uint8 or frames.ndim < 3 or frames.shape[3:] not in ((), (3,)):
        return None
    images = [Image.fromarray(frame) for frame in frames]
    buffer = io.BytesIO()
    pauses = [200] * (len(images) - 1) + [700]
    images[0].save(buffer, "GIF", save_all=True, append_images=images[1:], duration=pauses, loop=0)
    return buffer.getvalue()
