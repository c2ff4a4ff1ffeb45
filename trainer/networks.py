"""Q-networks: the two Atari networks of Mnih et al., and networks of matching size for small grids and vectors."""

import math
import threading
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..datasets.errors import DamagedError
from ..datasets.task import Architecture, Game

# (filters, kernel, stride) of each convolution, then the hidden width.
SHAPES = {
    ("image", "nature"): ([(32, 8, 4), (64, 4, 2), (64, 3, 1)], 512),
    ("image", "small"): ([(16, 8, 4), (32, 4, 2)], 256),
    ("grid", "nature"): ([(16, 3, 1)], 128),
    ("grid", "small"): ([(8, 3, 1)], 64),
}
VECTOR_WIDTH = {"nature": 128, "small": 64}

_seeding = threading.Lock()


class QNetwork(nn.Module):
    """Observations as the game gives them, [B, *obs_shape], to Q-values, [B, actions].

    Each layer computes in the type of its own weights, so the trunk can be bfloat16 under a float32 head.
    """

    def __init__(self, game: Game, architecture: Architecture) -> None:
        super().__init__()
        self.dueling = architecture.dueling
        # Gymnasium's images have their channels last; stacks of frames have them first.
        self.channels_last = len(game.obs_shape) == 3 and game.stack == 1 and game.obs_shape[0] >= game.obs_shape[2]
        shape = game.obs_shape if len(game.obs_shape) == 3 else (1, *game.obs_shape)
        self.shape = (shape[2], *shape[:2]) if self.channels_last else shape
        side = min(self.shape[1:]) if len(self.shape) == 3 else 0
        self.kind = "image" if side >= 36 else "grid" if side >= 3 else "vector"
        self.scale = 1 / 255 if game.dtype == "uint8" and self.kind == "image" else 1.0
        # An 8×8 convolution of stride 4 is a 2×2 convolution over 4×4 blocks of pixels: the same function, but
        # with enough channels to fill the vector units.
        self.blocked = self.scale != 1 and not self.channels_last and self.shape[1] % 4 == self.shape[2] % 4 == 0
        if self.blocked:
            # For each four pixels of the blocked layout, their place in the observation.
            places = torch.arange(math.prod(self.shape) // 4, device="cpu").view(1, *self.shape[:2], -1)
            self.block_order = nn.Buffer(_blocks(places, 1).flatten(), persistent=False)
        self.standardises = architecture.standardise and self.scale != 1
        if self.standardises:
            self.centre = nn.Buffer(torch.zeros(game.frame_shape))
            self.gain = nn.Buffer(torch.ones(()))

        if self.kind == "vector":
            features = width = VECTOR_WIDTH[architecture.network]
            self.trunk = nn.ModuleList([nn.Linear(math.prod(game.obs_shape), width)])
        else:
            convolutions, width = SHAPES[self.kind, architecture.network]
            self.trunk = nn.ModuleList()
            channels, rows, columns = self.shape
            for filters, kernel, stride in convolutions:
                self.trunk.append(nn.Conv2d(channels, filters, kernel, stride))
                channels, rows, columns = filters, (rows - kernel) // stride + 1, (columns - kernel) // stride + 1
            features = channels * rows * columns
        self.hidden = nn.Linear(features, width)
        self.norm = nn.LayerNorm(width) if architecture.layer_norm else nn.Identity()
        self.head = nn.Linear(width, game.actions + architecture.dueling)

    def forward(self, obs: Tensor) -> Tensor:
        return self.q_values(self.prepare(obs))

    def prepare(self, obs: Tensor) -> Tensor:
        """Observations in the first layer's type and layout. Networks of one shape and type can share the result."""
        x = self._arrange(obs)
        if self.standardises:
            # A CPU subtracts integers much faster than bfloat16.
            x = x.short().sub_(self._arrange(self.centre.byte().expand(1, *obs.shape[1:])).short())
        return x.to(self.hidden.weight.dtype)

    @torch.no_grad()
    def calibrate(self, obs: Tensor) -> None:
        """From now on, see frames as their difference from the mean frame of `obs`, scaled by its spread.

        A ball is a few pixels on a bright court; without this, most of learning is learning to see it. The centre is
        in whole grey levels, so that differences are exact in bfloat16.
        """
        frames = obs.reshape(-1, *self.centre.shape).float()
        self.centre.copy_(frames.mean(0).round())
        self.gain.copy_(255 / (frames - self.centre).std().clamp(min=4))

    def fits(self, weights: Mapping[str, np.ndarray]) -> bool:
        return {name: w.shape for name, w in weights.items()} == {n: t.shape for n, t in self.state_dict().items()}

    def _arrange(self, obs: Tensor) -> Tensor:
        if self.kind == "vector":
            return obs.flatten(1)
        x = obs.movedim(3, 1) if self.channels_last else obs.reshape(-1, *self.shape)
        if self.blocked:
            # A row of a block moves as one int32, and a gather is three times as quick as a permuted copy.
            moved = x.flatten(1).view(torch.int32).gather(1, self.block_order.expand(len(x), -1))
            return moved.view(torch.uint8).unflatten(1, (self.shape[1] // 4, self.shape[2] // 4, -1)).movedim(3, 1)
        return x.contiguous(memory_format=torch.channels_last)

    def q_values(self, prepared: Tensor) -> Tensor:
        out = self.head(self.activations(prepared))
        return out[:, :1] + out[:, 1:] - out[:, 1:].mean(1, keepdim=True) if self.dueling else out

    def activations(self, prepared: Tensor) -> Tensor:
        """The hidden layer, [B, width]."""
        first, *later = self.trunk
        scale = self.scale * self.gain if self.standardises else self.scale
        if self.blocked and isinstance(first, nn.Conv2d):
            x = F.conv2d(prepared, _blocks(first.weight * scale, 4).movedim(3, 1), first.bias)
        else:
            x = first(prepared * scale if self.scale != 1 else prepared)
        for layer in later:
            x = _convolve(layer, x.relu_())
        return self.norm(self._hidden_layer(x.relu_()).to(self.head.weight.dtype)).relu()

    def _hidden_layer(self, x: Tensor) -> Tensor:
        """Its features are ordered row, column, channel: the order in which they already lie in memory."""
        scoring = self.kind == "image" and x.dtype == torch.float32 and len(x) >= 16 and not torch.is_grad_enabled()
        if scoring and x.is_cpu and torch.backends.cpu.get_cpu_capability() == "AVX512":
            # On AMD processors of this kind, torch's float32 convolutions are twice as fast as its matrix products.
            kernel = self.hidden.weight.unflatten(1, x.movedim(1, 3).shape[1:]).movedim(3, 1)
            return F.conv2d(x, kernel, self.hidden.bias).flatten(1)
        return self.hidden(x.movedim(1, -1).flatten(1))


def _convolve(layer: nn.Module, x: Tensor) -> Tensor:
    """A stride of 2 columns is a stride of 1 over pairs of them, which has a faster backward pass."""
    if not isinstance(layer, nn.Conv2d) or layer.stride != (2, 2) or x.shape[3] % 2:
        return layer(x)
    x, kernel = (t.movedim(1, 3).unflatten(2, (-1, 2)).flatten(3).movedim(3, 1) for t in (x, layer.weight))
    return F.conv2d(x, kernel, layer.bias, (2, 1))


def _blocks(x: Tensor, across: int) -> Tensor:
    """[B, C, H, W] -> [B, H / 4, W / across, C * 4 * across]"""
    return x.unflatten(3, (-1, across)).unflatten(2, (-1, 4)).permute(0, 2, 4, 1, 3, 5).flatten(3).contiguous()


def new_network(game: Game, architecture: Architecture, seed: int) -> QNetwork:
    # Layers initialise from torch's global generator, which runs in other threads share.
    with _seeding, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return QNetwork(game, architecture)


def load_network(game: Game, architecture: Architecture, weights: Mapping[str, np.ndarray]) -> QNetwork:
    with torch.device("meta"):
        network = QNetwork(game, architecture)
    if not network.fits(weights):
        raise DamagedError(f"the stored weights do not fit a {architecture.network} network for {game.name}")
    network.load_state_dict({name: torch.tensor(w, dtype=torch.float32) for name, w in weights.items()}, assign=True)
    return network


def weights_of(network: nn.Module) -> dict[str, np.ndarray]:
    return {name: np.array(tensor.cpu().numpy(), order="C") for name, tensor in network.state_dict().items()}
