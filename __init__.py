"""Record how RL agents learn, distil a curriculum from it, and teach new agents.

Names load on first use, so reading a curriculum imports neither torch nor Dask.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .datasets.curriculum import open_curriculum
    from .datasets.errors import TutelageError
    from .datasets.history import open_history
    from .pipeline.agent import Agent, load_agent
    from .pipeline.analysis.inspection import inspect
    from .pipeline.analysis.report import report
    from .pipeline.analysis.verification import verify
    from .pipeline.compare import compare
    from .pipeline.evaluate import evaluate
    from .pipeline.exchange.exporting import export
    from .pipeline.exchange.importing import import_agent
    from .pipeline.exchange.packing import pack
    from .pipeline.exchange.recorder import Recorder
    from .pipeline.record import record
    from .pipeline.run import run
    from .pipeline.score import score
    from .pipeline.train_student import train_student
    from .trainer.dataset import CurriculumDataset
    from .trainer.progress import progress_scores

__all__ = [
    "Agent", "CurriculumDataset", "Recorder", "TutelageError", "compare", "evaluate", "export", "import_agent",
    "inspect", "load_agent", "open_curriculum", "open_history", "pack", "progress_scores", "record", "report", "run",
    "score", "train_student", "verify",
]  # fmt: skip

_HOMES = {
    "Agent": "pipeline.agent",
    "CurriculumDataset": "trainer.dataset",
    "Recorder": "pipeline.exchange.recorder",
    "TutelageError": "datasets.errors",
    "compare": "pipeline.compare",
    "evaluate": "pipeline.evaluate",
    "export": "pipeline.exchange.exporting",
    "import_agent": "pipeline.exchange.importing",
    "inspect": "pipeline.analysis.inspection",
    "load_agent": "pipeline.agent",
    "open_curriculum": "datasets.curriculum",
    "open_history": "datasets.history",
    "pack": "pipeline.exchange.packing",
    "progress_scores": "trainer.progress",
    "record": "pipeline.record",
    "report": "pipeline.analysis.report",
    "run": "pipeline.run",
    "score": "pipeline.score",
    "train_student": "pipeline.train_student",
    "verify": "pipeline.analysis.verification",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
