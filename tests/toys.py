"""Small environments and generated steps whose right answers are known exactly."""

import os

import gymnasium as gym
import numpy as np
import torch

from tutelage.datasets.steps import STEP, Round
from tutelage.datasets.task import Game


class Catch(gym.Env):
    """Move a paddle under a falling ball. Random play scores about -0.6, and perfect play 1."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}
    observation_space = gym.spaces.Box(0, 1, (6, 5, 1), bool)
    action_space = gym.spaces.Discrete(3)

    def __init__(self, render_mode=None):
        self.render_mode = render_mode
        # One byte a step, by which a test knows how far a killed process had come.
        self.log = os.environ.get("TOY_STEP_LOG") and os.open(
            os.environ["TOY_STEP_LOG"], os.O_CREAT | os.O_APPEND | os.O_WRONLY
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row, self.column, self.paddle = 0, int(self.np_random.integers(5)), 2
        return self.obs(), {}

    def step(self, action):
        self.row, self.paddle = self.row + 1, min(4, max(0, self.paddle + int(action) - 1))
        if self.log:
            os.write(self.log, b".")
        landed = self.row == 5
        return self.obs(), landed * (1.0 if self.paddle == self.column else -1.0), landed, False, {}

    def obs(self):
        grid = np.zeros((6, 5, 1), bool)
        grid[self.row, self.column] = grid[5, self.paddle] = True
        return grid

    def render(self):
        return np.repeat(self.obs(), 3, axis=2).astype(np.uint8) * 255


class Lengths(gym.Env):
    """Each lane's games all last 1 or all last 9 steps, and score their length. The observation counts the steps."""

    observation_space = gym.spaces.Box(0, 9, (1,), np.float32)
    action_space = gym.spaces.Discrete(2, start=5)

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.length = 9 if seed % 2 else 1
        self.t = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.t += 1
        return np.full(1, self.t, np.float32), 1.0, self.t == self.length, False, {}


gym.register("Catch-v0", Catch)
gym.register("Lengths-v0", Lengths)
gym.register("ShortLengths-v0", Lengths, max_episode_steps=4)

SPELL = Game(id="Spell-v0", family="gymnasium", obs_shape=(4, 3), dtype="int32", stack=4, actions=5)


def spelled(rounds, lanes, seed=0):
    """Rounds of games of 1 to 6 steps whose frames spell (lane, game, step), and the truth as [round][lane] dicts."""
    rng = np.random.default_rng(seed)

    def new_game(lane, number):
        return {"obs": [(0, 0, 0)] * 3 + [(lane + 1, number, 0)], "number": number, "length": rng.integers(1, 7)}

    games = [new_game(lane, 1) for lane in range(lanes)]
    played, truth = [], []
    for _ in range(rounds):
        row = []
        for lane, game in enumerate(games):
            t = game["obs"][-1][2] + 1
            over, timed_out = t == game["length"], rng.random() < 0.5
            next_obs = [*game["obs"][1:], (lane + 1, game["number"], t)]
            row.append(
                {
                    "obs": np.array(game["obs"], np.int32),
                    "next_obs": np.array(next_obs, np.int32),
                    "action": rng.integers(5),
                    "reward": rng.choice([0, 0.5, -1, 7]),
                    "terminated": over and not timed_out,
                    "truncated": over and timed_out,
                    "life_lost": not over and rng.random() < 0.15,
                }
            )
            games[lane] = new_game(lane, game["number"] + 1) if over else {**game, "obs": next_obs}
        steps = np.zeros(lanes, STEP)
        for name in ("action", "reward", "terminated", "truncated", "life_lost"):
            steps[name] = [step[name] for step in row]
        obs = np.stack([step["obs"] for step in row])
        played.append(Round(steps, obs[:, -1, 2] == 0, obs, np.stack([step["next_obs"][-1] for step in row])))
        truth.append(row)
    return played, truth


def plain_return(truth, t, lane, n_step, gamma):
    """The return, discount and bootstrap observation of one step, by the definition."""
    total = 0.0
    for k, row in enumerate(truth[t : t + n_step]):
        step = row[lane]
        total += gamma**k * max(-1, min(1, step["reward"]))
        if step["terminated"] or step["life_lost"]:
            return total, 0.0, step["next_obs"]
        if step["truncated"]:
            break
    return total, gamma ** (k + 1), step["next_obs"]


class OwnNetwork(torch.nn.Module):
    """An architecture that Tutelage does not know."""

    def __init__(self, obs_shape, actions):
        super().__init__()
        self.first, self.second = torch.nn.Linear(int(np.prod(obs_shape)), 7), torch.nn.Linear(7, actions)

    def forward(self, obs):
        return self.second(self.first(obs.flatten(1).float()).tanh())
