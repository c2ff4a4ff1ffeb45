"""What an update reads. Frames stay on the device; a minibatch is a small table of rows that point into them."""

import numpy as np
import torch
from torch import Tensor

from ..datasets.task import Task
from .devices.device import Device

Columns = dict[str, Tensor]


def row_type(task: Task) -> np.dtype:
    """Every field is four bytes wide, so a minibatch travels to the device as one int32 array.

    The weights carry δ, β and the fading, so the update's shapes never change.
    """
    return np.dtype(
        [
            ("obs", "i4", (task.stack,)),
            ("bootstrap", "i4", (task.stack,)),
            ("action", "i4"),
            ("n_step_return", "f4"),
            ("discount", "f4"),
            ("weight", "f4"),
            ("imitation", "f4"),
            ("teacher_q", "f4", (task.actions,)),
        ]
    )


def pack(rows: np.ndarray) -> np.ndarray:
    """[...] -> [..., words]"""
    return rows.view(np.int32).reshape(*rows.shape, -1)


def unpack(packed: Tensor, rows: np.dtype) -> Columns:
    floats = packed.view(torch.float32)
    columns = {}
    for name, (field, offset, *_) in (rows.fields or {}).items():
        start = offset // 4
        words = floats if field.base.kind == "f" else packed
        columns[name] = words[..., start : start + field.shape[0]] if field.shape else words[..., start]
    return columns


class FramePool:
    """All of a run's frames in one device tensor, so that a mixed minibatch is a single gather."""

    def __init__(self, task: Task, size: int, device: Device) -> None:
        self._task = task
        self._device = device
        self._reserved = 0
        self.frames = device.empty((size, *task.frame_shape), task.dtype)

    def reserve(self, count: int) -> int:
        """Where the caller's `count` frames start."""
        self._reserved += count
        assert self._reserved <= len(self.frames)
        return self._reserved - count

    def __setitem__(self, where: slice | np.ndarray, frames: np.ndarray) -> None:
        self._device.write_rows(self.frames, where, frames)

    def obs(self, frames: Tensor) -> Tensor:
        """[..., stack] frame numbers -> [B, *obs_shape]"""
        return self.frames.index_select(0, frames.flatten()).view(-1, *self._task.obs_shape)
