"""A task together with the code that plays it. That code comes from the user alone, never from stored data."""

import ast
import dataclasses
import itertools
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from pydantic import ValidationError

from ...datasets.errors import TutelageError, first_problem, one_line
from ...datasets.task import Task, first_difference
from ..fingerprint import NO_CODE, Code, code_of
from ..user_code import (
    NameOrCallable,
    as_callable,
    as_literal,
    can_be_typed,
    global_generators,
    import_typed,
    shown_name,
)
from . import atari
from .conventions import OlderConventions
from .emulator import Gymnasium
from .lanes import Lanes
from .names import Environment, Rom, UnknownEnvironmentError, find_environment
from .spaces import array_space, as_array, describe_actions, describe_observations

# For environments that set no limit of their own, where a good policy could play for ever.
TIME_LIMIT = 10_000
TRIAL_STEPS = 8


@dataclass(frozen=True)
class Naming:
    """What the user gave to name a task. What they left out may be inherited."""

    env: Environment | None = None
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    wrappers: Sequence[NameOrCallable] | None = None

    def over(self, earlier: "Naming") -> "Naming":
        if self.env is not None and self.env != earlier.env:
            return self
        wrappers = earlier.wrappers if self.wrappers is None else self.wrappers
        return Naming(earlier.env, {**earlier.kwargs, **self.kwargs}, wrappers)


@dataclass(frozen=True)
class Maker:
    """Makes the environments of `task`. It travels to workers by cloudpickle."""

    task: Task
    naming: Naming
    spec: EnvSpec | None  # None for Atari
    kwargs: Mapping[str, Any]
    wrappers: tuple[Callable[..., gym.Env], ...]
    code: Code = NO_CODE
    # A script's environment may make others that the script registered, and workers never run the script.
    registered: tuple[EnvSpec, ...] = ()
    space: gym.Space | None = None  # of its observations as the environment gives them

    @property
    def module(self) -> str:
        return self.naming.env.rpartition(":")[0].strip() if isinstance(self.naming.env, str) else ""

    @property
    def steps_without_python(self) -> bool:
        return self.spec is None and not self.wrappers

    def set_up_worker(self) -> None:
        if self.module:
            import_typed(self.module)
        for spec in self.registered:
            gym.registry.setdefault(spec.id, spec)
        self.code.require_unchanged()

    def open(self, **options: Any) -> gym.Env:
        """One environment with its wrappers, and with its observations as they give them."""
        env = None
        try:
            env = self._bare(options)
            for wrapper in self.wrappers:
                wrapped = wrapper(env)
                if not isinstance(wrapped, gym.Env):
                    raise TypeError(f"{shown_name(wrapper)} returned a {type(wrapped).__name__}, not an environment")
                env = wrapped
        except Exception as error:
            if env is not None:
                env.close()
            raise TutelageError(f"cannot make {self.task.name}: {one_line(error)}") from error
        return env

    def _bare(self, options: Mapping[str, Any]) -> gym.Env:
        if self.spec is None:
            return atari.AtariEnv(self.task, **options)
        spec = dataclasses.replace(self.spec, order_enforce=False, max_episode_steps=None)
        kwargs = {name: value for name, value in self.kwargs.items() if name != "max_episode_steps"}
        env = OlderConventions(gym.make(spec, disable_env_checker=True, **{**kwargs, **options}))
        return gym.wrappers.TimeLimit(env, int(self.task.preprocessing["time_limit"]))

    def make_env(self, **options: Any) -> gym.Env:
        """One environment whose observations are the arrays that networks see."""
        env = self.open(**options)
        space = env.observation_space
        if not self.task.flattened:
            return env
        return gym.wrappers.TransformObservation(
            env, lambda obs: as_array(obs, space, self.task), array_space(self.task)
        )

    def lanes(self, count: int, threads: int = 1, bank_size: int = 1024) -> Lanes:
        """To use in a `with` block, which closes the environments."""
        if self.steps_without_python:
            return Lanes(self.task, atari.Atari(self.task, count, threads, bank_size), count)
        return Lanes(self.task, Gymnasium(self.task, self.open, count), count)


def options_for(task: Task, module: str = "") -> list[str]:
    """The command-line options that name a task."""
    words = ["--env", f"{module}:{task.name}" if module else task.name]
    arguments = (
        {name: repr(value) for name, value in atari.arguments_of(task).items()} if task.family == "atari" else {}
    )
    for name, text in (arguments | task.arguments).items():
        words += ["--env-kwarg", f"{name}={text}"]
    for wrapper in task.wrappers:
        words += ["--wrapper", wrapper]
    return words


def find_task(naming: Naming, like: Task | None = None) -> Maker:
    """The task that the user named. It takes a few steps, so that a broken environment is refused before any work.

    `like` is the task of stored data, whose way of keeping observations is followed.
    """
    unseen = outline(naming)
    return unseen if unseen.steps_without_python else _tried(unseen, like)


