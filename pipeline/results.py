"""What the public functions return. Each has a `path`, and is accepted wherever a path is."""

from collections.abc import Iterable
from typing import Any

from ..datasets.curriculum import Curriculum
from ..datasets.history import History
from ..datasets.store import Store
from ..trainer.environments.maker import Naming
from ..trainer.user_code import NameOrCallable
from .display import Outcome
from .jobs import TrainingJob


class Made:
    """Remembers the code that it was made with, so that later calls in this process need not name that again."""

    store: Store
    naming = Naming()
    network: NameOrCallable | None = None
    root: Store | None = None

    @property
    def path(self) -> str:
        return self.store.name

    def __fspath__(self) -> str:
        return self.path

    def __str__(self) -> str:
        return self.path

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.path!r})"


class Learned(Made, History):
    """A teacher's history or a student's run."""

    @property
    def evaluation(self) -> float | None:
        """Its mean score in the games that ended its training."""
        return self.manifest.evaluation


class Scored(Made, Curriculum):
    """A curriculum."""

    outcome: Outcome


class Learners(list[Learned]):
    def __init__(self, learned: Iterable[Learned], next_command: str | None = None) -> None:
        super().__init__(learned)
        self.outcome = Outcome([one.path for one in self], rows=[summary(one) for one in self], next=next_command)


def learned(job: TrainingJob, root: Store) -> Learned:
    one = Learned(job.store)
    one.naming = job.maker.naming
    one.network = job.blueprint.function
    one.root = root
    return one


def summary(history: History) -> dict[str, Any]:
    manifest = history.manifest
    return {
        "name": history.store.folder,
        "steps": manifest.steps,
        "level": manifest.level,
        "evaluation": manifest.evaluation,
        "updates": manifest.cost.updates,
        "seconds": manifest.cost.seconds,
    }


def naming_in(given: object, typed: Naming) -> Naming:
    return typed.over(given.naming) if isinstance(given, Made) else typed


def network_in(given: object, typed: NameOrCallable | None) -> NameOrCallable | None:
    return typed or (given.network if isinstance(given, Made) else None)
