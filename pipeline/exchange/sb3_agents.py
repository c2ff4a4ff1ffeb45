"""Stable-Baselines3's agents: its files, the RL Zoo's folders, and live models. Reading a file needs no SB3."""

import copy
import io
import json
import re
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
import yaml

from ...datasets.architecture import Gives
from ...datasets.errors import TutelageError, one_line
from ...datasets.task import PLAIN_ID, Task
from ...trainer.environments.maker import Maker
from ...trainer.foreign import UnknownNetworkError, of_sb3_policy, sb3_inputs
from ...trainer.networks import as_arrays
from .agents import Imported, of_function, read_tensors, refusal
from .sb3_normalising import was_normalised

# The module of each stock policy, and the algorithm that loads it.
POLICIES = {
    "stable_baselines3.dqn.policies": "DQN",
    "stable_baselines3.common.policies": "PPO",
    "sb3_contrib.qrdqn.policies": "QRDQN",
}
EXTRACTORS = r"<class 'stable_baselines3\.common\.torch_layers\.(FlattenExtractor|NatureCNN|CombinedExtractor)'>"
ATARI_WRAPPER = "stable_baselines3.common.atari_wrappers.AtariWrapper"


def is_sb3_file(data: bytes) -> bool:
    if not zipfile.is_zipfile(io.BytesIO(data)):
        return False
    return {"policy.pth", "data"} <= set(zipfile.ZipFile(io.BytesIO(data)).namelist())


class ZooFolder:
    """The RL Zoo keeps `NAME.zip` beside a folder `NAME` that says how its environment was made."""

    def __init__(self, path: Path) -> None:
        self.file = _model_in(path) if path.is_dir() else path
        # The best model of a run lies beside the last, and the Hub has all files in one folder.
        others = self.file.parent.glob("*/") if self.file.stem == "best_model" else ()
        whole = [folder for folder in (self.file.parent, *others) if (folder / "args.yml").is_file()]
        self._folder = next(
            (one for one in (self.file.with_suffix(""), *whole) if (one / "config.yml").is_file()), None
        )
        self.config = self._read("config.yml")
        self.arguments = self._read("args.yml")

    def _read(self, name: str) -> dict[str, Any]:
        """These are lists of pairs under Python's own tags, which this loader passes over: all is text to it."""
        if not (self._folder and (self._folder / name).is_file()):
            return {}
        try:
            found = yaml.load((self._folder / name).read_bytes(), yaml.BaseLoader)
            return dict(found if isinstance(found, dict) else found[0])
        except (yaml.YAMLError, TypeError, ValueError, IndexError) as error:
            raise TutelageError(f"cannot read {self._folder / name}: {one_line(error)}") from None

    @property
    def env(self) -> str | None:
        name = self.arguments.get("env")
        return name if isinstance(name, str) and re.fullmatch(PLAIN_ID, name) else None

    def unknown(self, maker: Maker) -> str | None:
        """What the Zoo did to the environment that the user has not named."""
        is_atari = maker.task.family == "atari"
        wrappers = self.config.get("env_wrapper")
        if _is_set(wrappers) and not maker.wrappers and not (is_atari and wrappers in (ATARI_WRAPPER, [ATARI_WRAPPER])):
            return f"it was trained under {wrappers}, which you have not given as --wrapper"
        if _is_set(stack := self.config.get("frame_stack")) and stack != str(maker.task.stack):
            return f"it was trained on stacks of {stack} observations"
        if _is_set(self.config.get("vec_env_wrapper")):
            return f"it was trained under {self.config['vec_env_wrapper']}"
        for arguments in filter(_is_set, (self.config.get("env_kwargs"), self.arguments.get("env_kwargs"))):
            if not maker.naming.kwargs.keys() - {"fire_after_life"}:
                return f"its environment had the arguments {arguments}, which you have not given as --env-kwarg"
        normalise = self.config.get("normalize")
        if _is_set(normalise) and not re.search(r"norm_obs\W*false", str(normalise), re.IGNORECASE):
            return NORMALISED
        return None


NORMALISED = "it was trained on observations that VecNormalize had normalised, with statistics that are a pickle"


def _is_set(value: Any) -> bool:
    return bool(value) and str(value).lower() not in ("null", "false", "~", "none")


def _model_in(folder: Path) -> Path:
    files = [
        path for path in sorted(folder.rglob("*.zip")) if not re.match(r"\.|rl_model_|train_eval_metrics", path.name)
    ]
    final = [path for path in files if path.name != "best_model.zip"] or files
    if len(final) != 1:
        names = ", ".join(str(path.relative_to(folder)) for path in final[:5])
        raise TutelageError(f"{folder} holds {len(final)} agents; name one file{': ' + names if final else ''}")
    return final[0]


def of_sb3_file(data: bytes, name: str, maker: Maker, zoo: ZooFolder | None = None) -> Imported:
    """Its `data` describes each pickled object in plain text too, and that is all that is read of them."""
    task = maker.task
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            about = dict(json.loads(archive.read("data")))
            weights = as_arrays(read_tensors(archive.read("policy.pth")))
    except Exception as error:
        raise TutelageError(f"{name} is a damaged Stable-Baselines3 file: {one_line(error)[:120]}") from None
    module = about.get("policy_class", {}).get("__module__")
    loading = f"{POLICIES.get(module, 'ALGORITHM')}.load({name!r})"
    try:
        reason = (zoo and zoo.unknown(maker)) or (
            NORMALISED if was_normalised(about, maker, zoo.file if zoo else None) else None
        )
        if reason == NORMALISED:
            loading = f'{loading[:-1]}, VecNormalize.load("vecnormalize.pkl", make_vec_env({task.name!r})))'
        if reason or module not in POLICIES:
            raise UnknownNetworkError(reason or f"its policy is a class of {module}")
        return Imported.of_layers(task, _layers(about, weights, task))
    except UnknownNetworkError as error:
        raise refusal(name, error, loading, task) from None


