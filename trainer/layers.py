"""Functions that we only run: other libraries' networks as standard layers, ONNX models, ensembles and callables."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..datasets.architecture import Gives, Layers
from ..datasets.errors import TutelageError, one_line
from ..datasets.task import Task


class ChannelsFirst(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.permute(0, 3, 1, 2)


class Pixels(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x / 255


class Normalise(nn.Module):
    """As Stable-Baselines3's VecNormalize does."""

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.zeros(shape))
        self.spread = nn.Buffer(torch.ones(shape))
        self.limit = nn.Buffer(torch.ones(()))

    def forward(self, x: Tensor) -> Tensor:
        return ((x - self.mean) / self.spread).clamp(-self.limit, self.limit)


class MeanOfQuantiles(nn.Module):
    """[B, quantiles × A] -> [B, A], as QR-DQN orders them."""

    def __init__(self, quantiles: int) -> None:
        super().__init__()
        self.quantiles = quantiles

    def forward(self, x: Tensor) -> Tensor:
        return x.unflatten(1, (self.quantiles, -1)).mean(1)


class MeanOfAtoms(nn.Module):
    """[B, A × atoms] -> [B, A], as C51 orders them."""

    def __init__(self, atoms: int) -> None:
        super().__init__()
        self.count = atoms
        self.atoms = nn.Buffer(torch.zeros(atoms))

    def forward(self, x: Tensor) -> Tensor:
        return (x.unflatten(1, (-1, self.count)).softmax(2) * self.atoms).sum(2)


_OURS = {layer.__name__: layer for layer in (ChannelsFirst, Pixels, Normalise, MeanOfQuantiles, MeanOfAtoms)}


class LayerSequence(nn.Sequential):
    """The format allows a fixed list of kinds, so no name here comes from a stranger."""

    def __init__(self, architecture: Layers) -> None:
        super().__init__(*((_OURS.get(one.kind) or getattr(nn, one.kind))(*one.sizes) for one in architecture.layers))

    def forward(self, obs: Tensor) -> Tensor:
        return super().forward(obs.float())


class MeanOfMembers(nn.Module):
    def __init__(self, members: Sequence[nn.Module]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(self, obs: Tensor) -> Tensor:
        return torch.stack([member(obs) for member in self.members]).mean(0)


class HostFunction(nn.Module):
    """A function of NumPy batches as a network. An action comes out as a one-hot row."""

    def __init__(self, function: Callable[[np.ndarray], Any], task: Task, gives: Gives, name: str) -> None:
        super().__init__()
        self._function = function
        self._task = task
        self._gives = gives
        self._name = name

    def forward(self, obs: Tensor) -> Tensor:
        out = call_on_host(self._function, obs.cpu().numpy(), self._name)
        actions = self._task.actions
        if self._gives == "actions":
            chosen = out.reshape(-1) - self._task.first_action
            if len(chosen) != len(obs) or not np.isin(chosen, np.arange(actions)).all():
                raise TutelageError(f"{self._name} must give one of the {actions} actions for each observation")
            out = np.eye(actions)[chosen.astype(int)]
        if out.shape != (len(obs), actions):
            raise TutelageError(f"{self._name} must give {self._gives} of shape {len(obs), actions}, not {out.shape}")
        if self._gives == "logits":
            # A masked action has a logit of minus infinity.
            out = np.maximum(out, out.max(1, keepdims=True) - 30)
        if not np.isfinite(out).all():
            raise TutelageError(f"{self._name} gave {self._gives} that are NaN or infinite")
        return torch.from_numpy(out.astype(np.float32)).to(obs.device)


def call_on_host(function: Callable[[np.ndarray], Any], obs: np.ndarray, name: str) -> np.ndarray:
    try:
        with torch.no_grad():
            out = function(obs.copy())
        # As `predict` has it: the actions, and a recurrent state that there is not.
        out = out[0] if isinstance(out, tuple) and len(out) == 2 and out[1] is None else out
        return np.asarray(out.cpu() if isinstance(out, Tensor) else out, np.float64)
    except TutelageError:
        raise
    except Exception as error:
        raise TutelageError(f"{name} fails on a batch of shape {obs.shape}: {one_line(error)}") from error


class OnnxFunction:
    """The first output of a model with one input. It is read from bytes, so it can reach no other file."""

    def __init__(self, model: bytes) -> None:
        try:
            import onnxruntime
        except ImportError:
            raise TutelageError("ONNX needs Tutelage's `onnx` extra, as in pip install '.[onnx]'") from None
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        self._model = model
        self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        (self._input,) = self._session.get_inputs()
        self.output_names = [output.name for output in self._session.get_outputs()]
        self.metadata = self._session.get_modelmeta().custom_metadata_map

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return OnnxFunction, (self._model,)

    def __call__(self, obs: np.ndarray) -> np.ndarray:
        kind = self._input.type.removeprefix("tensor(").removesuffix(")")
        obs = obs.astype({"float": "float32", "double": "float64"}.get(kind, kind))
        # Most exports fix the batch at one row.
        batches = np.split(obs, len(obs)) if self._input.shape[0] == 1 else [obs]
        return np.concatenate([self._session.run(None, {self._input.name: batch})[0] for batch in batches])
