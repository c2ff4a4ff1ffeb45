"""Someone else's agent as a function that we can run: from a file, a live object or a stored run."""

import copy
import io
import os
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from torch import nn

from ...datasets.architecture import Architecture, Gives, Layers, Onnx
from ...datasets.encoding import first_not_finite
from ...datasets.errors import TutelageError, one_line
from ...datasets.files import digest, mishap
from ...datasets.manifest import identity
from ...datasets.task import Task
from ...trainer.blueprint import Blueprint
from ...trainer.fingerprint import hash_of_value
from ...trainer.foreign import UnknownNetworkError, of_cleanrl
from ...trainer.layers import HostFunction, OnnxFunction, call_on_host
from ...trainer.networks import Weights, as_arrays


@dataclass(frozen=True)
class Imported:
    """With a `blueprint` and `weights` it can be stored, and so played again. Otherwise only its outputs can."""

    module: nn.Module
    gives: Gives
    identity: str
    blueprint: Blueprint | None = None
    weights: Weights | None = None

    @classmethod
    def stored(cls, blueprint: Blueprint, weights: Weights) -> "Imported":
        if bad := first_not_finite(weights):
            raise TutelageError(f"the agent's weights {bad} are NaN or infinite")
        architecture: Architecture = blueprint.architecture
        hashes = {name: digest(array.tobytes()) for name, array in weights.items()}
        known_by = identity(hashes, architecture.model_dump(mode="json"), blueprint.code.hash)
        return cls(blueprint.load(weights), architecture.gives, known_by, blueprint, weights)

    @classmethod
    def of_layers(cls, task: Task, found: tuple[Layers, Weights]) -> "Imported":
        return cls.stored(Blueprint(task, found[0]), found[1])


def refusal(name: str, reason: object, loading: str, task: Task) -> TutelageError:
    """For a file that does not say enough to rebuild its function exactly."""
    return TutelageError(
        f"{name} cannot be rebuilt exactly: {reason}. Hand over the live model, in Python:\n"
        f"    model = {loading}\n"
        f"    tutelage.import_agent(model, {task.name!r})"
    )


def read_tensors(data: bytes) -> Any:
    """Only tensors and plain data are read: no code in the file can run."""
    return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)


def of_torch_file(data: bytes, name: str, task: Task) -> Imported:
    """CleanRL's DQN is a bare state dict, and its C51 has one beside its arguments."""
    loading = "...  # your own code that builds the network and loads this file"
    if cause := mishap(data):
        raise TutelageError(f"{name} holds no agent: {cause}")
    try:
        state = read_tensors(data)
        weights = as_arrays(state.get("model_weights", state))
    except pickle.UnpicklingError:
        raise refusal(name, "it holds more than tensors, and nothing is unpickled", loading, task) from None
    except Exception:  # torch.load fails in many ways on what is no file of its own.
        raise TutelageError(
            f"{name} is neither an SB3 zip, an ONNX model nor a CleanRL file of plain tensors"
        ) from None
    try:
        return Imported.of_layers(task, of_cleanrl(weights, task))
    except UnknownNetworkError as reason:
        raise refusal(name, reason, loading, task) from None


def with_its_weights(path: str, data: bytes) -> bytes:
    """Torch's exporter puts a model's weights in a second file beside it."""
    if not (os.path.exists(f"{path}.data") and find_spec("onnx")):
        return data
    import onnx

    try:
        return onnx.load(path).SerializeToString()
    except Exception as error:
        raise TutelageError(f"cannot read {path} with its weights: {one_line(error)}") from None


def of_onnx(data: bytes, name: str, task: Task, sample: np.ndarray, gives: Gives | None) -> Imported:
    try:
        function = OnnxFunction(data)
    except TutelageError:
        raise
    except Exception as error:
        cause = mishap(data) or one_line(error)
        raise TutelageError(f"{name} is no ONNX model with one input and all its weights inside: {cause}") from None
    said = function.metadata.get("gives")
    gives = gives or (said if said in ("values", "logits", "actions") else _guessed(function, sample, name, task))
    return Imported.stored(Blueprint(task, Onnx(gives=gives)), {"model": np.frombuffer(data, np.uint8)})


def of_function(
    function: Callable[..., Any], name: str, task: Task, sample: np.ndarray, gives: Gives | None, state: Any = None
) -> Imported:
    """`state` is what its outputs depend on, if that is less than all that it refers to."""
    gives = gives or _guessed(function, sample, name, task)
    module = HostFunction(function, task, gives, name)
    # What it has loaded from a file shows only in what it gives.
    outputs = digest(module(torch.from_numpy(sample)).numpy().tobytes())
    return Imported(module, gives, identity(hash_of_value(function if state is None else state), outputs, gives))


def of_module(module: nn.Module, task: Task, sample: np.ndarray, gives: Gives | None) -> Imported:
    """A copy runs, on the host and in evaluation mode, so that the user's own is left as it was."""
    plain = copy.deepcopy(getattr(module, "_orig_mod", module)).cpu().eval()
    dtype = next((weight.dtype for weight in plain.parameters()), torch.float32)
    try:
        with torch.no_grad():
            plain(torch.from_numpy(sample.copy()))
        dtype = getattr(torch, task.dtype)
    except Exception:
        pass

    def function(obs: np.ndarray) -> Any:
        out = plain(torch.from_numpy(obs).to(dtype))
        return out.float() if isinstance(out, torch.Tensor) and out.is_floating_point() else out

    return of_function(
        function, type(plain).__name__, task, sample, gives, (type(plain), as_arrays(plain.state_dict()))
    )


def _guessed(function: Callable[..., Any], sample: np.ndarray, name: str, task: Task) -> Gives:
    """A row of numbers is taken for values. Only their order is taught, so logits taken for values teach as well."""
    out = call_on_host(function, sample, name)
    return "actions" if out.size == len(sample) and task.actions > 1 else "values"
