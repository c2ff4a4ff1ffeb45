"""A digest's shard: whole observations with no steps between them, stored as tightly as a stock codec allows."""

import bz2
import math
from collections.abc import Callable
from typing import Literal

import numpy as np
from pydantic import Field

from .encoding import malformed
from .files import File
from .frozen import Frozen
from .steps import STEP, Strip
from .task import Task

BZIP2 = ".bz2"


class StoredStates(Frozen):
    """The bytes of a background and of each state's difference from it, [1 + count, *obs_shape, bytes of a value]."""

    kind: Literal["states"] = "states"
    count: int = Field(ge=1)
    frame_count: int = Field(ge=2)  # once read: every state's whole stack, and one blank frame
    axes: tuple[int, ...]  # the order in which that array's axes are stored
    frames: File

    @property
    def start(self) -> int:
        return 0

    @property
    def stop(self) -> int:
        return self.count


def encode_states(obs: np.ndarray, axes: tuple[int, ...] | None = None) -> tuple[bytes, tuple[int, ...]]:
    """The data and its `axes`. With none given, the order that compresses best of a few."""
    values = np.ascontiguousarray(obs)[..., None].view(np.uint8)
    background = np.median(values[:: len(values) // 200 + 1], axis=0).astype(np.uint8)
    differences = np.concatenate([background[None], values ^ background])
    inner = list(range(1, obs.ndim))
    orders = [(0, *inner, obs.ndim), (0, *inner[:-2], *inner[-2:][::-1], obs.ndim), (0, *inner[::-1], obs.ndim)]
    orders.append((obs.ndim, *inner, 0))
    encoded = [
        (bz2.compress(differences.transpose(order).tobytes()), order) for order in ([axes] if axes else set(orders))
    ]
    return min(encoded, key=lambda pair: (len(pair[0]), pair[1]))


def read_states(read: Callable[[File], bytes], stored: StoredStates, task: Task) -> Strip:
    """As a strip of one lane whose every step ends a game, so that whatever reads strips reads it."""
    data = read(stored.frames)
    with malformed(stored.frames.path):
        shape = (1 + stored.count, *task.obs_shape, np.dtype(task.dtype).itemsize)
        if stored.frame_count != stored.count * task.stack + 1 or sorted(stored.axes) != list(range(len(shape))):
            raise ValueError("its states are not those that the manifest describes")
        flat = np.frombuffer(bz2.BZ2Decompressor().decompress(data, math.prod(shape) + 1), np.uint8)
        differences = flat.reshape([shape[axis] for axis in stored.axes]).transpose(np.argsort(stored.axes).tolist())
        values = np.ascontiguousarray(differences[1:] ^ differences[0])
        obs = values.view(task.dtype).reshape(-1, *task.frame_shape)
        if not np.isfinite(obs).all() or (task.dtype == "bool" and values.max() > 1):
            raise ValueError("an observation is NaN, infinite or out of range")
    steps = np.zeros((stored.count, 1), STEP)
    steps["frame"][:, 0] = np.arange(stored.count) * task.stack
    steps["terminated"] = True
    return Strip(task, steps, np.concatenate([obs, np.zeros_like(obs[:1])]))
