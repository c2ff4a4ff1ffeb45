"""`inspect` and `verify`."""

import shlex
from typing import Any

from ...datasets.catalogue import KINDS, find_stored, open_published
from ...datasets.curriculum import Curriculum
from ...datasets.errors import DamagedError, TutelageError
from ...datasets.history import History
from ...datasets.manifest import MANIFEST, read_manifest
from ...datasets.sources import open_source
from ...datasets.store import Store, read
from ..display import Outcome


def inspect(path: str) -> Outcome:
    store = Store(path)
    found = open_published(store)
    then = shlex.join(["tutelage", "verify", store.name])
    if len(found) != 1 or found[0].store is not store:
        rows = [
            {"path": one.store.name, "kind": one.manifest.kind, "game": one.game.name, "bytes": _size(one)}
            for one in found
        ]
        return Outcome(rows=rows, next=then)
    one = found[0]
    facts = {"kind": one.manifest.kind, "game": one.game.name, "files": len(one.manifest.files()), "bytes": _size(one)}
    if isinstance(one, History):
        return Outcome(facts=facts | _history_facts(one), next=then)
    manifest = one.manifest
    facts |= {
        "lead": manifest.settings.get("lead"),
        "stages": len(manifest.stages),
        "windows": len(manifest.windows),
        "steps": sum(window.size for window in manifest.windows),
        "labels": one.has_labels,
        "weights": manifest.weights is not None,
    }
    teachers = [
        {"teacher": t.name, "steps": t.steps, "snapshots": len(t.snapshot_steps), "strength": t.strength}
        for t in manifest.teachers
    ]
    return Outcome(facts=facts, rows=teachers, next=then)


def verify(path: str) -> Outcome:
    """Raises, naming every file that is missing or changed."""
    problems, rows = [], []
    for store in find_stored(Store(path)):
        source = open_source(store)
        try:
            files = read_manifest(source, KINDS).files()
        except TutelageError as error:
            problems.append(str(error))
            continue
        faults = []
        for file in files:
            try:
                read(source, file)
            except DamagedError as error:
                faults.append(str(error))
        if len(faults) > max(1, len(files) / 2):
            faults.insert(0, f"{source.name}/{MANIFEST} may belong to another folder")
        problems += faults
        rows.append({"path": source.name, "files": len(files) + 1, "bytes": sum(file.size for file in files)})
    if problems:
        raise DamagedError("; ".join(problems))
    return Outcome(facts={"verified": True}, rows=rows)


def _size(stored: History | Curriculum) -> int:
    return sum(file.size for file in stored.manifest.files())


def _history_facts(history: History) -> dict[str, Any]:
    manifest = history.manifest
    facts = manifest.model_dump(include={"method", "seed", "finished", "steps", "level", "evaluation"})
    facts |= {"games": history.episodes.num_rows, **manifest.cost.model_dump()}
    if manifest.kind == "history" and manifest.steps:
        stored = sum(segment.strip.steps.size + segment.strip.frames.size for segment in manifest.segments)
        facts |= {"snapshots": len(manifest.snapshots), "bytes_per_step": stored / manifest.steps}
    return facts
