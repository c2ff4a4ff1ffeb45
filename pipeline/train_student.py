"""`train-student`: stream a curriculum into new learners."""

import dataclasses
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..datasets.architecture import Own
from ..datasets.curriculum import Curriculum
from ..datasets.errors import TutelageError, notice
from ..datasets.history import History
from ..datasets.manifest import identity
from ..datasets.steps import ReturnRule
from ..datasets.store import Location, Store
from ..trainer.blueprint import Blueprint, OwnFactory
from ..trainer.environments.maker import Maker, find_task, inherit_task
from ..trainer.presets import method_of, student_settings
from ..trainer.settings import Measuring, Scoring, Settings, with_implied
from ..trainer.teaching.course import Course, check_fit
from ..trainer.user_code import NameOrCallable
from .display import Outcome
from .jobs import TrainingJob, blueprint_for, budget_of, started, training_costs
from .options import Options, split_network, whole_number
from .results import Learners, Made, learned, naming_in, network_in
from .roots import root_of
from .training import train_all
from .workspace import Workspace, set_aside


def train_student(
    curriculum: Location | None = None,
    *,
    seeds: int = 1,
    teacher_network: NameOrCallable | None = None,
    fresh: bool = False,
    dry_run: bool = False,
    **options: Any,
) -> Learners | Outcome:
    """Train `seeds` students, or those of them that are missing, and return them all.

    `curriculum` defaults to the one that was scored last. `options` are `env`, `env_kwargs`, `wrappers`, `network`,
    `root`, `preset`, `config`, `seed`, `device`, `scheduler`, `on_metrics` and any setting.
    """
    given = Options.of(options)
    wanted = {**given.shared, **given.tables.get("student", {}), **given.typed}
    untaught = method_of(given.preset or "default", wanted) == "none"
    workspace, source = open_source_of_teaching(given, curriculum, teacher_network, needed=not untaught)
    own = given.for_students(source.preset)
    jobs = student_jobs(workspace, source, whole_number("seeds", seeds), own, fresh)
    if dry_run:
        return training_costs([job for job in jobs if fresh or not job.finished])
    for job in jobs:
        if job.store.exists() and (fresh or ("eval_every" in own and lacks_its_curve(job))):
            set_aside(job.store)
    with workspace.cluster() as cluster:
        train_all(jobs, cluster)
    return Learners((learned(job, workspace.root) for job in jobs), evaluate_command(workspace, jobs[0]))


def evaluate_command(workspace: Workspace, job: TrainingJob) -> str:
    own = job.blueprint.architecture
    return workspace.evaluate_command(job.store.name, job.maker, own.factory if isinstance(own, Own) else None)


@dataclass(frozen=True)
class Source:
    """A curriculum, with what its learners inherit from it."""

    maker: Maker
    folder: Store  # of their task
    preset: str
    taught_by: Curriculum | None = None
    teacher_network: NameOrCallable | None = None

    @property
    def curriculum(self) -> Curriculum:
        assert self.taught_by
        return self.taught_by

    def course(self, settings: Settings) -> Course | None:
        if not settings.taught:
            return None
        curriculum = self.curriculum
        check_fit(curriculum, settings)
        architecture = curriculum.manifest.architecture
        if not (settings.uses_live_teacher and architecture):
            return Course(curriculum)
        task = curriculum.task
        factory = OwnFactory.tried(self.teacher_network, task) if self.teacher_network else None
        teacher = Blueprint.of_stored(task, architecture, curriculum.name, factory, "teacher_network")
        if teacher.has_other_code:
            raise TutelageError(f"the code of the teacher's network has changed since {curriculum.name} was scored")
        return Course(curriculum, teacher)


def open_source_of_teaching(
    given: Options, location: Location | None, teacher_network: NameOrCallable | None = None, needed: bool = True
) -> tuple[Workspace, Source]:
    """A curriculum that the user did not name must be of today's code. One that is not `needed` may be missing."""
    given = dataclasses.replace(given, naming=naming_in(location, given.naming))
    workspace = Workspace(given, location.root if isinstance(location, Made) else None)
    if location is None and not needed and not workspace.find_folder("curricula")[1]:
        return workspace, _with_no_curriculum(workspace)
    curriculum = workspace.latest_curriculum() if location is None else Curriculum(location)
    maker = inherit_task(curriculum.task, curriculum.name, given.naming)
    if maker.task.code_differs(curriculum.task) and not maker.task.difference(curriculum.task) and needed:
        changed = f"the code of {maker.task.name} or its wrappers has changed since {curriculum.name} was made"
        if location is None:
            raise TutelageError(f"{changed}; record again with --fresh, or name it with --curriculum to use it anyway")
        notice(changed)
    root = root_of(curriculum.store)
    lies_here = root is not None and root.name == workspace.root.name and not maker.task.difference(curriculum.task)
    folder = curriculum.store.parent.parent if lies_here else workspace.folder(maker.task)
    preset = given.preset or curriculum.manifest.preset or "default"
    return workspace, Source(maker, folder, preset, curriculum, network_in(location, teacher_network))


