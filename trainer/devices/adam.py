"""Torch's fused Adam kernel, called directly.

`torch.optim` takes over a second to load and 0.3 ms around each step, which is a tenth of a MinAtar update.
"""

from collections.abc import Sequence

import torch
from torch import Tensor


class Adam:
    """Its step size and its count are tensors, so a captured update follows them."""

    def __init__(self, parameters: Sequence[Tensor], epsilon: float) -> None:
        self._parameters, self._epsilon = list(parameters), epsilon
        # The kernel walks memory in order, so each of these must be laid out like its parameter.
        self._gradients, self._means, self._squares = ([torch.zeros_like(p) for p in parameters] for _ in range(3))
        self.rate, self._count = (torch.zeros((), device=parameters[0].device) for _ in range(2))

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor]) -> None:
        torch._foreach_copy_(self._gradients, list(gradients))
        self._count += 1
        torch._fused_adam_(
            self._parameters,
            self._gradients,
            self._means,
            self._squares,
            [],
            [self._count] * len(self._parameters),
            lr=self.rate,
            beta1=0.9,
            beta2=0.999,
            weight_decay=0.0,
            eps=self._epsilon,
            amsgrad=False,
            maximize=False,
        )

    def state(self) -> dict[str, Tensor]:
        """The live tensors: copying into them restores it."""
        return {
            f"{index}.{name}": tensor
            for index, (mean, square) in enumerate(zip(self._means, self._squares, strict=True))
            for name, tensor in (("exp_avg", mean), ("exp_avg_sq", square), ("step", self._count))
        }
