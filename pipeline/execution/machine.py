"""What a machine can do: this one, or a worker's."""

import functools
from pathlib import Path
from typing import NamedTuple

from ...datasets.errors import TutelageError
from ...datasets.files import digest
from ...datasets.store import Store
from ...trainer.devices.gpus import find_gpus
from .context import Needs

RUNS_PER_GPU = 8
# A process's CUDA context and a run's activations.
GPU_OVERHEAD_BYTES = 10**9


@functools.cache
def cores() -> int:
    from dask.system import CPU_COUNT

    return CPU_COUNT


class Abilities(NamedTuple):
    code: str
    cores: int
    host_bytes: int
    gpu_bytes: int | None  # of its smallest GPU, if it is to use one
    sees_root: bool = True

    def room_for(self, needs: Needs, gpus: int = 1) -> int:
        """How many such jobs fit at once. Refuses where not even one does."""
        if self.gpu_bytes is None:
            return _fitting(self.host_bytes, needs.host_bytes + needs.device_bytes, "memory")
        on_each = _fitting(self.gpu_bytes, needs.device_bytes + GPU_OVERHEAD_BYTES, "GPU memory")
        return min(gpus * min(on_each, RUNS_PER_GPU), _fitting(self.host_bytes, needs.host_bytes, "memory"))


def _fitting(available: int, needed: int, what: str) -> int:
    if needed > available:
        raise TutelageError(
            f"one job needs {needed / 1e9:,.1f} GB of {what} and there are {available / 1e9:,.1f} GB; "
            "lower replay_size, max_teachers, held_bytes or advice_budget"
        )
    return available // max(1, needed)


@functools.cache
def code_version() -> str:
    """A hash of the source: two commits can share a version number."""
    package = Path(__file__).parents[2]
    files = sorted(path for folder in ("datasets", "trainer", "pipeline") for path in (package / folder).rglob("*.py"))
    return digest(b"".join(path.read_bytes() for path in files))[:12]


def abilities(device: str, marker: Store | None = None) -> Abilities:
    """With no GPU here, those of the CPU, whatever `device` asks for."""
    from distributed.system import MEMORY_LIMIT

    gpu_bytes = None
    if gpus := find_gpus("cpu" if device == "cpu" else "auto"):
        import torch

        gpu_bytes = min(torch.cuda.get_device_properties(gpu).total_memory for gpu in gpus)
    return Abilities(code_version(), cores(), MEMORY_LIMIT, gpu_bytes, marker is None or marker.exists())
