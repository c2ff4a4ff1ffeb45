"""The history of an agent that is trained by someone else's loop."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, Self

import ale_py
import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from ...datasets.errors import TutelageError, notice
from ...datasets.steps import MAX_REWARD, STEP, ended
from ...datasets.store import Location, Store, as_store
from ...trainer.environments.maker import Maker, Naming, find_task
from ...trainer.environments.spaces import as_array, fitted_array
from ...trainer.foreign import of_stock_q_network
from ...trainer.networks import as_arrays
from ...trainer.user_code import NameOrCallable
from ..options import naming_of, whole_number
from . import foreign_tasks
from .lane_queues import LaneQueues
from .transcript import Transcript

Autoreset = Literal["same-step", "next-step"]
# How many games in a row must look as next-step autoreset makes them look, before that is taken to be the cause.
SUSPICIOUS_GAMES = 3


class Recorder:
    """Writes a history at `path`, which `score` finds if it is in `<root>/<task>/teachers/`.

    `env` is a Gymnasium environment, vector or not, or a name that `--env` takes. Any `wrappers` that you name are part
    of the task. Call `add` after each step of the `lanes` parallel games, `snapshot` now and then, and `close` at the
    end. With `resume`, it adds to the history that is there.
    """

    def __init__(
        self,
        path: Location | Store,
        env: str | gym.Env | gym.vector.VectorEnv | Maker,
        lanes: int | None = None,
        *,
        env_kwargs: Mapping[str, Any] | None = None,
        wrappers: Sequence[NameOrCallable] | None = None,
        autoreset: Autoreset | None = None,
        resume: bool = False,
    ) -> None:
        if autoreset not in (None, "same-step", "next-step"):
            raise TutelageError(f"autoreset must be 'same-step' or 'next-step', not {autoreset!r}")
        self._is_stacked = False
        self._reward_wrapper: str | None = None
        self._maker = self._task_of(env, naming_of(None, env_kwargs, wrappers))
        self._autoreset = autoreset or _autoreset_of(env)
        self.task = self._maker.task
        self.lanes = whole_number("lanes", getattr(env, "num_envs", 1) if lanes is None else lanes)
        self.transcript = Transcript(as_store(path), self.task, self.lanes, resume)
        self._queues = LaneQueues(self.lanes)
        self._just_ended = np.zeros(self.lanes, bool)
        self.last_observations = np.zeros((self.lanes, *self.task.obs_shape), self.task.dtype)
        self._suspicions = 0

    def _task_of(self, env: Any, naming: Naming) -> Maker:
        if isinstance(env, Maker):
            return env
        if isinstance(env, gym.vector.VectorEnv):
            env = _one_of(env)
        if not isinstance(env, gym.Env):
            return find_task(Naming(env, naming.kwargs, naming.wrappers))
        layers = foreign_tasks.layers_of(env)
        if foreign_tasks.is_atari(spec := env.unwrapped.spec):
            assert spec
            maker = foreign_tasks.atari_task(spec, foreign_tasks.frames_skipped_by(layers), naming)
            if (env.observation_space.shape, env.observation_space.dtype) != (maker.task.obs_shape, np.uint8):
                raise TutelageError(
                    f"Atari observations must be uint8 stacks of shape (4, 84, 84), not {env.observation_space}"
                )
            return maker
        own = foreign_tasks.own_layer(layers, naming)
        for layer in layers[own + 1 :]:
            self._allow(layer)
        return foreign_tasks.task_of_layer(layers[own], naming)

    def _allow(self, wrapper: Any) -> None:
        """A wrapper that is no part of the task."""
        name = type(wrapper).__name__
        spaces = [(env.observation_space, env.action_space) for env in (wrapper, wrapper.env)]
        if isinstance(wrapper, gym.wrappers.FrameStackObservation) and not self._is_stacked:
            self._is_stacked = True
            notice(f"only the newest frame of {name} is kept, and no snapshot; to keep both, name it in wrappers=")
        elif isinstance(wrapper, gym.ObservationWrapper | gym.ActionWrapper) or spaces[0] != spaces[1]:
            raise TutelageError(
                f"the wrapper {name} changes what a student would see or do; "
                "name it in wrappers= to make it part of the task"
            )
        elif isinstance(wrapper, gym.RewardWrapper | gym.wrappers.NormalizeReward):
            self._reward_wrapper = name

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, *error: object) -> None:
        """After an error or Ctrl-C all is kept, as an unfinished history."""
        self.transcript.close(finished=kind is None)

    @property
    def steps(self) -> int:
        return self.transcript.steps

    def add(
        self,
        obs: Any,
        action: ArrayLike,
        reward: ArrayLike,
        next_obs: Any,
        terminated: ArrayLike,
        truncated: ArrayLike,
        life_lost: ArrayLike = False,
        explored: ArrayLike = False,
        score: ArrayLike | None = None,
    ) -> None:
        """One step of every lane, as the environment took and gave it; with one lane the lane axis may be left out.

        `reward` is raw, `terminated` means game over, and where a game ends `next_obs` is that game's last
        observation. If the rewards are not raw, `score` gives each ending game's score; NaN leaves a game uncounted.
        """
        self.transcript.require_open()
        if self._reward_wrapper and score is None:
            raise TutelageError(
                f"{self._reward_wrapper} changes the rewards; give Recorder the environment beneath it and add its "
                "rewards, or pass score=, or name the wrapper in wrappers="
            )
        before = self._observations("obs", obs)
        after = self._observations("next_obs", next_obs)
        flags = {"terminated": terminated, "truncated": truncated, "life_lost": life_lost, "explored": explored}
        steps = self._steps(action=action, reward=reward, **flags)
        scores = None if score is None else np.broadcast_to(np.asarray(score, float), self.lanes)
        if self._autoreset == "next-step":
            self._add_but_resets(before, steps, after, scores)
        else:
            self._watch_for_resets(before, steps, after)
            self.transcript.add(before, steps, after, scores)
        self._just_ended = ended(steps)
        self.last_observations = after

    def _add_but_resets(
        self, before: np.ndarray, steps: np.ndarray, after: np.ndarray, scores: np.ndarray | None
    ) -> None:
        for lane in np.flatnonzero(~self._just_ended).tolist():
            given = {} if scores is None else {"scores": scores[lane]}
            self._queues.push(lane, {"before": before[lane], "steps": steps[lane], "after": after[lane], **given})
        for waiting in self._queues.rounds():
            self.transcript.add(**{"scores": None} | {name: np.array(rows) for name, rows in waiting.items()})  # type: ignore[arg-type]

    def _watch_for_resets(self, before: np.ndarray, steps: np.ndarray, after: np.ndarray) -> None:
        """Until one game has begun in the ordinary way."""
        for lane in np.flatnonzero(self._just_ended) if self._autoreset is None else ():
            goes_on = np.array_equal(before[lane], self.last_observations[lane]) and not np.array_equal(
                before[lane], after[lane]
            )
            if not goes_on or steps["reward"][lane] or ended(steps[lane]):
                self._autoreset = "same-step"
            self._suspicions += 1
        if self._autoreset is None and self._suspicions >= SUSPICIOUS_GAMES:
            raise TutelageError(
                "each game's first step leads from the last game's end, as under next-step autoreset; give Recorder "
                "the vector environment itself, or autoreset='next-step' (or 'same-step', if these are real steps)"
            )

    def snapshot(self, state_dict: Mapping[str, Any]) -> None:
        """Keep a Q-network's weights at this step. The last snapshot stands for θ*, so take one before `close`.

        The default networks of SB3 and CleanRL are recognised. Any other is rebuilt by `score --network`.
        """
        if not self._is_stacked:
            weights = as_arrays(state_dict)
            self.transcript.snapshot(*of_stock_q_network(weights, self.task) or (None, weights))

    def discard(self) -> None:
        """Stop without publishing the history as finished, so that `score` leaves it out."""
        self.transcript.close(finished=False)

    def close(self) -> None:
        """Publish the history as finished. Games still being played count as truncated and stay out of the level."""
        self.transcript.close(finished=True)

    def _observations(self, name: str, given: Any) -> np.ndarray:
        """A copy, since the caller's loop may reuse its buffers."""
        task = self.task
        shape = (self.lanes, *task.obs_shape)
        try:
            if self._is_stacked:
                given = np.asarray(given).reshape(self.lanes, -1, *task.obs_shape)[:, -1]
            if task.flattened and not (isinstance(given, np.ndarray) and given.size == np.prod(shape)):
                return self._flattened(given)
            return fitted_array(given, shape, task.dtype)
        except (ValueError, TypeError) as error:
            raise TutelageError(f"{name} at step {self.steps:,} {error}") from None

    def _flattened(self, given: Any) -> np.ndarray:
        space: Any = self._maker.space
        if self.lanes == 1:
            with suppress(ValueError):
                return as_array(given, space, self.task)[None]
        rows = (
            given
            if isinstance(given, list)
            else gym.vector.utils.iterate(gym.vector.utils.batch_space(space, self.lanes), given)
        )
        flat = [as_array(row, space, self.task) for row in rows]
        return fitted_array(flat, (self.lanes, *self.task.obs_shape), self.task.dtype)

    def _steps(self, **columns: ArrayLike) -> np.ndarray:
        task = self.task
        steps = np.zeros(self.lanes, STEP)
        for name, column in columns.items():
            values = np.ravel(column)
            if len(values) != self.lanes and (np.ndim(column) or name in ("action", "reward")):
                raise TutelageError(f"{name} has {len(values)} entries for {self.lanes} lanes")
            steps[name] = values
        is_whole = (steps["action"] == np.ravel(columns["action"])).all()
        steps["action"] -= task.first_action
        if not is_whole or steps["action"].min() < 0 or steps["action"].max() >= task.actions:
            last = task.first_action + task.actions - 1
            raise TutelageError(f"an action must be a whole number from {task.first_action} to {last}")
        if not (np.abs(steps["reward"]) <= MAX_REWARD).all():
            raise TutelageError(f"a reward at step {self.steps:,} is not finite, or beyond the limit of {MAX_REWARD:g}")
        steps["truncated"] &= ~steps["terminated"]
        return steps


