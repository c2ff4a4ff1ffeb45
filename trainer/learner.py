"""The update: the TD loss, and whatever terms a student's teaching adds to it."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ..datasets.errors import TutelageError
from . import losses
from .batches import Columns, FramePool, pack, row_type, unpack
from .blueprint import Blueprint
from .devices.adam import Adam, copy_all, move_all
from .devices.device import Device
from .encoders import kind_of
from .networks import OwnNetwork, Trainable, Weights, as_arrays, weights_of
from .settings import Settings
from .units import ValueUnit

# Updates whose targets are found together, from the weights before the first of them. On vectors a call costs more
# than its arithmetic, so there a group is longer, and may span several rounds.
GROUP = 4
VECTOR_GROUP = 16
CALIBRATION_ROWS = 512

# From a minibatch's outputs, its columns and the unit of value, to a loss for each row that it concerns.
Term = Callable[[Tensor, Columns, Tensor], Tensor]


class Learner:
    """The networks and optimiser of one teacher or student.

    `master` holds the float32 weights that Adam moves, and `averaged` their running average, which is the agent that
    is evaluated and kept. `online` and `target` are working copies.
    """

    def __init__(self, blueprint: Blueprint, settings: Settings, pool: FramePool, device: Device, seed: int) -> None:
        self._blueprint = blueprint
        self._settings = settings
        self._pool = pool
        self._device = device
        self.rows = row_type(blueprint.task)
        self.is_vectors = kind_of(blueprint.task) == "vector"
        self.group = VECTOR_GROUP if self.is_vectors else GROUP
        self.terms: list[Term] = []
        self.master = device.place(blueprint.new(seed))
        self.online = self._working_copy(seed)
        self.target = device.working(blueprint.new(seed))
        self.averaged = device.place(blueprint.new(seed)) if settings.average else self.master
        self._networks = list(dict.fromkeys((self.master, self.online, self.target, self.averaged)))
        self._weights = {network: _learned(network) for network in self._networks}
        if not self._weights[self.master]:
            raise TutelageError("the network has no weights to learn")
        self._adam = Adam(self._weights[self.master], settings.adam_epsilon, settings.weight_decay)
        self._unit = ValueUnit(self._networks, device) if settings.scale_values else None
        self._groups: dict[tuple, Callable[[np.ndarray], Tensor]] = {}
        compiles = settings.compile and not blueprint.factory
        self._find_targets = device.compiled(self.targets) if compiles else self.targets
        self._find_loss = device.compiled(self.loss) if compiles else self.loss
        self._last = torch.zeros(2)
        self.updates = 0
        self.samples = 0

    def _working_copy(self, seed: int) -> Trainable:
        copy = self._device.working(self._blueprint.new(seed))
        return copy if any(weight.dtype == torch.bfloat16 for weight in copy.parameters()) else self.master

    def update(self, batches: np.ndarray, learning_rate: float, td: bool = True) -> None:
        """One gradient step on each minibatch of rows, [updates, rows]."""
        if self._unit:
            self._unit.notice(batches)
        self._adam.rate.fill_(learning_rate)
        for start in range(0, len(batches), self.group):
            group = batches[start : start + self.group]
            if (td, group.shape) not in self._groups:
                self._groups[td, group.shape] = self._device.static(partial(self._update_group, td=td), self.online)
            self._last = self._groups[td, group.shape](pack(group))
            self.updates += len(group)
            self._average(len(group))
        self.samples += batches.size

    def calibrate(self, rows: np.ndarray) -> None:
        """Fix the networks' view of observations from these rows'."""
        obs = self._pool.obs(self._device.upload(rows["obs"]))
        for network in self._networks:
            network.calibrate(obs)

    def expect_values(self, size: float) -> None:
        """Before any update: the values to be learned are about this large."""
        if self._unit and size:
            self._unit.start_at(size)

    def sync(self) -> None:
        copy_all(_tensors(self.target), _tensors(self.online))
        if self._unit:
            self._unit.follow_targets(self.target)

    def metrics(self) -> dict[str, float]:
        """Of the last update. Reading them waits for the device."""
        return dict(zip(("loss", "q_value"), self._last.tolist(), strict=True))

    def kept_weights(self) -> Weights:
        if self.averaged is not self.master:
            # Such as BatchNorm's statistics, which are running averages already.
            copy_all(list(self.averaged.buffers()), list(self.master.buffers()))
        return weights_of(self.averaged)

    @torch.no_grad()
    def targets(self, obs: Tensor, n_step_return: Tensor, discount: Tensor) -> Tensor:
        """In the networks' unit, from the observations to bootstrap from. All [B, ...]."""
        prepared = self.target.prepare(obs)
        next_target_q = self.target.outputs(prepared)
        next_q = self.online.outputs(prepared) if self._settings.double else next_target_q
        return losses.td_target(n_step_return / self.target.unit, discount, next_q, next_target_q)

    def loss(self, obs: Tensor, batch: Columns, target: Tensor | None) -> tuple[Tensor, Tensor]:
        """Thesis §4.1's hybrid loss, and the outputs. Rows past `batch_size` are for the added terms alone."""
        size = self._settings.batch_size
        q = self.online.outputs(self.online.prepare(obs))
        parts = [term(q, batch, self.online.unit).sum() for term in self.terms]
        if target is not None:
            own_q, action, weight = (
                rows[:size] if len(q) > size else rows for rows in (q, batch["action"], batch["weight"])
            )
            parts.append(weight.dot(losses.td_loss(own_q, action, target)))
        return sum(parts[1:], parts[0]) / size, q

    def _update_group(self, packed: Tensor, td: bool) -> Tensor:
        columns = unpack(packed, self.rows)
        targets: Sequence[Tensor | None] = self._group_targets(columns) if td else [None] * len(packed)
        is_own = isinstance(self.online, OwnNetwork)
        # Unbinding makes every minibatch's columns in one call each.
        batches = zip(*(column.unbind() for column in columns.values()), strict=True)
        for batch_columns, target in zip(batches, targets, strict=True):
            batch = dict(zip(columns, batch_columns, strict=True))
            # Dropout and BatchNorm act only here, never in targets or in play.
            if is_own:
                self.online.train()
            loss, q = self._find_loss(self._pool.obs(batch["obs"]), batch, target)
            if is_own:
                self.online.eval()
            self._adam.step(torch.autograd.grad(loss, self._weights[self.online], materialize_grads=True))
            if self.online is not self.master:
                copy_all(self._weights[self.online], self._weights[self.master])
        with torch.no_grad():
            return torch.stack([loss, q.mean() * self.online.unit])

    def _group_targets(self, columns: Columns) -> Sequence[Tensor]:
        size = self._settings.batch_size
        wanted = [columns[name][:, :size].flatten(0, 1) for name in ("bootstrap", "n_step_return", "discount")]
        chunk = max(size, self._device.chunk_values // self._pool.frames[0].numel() // wanted[0].shape[1])
        chunks = zip(*(column.split(chunk) for column in wanted), strict=True)
        targets = torch.cat([self._find_targets(self._pool.obs(frames), *rest) for frames, *rest in chunks])
        if self._unit:
            self._unit.add(targets)
        return targets.split(size)

    def _average(self, updates: int) -> None:
        if self.averaged is not self.master:
            # Early on it forgets faster, so that a short run is not mostly its first weights.
            decay = min(self._settings.average, self.updates / (self.updates + 10))
            move_all(self._weights[self.averaged], self._weights[self.master], 1 - decay**updates)

    def state(self) -> Weights:
        state = {f"{name}.{key}": tensor for name, part in self._stateful().items() for key, tensor in part.items()}
        return as_arrays(state) | {"counts": np.array([self.updates, self.samples])}

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.updates, self.samples = arrays["counts"].tolist()
        for name, part in self._stateful().items():
            saved = {key.removeprefix(f"{name}."): a for key, a in arrays.items() if key.startswith(f"{name}.")}
            saved = self._blueprint.current_names(saved)
            copy_all(list(part.values()), [self._device.upload(saved[key]).view(part[key].shape) for key in part])
        copy_all(_tensors(self.online), _tensors(self.master))
        if self._unit:
            self._unit.restored()

    def start_from(self, weights: Mapping[str, np.ndarray], updates: int, samples: int) -> None:
        """Go on from a finished learner's weights, with a new optimiser."""
        tensors = {name: torch.tensor(array) for name, array in self._blueprint.current_names(weights).items()}
        for network in self._networks:
            network.load_state_dict(tensors)
        self.updates = updates
        self.samples = samples
        if self._unit:
            self._unit.restored()

    def _stateful(self) -> dict[str, Mapping[str, Tensor]]:
        parts: dict[str, Mapping[str, Tensor]] = {
            "master": self.master.state_dict(),
            "target": self.target.state_dict(),
            "adam": self._adam.state(),
        }
        if self.averaged is not self.master:
            parts["averaged"] = self.averaged.state_dict()
        if self._unit:
            parts["unit"] = self._unit.state()
        return parts


def _learned(network: Trainable) -> list[Tensor]:
    return [weight for weight in network.parameters() if weight.requires_grad]


def _tensors(network: Trainable) -> list[Tensor]:
    return [*network.parameters(), *network.buffers()]
