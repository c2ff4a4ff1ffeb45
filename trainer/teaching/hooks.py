"""The moments at which teaching can step into the loop. By default it does nothing at any of them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...datasets.history import Cost
from ...datasets.scoreboard import FinishedGame

Log = Callable[[str, dict[str, Any]], None]


@dataclass
class Choice:
    """One round's actions, before they are played."""

    obs: np.ndarray
    q: np.ndarray
    actions: np.ndarray
    explored: np.ndarray
    teacher_q: np.ndarray | None = None  # if a live teacher was consulted


class Teaching:
    @property
    def preparing(self) -> bool:
        """Whether it has work to do before the first step."""
        return False

    def prepare(self) -> None:
        """A second's worth of that work, or less."""

    def begin_round(self, before: int, after: int, log: Log) -> None:
        """The round takes the step from `before` to `after`."""

    def steer(self, choice: Choice) -> None:
        """May change the choice."""

    def labels(self, obs: np.ndarray) -> np.ndarray | None:
        """For steps that are put back into the replay after a stop."""
        return None

    def share(self, step: int) -> int:
        """How many of a minibatch's first rows are its own, in place of the replay's."""
        return 0

    def extra_rows(self) -> int:
        """How many rows it adds after a minibatch."""
        return 0

    def fill(self, rows: np.ndarray, step: int) -> None:
        """Its part of the minibatches, [updates, rows], whose replay rows are already filled."""

    def judge(self, games: list[FinishedGame]) -> list[FinishedGame]:
        """Sees the games that have just ended, and may mark them as advised."""
        return games

    def costs(self) -> dict[str, int]:
        """Its fields of `Cost`."""
        return {}

    def state(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """Arrays, and plain data."""
        return {}, {}

    def restore(self, arrays: Mapping[str, np.ndarray], plain: Mapping[str, Any]) -> None:
        """Go on from `state()`."""

    def start_from(self, cost: Cost, scores: list[float]) -> None:
        """Go on after a finished run, of which only its costs and its games' scores are left."""
