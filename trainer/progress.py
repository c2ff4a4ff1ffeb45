"""Progress scores (thesis Eq. 4) by one forward-mode derivative, and labels."""

import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.forward_ad import make_dual, unpack_dual
from torch.func import functional_call, jvp
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from ..datasets.errors import TutelageError
from ..datasets.steps import ReturnRule, Strip
from . import losses
from .batches import FramePool
from .devices.device import Device
from .networks import OwnNetwork, Trainable

# The length of a step in weight space, where a derivative has to be found by differences.
NUDGE = 0.01
# Forward-mode AD keeps its level in a global, so threads take turns.
_forward_mode = threading.Lock()


def progress_scores(loss_fn: Callable[[Any], Tensor], params: Any, final_params: Any) -> Tensor:
    """Eq. 4 for any torch model: Γ = (θ − θ*)ᵀ ∇L / ‖θ* − θ‖, for each sample of a batch.

    `params` and `final_params` are tensors, or like dicts or lists of them. `loss_fn(params)` gives losses, [B].
    """
    params = _each(lambda leaf, _: leaf.detach(), params, params)
    return _derivative(loss_fn, params, _away_from(params, final_params))[1]


def _each(function: Callable[[Tensor, Tensor], Any], first: Any, second: Any) -> Any:
    """`function` on each pair of tensors of two like structures, in the structure of the first."""
    if isinstance(first, Mapping):
        return {name: _each(function, part, second[name]) for name, part in first.items()}
    if isinstance(first, list | tuple):
        parts = [_each(function, *pair) for pair in zip(first, second, strict=True)]
        return parts if isinstance(first, list) else tuple(parts)
    return function(first, second)


def _away_from(params: Any, final_params: Any) -> Any:
    """(θ − θ*) / ‖θ* − θ‖"""
    squares: list[Tensor] = []
    _each(lambda now, final: squares.append((now - final.detach()).double().square().sum()), params, final_params)
    length = float(sum(squares)) ** 0.5
    if length == 0:
        raise TutelageError("progress scores are undefined where the parameters equal the final ones")
    return _each(lambda now, final: (now - final.detach()) / length, params, final_params)


def _derivative(function: Callable[[Any], Tensor], at: Any, along: Any) -> tuple[Tensor, Tensor]:
    with _forward_mode, torch.no_grad():
        _load_forward_rules()
        value, slope, *_ = jvp(function, (at,), (along,))
    return value, slope


@cache
def _load_forward_rules() -> None:
    """Torch loads them at its first derivative, and then warns the user of its own call to TorchScript."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "`torch.jit.script` is")
        jvp(torch.neg, (torch.ones(1),), (torch.ones(1),))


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
        x, dx = unpack_dual(args[0])
        weight, dweight = unpack_dual(args[1])
        bias, dbias = unpack_dual(args[2])
        if dweight is None or dbias is None:
            return func(*args)
        slope = func(*(tensor.to(self._dtype) for tensor in (x, dweight, dbias)), *args[3:])
        if dx is not None:
            slope += func(dx.to(self._dtype), weight.to(self._dtype), None, *args[3:])
        return make_dual(func(x, weight, bias, *args[3:]), slope.to(x.dtype))


def _by_differences(function: Callable[[Any], Tensor], at: Any, along: Any) -> tuple[Tensor, Tensor]:
    """For the user's layers that have no forward-mode rule, such as an LSTM or fused attention."""
    with torch.no_grad():
        ahead = function(_each(lambda now, way: now + NUDGE * way, at, along))
        behind = function(_each(lambda now, way: now - NUDGE * way, at, along))
        return function(at), (ahead - behind) / (2 * NUDGE)


