"""Fresh games played by a network alone. Nothing here can reach a teacher or a curriculum."""

import itertools
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import numpy as np

from ..datasets.steps import Round
from .devices.device import Device
from .environments.maker import Maker
from .policy import Explorer, Policy
from .user_code import global_generators

MAX_LANES = 16


class Played(NamedTuple):
    scores: list[float]  # raw, lane by lane
    steps: int

    @property
    def mean(self) -> float:
        return float(np.mean(self.scores))


def following_the_seed(uses_user_code: bool, rng: np.random.Generator) -> AbstractContextManager:
    """Only the user's code draws from global generators, and it never shares its process with another run."""
    seed = int(rng.integers(2**63))
    return global_generators(seed) if uses_user_code else nullcontext()


def random_rounds(maker: Maker, count: int) -> list[Round]:
    """Of one lane, and the same every time."""
    rng = np.random.default_rng(0)
    with global_generators(0), maker.lanes(1) as lanes:
        endless = lanes.play(rng, lambda obs: (rng.integers(maker.task.actions, size=1), np.ones(1, bool)))
        return [played for played, _ in itertools.islice(endless, count)]


def play_games(
    maker: Maker,
    policy: Policy,
    device: Device,
    games: int,
    epsilon: float,
    rng: np.random.Generator,
    most_lanes: int = MAX_LANES,
    watch: Callable[[Round, int], None] = lambda played, finished: None,
) -> Played:
    """`games` whole games. `watch` sees each round, and how many games have ended.

    Every lane has a fixed quota, since taking the first games to end would favour short ones, and then stops.
    """
    turns = -(-games // min(most_lanes, MAX_LANES))
    left = np.array([len(part) for part in np.array_split(np.arange(games), -(-games // turns))])
    scores: list[list[float]] = [[] for _ in left]
    steps = 0
    games_rng, choices_rng, globals_rng = rng.spawn(3)
    explorer = Explorer(len(left), choices_rng)
    with (
        following_the_seed(not maker.steps_without_python, globals_rng),
        maker.lanes(len(left), device.threads, device.playing_bank) as lanes,
    ):
        for played, finished in lanes.play(games_rng, lambda obs: explorer(policy(obs), epsilon, lanes.active)):
            for game in finished:
                if left[lane := lanes.active[game.lane]]:
                    scores[lane].append(game.score)
                    steps += game.length
                    left[lane] -= 1
            watch(played, games - int(left.sum()))
            if not left.any():
                break
            if finished:
                lanes.keep(left[lanes.active] > 0)
    return Played([score for lane in scores for score in lane], steps)
