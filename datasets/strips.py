"""A strip on disk: its steps in Parquet and its frames in Zarr. Segments and shards are stored alike."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from pydantic import Field

from .encoding import PARQUET, ZARR, decode_arrays, decode_table, encode_arrays, encode_table, malformed
from .files import File
from .frozen import Frozen
from .steps import MAX_REWARD, STEP, Strip, gather_obs
from .store import Store
from .task import Task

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


def read_strip(read: Callable[[File], bytes], stored: StoredStrip, task: Task) -> Strip:
    table = decode_table(read(stored.steps), stored.steps.path)
    arrays = decode_arrays(read(stored.frames), stored.frames.path)
    with malformed(stored.frames.path):
        frames = arrays["frames"]
        if frames.shape != (stored.frame_count, *task.frame_shape) or frames.dtype != task.dtype:
            raise ValueError("its frames are not those that the manifest describes")
        if frames.dtype.kind == "f" and not np.isfinite(frames).all():
            raise ValueError("an observation is NaN or infinite")
    with malformed(stored.steps.path):
        steps = np.zeros(len(table), STEP)
        for name in COLUMNS:
            steps[name] = table[name].to_numpy().astype(STEP[name], casting="same_kind")
        inside = (steps["frame"] >= 0) & (steps["frame"] < len(frames) - task.stack)
        known = (steps["action"] >= 0) & (steps["action"] < task.actions)
        if not (inside & known & (np.abs(steps["reward"]) <= MAX_REWARD)).all():
            raise ValueError("a frame, action or reward is out of range")
        rounds = steps.reshape(stored.rounds, stored.lanes)
        if (np.diff(rounds["frame"], axis=0) < 0).any():
            raise ValueError("a lane's frames are out of order")
        return Strip(task, rounds, frames)


class Batch(dict[str, np.ndarray]):
    """Arrays with one row a step. `batch.obs` and `batch["obs"]` are the same."""

    def __getattr__(self, name: str) -> np.ndarray:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None

    def __dir__(self) -> Iterator[str]:
        yield from (*super().__dir__(), *self)


def transitions(task: Task, frames: np.ndarray, steps: np.ndarray | Mapping[str, Any], **more: np.ndarray) -> Batch:
    """Steps with their observations rebuilt, and `more` observations by their first frames."""
    firsts = {"obs": steps["frame"], "next_obs": steps["frame"] + 1, **more}
    # One block: the allocator then reuses it from batch to batch, where three would be faulted in anew.
    observations = np.split(gather_obs(frames, np.concatenate(list(firsts.values())), task), len(firsts))
    batch = Batch(zip(firsts, observations, strict=True))
    batch.update({name: np.ascontiguousarray(steps[name]) for name in COLUMNS if name != "frame"})
    return batch
