"""Acting: Q-values on the host, and ε-greedy choices from them."""

import numpy as np
import torch
from torch import nn

from .devices.device import Device

LONGEST_HOLD = 100


class Policy:
    """A network as a function from observations, [B, *obs_shape], to Q-values, [B, A]."""

    def __init__(self, network: nn.Module, device: Device) -> None:
        self._network = network
        self._device = device
        self._rows = 0

    def __call__(self, obs: np.ndarray) -> np.ndarray:
        if len(obs) > self._rows:
            self._forward = self._device.static(torch.no_grad()(self._network.forward), self._network)
            self._rows = len(obs)
        return self._forward(obs).cpu().numpy()[: len(obs)]


class Explorer:
    """ε-greedy choices for `lanes` lanes. Each lane draws the same numbers, whichever others are still playing.

    The first `holding` lanes keep a random action for a Zipf-distributed time (εz-greedy), which finds what needs
    momentum. The others find what needs exact moves.
    """

    def __init__(self, lanes: int, rng: np.random.Generator, holding: int = 0) -> None:
        self._lanes = lanes
        self._rng = rng
        self._holding = holding
        self._held = np.zeros(holding, np.int64)
        self._left = np.zeros(holding, np.int64)

    def __call__(
        self, q: np.ndarray, epsilon: float | np.ndarray, active: np.ndarray | slice = slice(None)
    ) -> tuple[np.ndarray, np.ndarray]:
        """The actions, and which of them were random: [B, A] -> [B], [B]."""
        chance, pick = self._rng.random((2, self._lanes))
        explored = chance < epsilon
        random_actions = (pick * q.shape[1]).astype(np.int64)
        if self._holding:
            self._hold(explored[: self._holding], random_actions[: self._holding])
        return np.where(explored[active], random_actions[active], q.argmax(1)), explored[active]

    def _hold(self, explored: np.ndarray, actions: np.ndarray) -> None:
        """Changes both in place."""
        for lane in (explored & (self._left == 0)).nonzero()[0]:
            self._held[lane] = actions[lane]
            self._left[lane] = min(self._rng.zipf(2), LONGEST_HOLD)
        explored[:] = self._left > 0
        actions[:] = self._held
        self._left -= explored
