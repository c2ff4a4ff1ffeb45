"""Environments that bend Gymnasium's contract, where what they mean is clear."""

import inspect
from typing import Any

import gymnasium as gym
import numpy as np

from ...datasets.steps import MAX_REWARD


class OlderConventions(gym.Wrapper):
    """Takes a `reset` with no seed or no info, and a `step` of four results, as Gym had them."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        parameters = inspect.signature(env.reset).parameters.values()
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
        self._takes = {"seed", "options"} if takes_any else {parameter.name for parameter in parameters}

    @property
    def spec(self) -> Any:  # type: ignore[override]
        """This wrapper changes nothing that a registration would have to repeat."""
        return self.env.spec

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None and "seed" not in self._takes:
            self.env.unwrapped.np_random = np.random.default_rng(seed)
            if callable(old_way := getattr(self.env.unwrapped, "seed", None)):
                old_way(seed)
        given: dict[str, Any] = {"seed": seed, "options": options}
        result = self.env.reset(**{name: value for name, value in given.items() if name in self._takes})
        if isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict | None):
            return result[0], result[1] or {}
        return result, {}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        result: Any = self.env.step(action)
        if len(result) == 5:
            return result
        if len(result) != 4:
            raise ValueError(f"step returned {len(result)} results, not 5")
        obs, reward, done, info = result
        timed_out = bool(done and info and info.get("TimeLimit.truncated"))
        return obs, reward, bool(done) and not timed_out, timed_out, info or {}


def as_reward(reward: Any) -> float:
    """Raises ValueError, saying what is wrong with it."""
    array = np.asarray(reward)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise ValueError(f"is {reward!r:.60}, not one number")
    if not abs(array.item()) <= MAX_REWARD:
        raise ValueError(f"is {array.item()}, which is not finite or beyond the limit of {MAX_REWARD:g}")
    return float(array.item())
