"""What plays the lanes, and the kind that steps ordinary Gymnasium environments."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple, Protocol

import gymnasium as gym
import numpy as np

from ...datasets.errors import TutelageError, one_line
from ...datasets.steps import MAX_REWARD
from ...datasets.task import Task
from .conventions import as_reward
from .spaces import as_array


class Stepped(NamedTuple):
    obs: np.ndarray  # to act on next: a new game's first where one ended
    next_frame: np.ndarray  # what the action led to, in its own game
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    life_lost: np.ndarray


class Emulator(Protocol):
    def reset(self, seeds: np.ndarray) -> np.ndarray: ...
    def send(self, actions: np.ndarray) -> None: ...
    def receive(self) -> Stepped: ...
    def close(self) -> None: ...

    def keep(self, wanted: np.ndarray) -> np.ndarray:
        """Stop stepping the lanes that are not wanted, as far as it can. Returns those that go on."""


class LaneError(TutelageError):
    """One lane's environment failed. `Lanes` knows the step, and says it."""

    def __init__(self, lane: int, problem: str) -> None:
        super().__init__(lane, problem)
        self.lane = lane
        self.problem = problem


class Gymnasium:
    """Plain environments, stepped in turn. Gymnasium's vector wrapper would take longer than MinAtar itself."""

    def __init__(self, task: Task, make: Callable[[], gym.Env], lanes: int) -> None:
        self._task = task
        self._opened: list[gym.Env] = []
        with ExitStack() as opening:
            for _ in range(lanes):
                self._opened.append(opening.enter_context(self._another(make)))
            self._closing = opening.pop_all()
        self._space = self._opened[0].observation_space

    def _another(self, make: Callable[[], gym.Env]) -> gym.Env:
        try:
            return make()
        except TutelageError as error:
            if not self._opened:
                raise
            raise TutelageError(f"{error}; if only {len(self._opened)} can be open, --set lanes to that") from error

    def reset(self, seeds: np.ndarray) -> np.ndarray:
        self._envs = self._opened
        return np.stack([self._first(lane, int(seed)) for lane, seed in enumerate(seeds)])

    def send(self, actions: np.ndarray) -> None:
        self._actions = (actions + self._task.first_action).tolist()

    def receive(self) -> Stepped:
        results: list[tuple] = []
        try:
            for env, action in zip(self._envs, self._actions, strict=True):
                results.append(env.step(action))
            after, rewards, game_over, out_of_time, infos = zip(*results, strict=True)
            terminated = np.fromiter(map(bool, game_over), bool, len(results))
            truncated = np.fromiter(map(bool, out_of_time), bool, len(results)) & ~terminated
        except Exception as error:
            raise LaneError(len(results) % len(self._envs), f"step raised {one_line(error)}") from error
        next_frame = self._observations(after)
        reward = self._rewards(rewards)
        obs = next_frame.copy()
        for lane in (terminated | truncated).nonzero()[0].tolist():
            obs[lane] = self._first(lane, None)
        has_lives = self._task.family == "atari"
        life_lost = np.array([info.get("life_lost", False) for info in infos]) if has_lives else terminated & False
        return Stepped(obs, next_frame, reward, terminated, truncated, life_lost)

    def keep(self, wanted: np.ndarray) -> np.ndarray:
        self._envs = [env for env, is_wanted in zip(self._envs, wanted, strict=True) if is_wanted]
        return wanted

    def close(self) -> None:
        self._closing.close()

    def _first(self, lane: int, seed: int | None) -> np.ndarray:
        try:
            obs = self._envs[lane].reset(seed=seed)[0]
        except Exception as error:
            raise LaneError(lane, f"reset raised {one_line(error)}") from error
        with _naming("first observation", lane):
            return as_array(obs, self._space, self._task)

    def _observations(self, given: Sequence[Any]) -> np.ndarray:
        task = self._task
        obs = None if task.flattened else _stacked(given, (len(given), *task.obs_shape))
        if obs is not None and obs.dtype == task.dtype and (obs.dtype.kind != "f" or np.isfinite(obs).all()):
            return obs
        obs = np.empty((len(given), *task.obs_shape), task.dtype)
        for lane, one in enumerate(given):
            with _naming("observation", lane):
                obs[lane] = as_array(one, self._space, task)
        return obs

    def _rewards(self, given: Sequence[Any]) -> np.ndarray:
        rewards = _stacked(given, (len(given),))
        if rewards is not None and np.abs(rewards).max() <= MAX_REWARD:
            return rewards
        rewards = np.empty(len(given))
        for lane, one in enumerate(given):
            with _naming("reward", lane):
                rewards[lane] = as_reward(one)
        return rewards


def _stacked(values: Sequence[Any], shape: tuple[int, ...]) -> np.ndarray | None:
    """The quick way, for lanes that all keep the contract."""
    try:
        array = np.array(values)
    except (ValueError, TypeError, RuntimeError):
        return None
    return array if array.shape == shape and array.dtype.kind in "biuf" else None


@contextmanager
def _naming(what: str, lane: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise LaneError(lane, f"the {what} {error}") from None
