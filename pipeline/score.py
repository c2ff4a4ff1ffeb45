"""`score`: turn finished histories into a curriculum."""

import dataclasses
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..datasets.architecture import Own
from ..datasets.catalogue import LATEST, open_stored
from ..datasets.errors import TutelageError, notice
from ..datasets.history import History
from ..datasets.manifest import MANIFEST
from ..datasets.steps import ReturnRule
from ..datasets.store import Location, Store, as_store
from ..trainer.blueprint import RECORDED, Blueprint, OwnFactory
from ..trainer.environments.maker import Maker, Naming, inherit_task
from ..trainer.presets import teacher_settings
from ..trainer.settings import Learning, Settings, with_implied
from ..trainer.user_code import NameOrCallable
from .curriculum.building import Builder, Taken
from .curriculum.labeller import offline_updates
from .display import Outcome
from .exchange.card import labeller_facts
from .execution.cluster import Cluster
from .jobs import costs
from .options import Options, split_network, whole_number
from .record import generation_of
from .results import Made, Scored, naming_in, network_in
from .roots import root_of
from .workspace import Workspace


def score(
    teachers: int | Location | Iterable[Location] | None = None, *, dry_run: bool = False, **options: Any
) -> Scored | Outcome:
    """Make a curriculum: windows, stages, progress scores and labels.

    `teachers` are what `record` returned, or paths; or how many to take from the root, by default all. `options` are
    `env`, `env_kwargs`, `wrappers`, `network`, `root`, `preset`, `config`, `device`, `scheduler` and any setting.
    """
    given = Options.of(options)
    own, network = split_network(given.for_teachers())
    if teachers is None or isinstance(teachers, int | float | np.integer):
        workspace = Workspace(given)
        folder = workspace.find_folder("teachers")[0]
        histories = _finished_in(workspace, folder, None if teachers is None else whole_number("teachers", teachers))
    else:
        handed: list[Any] = [teachers] if isinstance(teachers, str | os.PathLike | History) else list(teachers)
        histories = _handed_over(handed)
        network = network_in(handed[0], network)
        root = root_of(histories[0].store)
        workspace = Workspace(dataclasses.replace(given, naming=naming_in(handed[0], given.naming)), root)
        lies_here = root is not None and root.name == workspace.root.name
        folder = histories[0].store.parent.parent if lies_here else workspace.folder(histories[0].task)
    builder = builder_for(workspace, folder, histories, own, network)
    if dry_run:
        return _scoring_costs(builder)
    with workspace.cluster() as cluster:
        return publish(workspace, builder, cluster, network)


def builder_for(
    workspace: Workspace,
    folder: Store,
    histories: Sequence[History],
    own: Mapping[str, Any],
    network: NameOrCallable | None,
) -> Builder:
    task = histories[0].task
    naming = workspace.options.naming
    factory = OwnFactory.tried(network, task) if network else None
    teachers = [Taken(history, _blueprint(history, factory)) for history in histories]
    preset = workspace.options.preset or _agreed("preset", {one.store.folder: one.manifest.preset for one in histories})
    preset = preset or "default"
    settings = teacher_settings(task, preset, {**_inherited(histories, own), **own})
    trained_here = all(history.manifest.method for history in histories)
    chooses = settings.labeller == "best" or (settings.labeller == "auto" and trained_here)
    if chooses and not any(teacher.blueprint for teacher in teachers):
        raise TutelageError("labeller=best needs a teacher whose network can be rebuilt; give --network")
    can_check = naming.env is not None and (naming.wrappers is not None or not task.wrappers) and task.code
    maker = _maker(histories[0], naming) if chooses or can_check else None
    return Builder(folder, teachers, settings, preset, maker if chooses else None)


def publish(workspace: Workspace, builder: Builder, cluster: Cluster, network: NameOrCallable | None = None) -> Scored:
    curriculum = builder.run(cluster)
    builder.store.parent.write(LATEST, f"{builder.store.folder}\n".encode())
    manifest = curriculum.manifest
    facts: dict[str, Any] = {
        "teachers": len(manifest.teachers),
        "stages": len(manifest.stages),
        "windows": len(manifest.windows),
        "labels": curriculum.has_labels,
        **labeller_facts(curriculum),
        "scores": sum(manifest.windows[entry.window].size for entry in manifest.scores),
        "scores_computed": builder.computed,
    }
    if perplexities := [stage.perplexity for stage in manifest.stages if stage.perplexity]:
        facts["perplexity_before"], facts["perplexity_after"] = np.mean(perplexities, axis=0).tolist()
    scored = Scored(curriculum.store, manifest)
    scored.outcome = Outcome([scored.path], facts, next=workspace.command(["train-student"], curriculum.task))
    scored.naming = workspace.options.naming
    scored.network = network
    scored.root = workspace.root
    return scored


