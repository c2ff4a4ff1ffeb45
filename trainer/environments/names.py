"""From a name as people type it to the game that it means."""

import importlib
import re
from typing import Any

import ale_py
import gymnasium as gym
from ale_py import roms
from pydantic import ValidationError

from ...datasets.errors import TutelageError, did_you_mean, first_problem
from ...datasets.task import Game
from ..user_code import import_typed

# Thesis §2.3, as ALE's vector environment applies it.
ATARI = {"frame_skip": 4, "noop_max": 30, "time_limit": 27_000}
# For environments that set no limit of their own, where a good policy could play for ever.
TIME_LIMIT = 10_000


def find_game(name: str) -> Game:
    """The game for a ROM name, an Atari id or any Gymnasium id, in any letter case."""
    module, _, name = name.strip().rpartition(":")
    if not module and (atari := _find_atari(name)):
        return atari
    _register(module, name)
    known = {key.lower(): key for key in gym.registry}
    if name.lower() not in known:
        _register("", "minatar/")
        raise TutelageError(f"unknown game {name!r}{did_you_mean(name, [*roms.get_all_rom_ids(), *gym.registry])}")
    with _make(known[name.lower()]) as env:
        game = describe(env)
    game._module = module
    return game


def stored_game(stored: Game, owner: str, typed: str | None = None) -> Game:
    """The playable game for stored data. Only a name that the user typed can import a module."""
    game = find_game(typed or stored.name)
    game.require_same(stored, owner)
    return game


def game_of(env: str | Game | gym.Env | gym.vector.VectorEnv) -> Game:
    """The game that someone else's loop plays."""
    if isinstance(env, str | Game):
        return find_game(env) if isinstance(env, str) else env
    if isinstance(env, gym.vector.VectorEnv):
        if env.metadata.get("autoreset_mode") == gym.vector.AutoresetMode.NEXT_STEP:
            raise TutelageError("next-step autoreset inserts steps that are no transitions; use SameStep")
        if not isinstance(env.unwrapped, gym.vector.SyncVectorEnv):
            raise TutelageError("cannot tell which game this vector environment plays; pass its name as env")
        env = env.unwrapped.envs[0]
    if isinstance(env.unwrapped, ale_py.AtariEnv) and env.spec:
        return find_game(env.spec.id)
    return describe(env)


def describe(env: gym.Env) -> Game:
    """The description of a Gymnasium environment, whose observations are kept whole."""
    name = env.spec.id if env.spec else type(env.unwrapped).__name__
    actions, observations = env.action_space, env.observation_space
    if not isinstance(actions, gym.spaces.Discrete):
        kind = "continuous" if isinstance(actions, gym.spaces.Box) else type(actions).__name__
        raise TutelageError(f"{name} has {kind} actions; DQN needs one discrete action a step")
    if not isinstance(observations, gym.spaces.Box | gym.spaces.MultiBinary | gym.spaces.MultiDiscrete):
        raise TutelageError(f"{name} has {type(observations).__name__} observations; Tutelage needs arrays")
    try:
        return Game.model_validate(
            {
                "id": name,
                "family": "minatar" if name.startswith("MinAtar/") else "gymnasium",
                "obs_shape": observations.shape,
                "dtype": str(observations.dtype),
                "stack": 1,
                "actions": int(actions.n),
                "preprocessing": {"time_limit": (env.spec and env.spec.max_episode_steps) or TIME_LIMIT},
            }
        )
    except ValidationError as error:
        raise TutelageError(f"{name} cannot be used: {first_problem(error)}") from None


def make_env(game: Game, **options: Any) -> gym.Env:
    """One plain environment of a game that is not Atari."""
    _register(game._module, game.id)
    return _make(game.id, max_episode_steps=int(game.preprocessing["time_limit"]), **options)


def _find_atari(name: str) -> Game | None:
    found = re.fullmatch(r"(?:ale/)?(\w+?)(noframeskip-v4|-v5)?", re.sub(r"[_ ]|-(?!v\d)", "", name.lower()))
    rom = found and {rom.replace("_", ""): rom for rom in roms.get_all_rom_ids()}.get(found[1])
    if not found or not rom:
        return None
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    emulator, path = ale_py.ALEInterface(), roms.get_rom_path(rom)
    # Loading an unsupported ROM ends the process.
    if path is None or emulator.isSupportedROM(path) is None:
        raise TutelageError(f"ALE cannot run {rom!r} for one player")
    emulator.loadROM(path)
    return Game(
        id=rom,
        family="atari",
        obs_shape=(4, 84, 84),
        dtype="uint8",
        stack=4,
        actions=len(emulator.getMinimalActionSet()),
        preprocessing={"sticky": 0.25 if found[2] == "-v5" else 0.0, **ATARI},
    )


def _register(module: str, name: str) -> None:
    if module:
        import_typed(module)
    if name.lower().startswith("minatar/") and "MinAtar/Breakout-v1" not in gym.registry:
        importlib.import_module("minatar.gym").register_envs()


def _make(name: str, **options: Any) -> gym.Env:
    try:
        return gym.make(name, disable_env_checker=True, **options)
    except (gym.error.Error, ImportError) as error:
        raise TutelageError(f"cannot make {name}: {error}") from None
