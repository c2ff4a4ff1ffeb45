"""An architecture together with the code that builds it. As with a task, that code comes from the user alone."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from ..datasets.architecture import Architecture, Builtin, Ensemble, Layers, Onnx, Own
from ..datasets.errors import DamagedError, TutelageError, one_line
from ..datasets.migrations import current_names
from ..datasets.task import Task
from .fingerprint import NO_CODE, Code, code_of
from .layers import HostFunction, LayerSequence, MeanOfMembers, OnnxFunction
from .networks import Factory, OwnNetwork, QNetwork, Trainable, seeded_weights
from .user_code import NameOrCallable, as_callable, can_be_typed, shown_name


@dataclass(frozen=True)
class OwnFactory:
    """The user's `factory(obs_shape, actions)`, which has been tried."""

    function: Factory
    code: Code

    @classmethod
    def tried(cls, given: NameOrCallable, task: Task) -> "OwnFactory":
        if isinstance(given, nn.Module):
            raise TutelageError("each run needs a new network, so give a factory(obs_shape, actions), not a module")
        function = as_callable(given)

        def trial() -> None:
            with seeded_weights(0):
                OwnNetwork(task, function)

        return cls(function, code_of([function], trial))

    def architecture(self, scale_values: bool = False) -> Own:
        return Own(factory=shown_name(self.function), code=self.code.hash, scale_values=scale_values)


@dataclass(frozen=True)
class Blueprint:
    task: Task
    architecture: Architecture
    factory: OwnFactory | None = None

    @classmethod
    def of_stored(
        cls, task: Task, architecture: Architecture, owner: str, factory: OwnFactory | None, option: str = "network"
    ) -> "Blueprint":
        """Refuses, saying what to pass as `option`, if it needs a factory and has none."""
        needed = own_parts(architecture)
        if needed and not factory:
            name = needed[0].factory if can_be_typed(needed[0].factory) else "module:factory"
            raise TutelageError(
                f"{owner} holds the weights of {needed[0].factory}, which only you can name: "
                f"add --{option.replace('_', '-')} {shlex.quote(name)} ({option}=)"
            )
        return cls(task, architecture, factory if needed else None)

    @property
    def function(self) -> Factory | None:
        return self.factory.function if self.factory else None

    @property
    def code(self) -> Code:
        return self.factory.code if self.factory else NO_CODE

    @property
    def has_other_code(self) -> bool:
        """Than that with which its weights were learned."""
        return any(own.code not in (None, self.code.hash) for own in own_parts(self.architecture))

    def new(self, seed: int) -> Trainable:
        with seeded_weights(seed):
            network = self._build(self.architecture)
        assert isinstance(network, Trainable)
        return network.eval()

    def load(self, weights: Mapping[str, np.ndarray]) -> nn.Module:
        """In float32 on the host, ready to run."""
        architecture = self.architecture
        if isinstance(architecture, Onnx):
            return self._load_onnx(weights)
        weights = self.current_names(weights)
        tensors = {name: torch.tensor(array) for name, array in weights.items()}
        try:
            if self.factory:
                with seeded_weights(0):
                    network = self._build(architecture)
            else:
                # Stored sizes are only believed once weights of those sizes have arrived.
                with torch.device("meta"):
                    self._build(architecture).load_state_dict(tensors, assign=True)
                with seeded_weights(0):
                    network = self._build(architecture)
            network.load_state_dict(tensors)
            if isinstance(architecture, Layers):
                self._try_layers(network)
        except (RuntimeError, TypeError, ValueError, IndexError) as error:
            if self.factory:
                name = shown_name(self.factory.function)
                raise TutelageError(f"the stored weights do not fit {name}: {one_line(error)}") from None
            raise DamagedError(f"the stored weights do not fit their network for {self.task.name}") from None
        return network.eval()

    def _try_layers(self, network: nn.Module) -> None:
        """A stored sequence may have sound weights, and yet not lead from an observation to a row of actions."""
        with torch.no_grad():
            out = network(torch.from_numpy(np.zeros((2, *self.task.obs_shape), self.task.dtype)))
        if out.shape != (2, self.task.actions):
            raise ValueError("it does not give one output an action")

    def current_names(self, weights: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """A `Recorder` keeps the user's weights under the user's own names."""
        if isinstance(self.architecture, Own) and self.architecture.factory == RECORDED:
            return {f"module.{name}": array for name, array in weights.items()}
        return current_names(weights) if isinstance(self.architecture, Builtin) else dict(weights)

    def _build(self, architecture: Architecture) -> nn.Module:
        if isinstance(architecture, Builtin):
            return QNetwork(self.task, architecture)
        if isinstance(architecture, Layers):
            return LayerSequence(architecture)
        if isinstance(architecture, Ensemble):
            return MeanOfMembers([self._build(member) for member in architecture.members])
        assert isinstance(architecture, Own) and self.factory
        return OwnNetwork(self.task, self.factory.function, architecture.scale_values)

    def _load_onnx(self, weights: Mapping[str, np.ndarray]) -> nn.Module:
        try:
            function = OnnxFunction(weights["model"].tobytes())
        except TutelageError:
            raise
        except Exception as error:
            raise DamagedError(f"the ONNX model cannot be loaded: {one_line(error)}") from None
        return HostFunction(function, self.task, self.architecture.gives, "the ONNX model")


# Stands for the factory of a network that someone else's loop trained, and that was never named to us.
RECORDED = "<a network of your own>"


def own_parts(architecture: Architecture) -> list[Own]:
    parts = architecture.members if isinstance(architecture, Ensemble) else [architecture]
    return [part for part in parts if isinstance(part, Own)]
