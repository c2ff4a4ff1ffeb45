"""Atari, with the preprocessing of thesis §2.3, on ALE's vector environment."""

import functools
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import ale_py
import gymnasium as gym
import numpy as np
from ale_py import roms

from ...datasets.errors import TutelageError
from ...datasets.task import Task
from .emulator import Stepped
from .names import Rom

PREPROCESSING: dict[str, int | float] = {"sticky": 0.0, "frame_skip": 4, "noop_max": 30, "time_limit": 27_000}
# The arguments of ALE's own environments, and one of ours, by the part of the preprocessing that each sets.
ARGUMENTS = {
    "repeat_action_probability": "sticky",
    "frameskip": "frame_skip",
    "noop_max": "noop_max",
    "max_episode_steps": "time_limit",
    "full_action_space": "all_actions",
    "fire_after_life": "fire_after_life",
}
# What Stable-Baselines3's and CleanRL's wrappers play after a lost life: nothing, FIRE, and the next action.
SERVE = np.array([0, 1, 2])
ALL_ACTIONS = 18
MAX_IDLE_LANES = 512

# Building an emulator takes 0.1 s a lane and holds the GIL, which stalls every run in the process.
_idle: list[tuple[tuple, ale_py.AtariVectorEnv]] = []
_idle_lock = threading.Lock()


