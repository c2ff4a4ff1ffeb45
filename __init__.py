"""Record how RL agents learn, distil a curriculum from it, and teach new agents.

Names load on first use, so reading a curriculum imports neither torch nor Dask.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .datasets.curriculum import open_curriculum
    from .datasets.errors import TutelageError
    from .datasets.history import open_history
    from .pipeline.exchange.recorder import Recorder
    from .trainer.dataset import CurriculumDataset
    from .trainer.progress import progress_scores

__all__ = ["CurriculumDataset", "Recorder", "TutelageError", "open_curriculum", "open_history", "progress_scores"]

_HOMES = {
    "CurriculumDataset": "trainer.dataset",
    "Recorder": "pipeline.exchange.recorder",
    "TutelageError": "datasets.errors",
    "open_curriculum": "datasets.curriculum",
    "open_history": "datasets.history",
    "progress_scores": "trainer.progress",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
