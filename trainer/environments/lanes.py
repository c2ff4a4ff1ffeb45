"""Games played in parallel. Actions are sent first and results received later, so updates can run in between."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import ale_py
import gymnasium as gym
import numpy as np

from ...datasets.errors import TutelageError
from ...datasets.steps import STEP, Round, ended, newest_frame
from ...datasets.task import Game
from .names import make_env


class Outcome(NamedTuple):
    obs: np.ndarray  # to act on next: a new game's first where one ended
    next_frame: np.ndarray  # what the action led to, in its own game
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    life_lost: np.ndarray


class Emulator(Protocol):
    def reset(self, seeds: np.ndarray) -> np.ndarray: ...
    def send(self, actions: np.ndarray) -> None: ...
    def receive(self) -> Outcome: ...


def _ale(game: Game, lanes: int, threads: int, **view: Any) -> ale_py.AtariVectorEnv:
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    skip = int(game.preprocessing["frame_skip"])
    # ALE's own life handling restarts the whole game, and its clipping loses the score.
    return ale_py.AtariVectorEnv(
        game.id,
        lanes,
        num_threads=min(threads, lanes),
        autoreset_mode="SameStep",
        reward_clipping=False,
        episodic_life=False,
        life_loss_info=False,
        repeat_action_probability=game.preprocessing["sticky"],
        frameskip=skip,
        noop_max=int(game.preprocessing["noop_max"]),
        max_num_frames_per_episode=int(game.preprocessing["time_limit"]) * skip,
        **view,
    )


def lane_seeds(rng: np.random.Generator, count: int) -> np.ndarray:
    """One seed a lane: from a single seed ALE counts upwards, so neighbouring runs would share games."""
    return rng.integers(2**31 - 1, size=count)


class Atari:
    """ALE's vector environment, which steps on its own threads after `send`."""

    def __init__(self, game: Game, lanes: int, threads: int) -> None:
        self._env = _ale(game, lanes, threads)

    def reset(self, seeds: np.ndarray) -> np.ndarray:
        obs, info = self._env.reset(seed=seeds)
        self._lives = info["lives"]
        return obs

    def send(self, actions: np.ndarray) -> None:
        self._env.send(actions)

    def receive(self) -> Outcome:
        obs, reward, terminated, truncated, info = self._env.recv()
        over = terminated | truncated
        next_frame = obs[:, -1].copy()
        if over.any():
            next_frame[over] = info["final_obs"][over, -1]
        # On a game's last step, `lives` is already the next game's.
        life_lost = (info["lives"] < self._lives) & ~over
        self._lives = info["lives"]
        return Outcome(obs, next_frame, reward, terminated, truncated & ~terminated, life_lost)


class Gymnasium:
    """Plain environments, stepped in turn. Gymnasium's vector wrapper would take longer than MinAtar itself."""

    def __init__(self, game: Game, lanes: int) -> None:
        self._game = game
        self._envs = [make_env(game) for _ in range(lanes)]
        self._first_action = int(getattr(self._envs[0].action_space, "start", 0))

    def reset(self, seeds: np.ndarray) -> np.ndarray:
        first = [env.reset(seed=int(seed))[0] for env, seed in zip(self._envs, seeds, strict=True)]
        return np.array(first, self._game.dtype)

    def send(self, actions: np.ndarray) -> None:
        self._actions = (actions + self._first_action).tolist()

    def receive(self) -> Outcome:
        results = (env.step(action)[:4] for env, action in zip(self._envs, self._actions, strict=True))
        after, reward, game_over, out_of_time = zip(*results, strict=True)
        obs, terminated = np.array(after, self._game.dtype), np.array(game_over, bool)
        truncated = np.array(out_of_time, bool) & ~terminated
        next_frame = newest_frame(obs, self._game).copy()
        for lane in np.flatnonzero(terminated | truncated):
            obs[lane] = self._envs[lane].reset()[0]
        return Outcome(obs, next_frame, np.array(reward, float), terminated, truncated, np.zeros(len(obs), bool))


class Lanes:
    """An emulator's lanes, as rounds to replay and record."""

    def __init__(self, game: Game, count: int, threads: int = 1) -> None:
        self.count = count
        self._actions = game.actions
        self._emulator: Emulator = Atari(game, count, threads) if game.family == "atari" else Gymnasium(game, count)

    def reset(self, rng: np.random.Generator) -> None:
        self.obs = self._emulator.reset(lane_seeds(rng, self.count))
        self._fresh = np.ones(self.count, bool)

    def send(self, actions: np.ndarray, explored: np.ndarray) -> None:
        # ALE hangs for good on an action that is out of range.
        if actions.min() < 0 or actions.max() >= self._actions:
            raise ValueError(f"actions must lie in 0..{self._actions - 1}")
        self._steps = np.zeros(self.count, STEP)
        self._steps["action"], self._steps["explored"] = actions, explored
        self._emulator.send(actions)

    def receive(self) -> Round:
        outcome, steps = self._emulator.receive(), self._steps
        for name in ("reward", "terminated", "truncated", "life_lost"):
            steps[name] = getattr(outcome, name)
        played = Round(steps, self._fresh, self.obs, outcome.next_frame)
        self.obs, self._fresh = outcome.obs, ended(steps)
        return played


def replay_in_colour(game: Game, seed: int, actions: Sequence[int]) -> Iterator[np.ndarray]:
    """The screen before each action of the first game of a lane with this seed, as people see it: [H, W, 3]."""
    if game.family == "atari":
        emulator = _ale(game, 1, 1, grayscale=False, img_height=210, img_width=160, stack_num=1)
        obs = emulator.reset(seed=np.array([seed]))[0]
        for action in actions:
            yield obs[0, 0]
            obs = emulator.step(np.array([action]))[0]
        return
    with make_env(game, render_mode="rgb_array") as env:
        env.reset(seed=int(seed))
        for action in actions:
            try:
                yield np.asarray(env.render())
            except (gym.error.Error, NotImplementedError) as error:
                raise TutelageError(f"{game.name} cannot be drawn: {error}") from None
            env.step(action + getattr(env.action_space, "start", 0))
