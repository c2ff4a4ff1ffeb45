"""Histories to and from Minari datasets."""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium as gym
import numpy as np

from ...datasets.errors import TutelageError
from ...datasets.history import History
from ...datasets.manifest import identity
from ...datasets.steps import STEP, ended, gather_obs
from ...datasets.store import Store
from ...datasets.task import Game
from ...trainer.environments.names import find_game
from ..display import Outcome
from .recorder import Recorder


def _minari() -> ModuleType:
    try:
        import h5py  # noqa: F401
        import minari.data_collector
    except ImportError:
        raise TutelageError("Minari is missing: install the `minari` extra, as in pip install '.[minari]'") from None
    return minari


def export(path: str, destination: str) -> Outcome:
    """One episode a game, with every pixel as it was. The folder appears only when it is whole."""
    minari, history, folder = _minari(), History(Store(path), "history"), Path(destination).expanduser()
    if folder.exists():
        raise TutelageError(f"{folder} already exists; choose another destination")
    game = history.game
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as staging:
        storage = minari.dataset.minari_storage.MinariStorage.new(
            Path(staging, "data").absolute(), _space(game), gym.spaces.Discrete(game.actions), jpeg_encoding=False
        )
        for obs, steps, cut in _episodes(history):
            episode = minari.data_collector.EpisodeBuffer(
                observations=obs,
                actions=steps["action"].astype(np.int64),
                rewards=steps["reward"],
                terminations=steps["terminated"],
                truncations=steps["truncated"],
                infos={"life_lost": np.append(False, steps["life_lost"]), "cut": np.full(len(obs), cut)},
            )
            storage.update_episodes([episode])
        about = {"dataset_id": f"{game.folder}/{history.store.folder}-v0", "minari_version": minari.__version__}
        storage.update_metadata(about | {"tutelage_env": game.id if game.family != "atari" else game.name})
        facts = {"episodes": int(storage.total_episodes), "steps": int(storage.total_steps)}
        folder.mkdir()
        shutil.move(Path(staging) / "data", folder)
    return Outcome([str(folder)], facts)


def _space(game: Game) -> gym.spaces.Box:
    dtype: Any = np.dtype(game.dtype)
    limits: Any = {"b": (0, 1), "f": (-np.inf, np.inf)}.get(dtype.kind) or (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return gym.spaces.Box(limits[0], limits[1], game.obs_shape, dtype)


def _episodes(history: History) -> Iterator[tuple[np.ndarray, np.ndarray, bool]]:
    """Observations [T + 1], steps [T], and whether it is only a piece of a game."""
    game, lanes = history.game, history.manifest.lanes
    whole = set(history.episodes["end_step"].to_pylist())
    obs: list[list[np.ndarray]] = [[] for _ in range(lanes)]
    steps: list[list[np.void]] = [[] for _ in range(lanes)]

    def close(lane: int, cut: bool) -> tuple[np.ndarray, np.ndarray, bool]:
        episode = np.stack(obs[lane]), np.array(steps[lane], STEP)
        episode[1]["truncated"][-1] = not episode[1]["terminated"][-1]
        obs[lane], steps[lane] = [], []
        return *episode, cut

    for strip, start in history.strips(0, history.steps):
        for t, row in enumerate(strip.steps):
            before, after = (gather_obs(strip.frames, row["frame"] + k, game) for k in (0, 1))
            for lane, step in enumerate(row):
                # Some wrappers skip frames after a lost life, and a Minari episode can have no gap.
                if obs[lane] and steps[lane][-1]["life_lost"] and not np.array_equal(obs[lane][-1], before[lane]):
                    yield close(lane, cut=True)
                obs[lane] += [after[lane].copy()] if obs[lane] else [before[lane].copy(), after[lane].copy()]
                steps[lane].append(step)
                if ended(step):
                    yield close(lane, cut=start + t * lanes + lane + 1 not in whole)
    yield from (close(lane, cut=True) for lane in range(lanes) if steps[lane])


class MinariSource:
    """A dataset's folder, or the id of one that Minari has already downloaded."""

    def __init__(self, location: str) -> None:
        minari, folder = _minari(), Path(location).expanduser()
        folder = folder if folder.exists() else minari.storage.get_dataset_path() / location
        self._folder = folder / "data" if (folder / "data").is_dir() else folder
        self._storage = minari.dataset.minari_storage.MinariStorage
        try:
            self.metadata = self._storage.read_raw_metadata(self._folder)
        except ValueError:
            raise TutelageError(f"{location} is neither a model file nor a Minari dataset on this machine") from None
        # Without them Minari would build whatever environment the file names, importing its module.
        if not {"observation_space", "action_space"} <= self.metadata.keys():
            raise TutelageError(f"{location} does not state its observation and action spaces")

    @property
    def identity(self) -> str:
        hashes = []
        for path in sorted(path for path in self._folder.rglob("*") if path.is_file()):
            with path.open("rb") as stream:
                hashes.append(hashlib.file_digest(stream, "sha256").hexdigest())
        return identity(hashes)

    def game(self) -> Game:
        name = self.metadata.get("tutelage_env") or json.loads(self.metadata.get("env_spec") or "{}").get("id")
        if not isinstance(name, str) or ":" in name:
            raise TutelageError("the dataset does not name a plain environment id; give --env")
        return find_game(name)

    def record(self, destination: Store, game: Game) -> None:
        """The episodes in order, as one lane."""
        storage = self._storage.read(self._folder.absolute())
        found = storage.observation_space.shape, storage.action_space
        if found != (game.obs_shape, gym.spaces.Discrete(game.actions)):
            raise TutelageError(
                f"the dataset has observations {found[0]} and actions {found[1]}, "
                f"but {game.name} has {game.obs_shape} and {game.actions} actions"
            )
        # A half-imported dataset must not be published as a finished history.
        recorder = Recorder(destination, game)
        try:
            for episode in storage.get_episodes(range(storage.total_episodes)):
                obs, infos, length = episode["observations"], episode.get("infos") or {}, len(episode["rewards"])
                lost = infos.get("life_lost", np.zeros(length + 1, bool))
                score = np.nan if np.any(infos.get("cut", False)) else None
                for t, (action, reward) in enumerate(zip(episode["actions"], episode["rewards"], strict=True)):
                    flags = episode["terminations"][t], t == length - 1, lost[t + 1]
                    recorder.add(obs[t], action, reward, obs[t + 1], *flags, score=score)
        except BaseException:
            recorder.discard()
            raise
        recorder.close()