def describe_rom(rom: Rom, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of its task."""
    preprocessing = PREPROCESSING | {"sticky": rom.sticky}
    for name, value in arguments.items():
        if name not in ARGUMENTS:
            raise TutelageError(f"Atari takes no argument {name!r} here; there are {', '.join(ARGUMENTS)}")
        if not isinstance(value, int | float) or (value % 1 and ARGUMENTS[name] != "sticky"):
            raise TutelageError(f"Atari's {name} cannot be {value!r}")
        if value or ARGUMENTS[name] in PREPROCESSING:
            preprocessing[ARGUMENTS[name]] = float(value) if ARGUMENTS[name] == "sticky" else int(value)
    actions = ALL_ACTIONS if preprocessing.get("all_actions") else len(minimal_actions(rom.id))
    shape = {"obs_shape": (4, 84, 84), "dtype": "uint8", "stack": 4}
    return {"id": rom.id, "family": "atari", **shape, "actions": actions, "preprocessing": preprocessing}


def arguments_of(task: Task) -> dict[str, Any]:
    """What must be given beside the task's name to get its preprocessing."""
    plain = PREPROCESSING | {"sticky": 0.25 if task.preprocessing.get("sticky") else 0.0}
    parts = {name: task.preprocessing.get(part) for name, part in ARGUMENTS.items()}
    return {name: value for name, value in parts.items() if value not in (None, plain.get(ARGUMENTS[name]))}


def minimal_actions(rom: str) -> list[ale_py.Action]:
    return _facts(rom)[0]


def waits_for_fire(rom: str) -> bool:
    """Whether other libraries' wrappers press FIRE for their agents after a lost life."""
    actions, lives = _facts(rom)
    return lives > 0 and actions[1] == ale_py.Action.FIRE


@functools.cache
def _facts(rom: str) -> tuple[list[ale_py.Action], int]:
    """Its minimal actions, and its lives at the start."""
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    emulator = ale_py.ALEInterface()
    path = roms.get_rom_path(rom)
    # Loading an unsupported ROM ends the process.
    if path is None or emulator.isSupportedROM(path) is None:
        raise TutelageError(f"ALE cannot run {rom!r} for one player")
    emulator.loadROM(path)
    return emulator.getMinimalActionSet(), emulator.lives()


def _take(task: Task, lanes: int, threads: int, colour: bool) -> tuple[tuple, ale_py.AtariVectorEnv]:
    """An idle emulator of this kind, or a new one. A reset with seeds leaves nothing of its past."""
    settings = task.preprocessing
    key = task.id, sorted(settings.items()), lanes, threads, colour
    with _idle_lock:
        for index, (kind, _) in enumerate(_idle):
            if kind == key:
                return _idle.pop(index)
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    view: dict[str, Any] = {"grayscale": False, "img_height": 210, "img_width": 160, "stack_num": 1} if colour else {}
    # ALE's own life handling restarts the whole game, and its clipping loses the score.
    return key, ale_py.AtariVectorEnv(
        task.id,
        lanes,
        num_threads=threads,
        autoreset_mode="SameStep",
        reward_clipping=False,
        episodic_life=False,
        life_loss_info=False,
        repeat_action_probability=settings["sticky"],
        full_action_space=bool(settings.get("all_actions")),
        frameskip=int(settings["frame_skip"]),
        maxpool=settings["frame_skip"] > 1,
        noop_max=int(settings["noop_max"]),
        max_num_frames_per_episode=min(2**31 - 1, int(settings["time_limit"] * settings["frame_skip"])),
        **view,
    )


class Atari:
    """Lanes that step on ALE's own threads after `send`. They come in banks, since a bank steps all or none."""

    def __init__(self, task: Task, lanes: int, threads: int = 1, bank_size: int = 1024, colour: bool = False) -> None:
        sizes = [min(bank_size, lanes - start) for start in range(0, lanes, bank_size)]
        each = -(-threads // len(sizes))
        self._taken = [_take(task, size, min(size, each), colour) for size in sizes]
        self._serves = bool(task.preprocessing.get("fire_after_life"))
        self._sent = False

    def reset(self, seeds: np.ndarray) -> np.ndarray:
        self._banks = [bank for _, bank in self._taken]
        firsts = [bank.reset(seed=seeds[lanes]) for bank, lanes in self._spans()]
        self._lives = np.concatenate([info["lives"] for _, info in firsts])
        self._since_lost = np.full(len(seeds), len(SERVE))
        return np.concatenate([obs for obs, _ in firsts])

    def send(self, actions: np.ndarray) -> None:
        if self._serves:
            actions = np.where(self._since_lost < len(SERVE), SERVE.take(self._since_lost, mode="clip"), actions)
        for bank, lanes in self._spans():
            bank.send(actions[lanes])
        self._sent = True

    def receive(self) -> Stepped:
        # From here on this emulator is only given back if every bank has answered.
        taken = self._taken
        self._taken = []
        parts = [_received(bank) for bank in self._banks]
        self._taken = taken
        self._sent = False
        columns = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
        obs, next_frame, reward, terminated, truncated, lives = columns
        over = terminated | truncated
        # On a game's last step, `lives` is already the next game's.
        life_lost = (lives < self._lives) & ~over
        self._lives = lives
        if self._serves:
            self._since_lost = np.where(life_lost, 0, self._since_lost + 1 + len(SERVE) * over)
        return Stepped(obs, next_frame, reward, terminated, truncated & ~terminated, life_lost)

    def keep(self, wanted: np.ndarray) -> np.ndarray:
        busy = [bool(wanted[lanes].any()) for _, lanes in self._spans()]
        kept = np.repeat(busy, [bank.num_envs for bank in self._banks])
        self._banks = [bank for bank, is_busy in zip(self._banks, busy, strict=True) if is_busy]
        self._lives = self._lives[kept]
        self._since_lost = self._since_lost[kept]
        return kept

    def close(self) -> None:
        if self._sent and self._taken:
            self.receive()
        with _idle_lock:
            _idle.extend(self._taken)
            while sum(bank.num_envs for _, bank in _idle) > MAX_IDLE_LANES:
                _idle.pop(0)
        self._taken = []

    def _spans(self) -> Iterator[tuple[ale_py.AtariVectorEnv, slice]]:
        start = 0
        for bank in self._banks:
            yield bank, slice(start, start + bank.num_envs)
            start += bank.num_envs


def _received(bank: ale_py.AtariVectorEnv) -> tuple[np.ndarray, ...]:
    obs, reward, terminated, truncated, info = bank.recv()
    next_frame = obs[:, -1].copy()
    if (over := terminated | truncated).any():
        next_frame[over] = info["final_obs"][over, -1]
    return obs, next_frame, reward, terminated, truncated, info["lives"]


class AtariEnv(gym.Env):
    """One lane as an ordinary Gymnasium environment. `info["life_lost"]` marks a lost life."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}

    def __init__(self, task: Task, render_mode: str | None = None) -> None:
        self.observation_space = gym.spaces.Box(0, 255, (4, 84, 84), np.uint8)
        all_actions = task.preprocessing.get("all_actions")
        self.action_space = gym.spaces.Discrete(ALL_ACTIONS if all_actions else len(minimal_actions(task.id)))
        self.render_mode = render_mode
        # ALE shows one view, so a twin plays the same game in colour.
        self._emulators = [Atari(task, 1, colour=colour) for colour in (False, True)[: 1 + bool(render_mode)]]
        self._views: Sequence[np.ndarray] = ()
        self._at_start = False

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        # After a game's end the emulator has already begun the next.
        if seed is not None or not self._at_start:
            seeds = np.array([self.np_random.integers(2**31 - 1) if seed is None else seed % 2**31])
            self._views = [emulator.reset(seeds)[0] for emulator in self._emulators]
        self._at_start = False
        return self._views[0], {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        # ALE hangs for good on an action that is out of range.
        if not self._views or not self.action_space.contains(action):
            raise ValueError(f"step needs a reset first, and an action of {self.action_space}")
        for emulator in self._emulators:
            emulator.send(np.array([action], np.int64))
        results = [emulator.receive() for emulator in self._emulators]
        stepped = results[0]
        obs = np.concatenate([self._views[0][1:], stepped.next_frame])
        self._views = [result.obs[0] for result in results]
        terminated = bool(stepped.terminated[0])
        truncated = bool(stepped.truncated[0])
        self._at_start = terminated or truncated
        return obs, float(stepped.reward[0]), terminated, truncated, {"life_lost": bool(stepped.life_lost[0])}

    def render(self) -> Any:
        return self._views[1][0] if self.render_mode else None

    def close(self) -> None:
        for emulator in self._emulators:
            emulator.close()
