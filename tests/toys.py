"""Small environments and generated steps whose right answers are known exactly."""

import os

import gymnasium as gym
import numpy as np
import torch

from tutelage.datasets.steps import STEP, Round
from tutelage.datasets.task import Task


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
        self.row = 0
        self.column = int(self.np_random.integers(5))
        self.paddle = 2
        return self.obs(), {}

    def step(self, action):
        self.row = self.row + 1
        self.paddle = min(4, max(0, self.paddle + int(action) - 1))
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


class Dials(gym.Env):
    """Games of one step, which pays 50 for naming the first dial's parity."""

    observation_space = gym.spaces.MultiDiscrete([3, 4])
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.dials = self.np_random.integers([3, 4])
        return self.dials, {}

    def step(self, action):
        return self.dials, 50.0 * (action == self.dials[0] % 2), True, False, {}


class Jackpot(gym.Env):
    """The first action either pays 50 and ends the game, or starts ten payments of 1. All are times `scale`."""

    observation_space = gym.spaces.Discrete(11)
    action_space = gym.spaces.Discrete(2, start=-1)

    def __init__(self, scale=1.0):
        self.scale = scale

    def reset(self, *, seed=None, options=None):
        self.at = 0
        return 0, {}

    def step(self, action):
        jackpot = self.at == 0 and action == -1
        self.at += 1
        return self.at, self.scale * (50 if jackpot else 1), jackpot or self.at == 10, False, {}


class Cue(gym.Env):
    """One step, which pays 1 for action 1 if the observation's lamp is lit. `kind` chooses the space."""

    action_space = gym.spaces.Discrete(2)

    def __init__(self, kind="vector"):
        box = gym.spaces.Box
        choice = gym.spaces.Discrete
        image = box(0, 255, (40, 44, 3), np.uint8)
        self.observation_space, self.show = {
            "vector": (box(-1, 1, (3,)), lambda lit: np.full(3, lit, np.float32)),
            "discrete": (choice(3, start=4), lambda lit: 4 + lit),
            "tuple": (gym.spaces.Tuple([choice(2), box(0, 1, (1,))]), lambda lit: (lit, np.zeros(1, np.float32))),
            "grid": (box(0, 9, (5, 6, 2), np.uint8), lambda lit: np.full((5, 6, 2), 9 * lit, np.uint8)),
            "image": (image, lambda lit: np.full(image.shape, 200 * lit, np.uint8)),
            "dict": (
                gym.spaces.Dict(camera=image, gear=choice(3)),
                lambda lit: {"gear": 1, "camera": np.full(image.shape, 200 * lit, np.uint8)},
            ),
        }[kind]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.lit = int(self.np_random.integers(2))
        return self.show(self.lit), {}

    def step(self, action):
        return self.show(self.lit), float(action == self.lit), True, False, {}


class Scaled(gym.RewardWrapper):
    def __init__(self, env, by=10):
        super().__init__(env)
        self.by = by

    def reward(self, reward):
        return reward * self.by


def follow_the_ball(obs):
    """A perfect player of Catch, as actions."""
    ball = obs[:, :5].any((1, 3)).argmax(1)
    paddle = obs[:, 5, :, 0].argmax(1)
    return np.sign(ball - paddle) + 1


gym.register("Dials-v0", Dials)
gym.register("Jackpot-v0", Jackpot)
gym.register("Cue-v0", Cue)
gym.register("Catch-v0", Catch)
gym.register("Lengths-v0", Lengths)
gym.register("ShortLengths-v0", Lengths, max_episode_steps=4)

SPELL = Task(id="Spell-v0", family="gymnasium", obs_shape=(4, 3), dtype="int32", stack=4, actions=5)


def spelled(rounds, lanes, seed=0):
    """Rounds of games of 1 to 6 steps whose frames spell (lane, game, step), and the truth as [round][lane] dicts."""
    rng = np.random.default_rng(seed)

    def new_game(lane, number):
        return {"obs": [(0, 0, 0)] * 3 + [(lane + 1, number, 0)], "number": number, "length": rng.integers(1, 7)}

    games = [new_game(lane, 1) for lane in range(lanes)]
    played = []
    truth = []
    for _ in range(rounds):
        row = []
        for lane, game in enumerate(games):
            t = game["obs"][-1][2] + 1
            over = t == game["length"]
            timed_out = rng.random() < 0.5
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
        self.first = torch.nn.Linear(int(np.prod(obs_shape)), 7)
        self.second = torch.nn.Linear(7, actions)

    def forward(self, obs):
        return self.second(self.first(obs.flatten(1).float()).tanh())


class OrdinaryNetwork(torch.nn.Module):
    """With all that ordinary modules do: `.view`, dropout, BatchNorm, a buffer and a parameter that is never used."""

    def __init__(self, obs_shape, actions):
        super().__init__()
        self.convolution = torch.nn.Conv2d(obs_shape[2], 8, 3, padding=1)
        self.norm = torch.nn.BatchNorm2d(8)
        self.hidden = torch.nn.Sequential(torch.nn.Linear(8 * 30, 64), torch.nn.ReLU(), torch.nn.Dropout(0.05))
        self.head = torch.nn.Linear(64, actions)
        self.unused = torch.nn.Parameter(torch.ones(3))
        self.register_buffer("gain", torch.tensor(2.0))

    def forward(self, obs):
        x = self.norm(self.convolution(obs.float().view(len(obs), 1, 6, 5) * self.gain)).relu()
        return self.head(self.hidden(x.view(len(x), -1)))
