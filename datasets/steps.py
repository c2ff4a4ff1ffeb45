"""Steps as they are played and kept: a round of all lanes, a strip of rounds, and their n-step returns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from pydantic import Field

from .frozen import Frozen
from .task import Task

# Sums and squares of larger rewards would leave float32.
MAX_REWARD = 1e15
# `frame` locates the observation: obs = frames[frame : frame + stack], and next_obs is one frame later.
STEP = np.dtype(
    [
        ("frame", "i8"),
        ("action", "i4"),
        ("reward", "f8"),
        ("terminated", "?"),
        ("truncated", "?"),
        ("life_lost", "?"),
        ("explored", "?"),
    ],
    align=True,
)


class Round(NamedTuple):
    """One step of every lane. Only a lane that is `fresh` brings a whole observation; the rest bring one frame."""

    steps: np.ndarray  # [lanes] of STEP; `frame` is unused
    fresh: np.ndarray  # [lanes], true where the observation does not follow from the round before
    obs: np.ndarray  # [lanes, *obs_shape]
    next_frame: np.ndarray  # [lanes, *frame_shape]; on a game's last step, that game's last frame


def ended(steps: np.ndarray) -> np.ndarray:
    return steps["terminated"] | steps["truncated"]


def newest_frame(obs: np.ndarray, task: Task) -> np.ndarray:
    """[B, *obs_shape] -> [B, *frame_shape]"""
    return obs[:, -1] if task.stack > 1 else obs


def gather_obs(frames: np.ndarray, first: np.ndarray, task: Task) -> np.ndarray:
    """The observations that start at frames `first`: [B] -> [B, *obs_shape]."""
    return frames.take(first[:, None] + np.arange(task.stack), axis=0).reshape(-1, *task.obs_shape)


class ReturnRule(Frozen):
    """How rewards add up to the return that is learned. The defaults are what data without these settings implies."""

    n_step: int = Field(3, ge=1, le=100, description="Rewards summed before bootstrapping")
    gamma: float = Field(0.99, ge=0, le=1, description="γ: the discount")
    clip_rewards: bool = Field(True, description="Learn from rewards clipped to ±1")
    cut_returns: bool = Field(False, description="A return stops before a random action")


class Returns(NamedTuple):
    value: np.ndarray  # the discounted sum of rewards
    discount: np.ndarray  # what the bootstrap value is multiplied by; 0 after a lost life or a game over
    bootstrap: np.ndarray  # the first frame of the observation to bootstrap from


def n_step_returns(ahead: np.ndarray, rule: ReturnRule) -> Returns:
    """The returns of steps `ahead[0]`, where `ahead[k]` is the step k later in the same lane: [n, B] -> [B].

    A return stops at a lost life or a game over, and bootstraps early at a time limit.
    """
    terminal = ahead["terminated"] | ahead["life_lost"]
    goes_on = ~(terminal | ahead["truncated"])
    if rule.cut_returns:
        goes_on[:-1] &= ~ahead["explored"][1:]
    rewards = ahead["reward"].clip(-1, 1) if rule.clip_rewards else ahead["reward"]
    value = rewards[-1]
    discount = rule.gamma * ~terminal[-1]
    last_frame = ahead["frame"][-1]
    for k in reversed(range(len(ahead) - 1)):
        value = rewards[k] + rule.gamma * goes_on[k] * value
        discount = rule.gamma * np.where(goes_on[k], discount, ~terminal[k])
        last_frame = np.where(goes_on[k], last_frame, ahead["frame"][k])
    return Returns(value, discount, last_frame + 1)


@dataclass(frozen=True)
class Strip:
    """Consecutive steps of every lane, with the frames that they need. Segments and shards are strips."""

    task: Task
    steps: np.ndarray  # [rounds, lanes] of STEP
    frames: np.ndarray  # [frames, *frame_shape]; a lane's frames lie together, which is what compresses well

    @classmethod
    def of_rounds(cls, task: Task, rounds: Sequence[Round]) -> "Strip":
        steps = np.stack([played.steps for played in rounds])
        fresh = np.stack([played.fresh for played in rounds])
        fresh[0] = True
        added = 1 + task.stack * fresh
        newest = added.T.cumsum().reshape(added.T.shape).T - 1
        steps["frame"] = newest - task.stack
        frames = np.empty((added.sum(), *task.frame_shape), task.dtype)
        for t, played in enumerate(rounds):
            frames[newest[t]] = played.next_frame
            for lane in np.flatnonzero(fresh[t]):
                frames[steps["frame"][t, lane] : newest[t, lane]] = played.obs[lane]
        return cls(task, steps, frames)

    @classmethod
    def join(cls, parts: Sequence[tuple["Strip", slice]]) -> "Strip":
        """The chosen rounds of consecutive strips as one, with only the frames that those rounds need."""
        task = parts[0][0].task
        chosen = [strip.steps[rounds].copy() for strip, rounds in parts]
        pieces = []
        total = 0
        for lane in range(chosen[0].shape[1]):
            for (strip, _), steps in zip(parts, chosen, strict=True):
                first = steps["frame"][:, lane]
                start = int(first[0])
                stop = int(first[-1]) + task.stack + 1
                pieces.append(strip.frames[start:stop])
                first += total - start
                total += len(pieces[-1])
        return cls(task, np.concatenate(chosen), np.concatenate(pieces))

    def rounds(self) -> Iterator[Round]:
        fresh = np.ones(self.steps.shape, bool)
        fresh[1:] = ended(self.steps[:-1])
        for steps, starts in zip(self.steps, fresh, strict=True):
            obs = gather_obs(self.frames, steps["frame"], self.task)
            yield Round(steps, starts, obs, self.frames[steps["frame"] + self.task.stack])

    def returns(self, count: int, rule: ReturnRule) -> Returns:
        """The returns of the first `count` steps, in step order. They bootstrap early where the strip ends."""
        rounds, lanes = self.steps.shape
        steps = self.steps.copy()
        steps["truncated"][-1] = True
        t, lane = np.divmod(np.arange(count), lanes)
        ahead = t + np.arange(rule.n_step)[:, None]
        return n_step_returns(steps[ahead.clip(max=rounds - 1), lane], rule)
