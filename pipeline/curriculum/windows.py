"""The scoring task: cut one window from its history, label it, and score it with every snapshot that needs it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from torch import nn

from ...datasets.curriculum import Window, encode_labels, encode_scores
from ...datasets.encoding import PARQUET, decode_arrays
from ...datasets.history import History
from ...datasets.manifest import identity
from ...datasets.stages import Pick
from ...datasets.store import MAX_FILE_BYTES, File, Store, digest, read
from ...datasets.strips import write_strip
from ...datasets.task import Architecture, Game
from ...trainer.devices.device import Device
from ...trainer.foreign import load_own_network
from ...trainer.networks import load_network
from ...trainer.progress import LoadedWindow
from ...trainer.settings import Settings
from ..execution.context import Context


class StoredNetwork(NamedTuple):
    """A snapshot and the way to rebuild it: one of our architectures, or the factory that the user typed."""

    store: Store
    weights: File
    builder: Architecture | str

    @property
    def identity(self) -> str:
        return identity(self.weights.sha256, self.builder if isinstance(self.builder, str) else dict(self.builder))

    def load(self, game: Game) -> nn.Module:
        weights = decode_arrays(read(self.store, self.weights), self.weights.path)
        if isinstance(self.builder, str):
            return load_own_network(self.builder, game, weights)
        return load_network(game, self.builder, weights)


class Scorer(NamedTuple):
    snapshot: StoredNetwork
    final: StoredNetwork


@dataclass(frozen=True)
class WindowJob:
    history: History
    pick: Pick
    start: int
    stop: int
    labeller: StoredNetwork | None
    scorers: dict[Pick, Scorer]
    settings: Settings
    curriculum: Store
    cache: Store


class WindowResult(NamedTuple):
    window: Window
    scores: dict[Pick, File]
    computed: int = 0  # scores that were not in the cache


def cached(store: Store, key: str, compute: Callable[[], bytes]) -> bytes:
    """The bytes kept under `key`. An entry starts with its own hash, and is made again if that is wrong."""
    with suppress(FileNotFoundError):
        entry = store.fetch(key, MAX_FILE_BYTES)
        if entry[:64] == digest(key.encode() + entry[64:]).encode():
            return entry[64:]
    data = compute()
    store.write(key, digest(key.encode() + data).encode() + data)
    return data


def make_window(job: WindowJob, context: Context) -> WindowResult:
    """All of a window's work is one task, so it is decoded once, and never travels between workers."""
    history, settings, game, size = job.history, job.settings, job.history.game, job.stop - job.start
    stem = f"teacher{job.pick.teacher}-{job.pick.snapshot}"
    strip = history.strip(job.start, min(history.steps, job.stop + settings.n_step * history.manifest.lanes))
    shard = write_strip(job.curriculum, f"shards/{stem}", strip, job.start)
    content = identity(shard.steps.sha256, shard.frames.sha256, size)
    device = Device(context.device, settings.precision, context.threads)
    loaded = cache(lambda: LoadedWindow(strip, size, settings.n_step, settings.gamma, device))
    computed = 0

    def label(labeller: StoredNetwork) -> File:
        def compute() -> bytes:
            return encode_labels(loaded().q_values(device.working_copy(labeller.load(game))))

        data = cached(job.cache, identity("labels", labeller.identity, content, settings.precision), compute)
        return job.curriculum.put(f"labels/{stem}", PARQUET, data)

    def score(pick: Pick, scorer: Scorer) -> File:
        def compute() -> bytes:
            nonlocal computed
            computed += size
            snapshot, final = (device.place(stored.load(game)) for stored in scorer)
            return encode_scores(loaded().scores(snapshot, final, poll=context.poll))

        loss = settings.n_step, settings.gamma, settings.precision
        data = cached(job.cache, identity("scores", *(stored.identity for stored in scorer), content, loss), compute)
        return job.curriculum.put(f"scores/{stem}-by-teacher{pick.teacher}-{pick.snapshot}", PARQUET, data)

    with device.own_stream():
        labels = label(job.labeller) if job.labeller else None
        scores = {pick: score(pick, scorer) for pick, scorer in job.scorers.items()}
    window = Window(teacher=job.pick.teacher, snapshot=job.pick.snapshot, size=size, shard=shard, labels=labels)
    return WindowResult(window, scores, computed)
