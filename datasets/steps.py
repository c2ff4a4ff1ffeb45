"""Steps as they are played and kept: a round of all lanes, a strip of rounds, and their n-step returns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .task import Game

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


def newest_frame(obs: np.ndarray, game: Game) -> np.ndarray:
    """[B, *obs_shape] -> [B, *frame_shape]"""
    return obs[:, -1] if game.stack > 1 else obs


def gather_obs(frames: np.ndarray, first: np.ndarray, game: Game) -> np.ndarray:
    """The observations that start at frames `first`: [B] -> [B, *obs_shape]."""
    return frames.take(first[:, None] + np.arange(game.stack), axis=0).reshape(-1, *game.obs_shape)


class Returns(NamedTuple):
    value: np.ndarray  # the discounted sum of clipped rewards
    discount: np.ndarray  # what the bootstrap value is multiplied by; 0 after a lost life or a game over
    bootstrap: np.ndarray  # the first frame of the observation to bootstrap from


def n_step_returns(ahead: np.ndarray, gamma: float) -> Returns:
    """The returns of steps `ahead[0]`, where `ahead[k]` is the step k later in the same lane: [n, B] -> [B].

    A return stops at a lost life or a game over, and bootstraps early at a time limit.
    """
    terminal = ahead["terminated"] | ahead["life_lost"]
    counted = np.ones(ahead.shape, bool)
    counted[1:] = ~np.logical_or.accumulate(terminal | ahead["truncated"])[:-1]
    length = counted.sum(0)
    last = (length - 1, np.arange(ahead.shape[1]))
    value = (gamma ** np.arange(len(ahead))[:, None] * ahead["reward"].clip(-1, 1) * counted).sum(0)
    return Returns(value, gamma**length * ~terminal[last], ahead["frame"][last] + 1)


@dataclass(frozen=True)
class Strip:
    """Consecutive steps of every lane, with the frames that they need. Segments and shards are strips."""

    game: Game
    steps: np.ndarray  # [rounds, lanes] of STEP
    frames: np.ndarray  # [frames, *frame_shape]; a lane's frames lie together, which is what compresses well

    @classmethod
    def of_rounds(cls, game: Game, rounds: Sequence[Round]) -> "Strip":
        steps = np.stack([played.steps for played in rounds])
        fresh = np.stack([played.fresh for played in rounds])
        fresh[0] = True
        added = 1 + game.stack * fresh
        newest = added.T.cumsum().reshape(added.T.shape).T - 1
        steps["frame"] = newest - game.stack
        frames = np.empty((added.sum(), *game.frame_shape), game.dtype)
        for t, played in enumerate(rounds):
            frames[newest[t]] = played.next_frame
            for lane in np.flatnonzero(fresh[t]):
                frames[steps["frame"][t, lane] : newest[t, lane]] = played.obs[lane]
        return cls(game, steps, frames)

    @classmethod
    def join(cls, parts: Sequence[tuple["Strip", slice]]) -> "Strip":
        """The chosen rounds of consecutive strips as one, with only the frames that those rounds need."""
        game = parts[0][0].game
        chosen = [strip.steps[rounds].copy() for strip, rounds in parts]
        pieces, total = [], 0
        for lane in range(chosen[0].shape[1]):
            for (strip, _), steps in zip(parts, chosen, strict=True):
                first = steps["frame"][:, lane]
                pieces.append(strip.frames[first[0] : first[-1] + game.stack + 1])
                first += total - first[0]
                total += len(pieces[-1])
        return cls(game, np.concatenate(chosen), np.concatenate(pieces))

    def rounds(self) -> Iterator[Round]:
        fresh = np.ones(self.steps.shape, bool)
        fresh[1:] = ended(self.steps[:-1])
        for steps, starts in zip(self.steps, fresh, strict=True):
            obs = gather_obs(self.frames, steps["frame"], self.game)
            yield Round(steps, starts, obs, self.frames[steps["frame"] + self.game.stack])

    def returns(self, count: int, n_step: int, gamma: float) -> Returns:
        """The returns of the first `count` steps, in step order. They bootstrap early where the strip ends."""
        rounds, lanes = self.steps.shape
        steps = self.steps.copy()
        steps["truncated"][-1] = True
        t, lane = np.divmod(np.arange(count), lanes)
        return n_step_returns(steps[np.minimum(t + np.arange(n_step)[:, None], rounds - 1), lane], gamma)
