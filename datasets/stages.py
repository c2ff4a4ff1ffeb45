"""Matching, ahead of time. A match is a step function of the student's level, so a table of stages loses nothing."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .clock import Level

MAX_SCORERS = 4

Levels = Sequence[float | None]


class Pick(NamedTuple):
    """One snapshot of one teacher, or the window around it."""

    teacher: int
    snapshot: int


def snapshot_levels(steps: Sequence[int], end_steps: np.ndarray, scores: np.ndarray, games: int) -> list[float | None]:
    """The level at each snapshot; None before the first game ends."""
    counts = end_steps.searchsorted(steps, side="right").tolist()
    return [Level(games, scores[max(0, count - games) : count].tolist()).value for count in counts]


def match_changes(teachers: Sequence[Levels]) -> list[tuple[float | None, dict[int, int]]]:
    """For each stage, the level at which it starts, and the snapshot of each teacher whose match changes there.

    Halfway between two levels the higher one is matched. Of snapshots with equal levels, the earliest is.
    """
    lowest = {}
    changes: dict[float, dict[int, int]] = defaultdict(dict)
    for teacher, levels in enumerate(teachers):
        earliest = {level: index for index, level in reversed(list(enumerate(levels))) if level is not None}
        rungs = sorted(earliest)
        lowest[teacher] = earliest[rungs[0]]
        for below, above in pairwise(rungs):
            changes[(below + above) / 2][teacher] = earliest[above]
    return [(None, lowest), *sorted(changes.items())]


def scorers(owner: int, matches: Sequence[int], abstains: Sequence[bool]) -> list[Pick]:
    """Who scores the window of teacher `owner`: the matched snapshots of the next four teachers, or else its own."""
    others = [(owner + k) % len(matches) for k in range(1, min(len(matches), MAX_SCORERS + 1))]
    willing = [teacher for teacher in others if not abstains[teacher]] or ([] if abstains[owner] else [owner])
    return [Pick(teacher, matches[teacher]) for teacher in sorted(willing)]


def window_span(step: int, size: int, total: int, lanes: int) -> tuple[int, int]:
    """About `size` steps around a snapshot's `step`, in whole rounds, moved to fit inside a history of `total`."""
    rounds = min(max(1, -(-size // lanes)), total // lanes)
    first = min(max(0, step // lanes - rounds // 2), total // lanes - rounds)
    return first * lanes, (first + rounds) * lanes
