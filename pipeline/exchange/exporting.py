"""`export`: an agent as an ONNX model or a Stable-Baselines3 DQN, or a history as a Minari dataset."""

import contextlib
import io
import logging
import warnings
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any, Literal

import numpy as np
import torch

from ...datasets.architecture import Onnx
from ...datasets.catalogue import open_stored
from ...datasets.errors import TutelageError, one_line
from ...datasets.history import History
from ...datasets.store import Location, Store, as_store
from ...trainer.environments.names import Environment
from ...trainer.layers import OnnxFunction
from ...trainer.user_code import NameOrCallable
from ..agent import Agent, load_agent
from ..display import Outcome
from ..options import naming_of
from ..results import naming_in
from .minari_io import export_dataset


def export(
    path: Location,
    destination: Location,
    *,
    weights: Literal["last", "best"] = "last",
    env: Environment | None = None,
    env_kwargs: dict[str, Any] | None = None,
    wrappers: Sequence[NameOrCallable] | None = None,
    network: NameOrCallable | None = None,
) -> Outcome:
    """`destination` ends in .onnx, or in .zip for Stable-Baselines3. Any other is the folder of a Minari dataset."""
    target = Store(destination)
    suffix = target.name.lower().rpartition(".")[2]
    if suffix not in ("onnx", "zip"):
        history = open_stored(as_store(path))
        if not isinstance(history, History) or history.manifest.kind != "history":
            raise TutelageError(
                f"{history.store.name} holds no steps for Minari; export its agent to a .onnx or a .zip file"
            )
        return export_dataset(history, target, naming_in(path, naming_of(env, env_kwargs, wrappers)))
    if target.exists():
        raise TutelageError(f"{target.name} already exists; choose another destination")
    # A file holds the network alone, so wrappers need not be named.
    agent = load_agent(
        path,
        env=env,
        env_kwargs=env_kwargs,
        wrappers=wrappers or naming_in(path, naming_of()).wrappers or (),
        network=network,
        weights=weights,
    )
    if suffix == "zip":
        _require("sb3", "stable_baselines3")
        from .sb3_export import as_sb3_dqn

        data = as_sb3_dqn(agent)
    elif isinstance(agent.blueprint.architecture, Onnx):
        data = open_stored(as_store(path)).final_weights()["model"].tobytes()
    else:
        _require("onnx", "onnx", "onnxscript", "onnxruntime")
        data = as_onnx(agent)
    target.write("", data, replace=False)
    task = agent.task
    facts = {
        "input_shape": task.obs_shape,
        "input_dtype": task.dtype,
        "gives": agent.gives,
        "first_action": task.first_action,
    }
    return Outcome([target.name], facts | {"bytes": len(data)})


def _require(extra: str, *modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise TutelageError(f"this export needs Tutelage's `{extra}` extra, as in pip install '.[{extra}]'")


def probe(agent: Agent, rows: int) -> np.ndarray:
    """Observations on which to check an export."""
    task = agent.task
    rng = np.random.default_rng(rows)
    top = 256 if task.dtype == "uint8" and not task.flattened else 2
    shape = (rows, *task.obs_shape)
    return (rng.normal(size=shape) if "float" in task.dtype else rng.integers(top, size=shape)).astype(task.dtype)


def require_same_outputs(agent: Agent, function: Any, what: str) -> None:
    obs = probe(agent, 5)
    expected = agent.q_values(obs)
    if not np.allclose(function(obs), expected, rtol=1e-3, atol=1e-3 * np.abs(expected).max()):
        raise TutelageError(f"as {what}, the network of {agent.path} gives other values than it does itself")


def as_onnx(agent: Agent) -> bytes:
    """Its input `obs` is a batch of any size, as the task gives it. Scaling and centring are inside."""
    try:
        with _quiet():
            program = torch.onnx.export(
                agent.module,
                (torch.from_numpy(probe(agent, 3)),),
                input_names=["obs"],
                output_names=["q_values" if agent.gives == "values" else agent.gives],
                dynamic_shapes=({0: torch.export.Dim("batch")},),
                verbose=False,
            )
        assert program
    except Exception as error:
        raise TutelageError(
            f"torch cannot export the network of {agent.path}: {one_line(error.__cause__ or error)}"
        ) from error
    model = program.model_proto
    for node in model.graph.node:
        # Stack traces, with this machine's paths.
        del node.metadata_props[:]
    for key, value in {"gives": agent.gives, "task": agent.task.title, "first_action": agent.task.first_action}.items():
        model.metadata_props.add(key=key, value=str(value))
    data = model.SerializeToString()
    require_same_outputs(agent, OnnxFunction(data), "ONNX")
    return data


@contextlib.contextmanager
def _quiet() -> Any:
    """The exporter reports on operators and packages that no network of ours has."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logger.setLevel(level)
