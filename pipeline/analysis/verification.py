"""`verify`: every file's hash, and then its contents, by the very code that readers use."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from ...datasets.architecture import Architecture, Builtin, Ensemble, Layers
from ...datasets.catalogue import LATEST, find_stored, open_stored
from ...datasets.curriculum import Curriculum
from ...datasets.errors import DamagedError, TutelageError, notice
from ...datasets.files import File, read
from ...datasets.history import TABLES, History, StillTrainingError
from ...datasets.manifest import MANIFEST
from ...datasets.sources import Packed, open_source
from ...datasets.store import Location, Store, as_store
from ...datasets.task import Task
from ..display import Outcome

Check = Callable[[], object]
OPENINGS = 3


def verify(path: Location) -> Outcome:
    """Raises, naming every file that is missing, changed, or not what its manifest says."""
    top = as_store(path)
    problems = []
    rows = []
    for store in find_stored(top, loose_files=True):
        if store.folder == LATEST:
            problems += _dangling(store)
        elif store is not top and _is_someone_elses_zip(store):
            notice(f"{store.name} is a zip file of another kind, and is not checked")
        else:
            faults, row = _verify_one(store)
            problems += faults
            rows.append(row)
    if problems:
        raise DamagedError("; ".join(problems))
    return Outcome(facts={"verified": True}, rows=rows)


def _dangling(latest: Store) -> list[str]:
    name = latest.fetch("", 256).decode(errors="replace").strip()
    is_there = name in latest.parent.list() and latest.parent.exists(f"{name}/{MANIFEST}")
    return [] if is_there else [f"{latest.name} names {name!r}, which is not there; run `score` again"]


def _is_someone_elses_zip(store: Store) -> bool:
    """Such as an exported agent."""
    source = open_source(store)
    try:
        return isinstance(source, Packed) and source.holds_other_files()
    except TutelageError:
        return False


def _verify_one(store: Store) -> tuple[list[str], dict[str, Any]]:
    """One that is training deletes old files as it publishes new ones, and is then opened again."""
    for _ in range(OPENINGS):
        try:
            stored = open_stored(store)
            files = stored.manifest.files()
            fetch = stored.read if isinstance(stored, History) else partial(read, stored.source)
            faults = _faults(partial(fetch, file) for file in files)
            if len(faults) > max(1, len(files) / 2):
                faults.insert(0, f"{store.name}/{MANIFEST} may belong to another folder")
            contents = _history_checks(stored) if isinstance(stored, History) else _curriculum_checks(stored)
            faults = faults or [
                fault if store.name in fault else f"{store.name}: {fault}" for fault in _faults(contents)
            ]
            return faults, {"path": store.name, "files": len(files) + 1, "bytes": sum(file.size for file in files)}
        except StillTrainingError as error:
            problem = error
        except TutelageError as error:
            return [str(error)], {}
    return [str(problem)], {}


def _faults(checks: Iterator[Check]) -> list[str]:
    faults = []
    for check in checks:
        try:
            check()
        except DamagedError as error:
            faults.append(str(error))
    return list(dict.fromkeys(faults))


def _history_checks(history: History) -> Iterator[Check]:
    manifest = history.manifest

    def strip_at(start: int) -> None:
        list(history.strips(start, start + 1))

    def weights(file: File) -> None:
        _check_network(history.task, manifest.architecture, history.weights(file))

    yield from (partial(strip_at, segment.strip.start) for segment in manifest.segments)
    yield from (partial(history.table, name) for name in TABLES)
    yield history.checkpoint
    files = [
        *(snapshot.weights for snapshot in manifest.snapshots),
        manifest.weights,
        manifest.best and manifest.best.weights,
    ]
    yield from (partial(weights, file) for file in files if file)


def _curriculum_checks(curriculum: Curriculum) -> Iterator[Check]:
    manifest = curriculum.manifest
    for window in range(len(manifest.windows)):
        yield partial(curriculum.strip, window)
        yield partial(curriculum.labels, window)
    yield from (partial(curriculum.scores, index) for index in range(len(manifest.scores)))
    if manifest.weights:
        yield lambda: _check_network(curriculum.task, manifest.architecture, curriculum.final_weights())


def _check_network(task: Task, architecture: Architecture | None, weights: dict) -> None:
    """As far as that needs no code of the user's."""
    parts = architecture.members if isinstance(architecture, Ensemble) else [architecture]
    if architecture and all(isinstance(part, Builtin | Layers) for part in parts):
        from ...trainer.blueprint import Blueprint  # Only data with weights pays for torch.

        Blueprint(task, architecture).load(weights)
