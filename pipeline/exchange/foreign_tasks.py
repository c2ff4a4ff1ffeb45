"""Which task someone else's environment is, as far as it says. What cannot be told is refused before any step."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from ...datasets.errors import TutelageError
from ...datasets.task import Task
from ...trainer.environments.maker import Maker, Naming, outline, with_spaces
from ...trainer.environments.names import Rom, find_environment
from ...trainer.user_code import as_literal

# Wrappers that change no observation, action or reward.
WATCHING = {
    "TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "Monitor", "RecordEpisodeStatistics", "RecordVideo",
    "HumanRendering", "RenderCollection", "OlderConventions",
}  # fmt: skip


def arguments_in(spec: EnvSpec) -> dict[str, Any]:
    """Those that it was made with beyond its registration's."""
    registered = gym.registry.get(spec.id)
    usual: Mapping[str, Any] = registered.kwargs if registered else {}
    arguments = {
        name: value
        for name, value in spec.kwargs.items()
        if name != "render_mode" and (name not in usual or as_literal(usual[name]) != as_literal(value))
    }
    if spec.max_episode_steps and spec.max_episode_steps != (registered and registered.max_episode_steps):
        arguments["max_episode_steps"] = spec.max_episode_steps
    return arguments


def layers_of(env: gym.Env) -> list[gym.Env]:
    """The environment itself first, and its outermost wrapper last."""
    return [*layers_of(env.env), env] if isinstance(env, gym.Wrapper) else [env]


def is_atari(spec: EnvSpec | None) -> bool:
    return spec is not None and str(spec.entry_point).startswith("ale_py")


def atari_task(spec: EnvSpec, frames_skipped: int, naming: Naming) -> Maker:
    """`frames_skipped` is by its wrappers, on top of the emulator's own."""
    own = spec.kwargs.get("frameskip", 4)
    if own != 1 and frames_skipped > 1:
        raise TutelageError(
            f"both {spec.id} and a wrapper skip frames, so a step is {frames_skipped} times a frame skip of {own}; "
            "make it with frameskip=1"
        )
    if not isinstance(own, int):
        raise TutelageError(f"{spec.id} has a random frame skip, which a student's steps cannot match; use frameskip=1")
    rom = find_environment(spec.id)
    assert isinstance(rom, Rom)
    kwargs = {
        "frameskip": own * frames_skipped,
        "repeat_action_probability": spec.kwargs.get("repeat_action_probability", rom.sticky),
        "full_action_space": spec.kwargs.get("full_action_space", False),
    }
    return outline(Naming(spec.id, kwargs | dict(naming.kwargs), naming.wrappers))


def frames_skipped_by(layers: Sequence[gym.Env]) -> int:
    skipped = 1
    for layer in layers[1:]:
        skipped *= vars(layer).get("_skip") or vars(layer).get("frame_skip") or 1
    return skipped


def task_of_layer(env: gym.Env, naming: Naming) -> Maker:
    """The task whose observations and actions are those of `env`, an instance that is not Atari."""
    spec = copy.copy(env.unwrapped.spec)
    limits = [layer._max_episode_steps for layer in layers_of(env) if isinstance(layer, gym.wrappers.TimeLimit)]
    if spec is None:
        arguments = {"max_episode_steps": min(limits)} if limits else {}
        unseen = outline(Naming(naming.env or type(env.unwrapped), arguments | dict(naming.kwargs), naming.wrappers))
    else:
        spec.max_episode_steps = min(limits, default=None)
        known = spec.id if spec.id in gym.registry else type(env.unwrapped)
        unseen = outline(Naming(known, arguments_in(spec) | dict(naming.kwargs), naming.wrappers))
    return with_spaces(unseen, env.observation_space, env.action_space)


def own_layer(layers: Sequence[gym.Env], naming: Naming) -> int:
    """The outermost layer that is still the task: past it lies a wrapper that the user did not name."""
    named = len(naming.wrappers or ())
    for index, layer in enumerate(layers[1:]):
        named -= type(layer).__name__ not in WATCHING
        if named < 0:
            return index
    return len(layers) - 1


def require_same_environment(named: Task, played: Task) -> None:
    if not named.is_variant_of(played.id):
        raise TutelageError(f"the loop plays {played.name}, not {named.name}")
