"""Layers that compute the same function as the plain ones, from the same weights, but sooner."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..encoders import PictureEncoder, PooledEncoder
from ..networks import QNetwork
from .pooled_convolution import PooledConvolution


def speed_up[Network: nn.Module](network: Network, dtype: torch.dtype = torch.float32) -> Network:
    """In place. Only our own networks are touched: the user's may count on how their tensors lie in memory.

    The convolutions and the hidden layer get `dtype`. The head stays float32, since a TD error is a small difference
    of large values.
    """
    for ours in [part for part in network.modules() if isinstance(part, QNetwork)]:
        pictures = [encoder for encoder in ours.encoders if isinstance(encoder, PictureEncoder)]
        for encoder in pictures:
            _speed_up_pictures(encoder, alone=len(ours.encoders) == 1)
        if pictures:
            ours.hidden.__class__ = _Hidden
            is_one_image = len(ours.encoders) == 1 and pictures[0].kind == "image"
            ours.hidden.grid = pictures[0].grid if is_one_image else ()  # type: ignore[assignment]
        if pictures and dtype != torch.float32:
            for weight in (*ours.hidden.parameters(), *ours.encoders.parameters()):
                weight.data = weight.data.to(dtype)
    return network


def _speed_up_pictures(encoder: PictureEncoder, alone: bool) -> None:
    encoder.to(memory_format=torch.channels_last)
    for layer in encoder.trunk:
        if layer.stride == (2, 2) and layer.kernel_size == (4, 4):
            layer.__class__ = _PairedColumns
    _, rows, columns = encoder.picture
    in_blocks = encoder.is_pixels and alone and not encoder.channels_last and rows % 4 == columns % 4 == 0
    pooled = isinstance(encoder, PooledEncoder)
    encoder.__class__ = _InBlocks if in_blocks else _PooledChannelsLast if pooled else _ChannelsLast
    if in_blocks:
        # For each four pixels of the blocked layout, their place in the observation.
        places = torch.arange(math.prod(encoder.picture) // 4).view(1, *encoder.picture[:2], -1)
        encoder.block_order = nn.Buffer(_blocks(places, 1).flatten(), persistent=False)
        encoder.trunk[0].__class__ = _OverBlocks


class _ChannelsLast(PictureEncoder):
    def prepare(self, obs: Tensor) -> Tensor:
        return super().prepare(obs).contiguous(memory_format=torch.channels_last)


class _PooledChannelsLast(_ChannelsLast, PooledEncoder):
    def pooled_layer(self, x: Tensor) -> Tensor:
        if x.is_cpu and x.requires_grad:
            return PooledConvolution.apply(x, self.trunk[1].weight, self.trunk[1].bias)
        return super().pooled_layer(x)


class _InBlocks(PictureEncoder):
    """Lays pixels out in blocks of 4 × 4, for `_OverBlocks`, and leaves their scaling to the kernel."""

    block_order: Tensor

    def prepare(self, obs: Tensor) -> Tensor:
        x = self._arrange(obs)
        if self.standardises:
            # A CPU subtracts integers much faster than bfloat16.
            x = x.short().sub_(self._arrange(self.centre.byte().expand(1, *self.shape)).short())
        return x.to(self.dtype)

    def first_layer(self, prepared: Tensor) -> Tensor:
        return self.trunk[0](prepared, self.gain * self.scale if self.standardises else self.scale)

    def _arrange(self, obs: Tensor) -> Tensor:
        # A row of a block moves as one int32, and a gather is three times as quick as a permuted copy.
        moved = obs.flatten(1).view(torch.int32).gather(1, self.block_order.expand(len(obs), -1))
        return moved.view(torch.uint8).unflatten(1, (self.picture[1] // 4, self.picture[2] // 4, -1)).movedim(3, 1)


class _OverBlocks(nn.Conv2d):
    """An 8 × 8 convolution of stride 4 is a 2 × 2 one over blocks, which has enough channels to fill a vector unit."""

    def forward(self, blocks: Tensor, scale: Tensor | float) -> Tensor:  # type: ignore[override]
        return F.conv2d(blocks, _blocks(self.weight * scale, 4).movedim(3, 1), self.bias)


class _PairedColumns(nn.Conv2d):
    """A stride of 2 columns is a stride of 1 over pairs of them, which has a faster backward pass."""

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[3] % 2:
            return super().forward(x)
        return F.conv2d(_paired(x), _paired(self.weight), self.bias, (2, 1))


class _Hidden(nn.Linear):
    """Gives float32, whatever its own type."""

    grid: tuple[int, ...]  # the rows, columns and channels of its inputs, if they are those of one image

    def forward(self, x: Tensor) -> Tensor:
        scoring = self.grid and x.dtype == torch.float32 and len(x) >= 16 and not torch.is_grad_enabled()
        if scoring and x.is_cpu and torch.backends.cpu.get_cpu_capability() == "AVX512":
            # On AMD processors of this kind, torch's float32 convolutions are twice as fast as its matrix products.
            features, kernel = (rows.unflatten(1, self.grid).movedim(3, 1) for rows in (x, self.weight))
            return F.conv2d(features, kernel, self.bias).flatten(1)
        out = super().forward(x)
        return out.float() if out.dtype == torch.bfloat16 else out


def _paired(x: Tensor) -> Tensor:
    return x.movedim(1, 3).unflatten(2, (-1, 2)).flatten(3).movedim(3, 1)


def _blocks(x: Tensor, across: int) -> Tensor:
    """[B, C, H, W] -> [B, H / 4, W / across, C * 4 * across]"""
    return x.unflatten(3, (-1, across)).unflatten(2, (-1, 4)).permute(0, 2, 4, 1, 3, 5).flatten(3).contiguous()
