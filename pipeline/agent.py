"""`load_agent`: a trained teacher, student or labeller, ready to act."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal

import gymnasium as gym
import numpy as np
import torch
from torch import nn

from ..datasets.architecture import Gives, Own
from ..datasets.catalogue import open_stored
from ..datasets.curriculum import Curriculum
from ..datasets.errors import TutelageError, notice
from ..datasets.store import Location, Store, as_store
from ..trainer.blueprint import RECORDED, Blueprint, OwnFactory
from ..trainer.environments.maker import Maker, Naming, inherit_task, require_wrappers
from ..trainer.environments.names import Environment
from ..trainer.environments.spaces import as_array, fitted_array
from ..trainer.user_code import NameOrCallable
from .options import naming_of, own_network
from .results import naming_in, network_in


class Agent:
    """`module` is a plain float32 network, from a batch of observations as `make_env` gives them to one row each."""

    def __init__(self, name: str, blueprint: Blueprint, module: nn.Module, naming: Naming) -> None:
        self.path = name
        self.blueprint = blueprint
        self.task = blueprint.task
        self.module = module
        self._naming = naming

    @property
    def gives(self) -> Gives:
        """What `q_values` returns: of an imported policy, its logits or its action as a one-hot row."""
        return self.blueprint.architecture.gives

    @cached_property
    def maker(self) -> Maker:
        """Made on first use, so that an agent can act where its environment is not installed."""
        maker = inherit_task(self.task, self.path, self._naming)
        if maker.task.code_differs(self.task) and not maker.task.difference(self.task):
            notice(f"the code of {self.task.name} or its wrappers has changed since {self.path} was made")
        return maker

    def make_env(self, **options: Any) -> gym.Env:
        """A Gymnasium environment with the same preprocessing. `options` are such as `render_mode`."""
        return self.maker.make_env(**options)

    def q_values(self, obs: Any) -> np.ndarray:
        """[A] for one observation, and [B, A] for a batch."""
        array = self._as_array(obs)
        is_batch = array.ndim > len(self.task.obs_shape)
        with torch.inference_mode():
            q = self.module(torch.from_numpy(array if is_batch else array[None])).numpy()
        return q if is_batch else q[0]

    def act(self, obs: Any) -> Any:
        """The best action as the environment numbers it: an int for one observation, and an array for a batch."""
        actions = self.q_values(obs).argmax(-1) + self.task.first_action
        return actions if actions.ndim else int(actions)

    def _as_array(self, obs: Any) -> np.ndarray:
        shape = self.task.obs_shape
        try:
            is_exact = isinstance(obs, np.ndarray) and obs.dtype == self.task.dtype
            if is_exact and shape in (obs.shape, obs.shape[1:]) and np.isfinite(obs).all():
                return obs.copy()
            if self.task.flattened and not (isinstance(obs, np.ndarray | torch.Tensor) and obs.shape[-1:] == shape):
                assert self.maker.space is not None
                return as_array(obs, self.maker.space, self.task)
            rows = np.shape(obs)[:1] if np.ndim(obs) > len(shape) else ()
            return fitted_array(obs, rows + shape, self.task.dtype)
        except ValueError as error:
            raise TutelageError(f"the observation {error}") from None


def load_agent(
    path: Location | Store,
    *,
    env: Environment | None = None,
    env_kwargs: dict[str, Any] | None = None,
    wrappers: Sequence[NameOrCallable] | None = None,
    network: NameOrCallable | None = None,
    weights: Literal["last", "best"] = "last",
) -> Agent:
    """The agent of a teacher, a run or an import; of a curriculum, its labeller.

    `env`, `wrappers` and `network` supply the code that stored data may not name. `weights="best"` takes those that
    had the highest score in an evaluation.
    """
    stored = open_stored(as_store(path))
    name = stored.store.name
    naming = naming_in(path, naming_of(env, env_kwargs, wrappers))
    require_wrappers(stored.task, name, naming)
    given = network_in(path, own_network(network))
    factory = OwnFactory.tried(given, stored.task) if given else None
    architecture = stored.manifest.architecture
    if architecture is None and not isinstance(stored, Curriculum) and stored.manifest.snapshots:
        architecture = Own(factory=RECORDED)
    if architecture is None:
        raise TutelageError(f"{name} holds no network: its agent's function was not stored")
    blueprint = Blueprint.of_stored(stored.task, architecture, name, factory)
    if blueprint.has_other_code:
        notice(f"the network's code has changed since {name} was made")
    if weights not in ("last", "best") or (weights == "best" and isinstance(stored, Curriculum)):
        raise TutelageError(f"{name} has no weights that are {weights!r}")
    arrays = stored.final_weights() if isinstance(stored, Curriculum) or weights == "last" else stored.best_weights()
    return Agent(name, blueprint, blueprint.load(arrays), naming)
