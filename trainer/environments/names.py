"""From a name as people type it to the Atari game or the Gymnasium registration that it means."""

import dataclasses
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym
from ale_py import roms
from gymnasium.envs.registration import EnvSpec

from ...datasets.errors import TutelageError, did_you_mean
from ...datasets.task import PLAIN_ID
from ..user_code import import_typed

Environment = str | Callable[..., gym.Env] | gym.Env


class Rom(NamedTuple):
    id: str
    sticky: float


def find_environment(env: Environment) -> Rom | EnvSpec:
    """A name in any letter case, also as `module:Name`; or in Python a class, a function or a plain instance."""
    if isinstance(env, gym.Env):
        return _spec_of_instance(env)
    if callable(env):
        name = getattr(env, "__name__", "")
        return EnvSpec(name if re.fullmatch(PLAIN_ID, name) else "Environment", env)
    module, _, name = str(env).strip().rpartition(":")
    if module:
        import_typed(module)
    if rom := _find_rom(name):
        return rom
    if name not in gym.registry:
        _register_extras(name)
    if name in gym.registry:
        return gym.registry[name]
    known = {key.lower(): key for key in gym.registry}
    if name.lower() in known:
        return gym.registry[known[name.lower()]]
    if module and callable(found := getattr(import_typed(module), name, None)):
        return EnvSpec(name, found)
    _register_extras("minatar/")
    hint = did_you_mean(name, [*roms.get_all_rom_ids(), *gym.registry])
    raise UnknownEnvironmentError(f"unknown environment {name!r}{hint or '; give one of your own as module:Name'}")


class UnknownEnvironmentError(TutelageError):
    """Nothing is registered under the name."""


def _find_rom(name: str) -> Rom | None:
    """`pong`, `Pong-v4`, `PongNoFrameskip-v4` and the like. Versions 0 and 5 have sticky actions."""
    registered = gym.registry.get(name)
    if registered and not str(registered.entry_point).startswith("ale_py"):
        return None
    plain = re.sub(r"[_ ]|-(?!v\d)", "", name.lower())
    found = re.fullmatch(r"(?:ale/)?(\w+?)(?:(?:noframeskip|deterministic)?-v([045]))?", plain)
    rom = found and {rom.replace("_", ""): rom for rom in roms.get_all_rom_ids()}.get(found[1])
    return Rom(rom, 0.25 if found[2] in ("0", "5") else 0.0) if found and rom else None


def _register_extras(name: str) -> None:
    """Two packages that this field names without a module. The list is ours, so stored data cannot add to it."""
    if name.lower().startswith("minatar/") and "MinAtar/Breakout-v1" not in gym.registry:
        import_typed("minatar.gym").register_envs()
    if name.lower().startswith(("minigrid-", "babyai-")):
        import_typed("minigrid")


def _spec_of_instance(env: Any) -> EnvSpec:
    if env.spec is None or env.spec.additional_wrappers:
        raise TutelageError(
            "lanes need many copies of an environment, so give its id or its class, with wrappers= and env_kwargs="
        )
    return dataclasses.replace(env.spec)
