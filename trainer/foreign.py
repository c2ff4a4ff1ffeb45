"""Other libraries' networks, read from their weights' names and shapes into a sequence of standard layers."""

import math
import re
from collections.abc import Mapping
from typing import NamedTuple, get_args

import numpy as np

from ..datasets.architecture import Gives, Layer, Layers
from ..datasets.task import Task
from .networks import Weights

ACTIVATIONS = get_args(Layer.model_fields["kind"].annotation)[3:15]
# The strides of the Nature network, which its weights do not show.
NATURE_STRIDES = (4, 2, 1)
NATURE_KERNELS = (8, 4, 3)
CLEANRL_WIDTHS = (120, 84)


class UnknownNetworkError(ValueError):
    """The weights do not say what function they belong to. The message says why."""


class Inputs(NamedTuple):
    """What happens to an observation before the first layer with weights."""

    transposed: bool = False
    scaled: bool = False
    # The mean, the standard deviation and the greatest size of VecNormalize.
    normalised: tuple[np.ndarray, np.ndarray, float] | None = None


class _Sequence:
    """Takes weights by name as it grows, and keeps the shape that its output has."""

    def __init__(self, theirs: Mapping[str, np.ndarray], task: Task, inputs: Inputs) -> None:
        self.left = dict(theirs)
        self._task = task
        self._shape = task.obs_shape
        self._layers: list[Layer] = []
        self._weights: Weights = {}
        if inputs.transposed:
            self.add("ChannelsFirst")
            self._shape = (self._shape[2], *self._shape[:2])
        if inputs.normalised:
            mean, spread, limit = (np.asarray(part, np.float32) for part in inputs.normalised)
            self.add("Normalise", *self._shape, mean=mean, spread=spread, limit=limit)
        if inputs.scaled:
            self.add("Pixels")

    def add(self, kind: str, *sizes: int, **weights: np.ndarray) -> None:
        self._weights |= {f"{len(self._layers)}.{name}": array for name, array in weights.items()}
        self._layers.append(Layer.model_validate({"kind": kind, "sizes": sizes}))

    def _take(self, name: str, axes: int) -> dict[str, np.ndarray]:
        taken = {part: self.left.pop(f"{name}.{part}", None) for part in ("weight", "bias")}
        weight, bias = taken.values()
        if weight is None or bias is None or weight.ndim != axes or bias.shape != weight.shape[:1]:
            raise UnknownNetworkError(f"its layer {name} is not a standard one")
        if weight.shape[1] != self._shape[0] or len(self._shape) != axes - 1:
            raise UnknownNetworkError(
                f"its layer {name} takes {weight.shape[1]} inputs, and gets {self._shape} from {self._task.name}"
            )
        return {"weight": weight, "bias": bias}

    def linear(self, name: str) -> None:
        if len(self._shape) > 1:
            self.add("Flatten")
            self._shape = (math.prod(self._shape),)
        taken = self._take(name, 2)
        self.add("Linear", self._shape[0], len(taken["bias"]), **taken)
        self._shape = (len(taken["bias"]),)

    def nature(self, prefix: str, hidden: str) -> None:
        for index, stride, kernel in zip((0, 2, 4), NATURE_STRIDES, NATURE_KERNELS, strict=True):
            taken = self._take(f"{prefix}.{index}", 4)
            if taken["weight"].shape[2:] != (kernel, kernel):
                raise UnknownNetworkError("its convolutions are not the Nature network's")
            self.add("Conv2d", self._shape[0], len(taken["bias"]), kernel, stride, **taken)
            self.add("ReLU")
            self._shape = (len(taken["bias"]), *((side - kernel) // stride + 1 for side in self._shape[1:]))
        self.linear(hidden)
        self.add("ReLU")

    def dense(self, prefix: str, activation: str, ends_bare: bool) -> None:
        """Linear layers at every second place of a Sequential, each followed by `activation`."""
        index = 0
        while f"{prefix}.{index}.weight" in self.left:
            self.linear(f"{prefix}.{index}")
            index += 2
            if f"{prefix}.{index}.weight" in self.left or not ends_bare:
                self.add(activation)

    def mean_of(self, kind: str, **weights: np.ndarray) -> None:
        self.add(kind, max(1, self._shape[0] // self._task.actions), **weights)
        self._shape = (self._shape[0] / self._layers[-1].sizes[0],)  # type: ignore[assignment]

    def finish(self, gives: Gives) -> tuple[Layers, Weights]:
        if self.left:
            raise UnknownNetworkError(f"it has weights of no standard layer, such as {next(iter(self.left))}")
        if self._shape != (self._task.actions,) or not self._weights:
            raise UnknownNetworkError(
                f"it gives {self._shape[0]:g} outputs, and {self._task.name} has {self._task.actions} actions"
            )
        return Layers(layers=tuple(self._layers), gives=gives), self._weights


def of_sb3_policy(weights: Weights, task: Task, inputs: Inputs, activation: str | None) -> tuple[Layers, Weights]:
    """From a whole policy of DQN, QR-DQN, PPO or A2C. With no `activation`, the algorithm's own."""
    if activation not in (None, *ACTIVATIONS):
        raise UnknownNetworkError(f"its activation is {activation}")
    for owner in ("q_net", "quantile_net"):
        if part := {name.removeprefix(f"{owner}."): a for name, a in weights.items() if name.startswith(f"{owner}.")}:
            return of_sb3_q_network(part, task, inputs, activation or "ReLU")
    is_critics = re.compile(r"value_net\.|mlp_extractor\.value_net\.|vf_features_extractor\.")
    actor = {name: array for name, array in weights.items() if not is_critics.match(name)}
    # From version 1.7 on, the actor's extractor has a name of its own as well.
    for name in [name for name in actor if name.startswith("pi_features_extractor.")]:
        actor[name.removeprefix("pi_")] = actor.pop(name)
    sequence = _with_sb3_extractor(actor, task, inputs)
    sequence.dense("mlp_extractor.shared_net", activation or "Tanh", ends_bare=False)
    sequence.dense("mlp_extractor.policy_net", activation or "Tanh", ends_bare=False)
    sequence.linear("action_net")
    return sequence.finish("logits")


def of_sb3_q_network(weights: Weights, task: Task, inputs: Inputs, activation: str) -> tuple[Layers, Weights]:
    sequence = _with_sb3_extractor(weights, task, inputs)
    has_quantiles = "quantile_net.0.weight" in weights
    sequence.dense("quantile_net" if has_quantiles else "q_net", activation, ends_bare=True)
    if has_quantiles:
        sequence.mean_of("MeanOfQuantiles")
    return sequence.finish("values")


def _with_sb3_extractor(weights: Weights, task: Task, inputs: Inputs) -> _Sequence:
    sequence = _Sequence(weights, task, inputs)
    if "features_extractor.cnn.0.weight" in weights:
        sequence.nature("features_extractor.cnn", "features_extractor.linear.0")
    return sequence


def sb3_inputs(task: Task, is_image: bool, normalize_images: bool = True) -> Inputs:
    """SB3 takes an image's shortest axis for its channels, and moves them to the front."""
    return Inputs(transposed=is_image and np.argmin(task.obs_shape) != 0, scaled=is_image and normalize_images)


def of_cleanrl(weights: Weights, task: Task) -> tuple[Layers, Weights]:
    """DQN or C51. The file names no activation, so only the very sizes of CleanRL's own scripts are believed."""
    is_atari = "network.9.weight" in weights
    widths = tuple(len(weights.get(f"network.{index}.bias", ())) for index in (0, 2, 4, 7)[: 4 if is_atari else 2])
    if widths != ((32, 64, 64, 512) if is_atari else CLEANRL_WIDTHS):
        raise UnknownNetworkError("bare weights do not say what lies between their layers, and these are not CleanRL's")
    sequence = _Sequence(weights, task, Inputs(scaled=is_atari))
    if is_atari:
        sequence.nature("network", "network.7")
        sequence.linear("network.9")
    else:
        sequence.dense("network", "ReLU", ends_bare=True)
    if "atoms" in weights:
        sequence.mean_of("MeanOfAtoms", atoms=sequence.left.pop("atoms"))
    return sequence.finish("values")


def of_stock_q_network(weights: Weights, task: Task) -> tuple[Layers, Weights] | None:
    """A bare state dict, if it has the very sizes of SB3's or CleanRL's default Q-network."""
    is_default_mlp = [len(array) for name, array in weights.items() if name.endswith(".bias")][:-1] == [64, 64]
    is_default_cnn = "features_extractor.cnn.0.weight" in weights and "q_net.2.weight" not in weights
    try:
        if "q_net.0.weight" in weights and (is_default_mlp or is_default_cnn):
            is_image = task.dtype == "uint8" and len(task.obs_shape) == 3
            return of_sb3_q_network(weights, task, sb3_inputs(task, is_image), "ReLU")
        return of_cleanrl(weights, task)
    except UnknownNetworkError:
        return None
