"""Games played in parallel. Actions are sent first and results received later, so updates can run in between."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self

import numpy as np

from ...datasets.errors import TutelageError
from ...datasets.scoreboard import FinishedGame, Scoreboard
from ...datasets.steps import STEP, Round, ended
from ...datasets.task import Task
from .emulator import Emulator, LaneError

# From observations to the actions, and which of them were random.
Choose = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def lane_seeds(rng: np.random.Generator, count: int) -> np.ndarray:
    """One seed a lane: from a single seed ALE counts upwards, so neighbouring runs would share games."""
    return rng.integers(2**31 - 1, size=count)


class Lanes:
    """An emulator's lanes, as rounds to replay and record. `step` counts on from where the caller says."""

    def __init__(self, task: Task, emulator: Emulator, count: int) -> None:
        self.count = count
        self._task = task
        self._emulator = emulator

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._emulator.close()

    def play(
        self, rng: np.random.Generator, choose: Choose, meanwhile: Callable[[], None] = lambda: None, step: int = 0
    ) -> Iterator[tuple[Round, list[FinishedGame]]]:
        """Endless rounds of new games, each with the games that it ends. `meanwhile` runs while the emulator steps."""
        self.step = step
        self.active = np.arange(self.count)  # which lanes the rows of a round are
        self._scoreboard = Scoreboard(self.count)
        self._fresh = np.ones(self.count, bool)
        with self._naming_the_step():
            self._obs = self._emulator.reset(lane_seeds(rng, self.count))
            while True:
                steps = np.zeros(len(self.active), STEP)
                actions, steps["explored"] = choose(self._obs)
                # ALE hangs for good on an action that is out of range.
                if actions.min() < 0 or actions.max() >= self._task.actions:
                    raise ValueError(f"actions must lie in 0..{self._task.actions - 1}")
                steps["action"] = actions
                self._emulator.send(actions)
                meanwhile()
                yield self._receive(steps)

    def _receive(self, steps: np.ndarray) -> tuple[Round, list[FinishedGame]]:
        stepped = self._emulator.receive()
        steps["reward"] = stepped.reward
        steps["terminated"] = stepped.terminated
        steps["truncated"] = stepped.truncated
        steps["life_lost"] = stepped.life_lost
        played = Round(steps, self._fresh, self._obs, stepped.next_frame)
        games = self._scoreboard.add(steps, self.step)
        self._obs = stepped.obs
        self._fresh = ended(steps)
        self.step += len(steps)
        return played, games

    def keep(self, wanted: np.ndarray) -> None:
        """Between rounds, stop stepping those of the active lanes that are not wanted. Some may have to go on."""
        kept = self._emulator.keep(wanted)
        self.active = self.active[kept]
        self._obs = self._obs[kept]
        self._fresh = self._fresh[kept]
        self._scoreboard.keep(kept)

    @contextmanager
    def _naming_the_step(self) -> Iterator[None]:
        try:
            yield
        except LaneError as error:
            place = f"in lane {self.active[error.lane]} at step {self.step + error.lane:,}"
            raise TutelageError(f"{self._task.name}, {place}: {error.problem}") from error.__cause__
