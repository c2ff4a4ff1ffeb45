"""What stored weights are the weights of. With a task, each of these is enough to rebuild the function."""

from typing import Annotated, Literal

from pydantic import Field

from .frozen import Frozen, added

# What a teacher's function returns for an observation. An action is kept as a one-hot row.
Gives = Literal["values", "logits", "actions"]
Size = Annotated[int, Field(ge=1, le=2**22)]


class _Architecture(Frozen):
    gives: Gives = added("values")


class Builtin(_Architecture):
    """One of our Q-networks."""

    network: Literal["nature", "small"] = "nature"
    layer_norm: bool = False
    dueling: bool = False
    standardise: bool = False
    encoder: Literal["classic", "fitted"] = added("classic")
    scale_values: bool = added(False)


class Own(_Architecture):
    """The user's own module. `factory` is only shown, so that an error can say what to pass."""

    network: Literal["own"] = "own"
    factory: str
    code: str | None = None
    scale_values: bool = False


class Layer(Frozen):
    """A layer of `torch.nn` by its class's name, or one of ours from `trainer/layers.py`."""

    kind: Literal[
        "Linear", "Conv2d", "Flatten",
        "ReLU", "Tanh", "ELU", "LeakyReLU", "GELU", "SiLU", "Sigmoid", "SELU", "Mish", "Softplus", "ReLU6", "Identity",
        "ChannelsFirst", "Pixels", "Normalise", "MeanOfQuantiles", "MeanOfAtoms",
    ]  # fmt: skip
    sizes: tuple[Size, ...] = Field((), max_length=4)


class Layers(_Architecture):
    """Another library's network, as a sequence of standard layers."""

    network: Literal["layers"] = "layers"
    layers: tuple[Layer, ...] = Field(min_length=1, max_length=256)


class Onnx(_Architecture):
    """An ONNX model, whose bytes are the one array `model`."""

    network: Literal["onnx"] = "onnx"


class Ensemble(_Architecture):
    """The mean of several networks' values."""

    network: Literal["ensemble"] = "ensemble"
    members: tuple[Annotated[Builtin | Own | Layers, Field(discriminator="network")], ...] = Field(
        min_length=1, max_length=16
    )


Architecture = Annotated[Builtin | Own | Layers | Onnx | Ensemble, Field(discriminator="network")]
