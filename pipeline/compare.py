"""`compare`: arms × seeds on one or more games, trained where missing and judged by evaluation games alone."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from pydantic import Field

from ..datasets.curriculum import Curriculum
from ..datasets.errors import TutelageError
from ..datasets.frozen import Frozen
from ..datasets.history import History
from ..trainer.presets import OWN_SETTINGS, student_settings, teacher_settings
from ..trainer.settings import Scoring as ScoringSettings
from ..trainer.settings import Settings
from .analysis.comparison import Entry, write_comparison
from .commands import student_jobs, teacher_jobs, train_all, training_costs
from .curriculum.building import Scoring
from .display import Outcome
from .execution.cluster import Cluster
from .training import TrainingJob
from .workspace import Workspace, read_toml

EVALUATIONS = 20


class Study(Frozen):
    games: tuple[str, ...] = ()
    preset: str | None = None
    teachers: int = Field(5, ge=1)
    seeds: int = Field(5, ge=1)
    seed: int | None = Field(None, ge=0)  # the first student's
    threshold: float | None = None
    teacher: dict[str, Any] = {}
    settings: dict[str, Any] = {}
    # Each has a `method`, may have a `name` and a number of `teachers`, and overrides `settings`.
    arms: tuple[dict[str, Any], ...] = Field(min_length=1)


class Arm(NamedTuple):
    name: str
    teachers: int
    settings: dict[str, Any]


def compare(
    workspace: Workspace,
    cluster: Cluster,
    methods: str | None = None,
    seeds: int | None = None,
    study: str | None = None,
    threshold: float | None = None,
    curriculum: str | None = None,
    dry_run: bool = False,
) -> Outcome:
    if study and (methods or curriculum):
        raise TutelageError("a study names its own arms and teachers; leave out --methods and --curriculum")
    names = [name.strip() for name in (methods or "none,tutor").split(",") if name.strip()]
    design = Study.checked(read_toml(study) if study else {"arms": [{"method": name} for name in names]})
    seeds, threshold = seeds or design.seeds, design.threshold if threshold is None else threshold
    given = None if study else workspace.open_curriculum(curriculum)
    places = [workspace] if given else list(_places(workspace, design))
    arms = _arms(design, workspace.settings)
    for place in places:
        _check_budgets(place, arms)
    recording = [] if given else [_teachers(place, design, arms) for place in places]
    teachers = [job for jobs in recording for job in jobs]
    if dry_run and not given:
        outcome = training_costs(teachers)
        outcome.facts["students"] = len(places) * len(arms) * seeds
        return outcome
    train_all(teachers, cluster)

    entries = []
    for index, place in enumerate(places):
        curricula = [given] * len(arms) if given else _curricula(place, recording[index], arms, cluster)
        goal = _threshold(curricula[0]) if threshold is None else threshold
        for arm, source in zip(arms, curricula, strict=True):
            jobs = student_jobs(place, source, seeds, _compared(place, arm.settings))
            entries.append(Entry(arm.name, jobs, source, goal))
    # Seed by seed, so that a study that is stopped early is still balanced.
    students = list({entry.jobs[i].store.name: entry.jobs[i] for i in range(seeds) for entry in entries}.values())
    if dry_run:
        return training_costs(students)
    train_all(students, cluster)
    return write_comparison(workspace.store, entries)


def _places(workspace: Workspace, design: Study) -> Iterator[Workspace]:
    """One workspace a game. What is typed on the command line overrides the file."""
    preset, seed = workspace.preset or design.preset, design.seed if workspace.seed is None else workspace.seed
    for game in design.games if design.games and not workspace.env else [workspace.env]:
        yield dataclasses.replace(workspace, env=game, preset=preset, seed=seed)


def _arms(design: Study, typed: Mapping[str, Any]) -> list[Arm]:
    arms: list[Arm] = []
    for arm in map(dict, design.arms):
        name, teachers = str(arm.pop("name", arm.get("method", "tutor"))), arm.pop("teachers", design.teachers)
        if name in (other.name for other in arms):
            raise TutelageError(f"two arms are called {name!r}; give each its own name")
        if not isinstance(teachers, int) or teachers < 1:
            raise TutelageError(f"arm {name!r} needs a whole number of teachers, not {teachers!r}")
        overrides = {key: value for key, value in typed.items() if key != "method"}
        arms.append(Arm(name, teachers, design.settings | arm | overrides))
    return arms


def _compared(place: Workspace, own: Mapping[str, Any]) -> dict[str, Any]:
    """A compared student uses its whole budget, and is evaluated along the way."""
    settings = student_settings(place.game, place.preset_name, own)
    if not settings.final_games:
        raise TutelageError("compare judges by evaluation games, so final_games cannot be 0")
    return {**own, "target_level": None, "eval_every": settings.eval_every or max(1, settings.steps // EVALUATIONS)}


def _check_budgets(place: Workspace, arms: list[Arm]) -> None:
    budgets = {student_settings(place.game, place.preset_name, arm.settings).steps for arm in arms}
    if len(budgets) > 1:
        raise TutelageError(f"compared arms must share one budget, not steps of {sorted(budgets)}")


def _teachers(place: Workspace, design: Study, arms: list[Arm]) -> list[TrainingJob]:
    """Teachers always take the seeds from 0, so that students of any seeds share them."""
    return teacher_jobs(dataclasses.replace(place, seed=0), max(arm.teachers for arm in arms), design.teacher)


def _curricula(place: Workspace, teachers: list[TrainingJob], arms: list[Arm], cluster: Cluster) -> list[Curriculum]:
    """Each arm's. Arms that score alike share one."""

    @functools.cache
    def scored(count: int, settings: Settings) -> Curriculum:
        return Scoring(place.folder, [History(job.store) for job in teachers[:count]], settings).run(cluster)

    def settings_of(arm: Arm) -> Settings:
        own = {name: value for name, value in arm.settings.items() if name in ScoringSettings.model_fields}
        return teacher_settings(place.game, place.preset_name, teachers[0].settings.model_dump() | own)

    return [scored(arm.teachers, settings_of(arm)) for arm in arms]


def _threshold(curriculum: Curriculum) -> float | None:
    strength = curriculum.manifest.teachers[curriculum.manifest.strongest].strength
    nearly = None if strength is None else strength - 0.1 * abs(strength)
    return OWN_SETTINGS.get(curriculum.game.id, {}).get("target_level", nearly)
