"""`run`: record, score, train a student beside an untaught one, and report."""

from typing import Any

from ..datasets.curriculum import Curriculum
from ..datasets.history import History
from ..trainer.environments.names import Environment
from ..trainer.presets import student_settings
from .display import Outcome
from .exchange.card import labeller_facts
from .jobs import training_costs
from .options import Options, split_network, whole_number
from .record import task_like_earlier, teacher_jobs
from .results import summary
from .score import builder_for, publish
from .train_student import Source, evaluate_command, student_jobs
from .training import train_all
from .workspace import Workspace


def run(
    env: Environment | None = None, *, teachers: int = 5, seeds: int = 1, dry_run: bool = False, **options: Any
) -> Outcome:
    """The whole pipeline. `options` are those of `record` and `train_student`."""
    from .analysis.report import write_report  # Only this command pays for matplotlib and scikit-learn.

    given = Options.of({"env": env, **options})
    seeds = whole_number("seeds", seeds)
    workspace = Workspace(given)
    maker = task_like_earlier(workspace)
    folder = workspace.folder(maker.task)
    recording = teacher_jobs(workspace, maker, whole_number("teachers", teachers), given.for_teachers())
    preset = recording[0].preset
    own = given.for_students(preset)
    student_settings(maker.task, preset, split_network(own)[0])  # Refused now, not after an hour.
    if dry_run:
        return training_costs([job for job in recording if not job.finished])
    with workspace.cluster() as cluster:
        train_all(recording, cluster)
        scoring, network = split_network(given.for_teachers())
        histories = [History(job.store) for job in recording]
        scored = publish(workspace, builder_for(workspace, folder, histories, scoring, network), cluster)
        source = Source(maker, folder, preset, Curriculum(scored.store), network)
        taught = student_jobs(workspace, source, seeds, own)
        alone = {**own, "method": "none"}
        untaught = student_jobs(workspace, source, seeds, alone) if taught[0].settings.steps else []
        students = list({job.store.name: job for job in taught + untaught}.values())
        train_all(students, cluster)
    runs = [History(job.store) for job in students]
    paths = [*(one.store.name for one in histories), scored.path, *(one.store.name for one in runs)]
    paths += write_report(
        [source.curriculum, *histories, *runs], folder / "report", naming=maker.naming, network=network
    ).paths
    rows = [summary(one) for one in (*histories, *runs)]
    return Outcome(paths, labeller_facts(scored), rows, next=evaluate_command(workspace, taught[0]))
