"""Progress scores (thesis Eq. 4) by one forward-mode derivative, and labels."""

import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.forward_ad import make_dual, unpack_dual
from torch.func import functional_call, jvp
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

from ..datasets.errors import TutelageError
from ..datasets.steps import Strip
from . import losses
from .batches import FramePool
from .devices.device import Device

# Forward-mode AD keeps its level in a global, so threads take turns.
_forward_mode = threading.Lock()


def progress_scores(loss_fn: Callable[[Any], Tensor], params: Any, final_params: Any) -> Tensor:
    """Eq. 4 for any torch model: Γ = (θ − θ*)ᵀ ∇L / ‖θ* − θ‖, for each sample of a batch.

    `params` and `final_params` are tensors, or like dicts or lists of them. `loss_fn(params)` gives losses, [B].
    """
    params = tree_map(Tensor.detach, params)
    return _derivative(loss_fn, params, _away_from(params, final_params))[1]


def _away_from(params: Any, final_params: Any) -> Any:
    """(θ − θ*) / ‖θ* − θ‖"""
    if isinstance(params, dict):
        final_params = type(params)((name, final_params[name]) for name in params)
    difference = tree_map(lambda now, final: now - final.detach(), params, final_params)
    length = sum(leaf.double().square().sum() for leaf in tree_leaves(difference)) ** 0.5
    if length == 0:
        raise TutelageError("progress scores are undefined where the parameters equal the final ones")
    return tree_map(lambda leaf: leaf / length.to(leaf.dtype), difference)


def _derivative(function: Callable[[Any], Tensor], at: Any, along: Any) -> tuple[Tensor, Tensor]:
    with _forward_mode, torch.no_grad():
        value, slope, *_ = jvp(function, (at,), (along,))
    return value, slope


class _CheapSlopes(TorchFunctionMode):
    """Convolutions and linear layers keep their exact values, but find their derivatives in `dtype`.

    Values decide the ReLUs and the TD error, where rounding is magnified; derivatives are two thirds of the work.
    Torch's own rule would also convolve the zero derivative of the observations.
    """

    def __init__(self, dtype: torch.dtype) -> None:
        self._dtype = dtype

    def __torch_function__(self, func: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func not in (F.conv2d, F.linear) or kwargs or len(args) < 3 or args[2] is None:
            return func(*args, **kwargs or {})
        (x, dx), (weight, dweight), (bias, dbias) = map(unpack_dual, args[:3])
        if dweight is None or dbias is None:
            return func(*args)
        slope = func(*(tensor.to(self._dtype) for tensor in (x, dweight, dbias)), *args[3:])
        if dx is not None:
            slope += func(dx.to(self._dtype), weight.to(self._dtype), None, *args[3:])
        return make_dual(func(x, weight, bias, *args[3:]), slope.to(x.dtype))


class LoadedWindow:
    """The first `size` steps of a strip, decoded once and put on the device for all who score or label them."""

    def __init__(self, strip: Strip, size: int, n_step: int, gamma: float, device: Device) -> None:
        self._device, self.size = device, size
        self._pool = FramePool(strip.game, len(strip.frames), device)
        self._pool[:] = strip.frames
        steps, returns = strip.steps.reshape(-1)[:size], strip.returns(size, n_step, gamma)
        # Nearly every state that is bootstrapped from is also some step's own, and so needs no pass of its own.
        extra = np.setdiff1d(returns.bootstrap, steps["frame"])
        states = np.concatenate([steps["frame"], extra])
        position = np.zeros(len(strip.frames), np.int64)
        position[states] = np.arange(len(states))
        self._states = device.upload(states[:, None] + np.arange(strip.game.stack))
        self._next = device.upload(position[returns.bootstrap])
        self._action = device.upload(steps["action"].astype(np.int64))
        self._return, self._discount = device.upload(returns.value), device.upload(returns.discount)

    @torch.no_grad()
    def q_values(self, network: nn.Module) -> np.ndarray:
        """[size, A]"""
        return torch.cat([network(obs) for obs in self._chunks(self._states[: self.size])]).float().cpu().numpy()

    def scores(self, snapshot: nn.Module, final: nn.Module, *, poll: Callable[[], None] = lambda: None) -> np.ndarray:
        """Γ of each step's TD loss, with the snapshot as its own target network: [size].

        The derivative of Q along θ − θ* is found chunk by chunk, and then carried through the loss.
        """
        params = {name: parameter.detach() for name, parameter in snapshot.named_parameters()}
        direction = _away_from(params, dict(final.named_parameters()))
        dtype = next(iter(params.values())).dtype if self._device.dtype == torch.float32 else self._device.dtype

        def q_values(at: dict[str, Tensor], obs: Tensor) -> Tensor:
            with _CheapSlopes(dtype):
                return functional_call(snapshot, at, obs)

        pairs = []
        for obs in self._chunks(self._states):
            poll()
            pairs.append(_derivative(partial(q_values, obs=obs), params, direction))
        q, slope = (torch.cat(parts).double() for parts in zip(*pairs, strict=True))
        rows = slice(self.size)
        scores = _derivative(lambda own: self._td_loss(own, q[self._next], rows), q[rows], slope[rows])[1]
        return scores.cpu().numpy()

    def losses(self, network: nn.Module, rows: np.ndarray) -> Tensor:
        """The same TD loss for some rows, ready for backpropagation: [B] -> [B]."""
        index = self._device.upload(rows)
        with torch.no_grad():
            next_q = network(self._pool.obs(self._states[self._next[index]]))
        return self._td_loss(network(self._pool.obs(self._states[index])), next_q, index)

    def _td_loss(self, q: Tensor, next_q: Tensor, rows: slice | Tensor) -> Tensor:
        return losses.td_loss(q, self._action[rows], self._return[rows], self._discount[rows], next_q, next_q)

    def _chunks(self, states: Tensor) -> Iterator[Tensor]:
        frame_values = self._pool.frames[0].numel() * states.shape[1]
        return (self._pool.obs(chunk) for chunk in states.split(max(1, self._device.chunk_values // frame_values)))
