"""The first layers of our networks. An encoder turns one part of an observation into features, [B, features]."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..datasets.architecture import Builtin
from ..datasets.task import Task
from .environments.spaces import has_channels_last, picture_shape

# From this side on, a picture is an image such as Atari's. A smaller one is a grid.
IMAGE_SIDE = 36
# (filters, kernel, stride) of each convolution. On images these are the two networks of Mnih et al.
CONVOLUTIONS = {
    ("image", "nature"): [(32, 8, 4), (64, 4, 2), (64, 3, 1)],
    ("image", "small"): [(16, 8, 4), (32, 4, 2)],
    ("grid", "nature"): [(16, 3, 1)],
    ("grid", "small"): [(8, 3, 1)],
}
POOLED_FILTERS = {"nature": (32, 64), "small": (16, 32)}
WIDTHS = {"nature": 128, "small": 64}


class Encoder(nn.Module):
    """`prepare` has no weights to learn, so networks that were calibrated alike can share its result."""

    features: int
    trunk: nn.ModuleList
    centre: Tensor
    gain: Tensor

    def prepare(self, obs: Tensor) -> Tensor:
        raise NotImplementedError

    def calibrate(self, obs: Tensor) -> None:
        """From now on, see observations as their difference from the mean of `obs`, scaled by its spread."""
        raise NotImplementedError

    @property
    def dtype(self) -> torch.dtype:
        return self.trunk[0].weight.dtype  # type: ignore[return-value]


class VectorEncoder(Encoder):
    def __init__(self, size: int, architecture: Builtin) -> None:
        super().__init__()
        fitted = architecture.encoder == "fitted"
        self.features = WIDTHS[architecture.network]
        self.trunk = nn.ModuleList([nn.Linear(size, self.features)])
        self.norm = nn.LayerNorm(self.features) if fitted and architecture.layer_norm else nn.Identity()
        self.standardises = fitted and architecture.standardise
        if self.standardises:
            self.centre = nn.Buffer(torch.zeros(size))
            self.gain = nn.Buffer(torch.ones(size))

    def prepare(self, obs: Tensor) -> Tensor:
        if not self.standardises:
            return obs.flatten(1).to(self.dtype)
        # A good policy sees values far outside those of its warm-up. They are squashed, and none is cut off.
        x = (obs.flatten(1).to(self.centre.dtype) - self.centre) * (self.gain / 3)
        return (x.asinh() * 3).to(self.dtype)

    def calibrate(self, obs: Tensor) -> None:
        if self.standardises:
            x = obs.flatten(1).double()
            spread = x.std(0)
            is_switch = ((x == 0) | (x == 1)).all(0)
            self.centre.copy_(x.mean(0) * ~is_switch)
            self.gain.copy_(torch.where(is_switch | (spread <= 1e-6 * x.abs().amax(0)), 1, 1 / spread))

    def forward(self, prepared: Tensor) -> Tensor:
        return self.norm(self.trunk[0](prepared)).relu_()


class PictureEncoder(Encoder):
    """Convolutions on an array of `shape`. Its features are ordered row, column, channel."""

    def __init__(self, shape: tuple[int, ...], dtype: str, stack: int, architecture: Builtin) -> None:
        super().__init__()
        fitted = architecture.encoder == "fitted"
        self.shape = shape
        self.picture = (picture_shape(shape) if fitted else None) or classic_picture_shape(shape, stack)
        self.channels_last = len(shape) > 2 and (has_channels_last(shape[-3:]) if fitted else _is_last(shape, stack))
        self.kind = "image" if min(self.picture[1:]) >= IMAGE_SIDE else "grid"
        self.is_pixels = dtype == "uint8" and self.kind == "image"
        self.scale = 1 / 255 if self.is_pixels else 1.0
        self.standardises = architecture.standardise and (self.is_pixels or (fitted and dtype != "bool"))
        if self.standardises:
            self.centre = nn.Buffer(torch.zeros(shape[1:] if stack > 1 else shape))
            self.gain = nn.Buffer(torch.ones(()))
        self.trunk = nn.ModuleList()
        self.build(architecture)

    def build(self, architecture: Builtin) -> None:
        channels, rows, columns = self.picture
        for filters, kernel, stride in CONVOLUTIONS[self.kind, architecture.network]:
            self.trunk.append(nn.Conv2d(channels, filters, kernel, stride))
            channels = filters
            rows = (rows - kernel) // stride + 1
            columns = (columns - kernel) // stride + 1
        self.grid = rows, columns, channels
        self.features = math.prod(self.grid)

    def prepare(self, obs: Tensor) -> Tensor:
        x = obs.reshape(-1, *self.shape)
        if self.standardises:
            x = (x.to(self.centre.dtype) - self.centre) * (self.gain * self.scale)
        elif self.is_pixels:
            x = x.to(self.dtype) * self.scale
        return self.channels_first(x.to(self.dtype))

    def channels_first(self, x: Tensor) -> Tensor:
        return (x.movedim(-1, -3) if self.channels_last else x).reshape(-1, *self.picture)

    def calibrate(self, obs: Tensor) -> None:
        """A ball is a few pixels on a bright court; without this, most of learning is learning to see it."""
        if self.standardises:
            frames = obs.reshape(-1, *self.centre.shape).float()
            # Whole grey levels, so that differences are exact in bfloat16.
            self.centre.copy_(frames.mean(0).round() if self.is_pixels else frames.mean(0))
            spread = (frames - self.centre).std()
            self.gain.copy_(255 / spread.clamp(min=4) if self.is_pixels else torch.where(spread > 0, 1 / spread, 1))

    def forward(self, prepared: Tensor) -> Tensor:
        x = self.first_layer(prepared).relu_()
        for layer in list(self.trunk)[1:]:
            x = layer(x).relu_()
        return x.movedim(1, 3).flatten(1)

    def first_layer(self, prepared: Tensor) -> Tensor:
        return self.trunk[0](prepared)


class PooledEncoder(PictureEncoder):
    """For grids: each feature is its greatest value anywhere, so what is learned in one place holds in all.

    A learned bias for each place lets a feature say where it is, too.
    """

    def build(self, architecture: Builtin) -> None:
        channels, rows, columns = self.picture
        first, self.features = POOLED_FILTERS[architecture.network]
        self.trunk.extend([nn.Conv2d(channels, first, 3, padding=1), nn.Conv2d(first, self.features, 3)])
        self.places = nn.Parameter(torch.zeros(rows, columns, first))
        self.norm = nn.LayerNorm(self.features) if architecture.layer_norm else nn.Identity()
        self.pooled_over = (rows - 2, columns - 2)

    def forward(self, prepared: Tensor) -> Tensor:
        x = (self.trunk[0](prepared) + self.places.permute(2, 0, 1)).relu_()
        return self.norm(self.pooled_layer(x)).relu()

    def pooled_layer(self, x: Tensor) -> Tensor:
        return F.max_pool2d(self.trunk[1](x), self.pooled_over).flatten(1)


def picture_encoder(shape: tuple[int, ...], dtype: str, stack: int, architecture: Builtin) -> PictureEncoder:
    fitted = architecture.encoder == "fitted" and picture_shape(shape)
    is_grid = fitted and min(fitted[1:]) < IMAGE_SIDE
    return (PooledEncoder if is_grid else PictureEncoder)(shape, dtype, stack, architecture)


def _is_last(shape: tuple[int, ...], stack: int) -> bool:
    return len(shape) == 3 and stack == 1 and shape[0] >= shape[2]


def classic_picture_shape(shape: tuple[int, ...], stack: int) -> tuple[int, ...]:
    return (shape[2], *shape[:2]) if _is_last(shape, stack) else (1, *shape)[-3:]


def kind_of(task: Task) -> str:
    """`vector`, `grid` or `image`: the family whose settings suit its observations."""
    shapes = [picture_shape(shape) for shape in [image.shape for image in task.images] or [task.obs_shape]]
    side = max((min(shape[1:]) for shape in shapes if shape), default=0)
    return "image" if side >= IMAGE_SIDE else "grid" if side else "vector"


def encoders_for(task: Task, architecture: Builtin) -> tuple[list[Encoder], list[list[slice]]]:
    """One for each image, and one for all the rest; and the spans of a flattened observation that each reads."""
    shape = task.obs_shape
    if architecture.encoder == "classic":
        is_picture = len(shape) in (2, 3) and min(classic_picture_shape(shape, task.stack)[1:]) >= 3
    else:
        is_picture = picture_shape(shape) is not None
    if is_picture:
        return [picture_encoder(shape, task.dtype, task.stack, architecture)], []
    if not task.images:
        return [VectorEncoder(math.prod(shape), architecture)], []
    encoders: list[Encoder] = [picture_encoder(image.shape, image.dtype, 1, architecture) for image in task.images]
    spans = [[slice(image.start, image.stop)] for image in task.images]
    starts = [0, *(image.stop for image in task.images)]
    stops = [*(image.start for image in task.images), shape[0]]
    if rest := [slice(start, stop) for start, stop in zip(starts, stops, strict=True) if start < stop]:
        encoders.append(VectorEncoder(sum(span.stop - span.start for span in rest), architecture))
        spans.append(rest)
    return encoders, spans
