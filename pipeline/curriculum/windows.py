"""The jobs on one window: cut it from its history and score it with every snapshot that needs it; and label it."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...datasets.contents import Window
from ...datasets.curriculum import encode_labels, encode_scores
from ...datasets.encoding import PARQUET
from ...datasets.errors import TutelageError
from ...datasets.files import File, read
from ...datasets.history import History
from ...datasets.manifest import identity
from ...datasets.stages import Pick
from ...datasets.steps import ReturnRule
from ...datasets.store import Store
from ...datasets.strips import StoredStrip, read_strip, write_strip
from ...datasets.task import Task
from ...trainer.devices.device import Device
from ...trainer.progress import LoadedWindow
from ...trainer.settings import Settings
from ..execution.context import Context, Update
from .cache import JobCache
from .functions import Function, Scorer


@dataclass(frozen=True)
class Site:
    """What all of one curriculum's jobs share."""

    task: Task
    settings: Settings
    curriculum: Store
    cache: Store

    def device(self, context: Context) -> Device:
        return Device.for_task(self.task, context.device, self.settings.precision, context.threads)

    def load(self, window: Window, device: Device) -> LoadedWindow:
        assert isinstance(window.shard, StoredStrip)
        strip = read_strip(functools.partial(read, self.curriculum), window.shard, self.task)
        return LoadedWindow(strip, window.size, self.settings, device)


@dataclass(frozen=True)
class WindowJob:
    site: Site
    history: History
    pick: Pick
    start: int
    stop: int
    labeller: Function | None
    scorers: dict[Pick, Scorer]


@dataclass(frozen=True)
class LabelJob:
    site: Site
    window: Window
    labeller: Function


class WindowResult(NamedTuple):
    window: Window
    scores: dict[Pick, File]
    computed: int = 0  # scores that were not in the cache
    seconds: float = 0.0


def make_window(job: WindowJob, context: Context) -> WindowResult:
    """All of a window's scoring is one job, so it is decoded once, and never travels between workers."""
    site = job.site
    cache = JobCache(site.cache)
    settings = site.settings
    history = job.history
    size = job.stop - job.start
    strip = history.strip(job.start, min(history.steps, job.stop + settings.n_step * history.manifest.lanes))
    shard = write_strip(site.curriculum, f"shards/{_stem(*job.pick)}", strip, job.start)
    window = Window(teacher=job.pick.teacher, snapshot=job.pick.snapshot, size=size, shard=shard, labels=None)
    device = site.device(context)
    loaded = functools.cache(lambda: LoadedWindow(strip, size, settings, device))
    scores: dict[Pick, File] = {}
    computed = 0

    def progress() -> Update:
        name = f"{history.store.folder}, window {job.pick.snapshot}"
        return Update(name, len(scores) * size, len(job.scorers) * size, "scores")

    def score(pick: Pick, scorer: Scorer) -> File:
        def compute() -> bytes:
            nonlocal computed
            computed += size
            snapshot, final = (device.place(stored.load()) for stored in scorer)
            values = loaded().scores(snapshot, final, poll=lambda: context.poll(progress))
            return encode_scores(_finite(values, scorer.snapshot.store))

        loss = settings.of(ReturnRule, also=("precision",))
        key = identity("scores", *(stored.identity for stored in scorer), _content(window), loss)
        return site.curriculum.put(f"scores/{_stem(*job.pick)}-by-{_stem(*pick)}", PARQUET, cache.get(key, compute))

    with device:
        if job.labeller:
            window = _labelled(LabelJob(site, window, job.labeller), loaded, device, cache)
        for pick, scorer in job.scorers.items():
            scores[pick] = score(pick, scorer)
    context.report(progress())
    return WindowResult(window, scores, computed, cache.seconds)


def label_window(job: LabelJob, context: Context) -> WindowResult:
    context.poll()
    cache = JobCache(job.site.cache)
    with job.site.device(context) as device:
        window = _labelled(job, lambda: job.site.load(job.window, device), device, cache)
    return WindowResult(window, {}, seconds=cache.seconds)


def _labelled(job: LabelJob, loaded: Callable[[], LoadedWindow], device: Device, cache: JobCache) -> Window:
    def compute() -> bytes:
        return encode_labels(_finite(loaded().outputs(device.working(job.labeller.load())), job.site.curriculum))

    window = job.window
    key = identity("labels", job.labeller.identity, _content(window), job.site.settings.precision)
    data = cache.get(key, compute)
    file = job.site.curriculum.put(f"labels/{_stem(window.teacher, window.snapshot)}", PARQUET, data)
    return window.model_copy(update={"labels": file})


def _finite(values: np.ndarray, owner: Store) -> np.ndarray:
    if not (np.abs(values) < 1e18).all():
        raise TutelageError(f"the network of {owner.name} gives values that are NaN, infinite or beyond 1e18")
    return values


def _stem(teacher: int, snapshot: int) -> str:
    return f"teacher{teacher}-{snapshot}"


def _content(window: Window) -> str:
    assert isinstance(window.shard, StoredStrip)
    return identity(window.shard.steps.sha256, window.shard.frames.sha256, window.size)