def _layers(about: dict[str, Any], weights: dict[str, np.ndarray], task: Task) -> Any:
    options = about.get("policy_kwargs") or {}
    space = about.get("observation_space", {})
    if "features_extractor_class" in options and not re.fullmatch(EXTRACTORS, str(options["features_extractor_class"])):
        raise UnknownNetworkError(f"its features come from {options['features_extractor_class']}")
    if not re.search(r"\.Discrete'", str(about.get("action_space", {}).get(":type:"))):
        raise TutelageError("this agent's actions are not one discrete choice a step, and a student's are")
    activation = options.get("activation_fn")
    if activation and (known := re.fullmatch(r"<class 'torch\.nn\.modules\.\w+\.(\w+)'>", str(activation))):
        activation = known[1]
    if task.images:
        raise UnknownNetworkError("it sees an image inside a Dict")
    shape = tuple(space.get("_shape") or space.get("shape") or ())
    bounds = [set(re.findall(r"\d+", str(space.get(side)))) for side in ("low", "high")]
    is_image = len(shape) == 3 and space.get("dtype") == "uint8" and bounds == [{"0"}, {"255"}]
    inputs = sb3_inputs(task, is_image and len(task.obs_shape) == 3, options.get("normalize_images", True))
    given = (task.obs_shape[2], *task.obs_shape[:2]) if inputs.transposed else task.obs_shape
    if not task.flattened and shape != given:
        raise UnknownNetworkError(f"it takes observations of shape {shape}, and {task.name} gives {task.obs_shape}")
    return of_sb3_policy(weights, task, inputs, activation)


def is_sb3_model(thing: object) -> bool:
    return any(base.__module__ == "stable_baselines3.common.base_class" for base in type(thing).__mro__)


def of_sb3_model(model: Any, maker: Maker, sample: np.ndarray) -> Imported:
    """As standard layers if those give its very outputs on `sample`; otherwise as the function that it is."""
    if hasattr(model.policy, "lstm_actor"):
        raise TutelageError("a recurrent policy is no function of one observation, so it cannot be a teacher")
    policy = _on_host(model.policy)
    gives: Gives = "values" if hasattr(policy, "q_net") or hasattr(policy, "quantile_net") else "logits"
    weights = as_arrays(policy.state_dict())
    live = of_function(_function_of(model, policy, maker), type(model).__name__, maker.task, sample, gives, weights)
    try:
        rebuilt = Imported.of_layers(maker.task, of_sb3_policy(weights, maker.task, *_inputs_of(model, maker.task)))
    except UnknownNetworkError:
        return live
    with torch.no_grad():
        ours, theirs = (one.module(torch.from_numpy(sample)) for one in (rebuilt, live))
    if gives == "logits":
        ours, theirs = (logits.softmax(1) for logits in (ours, theirs))
    return rebuilt if torch.allclose(ours, theirs, rtol=1e-3, atol=1e-4 * float(theirs.abs().max())) else live


def _on_host(policy: Any) -> Any:
    """The model's own, unless it would have to be moved."""
    policy = getattr(policy, "_orig_mod", policy)
    return policy if policy.device.type == "cpu" else copy.deepcopy(policy).cpu()


def _inputs_of(model: Any, task: Task) -> tuple[Any, str | None]:
    from stable_baselines3.common.preprocessing import is_image_space

    is_image = is_image_space(model.observation_space) and len(task.obs_shape) == 3
    inputs = sb3_inputs(task, is_image, model.policy.normalize_images)
    normaliser = model.get_vec_normalize_env()
    if normaliser is not None and normaliser.norm_obs:
        if isinstance(normaliser.obs_rms, dict):
            raise UnknownNetworkError("it normalises parts of a Dict")
        spread = np.sqrt(normaliser.obs_rms.var + normaliser.epsilon)
        inputs = inputs._replace(normalised=(normaliser.obs_rms.mean, spread, normaliser.clip_obs))
    return inputs, getattr(getattr(model.policy, "activation_fn", None), "__name__", "unknown")


def _function_of(model: Any, policy: Any, maker: Maker) -> Callable[[np.ndarray], torch.Tensor]:
    normaliser = model.get_vec_normalize_env()

    def function(obs: Any) -> torch.Tensor:
        if maker.task.flattened and not isinstance(model.observation_space, gym.spaces.Box):
            space: Any = maker.space
            rows = [gym.spaces.unflatten(space, row) for row in obs]
            batch: Any = gym.vector.utils.create_empty_array(space, len(rows))
            obs = gym.vector.utils.concatenate(space, rows, batch)
        was_training = policy.training
        policy.set_training_mode(False)
        try:
            tensor = policy.obs_to_tensor(obs if normaliser is None else normaliser.normalize_obs(obs))[0]
            if hasattr(policy, "quantile_net"):
                return policy.quantile_net(tensor).mean(1)
            return (
                policy.q_net(tensor)
                if hasattr(policy, "q_net")
                else policy.get_distribution(tensor).distribution.logits
            )
        finally:
            policy.set_training_mode(was_training)

    return function