def outline(naming: Naming) -> Maker:
    """Without opening an environment, so that off Atari its task's spaces are placeholders."""
    assert naming.env is not None
    found = find_environment(naming.env)
    wrappers = tuple(map(as_callable, naming.wrappers or ()))
    fields: dict[str, Any] = {"wrappers": tuple(map(shown_name, wrappers))}
    if isinstance(found, Rom):
        return Maker(_checked(atari.describe_rom(found, naming.kwargs) | fields), naming, None, {}, wrappers)
    if isinstance(found.entry_point, str) and found.entry_point.startswith("__main__:"):
        # A worker's `__main__` is not the user's script.
        found = dataclasses.replace(found, entry_point=import_typed(found.entry_point))
    limit = naming.kwargs.get("max_episode_steps") or found.max_episode_steps or TIME_LIMIT
    fields |= {
        "id": found.id,
        "family": "minatar" if found.id.startswith("MinAtar/") else "gymnasium",
        "arguments": {name: as_literal(value) for name, value in sorted(naming.kwargs.items())},
        "preprocessing": {"time_limit": limit},
    }
    unseen = {"obs_shape": (1,), "dtype": "float32", "stack": 1, "actions": 1}
    return Maker(_checked(fields | unseen), naming, found, naming.kwargs, wrappers)


def with_spaces(unseen: Maker, observations: gym.Space, actions: gym.Space, like: Task | None = None) -> Maker:
    name = unseen.task.name
    spaces = describe_observations(observations, name, keep_whole=like is not None and not like.flattened)
    task = _checked(dict(unseen.task) | {"stack": 1} | spaces | describe_actions(actions, name))
    return dataclasses.replace(unseen, task=task, space=observations)


def _tried(unseen: Maker, like: Task | None) -> Maker:
    """With the spaces that its environment turns out to have, and its code."""
    tried: list[Maker] = []

    def trial() -> None:
        rng = np.random.default_rng(0)
        with global_generators(0), unseen.open() as env:
            tried.append(with_spaces(unseen, env.observation_space, env.action_space, like))
            task = tried[0].task
            lanes = Lanes(task, Gymnasium(task, lambda: env, 1), 1)
            rounds = lanes.play(rng, lambda obs: (rng.integers(task.actions, size=1), np.ones(1, bool)))
            list(itertools.islice(rounds, TRIAL_STEPS))

    things: list[Any] = [*unseen.wrappers, *unseen.kwargs.values()]
    if spec := unseen.spec:
        entries = [spec.entry_point, *(wrapper.entry_point for wrapper in spec.additional_wrappers)]
        things += [import_typed(entry) if isinstance(entry, str) else entry for entry in entries]
        things += spec.kwargs.values()
    code = code_of(things, trial, also=spec and (spec.kwargs, [wrapper.kwargs for wrapper in spec.additional_wrappers]))
    registered = tuple(gym.registry.values()) if code.definitions else ()
    task = tried[0].task.model_copy(update={"code": code.hash})
    return dataclasses.replace(tried[0], task=task, code=code, registered=registered)


def _checked(fields: Mapping[str, Any]) -> Task:
    try:
        return Task.model_validate(fields)
    except ValidationError as error:
        raise TutelageError(f"{fields['id']} cannot be used: {first_problem(error)}") from None


def inherit_task(stored: Task, owner: str, naming: Naming) -> Maker:
    """The task of stored data, or the variant of it that the user names. What they leave out is inherited."""
    require_wrappers(stored, owner, naming)
    try:
        found = find_environment(stored.name if naming.env is None else naming.env)
    except UnknownEnvironmentError:
        if naming.env is not None:
            raise
        raise TutelageError(
            f"{owner} was made for {stored.name}, which is not registered here; "
            f"name the module that registers it, as in --env my_module:{stored.name}, or in Python pass env="
        ) from None
    if not stored.is_variant_of(found.id):
        raise TutelageError(f"{owner} was made for {stored.name}, not {found.id}")
    kwargs = _stored_arguments(stored, owner, naming)
    if isinstance(found, Rom) and bool(found.sticky) != bool(stored.preprocessing.get("sticky")):
        kwargs.pop("repeat_action_probability", None)
    maker = find_task(Naming(naming.env or stored.name, {**kwargs, **naming.kwargs}, naming.wrappers), stored)
    if difference := first_difference(maker.task.spaces, stored.spaces):
        raise TutelageError(f"{owner} was made for other spaces: {difference}")
    return maker


def require_wrappers(stored: Task, owner: str, naming: Naming) -> None:
    if stored.wrappers and naming.wrappers is None:
        if all(map(can_be_typed, stored.wrappers)):
            typed = shlex.join(word for wrapper in stored.wrappers for word in ("--wrapper", wrapper))
            raise TutelageError(f"{owner} was made with wrappers, which only you can name: add {typed} (wrappers=)")
        raise TutelageError(
            f"{owner} was made with a script's own wrappers, {', '.join(stored.wrappers)}; "
            "pass them as wrappers=, or as --wrapper module:callable"
        )


def _stored_arguments(stored: Task, owner: str, naming: Naming) -> dict[str, Any]:
    if stored.family == "atari":
        return atari.arguments_of(stored)
    kwargs = {}
    for name in stored.arguments.keys() - naming.kwargs.keys():
        try:
            kwargs[name] = ast.literal_eval(stored.arguments[name])
        except (SyntaxError, ValueError, TypeError, RecursionError):
            raise TutelageError(
                f"{owner} was made with {name}={stored.arguments[name]:.60}, which only you can supply; "
                "pass it in env_kwargs="
            ) from None
    return kwargs
