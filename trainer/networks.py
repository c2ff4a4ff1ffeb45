"""The networks that we train: our own, and the user's under the same few methods."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from ..datasets.architecture import Builtin
from ..datasets.errors import TutelageError, one_line
from ..datasets.task import Task
from .encoders import WIDTHS, encoders_for
from .user_code import global_generators, shown_name

IMAGE_WIDTHS = {"nature": 512, "small": 256}

Factory = Callable[[tuple[int, ...], int], nn.Module]
Weights = dict[str, np.ndarray]

_seeding = threading.RLock()


class Trainable(nn.Module):
    """Observations as the task gives them, [B, *obs_shape], to Q-values, [B, actions].

    It learns `outputs`, which are Q-values divided by `unit`, so that the scale of the rewards drops out.
    """

    def __init__(self, scale_values: bool) -> None:
        super().__init__()
        self.unit = nn.Buffer(torch.ones(()), persistent=scale_values)
        self._scales_values = scale_values

    def forward(self, obs: Tensor) -> Tensor:
        outputs = self.outputs(self.prepare(obs))
        return outputs * self.unit if self._scales_values else outputs

    def prepare(self, obs: Tensor) -> list[Tensor]:
        """The part of the work that copies of this network can share."""
        raise NotImplementedError

    def outputs(self, prepared: list[Tensor]) -> Tensor:
        raise NotImplementedError

    def calibrate(self, obs: Tensor) -> None:
        """Fix its view of observations from a sample."""

    def heads(self) -> list[nn.Module]:
        """Layers whose weights and biases, scaled together, scale the outputs. None may be known."""
        raise NotImplementedError


class QNetwork(Trainable):
    def __init__(self, task: Task, architecture: Builtin) -> None:
        super().__init__(architecture.scale_values)
        encoders, self.spans = encoders_for(task, architecture)
        sees_image = any(getattr(encoder, "kind", None) == "image" for encoder in encoders)
        width = (IMAGE_WIDTHS if sees_image else WIDTHS)[architecture.network]
        self.dueling = architecture.dueling
        self.encoders = nn.ModuleList(encoders)
        self.hidden = nn.Linear(sum(encoder.features for encoder in encoders), width)
        self.norm = nn.LayerNorm(width) if architecture.layer_norm else nn.Identity()
        self.head = nn.Linear(width, task.actions + architecture.dueling)

    def prepare(self, obs: Tensor) -> list[Tensor]:
        parts = zip(self.encoders, self._parts(obs), strict=True)
        return [encoder.prepare(part) for encoder, part in parts]  # type: ignore[operator]

    def outputs(self, prepared: list[Tensor]) -> Tensor:
        out = self.head(self.activations(prepared))
        return out[:, :1] + out[:, 1:] - out[:, 1:].mean(1, keepdim=True) if self.dueling else out

    def activations(self, prepared: list[Tensor]) -> Tensor:
        """The hidden layer, [B, width]."""
        features = [encoder(part) for encoder, part in zip(self.encoders, prepared, strict=True)]
        return self.norm(self.hidden(torch.cat(features, 1) if features[1:] else features[0])).relu_()

    @torch.no_grad()
    def calibrate(self, obs: Tensor) -> None:
        for encoder, part in zip(self.encoders, self._parts(obs), strict=True):
            encoder.calibrate(part)  # type: ignore[operator]

    def heads(self) -> list[nn.Module]:
        return [self.head]

    def _parts(self, obs: Tensor) -> list[Tensor]:
        return [torch.cat([obs[:, span] for span in spans], 1) for spans in self.spans] or [obs]


class OwnNetwork(Trainable):
    """The user's module. It gets observations in their own type if it can take that, and otherwise as float32."""

    def __init__(self, task: Task, factory: Factory, scale_values: bool = False) -> None:
        super().__init__(scale_values)
        name = shown_name(factory)
        try:
            module = factory(task.obs_shape, task.actions)
        except Exception as error:
            raise TutelageError(f"{name}({task.obs_shape}, {task.actions}) raised {one_line(error)}") from error
        if not isinstance(module, nn.Module):
            raise TutelageError(f"{name} must return a torch module, not a {type(module).__name__}")
        # What torch.compile wraps.
        self.module = getattr(module, "_orig_mod", module).cpu().eval()
        self.takes_floats = False
        sample = torch.from_numpy(np.random.default_rng(0).integers(2, size=(3, *task.obs_shape)).astype(task.dtype))
        with torch.no_grad():
            q = self._first_call(sample, name)
            if not isinstance(q, Tensor) or q.shape != (3, task.actions):
                gave = tuple(q.shape) if isinstance(q, Tensor) else f"a {type(q).__name__}"
                raise TutelageError(f"{name} must give Q-values of shape (3, {task.actions}) for 3 rows, not {gave}")
            self._head_names = self._find_heads(sample, q) if scale_values else []

    def _first_call(self, sample: Tensor, name: str) -> object:
        """Also gives lazy layers their weights."""
        try:
            return self.module(sample)
        except Exception:
            self.takes_floats = True
        try:
            return self.module(sample.float())
        except Exception as error:
            raise TutelageError(f"{name} fails on observations of {tuple(sample.shape)}: {one_line(error)}") from error

    def _find_heads(self, sample: Tensor, q: Tensor) -> list[str]:
        """The last layer, or a dueling pair, if doubling their weights does double the Q-values."""
        layers = {name: layer for name, layer in self.module.named_modules() if type(layer) is nn.Linear}
        last = [name for name, layer in layers.items() if layer.out_features in (1, q.shape[1], q.shape[1] + 1)]
        for names in (last[-1:], last[-2:]):
            weights = [parameter for name in names for parameter in layers[name].parameters()]
            for weight in weights:
                weight.mul_(2)
            doubled = self(sample)
            for weight in weights:
                weight.div_(2)
            if torch.allclose(doubled, 2 * q.float(), rtol=1e-4, atol=1e-6):
                return names
        return []

    def prepare(self, obs: Tensor) -> list[Tensor]:
        return [obs.float() if self.takes_floats else obs]

    def outputs(self, prepared: list[Tensor]) -> Tensor:
        # A copy, since a module may scale its input in place.
        return self.module(prepared[0].clone()).float()

    def heads(self) -> list[nn.Module]:
        return [self.module.get_submodule(name) for name in self._head_names]


@contextmanager
def seeded_weights(seed: int) -> Iterator[None]:
    """Layers initialise from global generators, which runs in other threads share."""
    with _seeding, global_generators(seed):
        yield


def weights_of(network: nn.Module) -> Weights:
    """A copy on the host."""
    return as_arrays(network.state_dict())


def as_arrays(state_dict: Mapping[str, Tensor | np.ndarray]) -> Weights:
    """A copy on the host, under the names that the weights had before any torch.compile."""
    arrays = {}
    for name, value in state_dict.items():
        tensor = torch.as_tensor(value).detach().cpu()
        tensor = tensor.float() if tensor.dtype == torch.bfloat16 else tensor
        arrays[name.replace("_orig_mod.", "")] = np.array(tensor.numpy(), order="C")
    return arrays