def _finished_in(workspace: Workspace, folder: Store, count: int | None) -> list[History]:
    """The newest generation first, and in each our own before others."""
    shelf = folder / "teachers"
    taken: list[History] = []
    left_out = []

    def order(name: str) -> tuple[int, bool]:
        return -generation_of(name), not re.fullmatch(r"(generation-\d+-)?teacher-\d+", name)

    names = sorted((name for name in shelf.list() if not name.startswith(".")), key=order)
    for name in names:
        if len(taken) == count:
            notice(f"{name} is left out: it comes after the first {count}")
        elif reason := _why_not(shelf / name, taken):
            left_out.append(f"{name} {reason}")
        else:
            taken.append(History(shelf / name))
    if len(taken) < (count or 1):
        task = taken[0].task if taken else workspace.find_folder("teachers")[1]
        more = workspace.command(["record", *(["--teachers", str(count)] if count else [])], task)
        others = f" ({'; '.join(left_out)})" if left_out else ""
        raise TutelageError(f"too few teachers: {shelf.name} has {len(taken)} finished{others}; run `{more}`")
    for reason in left_out:
        notice(f"{reason}, so it is left out")
    return taken


def _handed_over(handed: Sequence[Location | Made]) -> list[History]:
    taken: list[History] = []
    for store in map(as_store, handed):
        if reason := _why_not(store, taken):
            raise TutelageError(f"{store.name} {reason}")
        taken.append(History(store))
    if not taken:
        raise TutelageError("there are no teachers to score")
    return taken


def _why_not(store: Store, taken: Sequence[History]) -> str | None:
    if not store.exists(MANIFEST):
        return f"has no {MANIFEST}"
    found = open_stored(store)
    if not isinstance(found, History) or found.manifest.kind != "history":
        return f"is a {found.manifest.kind}, not a teacher's history"
    if not found.manifest.finished:
        return "is unfinished"
    for other in taken:
        if found.identity == other.identity:
            return f"is a copy of {other.store.folder}"
        if difference := other.task.difference(found.task):
            raise TutelageError(f"{store.name} played another task than {other.store.folder}: {difference}")
        if other.task.code_differs(found.task):
            raise TutelageError(
                f"{store.name} and {other.store.folder} played different code; record again with --fresh"
            )
    return None


def _blueprint(history: History, factory: OwnFactory | None) -> Blueprint | None:
    manifest = history.manifest
    if not manifest.snapshots:
        return None
    if manifest.architecture is None:
        if not factory:
            notice(
                f"{history.store.folder}'s network is its owner's; give --network module:factory to use its snapshots"
            )
        return Blueprint(history.task, Own(factory=RECORDED), factory) if factory else None
    blueprint = Blueprint.of_stored(history.task, manifest.architecture, history.store.name, factory)
    if blueprint.has_other_code:
        raise TutelageError(
            f"the network's code has changed since {history.store.name} was made; record again with --fresh"
        )
    return blueprint


def _inherited(histories: Sequence[History], own: Mapping[str, Any]) -> dict[str, Any]:
    """Their returns must agree. The offline labeller learns as the first of them that we trained untaught."""
    ours = [history for history in histories if history.manifest.method]
    rules = {one.store.folder: with_implied(one.manifest.settings, ReturnRule, also=("level_games",)) for one in ours}
    names = {name for rule in rules.values() for name in rule} - own.keys()
    agreed = {name: _agreed(name, {teacher: rule[name] for teacher, rule in rules.items()}) for name in sorted(names)}
    untaught = [history for history in ours if not history.manifest.parents]
    learning = with_implied(untaught[0].manifest.settings, Learning) if untaught else {}
    return learning | agreed


def _agreed(name: str, values: Mapping[str, Any]) -> Any:
    known = [(teacher, value) for teacher, value in values.items() if value is not None]
    for teacher, value in known:
        if value != known[0][1]:
            choose = "--preset" if name == "preset" else f"--set {name}=…"
            raise TutelageError(
                f"{known[0][0]} has {name}={known[0][1]} and {teacher} has {value}; choose with {choose}"
            )
    return known[0][1] if known else None


def _maker(history: History, naming: Naming) -> Maker:
    maker = inherit_task(history.task, history.store.name, naming)
    if difference := maker.task.difference(history.task):
        raise TutelageError(f"{history.store.name} was made for another task: {difference}")
    if maker.task.code_differs(history.task):
        raise TutelageError(
            f"the code of {history.task.name} or its wrappers has changed since {history.store.name} was made; "
            "record again with --fresh"
        )
    return maker


def _scoring_costs(builder: Builder) -> Outcome:
    steps = [job.stop - job.start for job in builder.jobs]
    scores = sum(len(job.scorers) * size for job, size in zip(builder.jobs, steps, strict=True))
    settings: Settings = builder.jobs[0].site.settings
    updates = offline_updates(sum(steps), settings) if builder.chooses_labeller else 0
    return costs(len(builder.jobs), builder.disk, builder.needs, scores=scores, labeller_updates=updates)
