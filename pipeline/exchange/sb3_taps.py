"""Reading an environment's own steps out of a Stable-Baselines3 loop, whatever wrappers lie in between."""

import copy
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common import vec_env

from ...datasets.errors import TutelageError
from ...trainer.environments.atari import waits_for_fire
from ...trainer.environments.maker import Naming, find_task
from ...trainer.environments.names import find_environment
from . import foreign_tasks
from .lane_queues import LaneQueues

# Vector wrappers that leave every step as it was, or only move an image's channels.
_CARRIERS = (vec_env.VecTransposeImage, vec_env.VecMonitor, vec_env.VecVideoRecorder, vec_env.VecCheckNan)
RAW_GAME = "tutelage_game"


def _vector_wrappers(envs: Any) -> list[Any]:
    return [envs, *_vector_wrappers(envs.venv)] if isinstance(envs, vec_env.VecEnvWrapper) else []


def _as_given(obs: Any, envs: Any) -> Any:
    """A batch of observations, with channels where the environment had them."""
    for wrapper in _vector_wrappers(envs):
        if isinstance(wrapper, vec_env.VecTransposeImage) and not wrapper.skip:
            if isinstance(obs, Mapping):
                return {
                    key: np.moveaxis(part, 1, -1) if key in wrapper.image_space_keys else part
                    for key, part in obs.items()
                }
            return np.moveaxis(obs, 1, -1)
    return obs


def _row(obs: Any, lane: int) -> Any:
    return {key: part[lane] for key, part in obs.items()} if isinstance(obs, Mapping) else obs[lane]


class _Insertions:
    """Wrappers of ours inside a DummyVecEnv's environments, for as long as it is recorded."""

    def __init__(self, envs: list[gym.Env]) -> None:
        self._envs = envs
        self._undo: list[tuple[int, Any, gym.Env]] = []

    def insert(self, lane: int, layer: int, wrap: Any) -> None:
        layers = foreign_tasks.layers_of(self._envs[lane])
        above = layers[layer + 1] if layers[layer + 1 :] else None
        self._undo.append((lane, above, layers[layer]))
        self._put(lane, above, wrap(layers[layer]))

    def remove(self) -> None:
        while self._undo:
            self._put(*self._undo.pop())

    def _put(self, lane: int, above: Any, env: gym.Env) -> None:
        if above is None:
            self._envs[lane] = env
        else:
            above.env = env


class _Tap(gym.Wrapper):
    """A game that was under way before it came has no known score. With no `first`, its first step is unknown too."""

    def __init__(self, env: gym.Env, queues: LaneQueues, lane: int, first: Any, is_under_way: bool) -> None:
        super().__init__(env)
        self._queues = queues
        self._lane = lane
        self._obs = first
        self._total = np.nan if is_under_way else 0.0

    def reset(self, **options: Any) -> Any:
        result = self.env.reset(**options)
        self._obs = copy.deepcopy(result[0])
        self._total = 0.0
        return result

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        obs = copy.deepcopy(result[0])
        self._total += float(result[1])
        if self._obs is not None:
            ends = {"terminated": result[2], "truncated": result[3], "score": self._total}
            self._queues.push(
                self._lane, {"obs": self._obs, "action": action, "reward": result[1], "next_obs": obs, **ends}
            )
        self._obs = obs
        return result


