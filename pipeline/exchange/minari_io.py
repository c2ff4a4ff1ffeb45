"""Histories to and from Minari datasets."""

import dataclasses
import hashlib
import json
import re
import tempfile
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec, WrapperSpec
from pydantic import ValidationError

from ...datasets.errors import TutelageError, notice, one_line
from ...datasets.history import History
from ...datasets.manifest import MANIFEST, identity
from ...datasets.steps import STEP, ended, gather_obs
from ...datasets.store import Store
from ...datasets.task import PLAIN_ID, Task
from ...trainer.environments import atari
from ...trainer.environments.maker import Maker, Naming, find_task, inherit_task
from ...trainer.environments.names import Rom, find_environment
from ...trainer.environments.spaces import array_space
from ..display import Outcome
from ..results import summary
from ..workspace import Workspace, folder_name
from . import foreign_tasks
from .recorder import Recorder

METADATA = "metadata.json"


def _minari() -> ModuleType:
    try:
        import h5py  # noqa: F401
        import minari.data_collector
    except ImportError:
        raise TutelageError("Minari is missing: install the `minari` extra, as in pip install '.[minari]'") from None
    return minari


def export_dataset(history: History, target: Store, naming: Naming) -> Outcome:
    """One episode a game, with every pixel as it was. Its metadata, without which it is none, is written last."""
    minari = _minari()
    task = history.task
    if target.exists():
        raise TutelageError(f"{target.name} already exists; choose another destination")
    spaces = array_space(task), gym.spaces.Discrete(task.actions, start=task.first_action)
    with tempfile.TemporaryDirectory() as staging:
        storage = minari.dataset.minari_storage.MinariStorage.new(Path(staging, "data"), *spaces, jpeg_encoding=False)
        for obs, steps, cut in _episodes(history):
            episode = minari.data_collector.EpisodeBuffer(
                observations=obs,
                actions=steps["action"].astype(np.int64) + task.first_action,
                rewards=steps["reward"],
                terminations=steps["terminated"],
                truncations=steps["truncated"],
                infos={"life_lost": np.append(False, steps["life_lost"]), "cut": np.full(len(obs), cut)},
            )
            storage.update_episodes([episode])
        about = {"dataset_id": f"{folder_name(task)}/{history.store.folder}-v0", "minari_version": minari.__version__}
        storage.update_metadata(about | {"tutelage_task": task.model_dump_json()} | _environment(history, naming))
        facts = {"episodes": int(storage.total_episodes), "steps": int(storage.total_steps)}
        for path in sorted(Path(staging, "data").iterdir(), key=lambda path: path.name == METADATA):
            target.write(f"data/{path.name}", path, replace=False)
    return Outcome([target.name], facts)


def atari_env(name: str, render_mode: str | None = None, **arguments: Any) -> gym.Env:
    """The entry point by which Minari recovers an Atari task."""
    return find_task(Naming(name, arguments)).make_env(render_mode=render_mode)


def _environment(history: History, naming: Naming) -> dict[str, str]:
    """Minari imports whatever this names, so it names only what is registered here or what the user typed."""
    task = history.task
    try:
        maker = inherit_task(task, history.store.name, naming)
        if maker.steps_without_python:
            spec = EnvSpec(task.name, f"{__name__}:atari_env", kwargs={"name": task.name, **atari.arguments_of(task)})
        else:
            with maker.open() as env:
                assert env.spec
                spec = dataclasses.replace(env.spec, order_enforce=True)
        if isinstance(entry := spec.entry_point, type):
            spec.entry_point = f"{entry.__module__}:{entry.__qualname__}"
        if task.flattened:
            spec.additional_wrappers += (
                WrapperSpec("FlattenObservation", "gymnasium.wrappers:FlattenObservation", {}),
            )
        return {"env_spec": spec.to_json()}
    except (TutelageError, TypeError, ValueError) as error:
        notice(f"the dataset cannot recover its environment: {error}")
        return {}


def _episodes(history: History) -> Iterator[tuple[np.ndarray, np.ndarray, bool]]:
    """Observations [T + 1], steps [T], and whether it is only a piece of a game."""
    lanes = history.manifest.lanes
    whole = set(history.episodes["end_step"].to_pylist())
    obs: list[list[np.ndarray]] = [[] for _ in range(lanes)]
    steps: list[list[np.void]] = [[] for _ in range(lanes)]

    def close(lane: int, cut: bool) -> tuple[np.ndarray, np.ndarray, bool]:
        played = np.array(steps[lane], STEP)
        played["truncated"][-1] = not played["terminated"][-1]
        seen = np.stack(obs[lane])
        obs[lane] = []
        steps[lane] = []
        return seen, played, cut

    for strip, start in history.strips(0, history.steps):
        for t, row in enumerate(strip.steps):
            before, after = (gather_obs(strip.frames, row["frame"] + k, history.task) for k in (0, 1))
            for lane, step in enumerate(row):
                # Some wrappers skip frames after a lost life, and a Minari episode can have no gap.
                if obs[lane] and steps[lane][-1]["life_lost"] and not np.array_equal(obs[lane][-1], before[lane]):
                    yield close(lane, cut=True)
                obs[lane] += [after[lane].copy()] if obs[lane] else [before[lane].copy(), after[lane].copy()]
                steps[lane].append(step)
                if ended(step):
                    yield close(lane, cut=start + t * lanes + lane + 1 not in whole)
    yield from (close(lane, cut=True) for lane in range(lanes) if steps[lane])