def _with_no_curriculum(workspace: Workspace) -> Source:
    folder, task = workspace.find_folder("teachers")
    maker = (
        inherit_task(task, folder.name, workspace.options.naming) if task else find_task(workspace.naming_or_default())
    )
    return Source(maker, workspace.folder(maker.task), workspace.options.preset or "default")


def student_jobs(
    workspace: Workspace, source: Source, seeds: int, own: Mapping[str, Any], fresh: bool = False, exact: bool = False
) -> list[TrainingJob]:
    """With `exact`, each has had this budget from its start: none is the continuation of a shorter run."""
    maker = source.maker
    own, network = split_network(own)
    factory = OwnFactory.tried(network, maker.task) if network else None
    settings = student_settings(maker.task, source.preset, own, source.taught_by)
    if settings.taught:
        scored = with_implied(source.curriculum.manifest.settings, Scoring)
        for name in scored.keys() & own.keys():
            if getattr(settings, name) != scored[name]:
                raise TutelageError(
                    f"{source.curriculum.name} was scored with {name}={scored[name]}, not {own[name]}; "
                    "run `score` to change that"
                )
    learner = maker, blueprint_for(maker, settings, factory), settings, source.preset
    course = source.course(settings)
    first = workspace.options.seed or 0
    shelf = source.folder / "students"
    names = shelf.list()
    jobs = (TrainingJob(shelf, "run", *learner, seed, course) for seed in range(first, first + seeds))
    return [_placed(job, names, {} if fresh else own, exact) for job in jobs]


def _placed(job: TrainingJob, names: list[str], own: Mapping[str, Any], exact: bool) -> TrainingJob:
    """In the folder of the run that it is or continues, or else in a new one. `job.store` is the shelf.

    Runs are known by their manifests and not by their names, so that a new setting orphans none.
    """
    shelf = job.store
    settings = job.settings
    pattern = rf"{settings.method}-[0-9a-f]{{8}}-seed-{job.seed}"
    runs = [run for name in names if re.fullmatch(pattern, name) and (run := _readable(shelf / name))]
    alike = [run for run in runs if not job.difference(run) and budget_of(run) <= settings.steps]
    if exact:
        alike = [run for run in alike if budget_of(run) == settings.steps and not run.manifest.continued_from]
    if alike:
        return dataclasses.replace(job, store=max(alike, key=budget_of).store)
    for run in runs:
        if resumed := _as_begun(job, run, own):
            return resumed
    manifest = job.manifest
    shape = identity(
        manifest.model_dump(mode="json", include={"task", "parents", "architecture"}), settings.learning_identity()
    )
    taken = {run.store.folder for run in runs}
    while (name := f"{settings.method}-{shape[:8]}-seed-{job.seed}") in taken:
        shape = identity(shape)
    return dataclasses.replace(job, store=shelf / name)


def _readable(store: Store) -> History | None:
    """A damaged run is refused only by the command that wants its folder."""
    try:
        return started(store)
    except TutelageError:
        return None


def _as_begun(job: TrainingJob, run: History, own: Mapping[str, Any]) -> TrainingJob | None:
    """A run of format 1 that stopped halfway goes on with its own settings, where today's defaults are others."""
    if run.manifest.finished or run.manifest.preset is not None or job.blueprint.factory:
        return None
    stored = {name: value for name, value in run.manifest.settings.items() if name in Settings.model_fields}
    begun = Settings.checked({**stored, **with_implied(stored, ReturnRule), **own, "method": job.settings.method})
    resumed = dataclasses.replace(job, store=run.store, settings=begun, blueprint=blueprint_for(job.maker, begun, None))
    if resumed.difference(run) or budget_of(run) > begun.steps:
        return None
    notice(f"{run.store.folder} goes on with the settings that it was begun with")
    return resumed


def lacks_its_curve(job: TrainingJob) -> bool:
    """Whether it was trained while being evaluated otherwise. Training it again gives the same agent."""
    earlier = job.earlier()
    return earlier is not None and with_implied(earlier.manifest.settings, Measuring) != job.settings.of(Measuring)
