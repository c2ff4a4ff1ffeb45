"""Acting: Q-values on the host, and ε-greedy choices from them."""

import numpy as np
import torch
from torch import nn

from .devices.device import Device


class Policy:
    """A network as a function from observations of one batch size, [B, *obs_shape], to Q-values, [B, A]."""

    def __init__(self, network: nn.Module, device: Device) -> None:
        self._forward = device.static(torch.no_grad()(network.forward))

    def __call__(self, obs: np.ndarray) -> np.ndarray:
        return self._forward(obs).cpu().numpy()


def epsilon_greedy(q: np.ndarray, epsilon: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The actions, and which of them were random: [B, A] -> [B], [B]."""
    explored = rng.random(len(q)) < epsilon
    return np.where(explored, rng.integers(q.shape[1], size=len(q)), q.argmax(1)), explored