class OwnSteps:
    """From inside a DummyVecEnv."""

    def __init__(self, model: Any, naming: Naming) -> None:
        self._model = model
        self._envs = model.get_env()
        layers = foreign_tasks.layers_of(self._envs.unwrapped.envs[0])
        self._own = foreign_tasks.own_layer(layers, naming)
        self.maker = foreign_tasks.task_of_layer(layers[self._own], naming)
        others = [
            one for one in _vector_wrappers(self._envs) if not isinstance(one, (*_CARRIERS, vec_env.VecNormalize))
        ]
        changes = gym.ObservationWrapper | gym.ActionWrapper | gym.wrappers.FrameStackObservation
        outer = [one for one in layers[self._own + 1 :] if isinstance(one, changes)]
        self.hides_what_the_model_sees = bool(others or outer or layers[-1].observation_space != self.maker.space)
        self._queues = LaneQueues(self._envs.num_envs)
        self._insertions = _Insertions(self._envs.unwrapped.envs)

    def open(self) -> None:
        model = self._model
        normaliser = model.get_vec_normalize_env()
        seen = _as_given(model._last_obs, self._envs) if normaliser is None else normaliser.get_original_obs()
        for lane in range(self._envs.num_envs):
            first = None if self.hides_what_the_model_sees else copy.deepcopy(_row(seen, lane))
            tap = {"queues": self._queues, "lane": lane, "first": first, "is_under_way": model.num_timesteps > 0}
            self._insertions.insert(lane, self._own, partial(_Tap, **tap))

    def rounds(self, seen: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        # A wrapper above may end a game that the environment itself has not ended.
        for lane in np.flatnonzero(seen["dones"]).tolist():
            self._queues.end_game(lane)
        return self._queues.rounds()

    def close(self) -> None:
        self._insertions.remove()


class OuterSteps:
    """From environments in other processes, which show only what their outermost wrapper gives."""

    hides_what_the_model_sees = False

    def __init__(self, model: Any, naming: Naming) -> None:
        self._model = model
        self._envs = model.get_env()
        spec = self._envs.get_attr("spec")[0]
        names = [one.name for one in spec.additional_wrappers] if spec else []
        changing = [name for name in names if name not in foreign_tasks.WATCHING][len(naming.wrappers or ()) :]
        changing += [type(one).__name__ for one in _vector_wrappers(self._envs) if not isinstance(one, _CARRIERS)]
        if changing or not (spec or naming.env):
            raise TutelageError(
                f"the steps beneath {changing[0] if changing else 'this environment'} cannot be seen from another "
                "process; use DummyVecEnv, or name what belongs to the task in env= and wrappers="
            )
        arguments = foreign_tasks.arguments_in(spec) if spec else {}
        self.maker = find_task(Naming(naming.env or spec.id, arguments | dict(naming.kwargs), naming.wrappers))

    def open(self) -> None:
        self._total = np.full(self._envs.num_envs, np.nan if self._model.num_timesteps else 0.0)

    def rounds(self, seen: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        step = _outer_step(self._model, seen)
        step |= {name: _as_given(step[name], self._envs) for name in ("obs", "next_obs")}
        done = seen["dones"]
        truncated = done & [info.get("TimeLimit.truncated", False) for info in seen["infos"]]
        self._total += step["reward"]
        yield step | {"terminated": done & ~truncated, "truncated": truncated, "score": self._total.copy()}
        self._total[done] = 0

    def close(self) -> None:
        pass


class AtariSteps:
    """SB3's wrappers end an episode at each lost life, and clip rewards. Ends and scores come from beneath them."""

    hides_what_the_model_sees = False

    def __init__(self, model: Any, naming: Naming) -> None:
        self._model = model
        self._envs = model.get_env()
        spec = self._envs.get_attr("spec")[0]
        names = [one.name for one in spec.additional_wrappers]
        skips = [self._envs.get_attr(name)[0] for name in ("_skip", "frame_skip") if self._envs.has_attr(name)]
        serves = {"FireResetEnv", "EpisodicLifeEnv"} <= set(names) and waits_for_fire(find_environment(spec.id).id)
        kwargs = {"fire_after_life": int(serves), **naming.kwargs}
        self.maker = foreign_tasks.atari_task(spec, int(np.prod(skips)), Naming(None, kwargs))
        if self._envs.observation_space.shape != self.maker.task.obs_shape or model.get_vec_normalize_env():
            raise TutelageError(
                "Atari is recorded as stacks of 4 grey frames of 84 × 84; use VecFrameStack(env, 4) and no VecNormalize"
            )
        self._is_local = isinstance(self._envs.unwrapped, vec_env.DummyVecEnv)
        self._insertions = _Insertions(self._envs.unwrapped.envs if self._is_local else [])
        if (
            not self._is_local
            and next((name for name in names if name in ("Monitor", "EpisodicLifeEnv", "ClipRewardEnv")), "")
            != "Monitor"
        ):
            raise TutelageError(
                "raw scores cannot be seen from another process; put Monitor inside AtariWrapper, or use DummyVecEnv"
            )

    def open(self) -> None:
        self._is_under_way = np.full(self._envs.num_envs, self._is_local and self._model.num_timesteps > 0)
        for lane in range(self._envs.num_envs * self._is_local):
            self._insertions.insert(lane, 0, partial(gym.wrappers.RecordEpisodeStatistics, stats_key=RAW_GAME))

    def rounds(self, seen: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        infos = seen["infos"]
        scores = np.array(
            [info.get(RAW_GAME if self._is_local else "episode", {}).get("r", np.nan) for info in infos], float
        )
        timed_out = np.array([info.get("TimeLimit.truncated", False) for info in infos])
        over = seen["dones"] & (~np.isnan(scores) | timed_out)
        ends = {"terminated": over & ~timed_out, "truncated": over & timed_out, "life_lost": seen["dones"] & ~over}
        yield _outer_step(self._model, seen) | ends | {"score": np.where(self._is_under_way, np.nan, scores)}
        self._is_under_way &= ~over

    def close(self) -> None:
        self._insertions.remove()


def _outer_step(model: Any, seen: Mapping[str, Any]) -> dict[str, Any]:
    next_obs = copy.deepcopy(seen["new_obs"])
    for lane in np.flatnonzero(seen["dones"]):
        last = seen["infos"][lane]["terminal_observation"]
        for key in next_obs if isinstance(next_obs, Mapping) else ():
            next_obs[key][lane] = last[key]
        if not isinstance(next_obs, Mapping):
            next_obs[lane] = last
    return {
        "obs": model._last_obs,
        "action": seen["actions"],
        "reward": seen["rewards"],
        "next_obs": next_obs,
    }
