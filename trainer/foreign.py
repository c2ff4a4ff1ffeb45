"""Other people's Q-networks: Stable-Baselines3's and CleanRL's weights as ours, and the user's own architectures."""

import io
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from torch import nn

from ..datasets.errors import TutelageError
from ..datasets.task import Architecture, Game
from .networks import QNetwork
from .user_code import import_typed

Weights = dict[str, np.ndarray]

_CONVOLUTIONAL, _VECTOR = ["trunk.0", "trunk.1", "trunk.2", "hidden", "head"], ["trunk.0", "hidden", "head"]
_SB3_CNN = [f"features_extractor.{name}" for name in ("cnn.0", "cnn.2", "cnn.4", "linear.0")]
# Their layers in order, ours in order, and which of our networks that is.
LAYOUTS = [
    ([*_SB3_CNN, "q_net.0"], _CONVOLUTIONAL, Architecture(network="nature")),
    ([f"network.{index}" for index in (0, 2, 4, 7, 9)], _CONVOLUTIONAL, Architecture(network="nature")),
    ([f"q_net.{index}" for index in (0, 2, 4)], _VECTOR, Architecture(network="small")),
]


def as_arrays(state_dict: Mapping[str, torch.Tensor | np.ndarray]) -> Weights:
    """A copy on the host."""
    tensors = {name: torch.as_tensor(value).detach().cpu() for name, value in state_dict.items()}
    return {name: (t.float() if t.dtype == torch.bfloat16 else t).numpy().copy() for name, t in tensors.items()}


def convert(weights: Weights, game: Game) -> tuple[Architecture, Weights] | None:
    """The weights of a stock SB3 or CleanRL DQN as ours, or None if they are of another shape."""
    for theirs, ours, architecture in LAYOUTS:
        names = {f"{a}.{part}": f"{b}.{part}" for a, b in zip(theirs, ours, strict=True) for part in ("weight", "bias")}
        if names.keys() != weights.keys():
            continue
        converted = {names[name]: array for name, array in weights.items()}
        with torch.device("meta"):
            network = QNetwork(game, architecture)
        if not network.fits(converted):
            continue
        if network.kind != "vector":
            # They flatten channel, row, column; we flatten row, column, channel.
            hidden, channels = converted["hidden.weight"], len(converted["trunk.2.bias"])
            converted["hidden.weight"] = hidden.reshape(len(hidden), channels, -1).swapaxes(1, 2).reshape(hidden.shape)
        return architecture, converted
    return None


def read_dqn_file(path: str, game: Game) -> tuple[Architecture, Weights]:
    """An SB3 zip or a CleanRL model file. Only tensors are read: no code in the file can run."""
    try:
        data = Path(path).expanduser().read_bytes()
    except OSError as error:
        raise TutelageError(f"cannot read {path}: {error.strerror}") from None
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            from_sb3 = "policy.pth" in archive.namelist()
            data = archive.read("policy.pth") if from_sb3 else data
        state = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
        if from_sb3:
            state = {name.removeprefix("q_net."): value for name, value in state.items() if name.startswith("q_net.")}
        weights = as_arrays(state)
    except Exception:  # torch.load fails in many ways on a file that holds more than tensors.
        raise TutelageError(f"{path} is neither an SB3 DQN zip nor a CleanRL DQN file of plain tensors") from None
    if not (found := convert(weights, game)):
        raise TutelageError(
            f"{path} does not hold a stock DQN network for {game.name}, with its {game.actions} actions"
        )
    return found


def load_own_network(factory: str, game: Game, weights: Weights) -> nn.Module:
    """`factory` is a typed `module:name`, called with the observation's shape and the number of actions."""
    network = import_typed(factory)(game.obs_shape, game.actions)
    try:
        network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    except RuntimeError as error:
        raise TutelageError(f"the snapshots do not fit {factory}: {' '.join(str(error).split())}") from None
    return network.eval()
