"""Whole games, counted from the steps of parallel lanes."""

from typing import NamedTuple

import numpy as np

from .steps import ended


class FinishedGame(NamedTuple):
    end_step: int
    length: int
    score: float  # raw, over all lives
    lane: int
    truncated: bool
    advised: bool = False


class Scoreboard:
    def __init__(self, lanes: int) -> None:
        self._score, self._length = np.zeros(lanes), np.zeros(lanes, int)

    def add(self, steps: np.ndarray, start: int) -> list[FinishedGame]:
        """The games that end in the round whose first step is `start`."""
        self._score += steps["reward"]
        self._length += 1
        games = []
        for lane in np.flatnonzero(ended(steps)).tolist():
            length, score = int(self._length[lane]), float(self._score[lane])
            games.append(FinishedGame(start + lane + 1, length, score, lane, bool(steps["truncated"][lane])))
            self._score[lane] = self._length[lane] = 0
        return games
