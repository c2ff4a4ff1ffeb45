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
        self._score = np.zeros(lanes)
        self._length = np.zeros(lanes, int)

    def add(self, steps: np.ndarray, start: int) -> list[FinishedGame]:
        """The games that end in the round whose first step is `start`."""
        self._score += steps["reward"]
        self._length += 1
        games = []
        for lane in ended(steps).nonzero()[0].tolist():
            length = int(self._length[lane])
            score = float(self._score[lane])
            games.append(FinishedGame(start + lane + 1, length, score, lane, bool(steps["truncated"][lane])))
            self._score[lane] = self._length[lane] = 0
        return games

    def keep(self, lanes: np.ndarray) -> None:
        """Go on with those lanes alone."""
        self._score = self._score[lanes]
        self._length = self._length[lanes]
