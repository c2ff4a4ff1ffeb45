"""`compare`: arms × seeds on one or more tasks, trained where missing and judged by evaluation games alone."""

import dataclasses
import functools
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pydantic import Field

from ..datasets.curriculum import Curriculum
from ..datasets.errors import TutelageError
from ..datasets.frozen import Frozen
from ..datasets.history import History
from ..datasets.store import Location
from ..trainer.environments.maker import Maker, Naming
from ..trainer.presets import TARGET_LEVELS, student_settings
from ..trainer.settings import Scoring
from ..trainer.user_code import NameOrCallable
from .analysis.comparison import Comparison, Entry, write_comparison, write_study
from .display import Outcome
from .execution.cluster import Cluster
from .jobs import TrainingJob, training_costs
from .options import Options, naming_of, read_toml, split_network, whole_number
from .record import task_like_earlier, teacher_jobs
from .score import builder_for
from .train_student import Source, lacks_its_curve, open_source_of_teaching, student_jobs
from .training import train_all
from .workspace import Workspace, set_aside, set_options

EVALUATIONS = 20


class Study(Frozen):
    games: tuple[str, ...] = ()
    env_kwargs: dict[str, Any] = {}
    wrappers: tuple[str, ...] | None = None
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


class Place(NamedTuple):
    """One task of a study."""

    workspace: Workspace
    maker: Maker
    teachers: list[TrainingJob]


def compare(
    curriculum: Location | None = None,
    *,
    methods: str | Sequence[str] | None = None,
    seeds: int | None = None,
    study: Location | None = None,
    threshold: float | None = None,
    teacher_network: NameOrCallable | None = None,
    dry_run: bool = False,
    **options: Any,
) -> Comparison | Outcome:
    """Train each method with each seed, and return the Arrow tables `arms`, `runs` and `curves`.

    A `study` file also records and scores what its arms need. `options` are those of `train_student`.
    """
    if study and (methods or curriculum):
        raise TutelageError("a study names its own arms and teachers; leave out --methods and --curriculum")
    given = Options.of(options)
    listed = methods.split(",") if isinstance(methods, str) else methods or ["none", "tutor"]
    names = [name.strip() for name in listed if name.strip()]
    design = Study.checked(read_toml(study) if study else {"arms": [{"method": name} for name in names]})
    seeds = design.seeds if seeds is None else whole_number("seeds", seeds)
    threshold = design.threshold if threshold is None else threshold
    sources: list[tuple[Workspace, list[Source]]] = []
    places = []
    if study:
        workspace = Workspace(given)
        arms = _arms(design, given, given.preset or design.preset or "default")
        places = list(_places(given, design, arms))
    else:
        workspace, source = open_source_of_teaching(given, curriculum, teacher_network)
        arms = _arms(design, given, source.preset)
        sources.append((workspace, [source] * len(arms)))
    teachers = [job for place in places for job in place.teachers]
    if dry_run and study:
        outcome = training_costs([job for job in teachers if not job.finished])
        outcome.facts["students"] = len(places) * len(arms) * seeds
        return outcome
    with workspace.cluster() as cluster:
        train_all(teachers, cluster)
        sources += [(place.workspace, _sources(place, arms, cluster)) for place in places]
        entries = [entry for one in sources for entry in _entries(*one, arms, seeds, threshold)]
        # Seed by seed, so that a study that is stopped early is still balanced.
        students = list({entry.jobs[i].store.name: entry.jobs[i] for i in range(seeds) for entry in entries}.values())
        if dry_run:
            return training_costs([job for job in students if not job.finished or lacks_its_curve(job)])
        for job in filter(lacks_its_curve, students):
            set_aside(job.store)
        write_study(workspace.root, entries, _repeating(workspace, study, entries, seeds))
        train_all(students, cluster)
    return write_comparison(workspace.root, entries)


