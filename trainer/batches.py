"""What an update reads. Frames stay on the device; a minibatch is a small table of rows that point into them."""

import numpy as np
import torch
from torch import Tensor

from ..datasets.task import Game
from .devices.device import Device


def row_type(game: Game) -> np.dtype:
    """Every field is four bytes wide, so a minibatch travels to the device as one int32 array.

    The weights carry δ, β and the fading, so the update's shapes never change.
    """
    return np.dtype(
        [
            ("obs", "i4", (game.stack,)),
            ("bootstrap", "i4", (game.stack,)),
            ("action", "i4"),
            ("n_step_return", "f4"),
            ("discount", "f4"),
            ("weight", "f4"),
            ("imitation", "f4"),
            ("teacher_q", "f4", (game.actions,)),
        ]
    )


def pack(rows: np.ndarray) -> np.ndarray:
    return rows.view(np.int32).reshape(len(rows), -1)


def unpack(packed: Tensor, rows: np.dtype) -> dict[str, Tensor]:
    columns = {}
    for name, (field, offset, *_) in (rows.fields or {}).items():
        start = offset // 4
        column = packed[:, start : start + field.shape[0]] if field.shape else packed[:, start]
        columns[name] = column.view(torch.float32) if field.base.kind == "f" else column
    return columns


class FramePool:
    """All of a run's frames in one device tensor, so that a mixed minibatch is a single gather."""

    def __init__(self, game: Game, size: int, device: Device) -> None:
        self._game, self._device = game, device
        self.frames = device.empty((size, *game.frame_shape), game.dtype)

    def __setitem__(self, where: slice | np.ndarray, frames: np.ndarray) -> None:
        source = self._device.upload(np.ascontiguousarray(frames))
        if isinstance(where, slice):
            self.frames[where] = source
        else:
            self.frames.index_copy_(0, self._device.upload(where), source)

    def obs(self, frames: Tensor) -> Tensor:
        """[B, stack] frame numbers -> [B, *obs_shape]"""
        return self.frames.index_select(0, frames.flatten()).view(-1, *self._game.obs_shape)
