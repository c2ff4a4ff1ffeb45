"""`record`: train teachers, and keep their histories."""

import re
from collections.abc import Mapping
from typing import Any

from ..datasets.architecture import Own
from ..datasets.catalogue import histories_in
from ..datasets.curriculum import Curriculum
from ..datasets.errors import notice
from ..datasets.history import History
from ..datasets.steps import ReturnRule
from ..datasets.store import Location, Store
from ..trainer.blueprint import Blueprint, OwnFactory
from ..trainer.environments.maker import Maker, find_task
from ..trainer.environments.names import Environment
from ..trainer.presets import student_settings, teacher_settings
from ..trainer.settings import Learning, Measuring, Settings, with_implied
from ..trainer.user_code import NameOrCallable
from .display import Outcome
from .jobs import TrainingJob, blueprint_for, started, training_costs
from .options import Options, split_network, whole_number
from .results import Learners, learned
from .train_student import Source, open_source_of_teaching
from .training import train_all
from .workspace import Workspace, network_option, set_aside


def record(
    env: Environment | None = None,
    *,
    teachers: int = 5,
    curriculum: Location | None = None,
    teacher_network: NameOrCallable | None = None,
    fresh: bool = False,
    dry_run: bool = False,
    **options: Any,
) -> Learners | Outcome:
    """Train `teachers` teachers, or those of them that are missing, and return them all.

    With `curriculum` they start as its students. `options` are `env_kwargs`, `wrappers`, `network`, `root`, `preset`,
    `config`, `seed`, `device`, `scheduler`, `on_metrics` and any setting.
    """
    given = Options.of({"env": env, **options})
    count = whole_number("teachers", teachers)
    if curriculum is None:
        workspace = Workspace(given)
        maker = task_like_earlier(workspace, fresh)
        jobs = teacher_jobs(workspace, maker, count, given.for_teachers(), fresh)
    else:
        workspace, source = open_source_of_teaching(given, curriculum, teacher_network)
        jobs = _next_generation(workspace, source, count)
    if dry_run:
        return training_costs([job for job in jobs if fresh or not job.finished])
    if fresh:
        _set_aside_earlier(jobs)
    with workspace.cluster() as cluster:
        train_all(jobs, cluster)
    own = jobs[0].blueprint.architecture
    words = ["score", *network_option(own.factory if isinstance(own, Own) else None)]
    return Learners((learned(job, workspace.root) for job in jobs), workspace.command(words, jobs[0].maker.task))


def task_like_earlier(workspace: Workspace, fresh: bool = False) -> Maker:
    """The named task, with observations kept as its earlier teachers keep them."""
    naming = workspace.naming_or_default()
    maker = find_task(naming)
    earlier = [] if fresh else _trained_here(workspace.folder(maker.task) / "teachers")
    if earlier and earlier[0].task.flattened != maker.task.flattened:
        return find_task(naming, earlier[0].task)
    return maker


def teacher_jobs(
    workspace: Workspace,
    maker: Maker,
    count: int,
    own: Mapping[str, Any],
    fresh: bool = False,
    first: int | None = None,
) -> list[TrainingJob]:
    """Each takes the settings that it was begun with, or else those of the first teacher there, under `own`."""
    folder = workspace.folder(maker.task) / "teachers"
    earlier = {} if fresh else {one.store.folder: one for one in _trained_here(folder)}
    own, network = split_network(own)
    factory = OwnFactory.tried(network, maker.task) if network else None
    first = (workspace.options.seed or 0) if first is None else first
    jobs = []
    for seed in range(first, first + count):
        name = f"teacher-{seed}"
        donor = earlier.get(name) or next(iter(earlier.values()), None)
        preset = workspace.options.preset or (donor and donor.manifest.preset) or "default"
        inherited = {}
        if donor and preset == (donor.manifest.preset or preset):
            inherited = with_implied(donor.manifest.settings, Learning, ReturnRule, Measuring)
            if donor.manifest.architecture and "network" not in own:
                Blueprint.of_stored(maker.task, donor.manifest.architecture, donor.store.name, factory)
        settings = teacher_settings(maker.task, preset, inherited | own)
        jobs.append(
            TrainingJob(
                folder / name, "history", maker, blueprint_for(maker, settings, factory), settings, preset, seed
            )
        )
    if maker.task.family != "atari" and jobs[0].settings.clip_rewards and "clip_rewards" not in own:
        notice(f"the teachers in {folder.name} learn from clipped rewards; --fresh starts again with raw ones")
    return jobs


def generation_of(name: str) -> int:
    found = re.match(r"generation-(\d+)-", name)
    return int(found[1]) if found else 1


def _next_generation(workspace: Workspace, source: Source, count: int) -> list[TrainingJob]:
    curriculum: Curriculum = source.curriculum
    maker = source.maker
    generation = 1 + max(generation_of(teacher.name) for teacher in curriculum.manifest.teachers)
    own, network = split_network(workspace.options.for_students(source.preset, "teacher"))
    factory = OwnFactory.tried(network, maker.task) if network else None
    settings: Settings = student_settings(maker.task, source.preset, own, curriculum, as_teacher=True)
    teacher_settings(maker.task, source.preset, {"steps": settings.steps})
    learner = maker, blueprint_for(maker, settings, factory), settings, source.preset
    first = workspace.options.seed or 0
    shelf = source.folder / "teachers"
    return [
        TrainingJob(
            shelf / f"generation-{generation}-teacher-{seed}", "history", *learner, seed, source.course(settings)
        )
        for seed in range(first, first + count)
    ]


def _trained_here(folder: Store) -> list[History]:
    found = (started(folder / name) for name in folder.list() if re.fullmatch(r"teacher-\d+", name))
    return [one for one in found if one and one.manifest.kind == "history" and one.manifest.method is not None]


def _set_aside_earlier(jobs: list[TrainingJob]) -> None:
    """Also any other teacher whose code is no longer today's."""
    shelf = jobs[0].store.parent
    for job in jobs:
        if job.store.exists():
            set_aside(job.store)
    for other in histories_in(shelf):
        is_stale = isinstance(own := other.manifest.architecture, Own) and own.code not in (
            None,
            jobs[0].blueprint.code.hash,
        )
        if other.task.code_differs(jobs[0].maker.task) or (is_stale and jobs[0].blueprint.factory):
            set_aside(other.store)
