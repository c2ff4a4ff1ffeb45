"""A strip on disk: its steps in Parquet and its frames in Zarr. Segments and shards are stored alike."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from pydantic import Field

from .encoding import PARQUET, ZARR, decode_arrays, decode_table, encode_arrays, encode_table, malformed
from .frozen import Frozen
from .steps import STEP, Strip, gather_obs
from .store import File, Store
from .task import Game

COLUMNS = STEP.names or ()


class StoredStrip(Frozen):
    start: int = Field(ge=0)  # its first step
    rounds: int = Field(ge=1)
    lanes: int = Field(ge=1)
    frame_count: int = Field(ge=2)
    steps: File
    frames: File

    @property
    def stop(self) -> int:
        return self.start + self.rounds * self.lanes


def write_strip(store: Store, stem: str, strip: Strip, start: int) -> StoredStrip:
    rounds, lanes = strip.steps.shape
    flat = strip.steps.reshape(-1)
    columns = {"step": start + np.arange(len(flat)), "lane": np.tile(np.arange(lanes, dtype=np.int32), rounds)}
    columns |= {name: np.ascontiguousarray(flat[name]) for name in COLUMNS}
    return StoredStrip(
        start=start,
        rounds=rounds,
        lanes=lanes,
        frame_count=len(strip.frames),
        steps=store.put(stem, PARQUET, encode_table(columns)),
        frames=store.put(stem, ZARR, encode_arrays({"frames": strip.frames})),
    )


def read_strip(read: Callable[[File], bytes], stored: StoredStrip, game: Game) -> Strip:
    table = decode_table(read(stored.steps), stored.steps.path)
    arrays = decode_arrays(read(stored.frames), stored.frames.path)
    with malformed(stored.frames.path):
        frames = arrays["frames"]
        if frames.shape != (stored.frame_count, *game.frame_shape) or frames.dtype != game.dtype:
            raise ValueError("its frames are not those that the manifest describes")
    with malformed(stored.steps.path):
        steps = np.zeros(len(table), STEP)
        for name in COLUMNS:
            steps[name] = table[name].to_numpy()
        inside = (steps["frame"] >= 0) & (steps["frame"] < len(frames) - game.stack)
        if not (
            inside & (steps["action"] >= 0) & (steps["action"] < game.actions) & np.isfinite(steps["reward"])
        ).all():
            raise ValueError("a frame, action or reward is out of range")
        return Strip(game, steps.reshape(stored.rounds, stored.lanes), frames)


class Batch(dict[str, np.ndarray]):
    """Arrays with one row a step. `batch.obs` and `batch["obs"]` are the same."""

    def __getattr__(self, name: str) -> np.ndarray:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None

    def __dir__(self) -> Iterator[str]:
        yield from (*super().__dir__(), *self)


def transitions(game: Game, frames: np.ndarray, steps: np.ndarray | Mapping[str, Any], **more: np.ndarray) -> Batch:
    """Steps with their observations rebuilt, and `more` observations by their first frames."""
    firsts = {"obs": steps["frame"], "next_obs": steps["frame"] + 1, **more}
    # One block: the allocator then reuses it from batch to batch, where three would be faulted in anew.
    observations = np.split(gather_obs(frames, np.concatenate(list(firsts.values())), game), len(firsts))
    batch = Batch(zip(firsts, observations, strict=True))
    batch.update({name: np.ascontiguousarray(steps[name]) for name in COLUMNS if name != "frame"})
    return batch
