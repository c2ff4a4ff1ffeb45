"""An agent as a file that Stable-Baselines3's `DQN.load` opens where Tutelage is not installed."""

import copy
import io
import warnings
from typing import Any

import gymnasium as gym
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first
from torch import Tensor, nn

from ...datasets.errors import TutelageError, notice, one_line
from ...trainer.environments.spaces import array_space
from ..agent import Agent
from .exporting import require_same_outputs

# Source text, since a pickled class would only run on the Python that wrote it.
EXTRACTOR = """
import copy, torch
{forward}
class Extractor(torch.nn.Module):
    features_dim = {actions}
    forward = forward

    def __init__(self, observation_space):
        super().__init__()
        for name, part in parts.items():
            self.add_module(name, copy.deepcopy(part))
"""


class _Spaces(gym.Env):
    def __init__(self, observations: gym.Space, actions: int) -> None:
        self.observation_space = observations
        self.action_space = gym.spaces.Discrete(actions)


class _AsSb3GivesIt(nn.Module):
    def __init__(self, agent: Agent, transposed: bool) -> None:
        super().__init__()
        self.network = agent.module
        self._transposed = transposed
        self._dtype = getattr(torch, agent.task.dtype)

    def forward(self, obs: Tensor) -> Tensor:
        return self.network((obs.permute(0, 2, 3, 1) if self._transposed else obs).to(self._dtype))


class _Recipe:
    """It is pickled as torch layers and the text of a forward, and unpickled as a features extractor's class."""

    def __init__(self, module: nn.Module, actions: int) -> None:
        tracer = torch.fx.Tracer()
        tracer.proxy_buffer_attributes = True
        traced = torch.fx.GraphModule(module, tracer.trace(module))
        self._source = EXTRACTOR.format(forward=traced.code, actions=actions)
        self._parts = dict(traced.named_children())

    def __reduce__(self) -> tuple[Any, ...]:
        names = {"__name__": "exported", "parts": self._parts}
        return eval, ("exec(source, names) or names['Extractor']", {"source": self._source, "names": names})


def as_sb3_dqn(agent: Agent) -> bytes:
    """The whole network is the features extractor, and SB3's own last layer starts as the identity."""
    task = agent.task
    space = _observation_space(agent)
    transposed = is_image_space(space) and not is_image_space_channels_first(space)
    try:
        recipe = _Recipe(_AsSb3GivesIt(agent, transposed), task.actions)
        options = {"features_extractor_class": copy.copy(recipe), "net_arch": [], "normalize_images": False}
        model = DQN("MlpPolicy", _Spaces(space, task.actions), buffer_size=100_000, policy_kwargs=options, device="cpu")
        for network in (model.q_net, model.q_net_target):
            network.q_net[0].load_state_dict({"weight": torch.eye(task.actions), "bias": torch.zeros(task.actions)})
        model.policy_kwargs = options | {"features_extractor_class": recipe}
        file = io.BytesIO()
        model.save(file)
        loaded = DQN.load(io.BytesIO(file.getvalue()), device="cpu")
    except Exception as error:
        raise TutelageError(
            f"the network of {agent.path} cannot be written as plain torch layers: {one_line(error)}"
        ) from error
    require_same_outputs(
        agent, lambda obs: loaded.q_net(loaded.policy.obs_to_tensor(obs)[0]).detach().numpy(), "an SB3 DQN"
    )
    if task.first_action:
        notice(f"Stable-Baselines3 counts actions from 0; add {task.first_action} to each")
    return file.getvalue()


def _observation_space(agent: Agent) -> Any:
    """SB3 compares bounds when it is given an environment, so they are the real ones where those can be had."""
    try:
        with warnings.catch_warnings(action="ignore"), agent.make_env() as env:
            space = env.observation_space
    except TutelageError:
        return array_space(agent.task)
    is_plain = isinstance(space, gym.spaces.Box) and space.shape == agent.task.obs_shape
    return space if is_plain else array_space(agent.task)
