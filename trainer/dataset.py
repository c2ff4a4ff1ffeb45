"""The sampler as a torch dataset."""

from collections.abc import Iterator

import torch
from torch.utils.data import IterableDataset, get_worker_info

from ..datasets.errors import TutelageError
from ..datasets.sampler import Sampler


class CurriculumDataset(IterableDataset):
    """Endless minibatches of tensors. Set `step` to drive β, and call `sampler.report` after each game."""

    def __init__(self, sampler: Sampler, batch_size: int) -> None:
        self.sampler = sampler
        self.batch_size = batch_size
        self.step = 0

    def __iter__(self) -> Iterator[dict[str, torch.Tensor]]:
        if get_worker_info():
            raise TutelageError("use num_workers=0: a worker's copy of the sampler would never learn of new levels")
        while True:
            batch = self.sampler.sample(self.batch_size, self.step)
            yield {name: torch.from_numpy(array) for name, array in batch.items()}
