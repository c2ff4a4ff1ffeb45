"""The simulation of thesis §4.4: let each scorer learn from a drawn minibatch, then score again."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from ...datasets import sampling
from ...datasets.clock import value_at
from ...datasets.contents import Window
from ...datasets.curriculum import decode_values, encode_scores
from ...datasets.encoding import PARQUET
from ...datasets.files import File, read
from ...datasets.manifest import identity
from ...datasets.stages import Pick
from ...trainer.devices.adam import Adam
from ..execution.context import Context
from .cache import JobCache
from .functions import Scorer
from .windows import Site


@dataclass(frozen=True)
class StageJob:
    site: Site
    index: int
    windows: list[Window]
    scores: list[dict[Pick, File]]  # of each window, by scorer
    scorers: dict[Pick, Scorer]


class StageResult(NamedTuple):
    scores: list[File | None]  # of each window
    perplexity: tuple[float, float]
    seconds: float


def dedupe_stage(job: StageJob, context: Context) -> StageResult:
    cache = JobCache(job.site.cache)
    settings = job.site.settings
    store = job.site.curriculum
    sizes = [window.size for window in job.windows]
    before = [
        sampling.averaged([decode_values(read(store, file), file.path, (size, 1))[:, 0] for file in files.values()])
        for files, size in zip(job.scores, sizes, strict=True)
    ]
    inputs = [[file.sha256 for file in files.values()] for files in job.scores]
    shards = [window.shard.frames.sha256 for window in job.windows]
    key = identity("dedupe", job.index, inputs, shards, settings.scoring_identity())
    data = cache.get(key, lambda: encode_scores(_simulate(job, before, context)))
    parts = np.split(decode_values(data, key, (sum(sizes), 1))[:, 0], np.cumsum(sizes)[:-1])
    after = [None if old is None else new for old, new in zip(before, parts, strict=True)]
    files = [
        None if part is None else store.put(f"scores/stage{job.index}-{i}", PARQUET, encode_scores(part))
        for i, part in enumerate(after)
    ]
    first, last = (sampling.perplexity(sampling.priorities(scores, sizes, settings)) for scores in (before, after))
    return StageResult(files, (first, last), cache.seconds)


def _simulate(job: StageJob, scores: list[np.ndarray | None], context: Context) -> np.ndarray:
    settings = job.site.settings
    sizes = [window.size for window in job.windows]
    owner = np.repeat(np.arange(len(sizes)), sizes)
    row = np.concatenate([np.arange(size) for size in sizes])
    rng = np.random.default_rng(job.index)
    with job.site.device(context) as device:
        windows = [job.site.load(window, device) for window in job.windows]
        networks = {pick: [device.place(one.load()) for one in scorer] for pick, scorer in job.scorers.items()}
        weights = [[one for one in now.parameters() if one.requires_grad] for now, _ in networks.values()]
        adams = [Adam(learned, settings.adam_epsilon) for learned in weights]
        for _ in range(settings.dedupe):
            drawn = sampling.draw(sampling.priorities(scores, sizes, settings).cumsum(), settings.batch_size, rng)
            drawn_rows = _rows_by_window(owner[drawn], row[drawn])
            for (now, _), learned, adam in zip(networks.values(), weights, adams, strict=True):
                losses = [windows[index].losses(now, rows) for index, rows in drawn_rows.items()]
                adam.rate.fill_(value_at(settings.learning_rate, 0))
                loss = torch.cat(losses).mean()
                adam.step(torch.autograd.grad(loss, learned, materialize_grads=True))
            scores = [
                sampling.averaged([window.scores(*networks[pick], poll=context.poll) for pick in picks])
                for window, picks in zip(windows, job.scores, strict=True)
            ]
    return np.concatenate([np.zeros(size) if part is None else part for part, size in zip(scores, sizes, strict=True)])


def _rows_by_window(owners: np.ndarray, rows: np.ndarray) -> dict[int, np.ndarray]:
    return {index: rows[owners == index] for index in sorted(set(owners.tolist()))}
