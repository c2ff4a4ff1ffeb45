"""Adam, and the copying and averaging of whole networks, each as one kernel.

These call private functions of torch. `benchmarks/private_calls.py` shows what that buys over the public ones.
"""

from collections.abc import Sequence

import torch
from torch import Tensor


class Adam:
    """With decoupled weight decay. Its step size and its count are tensors, so a captured update follows them."""

    def __init__(self, parameters: Sequence[Tensor], epsilon: float, weight_decay: float = 0.0) -> None:
        self._parameters = list(parameters)
        self._epsilon = epsilon
        self._weight_decay = weight_decay
        # The kernel walks memory in order, so each of these must be laid out like its parameter.
        self._gradients = [torch.zeros_like(parameter) for parameter in parameters]
        self._means = [torch.zeros_like(parameter) for parameter in parameters]
        self._squares = [torch.zeros_like(parameter) for parameter in parameters]
        self._count = torch.zeros((), device=parameters[0].device)
        self.rate = torch.zeros((), device=parameters[0].device)

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor]) -> None:
        copy_all(self._gradients, gradients)
        self._count.add_(1)
        torch._fused_adamw_(
            self._parameters,
            self._gradients,
            self._means,
            self._squares,
            [],
            [self._count] * len(self._parameters),
            lr=self.rate,
            beta1=0.9,
            beta2=0.999,
            weight_decay=self._weight_decay,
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


@torch.no_grad()
def copy_all(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    if targets:
        torch._foreach_copy_(list(targets), list(sources))


@torch.no_grad()
def move_all(targets: Sequence[Tensor], towards: Sequence[Tensor], share: float) -> None:
    torch._foreach_lerp_(list(targets), list(towards), share)
