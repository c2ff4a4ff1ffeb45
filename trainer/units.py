"""Learning values in units of their own size (PopArt), so that no setting depends on the scale of the rewards."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from .devices.device import Device
from .networks import Trainable

# How much of the running mean square each group of updates replaces.
FORGETTING = 0.02
# Where rewards are rare, most targets are near 0. A unit that small would only magnify noise.
LEAST_SHARE = 0.05


class ValueUnit:
    """Moves the `unit` of a learner's networks to the root mean square of its targets."""

    def __init__(self, networks: Sequence[Trainable], device: Device) -> None:
        self._networks = networks
        # In the current unit.
        self._mean_square = torch.ones((), device=device.torch)
        # The first unit; 0 until a reward or a label has been seen.
        self._first = torch.zeros((), device=device.torch)
        self._is_set = False

    @torch.no_grad()
    def notice(self, rows: np.ndarray) -> None:
        """The first values that are not 0 set the unit. What was learned from zeros is the same in any unit."""
        if not self._is_set and (size := float(np.abs(rows["n_step_return"]).max())):
            self.start_at(size)

    @torch.no_grad()
    def start_at(self, size: float) -> None:
        self._is_set = True
        self._first.fill_(size)
        self._mean_square.fill_(1)
        for network in self._networks:
            network.unit.fill_(size)

    def add(self, targets: Tensor) -> None:
        self._mean_square.lerp_(targets.square().mean(), FORGETTING)

    @torch.no_grad()
    def follow_targets(self, target: Trainable) -> None:
        """Heads are rescaled, so that no Q-value changes. A network with none that we know keeps its first unit."""
        if not self._is_set:
            return
        growth = self._mean_square.sqrt().maximum(LEAST_SHARE * self._first / target.unit)
        if not target.heads():
            return
        self._mean_square.div_(growth.square())
        for network in self._networks:
            network.unit.mul_(growth)
            for weight in (weight for head in network.heads() for weight in head.parameters()):
                weight.div_(growth)

    def state(self) -> dict[str, Tensor]:
        return {"mean_square": self._mean_square, "first": self._first}

    def restored(self) -> None:
        """After the networks were loaded, with or without `state`."""
        unit = self._networks[0].unit
        if not self._first and unit != 1:
            self._first.copy_(unit)
        self._is_set = bool(self._first)
