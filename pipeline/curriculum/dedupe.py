"""The simulation of thesis §4.4: let each scorer learn from a drawn minibatch, then score again."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from ...datasets import sampling
from ...datasets.clock import value_at
from ...datasets.curriculum import Window, decode_values, encode_scores
from ...datasets.encoding import PARQUET
from ...datasets.manifest import identity
from ...datasets.stages import Pick
from ...datasets.store import File, Store, read
from ...datasets.strips import read_strip
from ...datasets.task import Game
from ...trainer.devices.device import Device
from ...trainer.progress import LoadedWindow
from ...trainer.settings import Settings
from ..execution.context import Context
from .windows import Scorer, cached


@dataclass(frozen=True)
class StageJob:
    index: int
    game: Game
    windows: list[Window]
    scores: list[dict[Pick, File]]  # of each window, by scorer
    scorers: dict[Pick, Scorer]
    settings: Settings
    curriculum: Store
    cache: Store


class StageResult(NamedTuple):
    scores: list[File | None]  # of each window
    perplexity: tuple[float, float]


def dedupe_stage(job: StageJob, context: Context) -> StageResult:
    settings, sizes = job.settings, [window.size for window in job.windows]
    before = [
        sampling.averaged(
            [decode_values(read(job.curriculum, file), file.path, (size, 1))[:, 0] for file in files.values()]
        )
        for files, size in zip(job.scores, sizes, strict=True)
    ]
    inputs = [[file.sha256 for file in files.values()] for files in job.scores]
    shards = [window.shard.frames.sha256 for window in job.windows]
    key = identity("dedupe", job.index, inputs, shards, settings.scoring_identity())
    data = cached(job.cache, key, lambda: encode_scores(_simulate(job, before, context)))
    parts = np.split(decode_values(data, key, (sum(sizes), 1))[:, 0], np.cumsum(sizes)[:-1])
    after = [None if old is None else new for old, new in zip(before, parts, strict=True)]
    files = [
        None if part is None else job.curriculum.put(f"scores/stage{job.index}-{i}", PARQUET, encode_scores(part))
        for i, part in enumerate(after)
    ]
    first, last = (sampling.perplexity(sampling.priorities(scores, sizes, settings)) for scores in (before, after))
    return StageResult(files, (first, last))


def _simulate(job: StageJob, scores: list[np.ndarray | None], context: Context) -> np.ndarray:
    settings, sizes = job.settings, [window.size for window in job.windows]
    device, rng = Device(context.device, settings.precision, context.threads), np.random.default_rng(job.index)
    with device.own_stream():
        strips = (read_strip(partial(read, job.curriculum), window.shard, job.game) for window in job.windows)
        windows = [
            LoadedWindow(s, n, settings.n_step, settings.gamma, device) for s, n in zip(strips, sizes, strict=True)
        ]
        networks = {pick: [device.place(n.load(job.game)) for n in scorer] for pick, scorer in job.scorers.items()}
        rate = value_at(settings.learning_rate, 0)
        adams = [torch.optim.Adam(now.parameters(), rate, eps=settings.adam_epsilon) for now, _ in networks.values()]
        owner, row = np.repeat(np.arange(len(sizes)), sizes), np.concatenate([np.arange(size) for size in sizes])
        for _ in range(settings.dedupe):
            drawn = sampling.draw(sampling.priorities(scores, sizes, settings).cumsum(), settings.batch_size, rng)
            for (now, _), adam in zip(networks.values(), adams, strict=True):
                adam.zero_grad()
                losses = [windows[w].losses(now, row[drawn[owner[drawn] == w]]) for w in np.unique(owner[drawn])]
                torch.cat(losses).mean().backward()
                adam.step()
            scores = [
                sampling.averaged([window.scores(*networks[pick], poll=context.poll) for pick in picks])
                for window, picks in zip(windows, job.scores, strict=True)
            ]
    return np.concatenate([np.zeros(size) if part is None else part for part, size in zip(scores, sizes, strict=True)])