class LoadedWindow:
    """The first `size` steps of a strip, decoded once and put on the device for all who score or label them."""

    def __init__(self, strip: Strip, size: int, rule: ReturnRule, device: Device) -> None:
        self.size = size
        self._device = device
        self._pool = FramePool(strip.task, len(strip.frames), device)
        self._pool[:] = strip.frames
        steps = strip.steps.reshape(-1)[:size]
        returns = strip.returns(size, rule)
        # Nearly every state that is bootstrapped from is also some step's own, and so needs no pass of its own.
        extra = np.setdiff1d(returns.bootstrap, steps["frame"])
        states = np.concatenate([steps["frame"], extra])
        position = np.zeros(len(strip.frames), np.int64)
        position[states] = np.arange(len(states))
        self._states = device.upload(states[:, None] + np.arange(strip.task.stack))
        self._next = device.upload(position[returns.bootstrap])
        self._action = device.upload(steps["action"].astype(np.int64))
        self._return = device.upload(returns.value)
        self._discount = device.upload(returns.discount)

    @torch.no_grad()
    def outputs(self, network: nn.Module) -> np.ndarray:
        """[size, A]"""
        return torch.cat([network(obs) for obs in self._chunks(self._states[: self.size])]).float().cpu().numpy()

    def scores(self, snapshot: nn.Module, final: nn.Module, *, poll: Callable[[], None] = lambda: None) -> np.ndarray:
        """Γ of each step's TD loss, with the snapshot as its own target network: [size].

        The derivative of Q along θ − θ* is found chunk by chunk, and then carried through the loss. The loss is in
        the snapshot's unit of value, and θ*'s head is first put into that unit too.
        """
        params = {name: parameter.detach() for name, parameter in snapshot.named_parameters()}
        final_params = _in_unit_of(snapshot, final)
        if all(torch.equal(now, final_params[name]) for name, now in params.items()):
            return np.zeros(self.size)
        direction = _away_from(params, final_params)
        dtype = next(iter(params.values())).dtype if self._device.dtype == torch.float32 else self._device.dtype

        def q_values(at: dict[str, Tensor], obs: Tensor) -> Tensor:
            with _CheapSlopes(dtype):
                return functional_call(snapshot, at, obs)

        pairs = []
        for obs in self._chunks(self._states):
            poll()
            try:
                pairs.append(_derivative(partial(q_values, obs=obs), params, direction))
            except RuntimeError:
                if not isinstance(snapshot, OwnNetwork):
                    raise
                pairs.append(_by_differences(partial(functional_call, snapshot, args=obs), params, direction))
        q, slope = (torch.cat(parts).double() for parts in zip(*pairs, strict=True))
        rows = slice(self.size)
        scores = _derivative(lambda own: self._td_loss(snapshot, own, q[self._next], rows), q[rows], slope[rows])[1]
        return scores.cpu().numpy()

    def losses(self, network: nn.Module, rows: np.ndarray) -> Tensor:
        """The same TD loss for some rows, ready for backpropagation: [B] -> [B]."""
        index = self._device.upload(rows)
        with torch.no_grad():
            next_q = network(self._pool.obs(self._states[self._next[index]]))
        return self._td_loss(network, network(self._pool.obs(self._states[index])), next_q, index)

    def _td_loss(self, network: nn.Module, q: Tensor, next_q: Tensor, rows: slice | Tensor) -> Tensor:
        target = losses.td_target(self._return[rows], self._discount[rows], next_q, next_q)
        loss = losses.td_loss(q, self._action[rows], target)
        return loss / network.unit.double().square() if isinstance(network, Trainable) else loss

    def _chunks(self, states: Tensor) -> Iterator[Tensor]:
        obs_values = self._pool.frames[0].numel() * states.shape[1]
        # A small observation's activations are far larger than it is.
        rows = max(1, self._device.chunk_values // max(obs_values, 4096))
        return (self._pool.obs(chunk) for chunk in states.split(rows))


def _in_unit_of(snapshot: nn.Module, final: nn.Module) -> dict[str, Tensor]:
    """The weights that would give the final Q-values under the snapshot's unit."""
    weights: dict[str, Tensor] = dict(final.named_parameters())
    if not (isinstance(snapshot, Trainable) and isinstance(final, Trainable)):
        return weights
    of_heads = {id(weight) for head in final.heads() for weight in head.parameters()}
    growth = final.unit / snapshot.unit
    return {name: weight * growth if id(weight) in of_heads else weight for name, weight in weights.items()}
