"""Fresh games played by a network alone. Nothing here can reach a teacher or a curriculum."""

from collections.abc import Callable

import numpy as np
from torch import nn

from ..datasets.game import Game
from ..datasets.scoreboard import Scoreboard
from ..datasets.steps import Round
from .device import Device
from .lanes import Lanes
from .policy import Policy, epsilon_greedy

MAX_LANES = 16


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
    lanes = Lanes(game, -(-games // turns), device.threads)
    quotas = [len(part) for part in np.array_split(np.arange(games), lanes.count)]
    policy, scoreboard = Policy(network, device), Scoreboard(lanes.count)
    scores: list[list[float]] = [[] for _ in quotas]
    lanes.reset(rng)
    while sum(map(len, scores)) < games:
        lanes.send(*epsilon_greedy(policy(lanes.obs), epsilon, rng))
        played = lanes.receive()
        watch(played)
        for finished in scoreboard.add(played.steps, 0):
            if len(scores[finished.lane]) < quotas[finished.lane]:
                scores[finished.lane].append(finished.score)
    return [score for lane in scores for score in lane]
