"""The Double DQN update, with whatever teaching terms the settings switch on."""

from collections.abc import Mapping
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor

from ..datasets.task import Game
from . import losses
from .batches import FramePool, pack, row_type, unpack
from .devices.adam import Adam
from .devices.device import Device
from .networks import new_network, weights_of
from .settings import Settings


class Learner:
    """The networks and optimiser of one teacher or student.

    `master` holds the float32 weights that Adam moves. `online` and `target` are working copies.
    """

    def __init__(self, game: Game, settings: Settings, pool: FramePool, device: Device, seed: int) -> None:
        self._settings, self._pool, self._device, self._rows = settings, pool, device, row_type(game)
        self.master = device.place(new_network(game, settings.architecture, seed))
        self.online = device.working_copy(self.master)
        self.target = device.working_copy(self.master).requires_grad_(False)
        self._masters, self._onlines = list(self.master.parameters()), list(self.online.parameters())
        self._adam = Adam(self._masters, settings.adam_epsilon)
        # One static step for each shape of update: offline, online, and online with an advice minibatch.
        self._static_step = cache(lambda td, rows: device.static(partial(self._step, td=td)))
        self.updates = self.samples = 0
        self._last = torch.zeros(2)

    def update(self, batches: np.ndarray, learning_rate: float, td: bool = True) -> None:
        """One gradient step on each minibatch of rows, [updates, rows]."""
        self._adam.rate.fill_(learning_rate)
        for rows in batches:
            self._last = self._static_step(td, len(rows))(pack(rows))
        self.updates += len(batches)
        self.samples += batches.size

    def calibrate(self, rows: np.ndarray) -> None:
        """Fix the networks' view of images from these rows' observations."""
        obs = self._pool.obs(self._device.upload(np.ascontiguousarray(rows["obs"]).reshape(rows.size, -1)))
        for network in (self.master, self.online, self.target):
            if network.standardises:
                network.calibrate(obs)

    def sync(self) -> None:
        self.target.load_state_dict(self.online.state_dict())

    def metrics(self) -> dict[str, float]:
        """Of the last update. Reading them waits for the device."""
        return dict(zip(("loss", "q_value"), self._last.tolist(), strict=True))

    def loss(self, batch: dict[str, Tensor], td: bool) -> tuple[Tensor, Tensor]:
        """Thesis §4.1's hybrid loss and the Q-values. Rows past `batch_size` are the advice minibatch."""
        settings, size = self._settings, self._settings.batch_size
        all_q = self.online(self._pool.obs(batch["obs"]))
        q, rows = all_q[:size], {name: column[:size] for name, column in batch.items()}
        terms = []
        if td:
            with torch.no_grad():
                bootstrap = self.online.prepare(self._pool.obs(rows["bootstrap"]))
                next_q, next_target_q = self.online.q_values(bootstrap), self.target.q_values(bootstrap)
            error = losses.td_loss(q, rows["action"], rows["n_step_return"], rows["discount"], next_q, next_target_q)
            terms.append(rows["weight"] * error)
        if settings.imitate == "actions":
            margin = losses.margin_loss(q, rows["action"], settings.margin)
            terms.append(rows["imitation"] * settings.margin_weight * margin)
        if settings.imitate == "labels":
            values = losses.label_loss(q, rows["teacher_q"])
            policy = losses.kl_loss(q, rows["teacher_q"], settings.temperature)
            terms.append(rows["imitation"] * (settings.label_weight * values + settings.kl_weight * policy))
        if len(all_q) > size:
            advised = losses.advice_loss(all_q[size:], batch["action"][size:], batch["n_step_return"][size:])
            terms.append(batch["weight"][size:] * advised)
        return sum(terms[1:], terms[0]).mean(), q

    def _step(self, packed: Tensor, td: bool) -> Tensor:
        loss, q = self.loss(unpack(packed, self._rows), td)
        gradients = torch.autograd.grad(loss, self._onlines)
        with torch.no_grad():
            self._adam.step(gradients)
            torch._foreach_copy_(self._onlines, self._masters)  # type: ignore[arg-type]
            return torch.stack([loss, q.mean()])

    def state(self) -> dict[str, np.ndarray]:
        arrays = {f"master.{name}": array for name, array in weights_of(self.master).items()}
        arrays |= {f"target.{name}": _array(tensor) for name, tensor in self.target.state_dict().items()}
        arrays |= {f"adam.{name}": _array(tensor) for name, tensor in self._adam.state().items()}
        return arrays | {"counts": np.array([self.updates, self.samples])}

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        for prefix, network in (("master", self.master), ("master", self.online), ("target", self.target)):
            network.load_state_dict({name: torch.tensor(arrays[f"{prefix}.{name}"]) for name in network.state_dict()})
        self.updates, self.samples = arrays["counts"].tolist()
        for name, tensor in self._adam.state().items() if self.updates else ():
            tensor.copy_(torch.tensor(arrays[f"adam.{name}"]))


def _array(tensor: Tensor) -> np.ndarray:
    return np.array(tensor.float().cpu().numpy(), order="C")