def _autoreset_of(env: Any) -> Autoreset | None:
    if isinstance(env, gym.vector.VectorEnv):
        is_next_step = (
            env.metadata.get("autoreset_mode", gym.vector.AutoresetMode.NEXT_STEP) == gym.vector.AutoresetMode.NEXT_STEP
        )
        return "next-step" if is_next_step else "same-step"
    if isinstance(env, gym.Env):
        resets_itself = any(isinstance(layer, gym.wrappers.Autoreset) for layer in foreign_tasks.layers_of(env))
        return "next-step" if resets_itself else "same-step"
    return "same-step" if isinstance(env, Maker) else None


def _one_of(envs: Any) -> gym.Env:
    """An environment like those of its lanes."""
    inner = envs
    while isinstance(inner, gym.vector.VectorWrapper):
        if isinstance(
            inner, gym.vector.VectorObservationWrapper | gym.vector.VectorActionWrapper | gym.vector.VectorRewardWrapper
        ):
            raise TutelageError(
                f"{type(inner).__name__} changes the steps; give Recorder the environment beneath it, and its steps"
            )
        inner = inner.env
    if isinstance(inner, gym.vector.SyncVectorEnv):
        return inner.envs[0]
    if isinstance(inner, ale_py.AtariVectorEnv) or not (hasattr(inner, "env_fns") or inner.spec):
        raise TutelageError(
            "cannot tell which task this vector environment plays; pass its name as env, and autoreset="
        )
    if hasattr(inner, "env_fns"):
        one = inner.env_fns[0]()
    else:
        kwargs = {
            name: value for name, value in inner.spec.kwargs.items() if name not in ("num_envs", "vectorization_mode")
        }
        one = gym.make(inner.spec.id, **kwargs)
    one.close()
    return one
