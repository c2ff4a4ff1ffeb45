"""The three stages as commands: `record`, `score` and `train-student`; and `run`, which is all of them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..datasets.curriculum import Curriculum
from ..datasets.errors import TutelageError
from ..datasets.history import History
from ..datasets.manifest import identity
from ..trainer.presets import student_settings, teacher_settings
from ..trainer.settings import Scoring as ScoringSettings
from ..trainer.teaching.lessons import check_fit
from .curriculum.building import Scoring
from .display import Outcome
from .execution.cluster import Cluster
from .training import TrainingJob, summary, train
from .workspace import LATEST, Workspace, histories_in


def record(workspace: Workspace, cluster: Cluster, teachers: int, dry_run: bool = False) -> Outcome:
    jobs = teacher_jobs(workspace, teachers, workspace.settings)
    if dry_run:
        return training_costs(jobs)
    rows = train_all(jobs, cluster)
    return Outcome([job.store.name for job in jobs], rows=rows, next=workspace.command("score"))


def score(
    workspace: Workspace, cluster: Cluster, teachers: int | None, factory: str | None = None, dry_run: bool = False
) -> Outcome:
    workspace.infer_game()
    settings = teacher_settings(workspace.game, workspace.preset_name, workspace.settings)
    scoring = Scoring(workspace.folder, _finished_teachers(workspace, teachers), settings, factory)
    if dry_run:
        return _scoring_costs(scoring)
    return publish(workspace, scoring, cluster)


def train_student(
    workspace: Workspace, cluster: Cluster, seeds: int, curriculum: str | None = None, dry_run: bool = False
) -> Outcome:
    needed = curriculum or str(workspace.settings.get("method", "")).lower() != "none"
    if not needed:
        workspace.infer_game()
    opened = workspace.open_curriculum(curriculum) if needed else None
    jobs = student_jobs(workspace, opened, seeds, workspace.settings)
    if dry_run:
        return training_costs(jobs)
    rows = train_all(jobs, cluster)
    return Outcome([job.store.name for job in jobs], rows=rows, next=workspace.evaluate_command(jobs[0].store.name))


def run(workspace: Workspace, cluster: Cluster, teachers: int, seeds: int, dry_run: bool = False) -> Outcome:
    from .analysis.report import write_report  # Only this command pays for matplotlib and scikit-learn.

    recording = teacher_jobs(workspace, teachers, workspace.settings)
    student_settings(workspace.game, workspace.preset_name, workspace.settings)  # Refused now, not after an hour.
    if dry_run:
        return training_costs(recording)
    rows = train_all(recording, cluster)
    scoring = Scoring(workspace.folder, [History(job.store) for job in recording], recording[0].settings)
    scored = publish(workspace, scoring, cluster)
    taught = student_jobs(workspace, Curriculum(scoring.store), seeds, workspace.settings)
    untaught = student_jobs(workspace, None, seeds, {**workspace.settings, "method": "none"})
    students = list({job.store.name: job for job in taught + untaught}.values())
    rows += train_all(students, cluster)
    paths = [*(job.store.name for job in recording), *scored.paths, *(job.store.name for job in students)]
    learners = [History(job.store) for job in (*recording, *students)]
    paths += write_report([Curriculum(scoring.store), *learners], workspace.folder / "report").paths
    return Outcome(paths, rows=rows, next=workspace.evaluate_command(taught[0].store.name))


def teacher_jobs(workspace: Workspace, count: int, own: Mapping[str, Any]) -> list[TrainingJob]:
    game, first = workspace.game, workspace.first_seed
    settings = teacher_settings(game, workspace.preset_name, own)
    return [
        TrainingJob(workspace.folder / "teachers" / f"teacher-{seed}", "history", game, settings, seed)
        for seed in range(first, first + count)
    ]


def student_jobs(
    workspace: Workspace, curriculum: Curriculum | None, seeds: int, own: Mapping[str, Any]
) -> list[TrainingJob]:
    """A run's name holds a hash of its settings and curriculum: equal runs are reused, and others never collide."""
    game, settings = workspace.game, student_settings(workspace.game, workspace.preset_name, own)
    curriculum = curriculum if settings.taught else None
    if curriculum:
        check_fit(curriculum, game, settings)
        for name in ScoringSettings.model_fields.keys() & own.keys():
            if getattr(settings, name) != (fixed := curriculum.manifest.settings.get(name)):
                raise TutelageError(f"{curriculum.name} was scored with {name}={fixed}; run `score` to change that")
    shape = identity(game.model_dump(mode="json"), settings.learning_identity(), curriculum and curriculum.identity)
    folder, first = workspace.folder / "students", workspace.first_seed
    return [
        TrainingJob(folder / f"{settings.method}-{shape[:8]}-seed-{seed}", "run", game, settings, seed, curriculum)
        for seed in range(first, first + seeds)
    ]


def train_all(jobs: Sequence[TrainingJob], cluster: Cluster) -> list[dict[str, Any]]:
    """Train those that are not finished. Returns a summary of each."""
    missing = [job for job in jobs if not job.finished]
    memory = max((job.memory for job in missing), default=0)
    cluster.map(train, missing, memory, "training" if missing[1:] else None, long=True)
    return [summary(History(job.store)) for job in jobs]


def _finished_teachers(workspace: Workspace, count: int | None) -> list[History]:
    folder = workspace.folder / "teachers"
    found = histories_in(folder)
    finished = [history for history in found if history.manifest.finished]
    if len(finished) < (count or 1):
        more = workspace.command("record", *(["--teachers", str(count)] if count else []))
        unfinished = f" and {len(found) - len(finished)} unfinished" if len(found) > len(finished) else ""
        raise TutelageError(f"too few teachers: {folder.name} has {len(finished)} finished{unfinished}; run `{more}`")
    for history in finished[:count]:
        workspace.game.require_same(history.game, history.store.name)
    return finished[:count]


def publish(workspace: Workspace, scoring: Scoring, cluster: Cluster) -> Outcome:
    curriculum = scoring.run(cluster)
    workspace.folder.write(f"curricula/{LATEST}", f"{scoring.store.folder}\n".encode())
    manifest = curriculum.manifest
    facts = {
        "teachers": len(manifest.teachers),
        "stages": len(manifest.stages),
        "windows": len(manifest.windows),
        "labels": curriculum.has_labels,
        "scores": sum(manifest.windows[entry.window].size for entry in manifest.scores),
        "scores_computed": scoring.computed,
    }
    if perplexities := [stage.perplexity for stage in manifest.stages if stage.perplexity]:
        facts["perplexity_before"], facts["perplexity_after"] = np.mean(perplexities, axis=0).tolist()
    method = [] if curriculum.has_labels else ["--method", "zpd"]
    return Outcome([curriculum.name], facts, next=workspace.command("train-student", *method))


def training_costs(jobs: Sequence[TrainingJob]) -> Outcome:
    missing = [job for job in jobs if not job.finished]
    return _costs(len(missing), sum(job.disk for job in missing), max((job.memory for job in missing), default=0))


def _scoring_costs(scoring: Scoring) -> Outcome:
    scores = sum(len(job.scorers) * (job.stop - job.start) for job in scoring.jobs)
    outcome = _costs(len(scoring.jobs), scoring.disk, scoring.memory)
    outcome.facts["scores"] = scores
    return outcome


def _costs(tasks: int, disk: int, memory: int) -> Outcome:
    return Outcome(
        facts={"tasks": tasks, "disk_mb": math.ceil(disk / 1e6), "memory_mb_per_task": math.ceil(memory / 1e6)}
    )