def _data_folder(location: str) -> Path | None:
    """Of a dataset's folder, or of the id of one that Minari has already downloaded."""
    folder = Path(location).expanduser()
    if not folder.exists() and re.fullmatch(r"[\w./-]+-v\d+", location) and find_spec("minari"):
        folder = _minari().storage.get_dataset_path() / location
    return next((one for one in (folder / "data", folder) if (one / METADATA).is_file()), None)


def is_dataset(location: str) -> bool:
    return "://" not in location and _data_folder(location) is not None


def import_dataset(workspace: Workspace, location: str) -> Outcome:
    folder = _data_folder(location)
    assert folder
    storage = _minari().dataset.minari_storage.MinariStorage
    try:
        metadata = storage.read_raw_metadata(folder)
    except ValueError as error:
        raise TutelageError(f"{location} is no Minari dataset: {one_line(error)}") from None
    # Without them Minari would build whatever environment the file names, importing its module.
    if not {"observation_space", "action_space"} <= metadata.keys():
        raise TutelageError(f"{location} does not state its observation and action spaces")
    maker = _task_of(metadata, location, workspace.options.naming)
    store = workspace.folder(maker.task) / "teachers" / f"minari-{_hash_of(folder)[:8]}"
    if not (store.exists(MANIFEST) and History(store).manifest.finished):
        store.delete(MANIFEST)  # What a killed import left is begun again.
        _record(storage.read(folder.absolute()), store, maker)
    return Outcome([store.name], rows=[summary(History(store))], next=workspace.command(["score"], maker.task))


def _hash_of(folder: Path) -> str:
    hashes = []
    for path in sorted(path for path in folder.rglob("*") if path.is_file()):
        with path.open("rb") as stream:
            hashes.append(hashlib.file_digest(stream, "sha256").hexdigest())
    return identity(hashes)


def _task_of(metadata: dict[str, Any], location: str, naming: Naming) -> Maker:
    try:
        if "tutelage_task" in metadata:
            return inherit_task(Task.model_validate_json(metadata["tutelage_task"]), location, naming)
        spec = json.loads(metadata.get("env_spec") or "{}")
        name = metadata.get("tutelage_env") or spec.get("id")
        wrappers = [
            one["name"] for one in spec.get("additional_wrappers", ()) if one["name"] not in foreign_tasks.WATCHING
        ]
        is_plain = isinstance(name, str) and re.fullmatch(PLAIN_ID, name)
        made = is_plain and EnvSpec(
            name, kwargs=dict(spec.get("kwargs", {})), max_episode_steps=spec.get("max_episode_steps")
        )
    except (ValidationError, ValueError, TypeError, KeyError, AttributeError) as error:
        raise TutelageError(f"{location} does not describe its environment: {one_line(error)}") from None
    if not (made or naming.env):
        raise TutelageError("the dataset does not name a plain environment id; give --env")
    is_atari = isinstance(find_environment(naming.env or name), Rom)
    if wrappers and naming.wrappers is None and not is_atari:
        raise TutelageError(
            f"the dataset was made under {', '.join(wrappers)}; name each with --wrapper module:callable"
        )
    arguments = foreign_tasks.arguments_in(made) if made and not is_atari else {}
    return find_task(Naming(naming.env or name, arguments | dict(naming.kwargs), naming.wrappers))


def _record(storage: Any, destination: Store, maker: Maker) -> None:
    """The episodes in order, as one lane."""
    task = maker.task
    space = storage.observation_space
    fits = space.shape == task.obs_shape or (task.flattened and gym.spaces.flatdim(space) == task.obs_shape[0])
    if not fits or storage.action_space != gym.spaces.Discrete(task.actions, start=task.first_action):
        raise TutelageError(
            f"the dataset has observations {space.shape} and actions {storage.action_space}, "
            f"but {task.name} has {task.obs_shape} and {task.actions} actions"
        )
    with Recorder(destination, maker) as recorder:
        for episode in storage.get_episodes(range(storage.total_episodes)):
            length = len(episode["rewards"])
            obs = list(gym.vector.utils.iterate(gym.vector.utils.batch_space(space, 1), episode["observations"]))
            infos = episode.get("infos") or {}
            lost = infos.get("life_lost", np.zeros(length + 1, bool))
            score = np.nan if np.any(infos.get("cut", False)) else None
            for t, (action, reward) in enumerate(zip(episode["actions"], episode["rewards"], strict=True)):
                flags = episode["terminations"][t], t == length - 1, lost[t + 1]
                recorder.add(obs[t], action, reward, obs[t + 1], *flags, score=score)
