"""A convolution of which only each filter's greatest value is kept, with a backward pass that skips the rest."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional as F


class PooledConvolution(torch.autograd.Function):
    """[B, C, H, W] -> [B, filters], on a CPU, with stride 1 and no padding.

    A filter's gradient is zero at every place but one. So each gradient here is a short weighted sum of rows, which
    is what `embedding_bag` computes. An *entry* is one filter with one cell of its kernel.
    """

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        everywhere = F.conv2d(x, weight, bias)
        greatest, where = F.max_pool2d(everywhere, everywhere.shape[2:], return_indices=True)
        context.save_for_backward(x, weight, where)
        return greatest.flatten(1)

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x, weight, where = context.saved_tensors
        cells = _cells_read(where.flatten(1).numpy(), x.shape[3], *weight.shape[2:])
        by_entry = gradient.repeat_interleave(weight[0, 0].numel(), 1)
        return _for_input(x, weight, cells, by_entry), _for_weight(x, weight, cells, by_entry), gradient.sum(0)


def _cells_read(where: np.ndarray, columns: int, kernel_rows: int, kernel_columns: int) -> np.ndarray:
    """The cell of its input that each entry read: [B, filters] -> [B, entries]"""
    corner = where + where // (columns - kernel_columns + 1) * (kernel_columns - 1)
    kernel = np.add.outer(np.arange(kernel_rows) * columns, np.arange(kernel_columns)).ravel()
    return np.add.outer(corner, kernel).reshape(len(where), -1)


def _for_weight(x: Tensor, weight: Tensor, cells: np.ndarray, by_entry: Tensor) -> Tensor:
    """For each entry, a sum over the batch of the cells that it read."""
    read = torch.from_numpy(_in_batch(cells, x).T)
    return _shaped_like(weight, F.embedding_bag(read, _rows(x), per_sample_weights=by_entry.T, mode="sum"))


def _for_input(x: Tensor, weight: Tensor, cells: np.ndarray, by_entry: Tensor) -> Tensor:
    """For each cell, a sum of the entries that read it."""
    entries = cells.shape[1]
    bits = entries.bit_length()
    # Sorting both in one integer is several times as quick as `argsort`. With AVX2, NumPy sorts 32 bits about ten
    # times as fast as 16.
    packed = np.promote_types(np.min_scalar_type(x[0, 0].numel() << bits), np.uint32)
    keys = np.sort(cells.astype(packed) << bits | np.arange(entries, dtype=packed))
    order = torch.from_numpy((keys & (1 << bits) - 1).astype(np.int64))
    counts = np.bincount(_in_batch(cells, x).ravel(), minlength=x[:, 0].numel())
    starts = torch.from_numpy(counts.cumsum() - counts)
    scales = by_entry.gather(1, order).flatten()
    return _shaped_like(
        x, F.embedding_bag(order.flatten(), _rows(weight), starts, per_sample_weights=scales, mode="sum")
    )


def _in_batch(cells: np.ndarray, x: Tensor) -> np.ndarray:
    return cells + np.arange(len(x))[:, None] * x[0, 0].numel()


def _rows(tensor: Tensor) -> Tensor:
    """[N, C, H, W] -> [N * H * W, C]"""
    return tensor.movedim(1, 3).flatten(0, 2)


def _shaped_like(tensor: Tensor, rows: Tensor) -> Tensor:
    return rows.unflatten(0, (len(tensor), *tensor.shape[2:])).movedim(3, 1)