def _places(given: Options, design: Study, arms: list[Arm]) -> Iterator[Place]:
    """What is typed on the command line overrides the file. Teachers always take the seeds from 0."""
    seed = design.seed if given.seed is None else given.seed
    typed = given.naming
    for env in design.games if design.games and typed.env is None else [typed.env]:
        naming = Naming(None, typed.kwargs, typed.wrappers).over(naming_of(env, design.env_kwargs, design.wrappers))
        workspace = Workspace(
            dataclasses.replace(given, naming=naming, preset=given.preset or design.preset, seed=seed)
        )
        maker = task_like_earlier(workspace)
        own = design.teacher | dict(given.tables.get("teacher", {}))
        teachers = teacher_jobs(workspace, maker, max(arm.teachers for arm in arms), own, first=0)
        for arm in arms:
            _compared(Source(maker, workspace.root, teachers[0].preset), arm.settings)
        _check_budgets(
            [student_settings(maker.task, teachers[0].preset, split_network(arm.settings)[0]).steps for arm in arms]
        )
        yield Place(workspace, maker, teachers)


def _arms(design: Study, given: Options, preset: str) -> list[Arm]:
    arms: list[Arm] = []
    for arm in map(dict, design.arms):
        method = arm.get("method") or design.settings.get("method", "tutor")
        name = str(arm.pop("name", method))
        teachers = whole_number(f"the teachers of arm {name!r}", arm.pop("teachers", design.teachers))
        if name in (other.name for other in arms):
            raise TutelageError(f"two arms are called {name!r}; give each its own name")
        typed = dataclasses.replace(given, typed={**given.typed, "method": method}).for_students(preset)
        arms.append(Arm(name, teachers, design.settings | arm | typed))
    return arms


def _sources(place: Place, arms: list[Arm], cluster: Cluster) -> list[Source]:
    """Each arm's. Arms that score alike share one curriculum."""
    workspace = place.workspace
    folder = workspace.folder(place.maker.task)
    first = place.teachers[0]
    network = first.blueprint.function

    @functools.cache
    def scored(count: int, own: tuple[tuple[str, Any], ...]) -> Curriculum:
        histories = [History(job.store) for job in place.teachers[:count]]
        return builder_for(workspace, folder, histories, dict(own), network).run(cluster)

    def source_of(arm: Arm) -> Source:
        own = tuple(sorted((name, value) for name, value in arm.settings.items() if name in Scoring.model_fields))
        return Source(place.maker, folder, first.preset, scored(arm.teachers, own), network)

    return [source_of(arm) for arm in arms]


def _entries(
    workspace: Workspace, sources: list[Source], arms: list[Arm], seeds: int, threshold: float | None
) -> list[Entry]:
    goal = _threshold(sources[0].curriculum) if threshold is None else threshold
    entries = [
        Entry(
            arm.name,
            student_jobs(workspace, source, seeds, _compared(source, arm.settings), exact=True),
            source.curriculum,
            goal,
        )
        for arm, source in zip(arms, sources, strict=True)
    ]
    _check_budgets([entry.jobs[0].settings.steps for entry in entries])
    return entries


def _compared(source: Source, own: Mapping[str, Any]) -> dict[str, Any]:
    """A compared student uses its whole budget, and is evaluated along the way."""
    settings = student_settings(source.maker.task, source.preset, split_network(own)[0])
    if not settings.final_games:
        raise TutelageError("compare judges by evaluation games, so final_games cannot be 0")
    every = settings.eval_every or max(1, settings.steps // EVALUATIONS)
    return {**own, "steps": settings.steps, "target_level": None, "eval_every": every}


def _check_budgets(budgets: list[int]) -> None:
    if len(set(budgets)) > 1:
        raise TutelageError(f"compared arms must share one budget, not steps of {sorted(set(budgets))}")


def _threshold(curriculum: Curriculum) -> float | None:
    strength = curriculum.manifest.teachers[curriculum.manifest.strongest].strength
    nearly = None if strength is None else strength - 0.1 * abs(strength)
    return TARGET_LEVELS.get(curriculum.task.id, nearly)


def _repeating(workspace: Workspace, study: Location | None, entries: list[Entry], seeds: int) -> str:
    """The command that gives this comparison again."""
    options = workspace.options
    words = ["compare", "--seeds", str(seeds), *(["--seed", str(options.seed)] if options.seed else [])]
    if study:
        words += ["--study", str(study)]
    else:
        words += ["--curriculum", entries[0].curriculum.name, "--methods", ",".join(entry.arm for entry in entries)]
    typed = {name: value for name, value in options.typed.items() if not callable(value)}
    plain = Workspace(dataclasses.replace(options, typed={}), workspace.root)
    return " ".join(
        [plain.command(words, None if study else entries[0].jobs[0].maker.task), shlex.join(set_options(typed))]
    ).strip()
