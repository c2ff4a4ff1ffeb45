"""Fresh games played by a network alone. Nothing here can reach a teacher or a curriculum."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np
from torch import nn

from ..datasets.clock import Schedule, value_at
from ..datasets.scoreboard import FinishedGame, Scoreboard
from ..datasets.steps import Round
from ..datasets.task import Game
from .devices.device import Device
from .environments.lanes import Lanes
from .policy import Policy, epsilon_greedy

MAX_LANES = 16


def play(
    game: Game, network: nn.Module, device: Device, count: int, epsilon: Schedule, rng: np.random.Generator
) -> Iterator[tuple[Round, list[FinishedGame]]]:
    """Endless ε-greedy rounds in `count` lanes, each with the games that it ends."""
    lanes, policy, scoreboard = Lanes(game, count, device.threads), Policy(network, device), Scoreboard(count)
    lanes.reset(rng)
    for step in itertools.count(0, count):
        lanes.send(*epsilon_greedy(policy(lanes.obs), value_at(epsilon, step), rng))
        played = lanes.receive()
        yield played, scoreboard.add(played.steps, step)


def play_games(
    game: Game,
    network: nn.Module,
    device: Device,
    games: int,
    epsilon: float,
    rng: np.random.Generator,
    watch: Callable[[Round], None] = lambda played: None,
) -> list[float]:
    """The raw scores of `games` whole games, lane by lane. `watch` sees each round.

    Every lane has a fixed quota: taking the first games to end would favour short ones.
    """
    turns = -(-games // MAX_LANES)
    quotas = [len(part) for part in np.array_split(np.arange(games), -(-games // turns))]
    scores: list[list[float]] = [[] for _ in quotas]
    rounds = play(game, network, device, len(quotas), ((0, epsilon),), rng)
    while sum(map(len, scores)) < games:
        played, finished = next(rounds)
        watch(played)
        for one in finished:
            if len(scores[one.lane]) < quotas[one.lane]:
                scores[one.lane].append(one.score)
    return [score for lane in scores for score in lane]
