"""`inspect`: what one stored thing is and how it was made, or a list of all in a folder."""

import shlex
from typing import Any

from ...datasets.catalogue import open_published
from ...datasets.curriculum import Curriculum
from ...datasets.history import History
from ...datasets.store import Location, as_store
from ..display import Outcome
from ..exchange.card import labeller_facts
from ..roots import open_root


def inspect(path: Location | None = None, *, root: Location | None = None) -> Outcome:
    """`path` defaults to the root."""
    store = open_root(root) if path is None else as_store(path)
    found = open_published(store)
    then = shlex.join(["tutelage", "verify", store.name])
    if len(found) != 1 or found[0].store is not store:
        return Outcome(rows=[_listed(one) for one in found], next=then)
    one = found[0]
    facts = {"kind": one.manifest.kind, "game": one.task.name, "files": len(one.manifest.files()), "bytes": _size(one)}
    facts |= {name: value for name in ("arguments", "wrappers") if (value := getattr(one.task, name))}
    if isinstance(one, History):
        return Outcome(facts=facts | _history_facts(one), next=then)
    manifest = one.manifest
    facts |= {
        "lead": manifest.settings.get("lead"),
        "stages": len(manifest.stages),
        "windows": len(manifest.windows),
        "steps": sum(window.size for window in manifest.windows),
        "labels": one.has_labels,
        **labeller_facts(one),
        "weights": manifest.weights is not None,
        **(manifest.digest.model_dump() if manifest.digest else {}),
        **(manifest.terms[-1].model_dump() if manifest.terms else {}),
        "settings": manifest.settings,
    }
    teachers = [
        {"teacher": t.name, "steps": t.steps, "snapshots": len(t.snapshot_steps), "strength": t.strength}
        for t in manifest.teachers
    ]
    return Outcome(facts=facts, rows=teachers, next=then)


def _listed(stored: History | Curriculum) -> dict[str, Any]:
    row = {"path": stored.store.name, "kind": stored.manifest.kind, "game": stored.task.name, "bytes": _size(stored)}
    if isinstance(stored, History):
        return row | {"steps": stored.steps, "finished": stored.manifest.finished, "score": stored.manifest.evaluation}
    return row | {
        "steps": sum(window.size for window in stored.manifest.windows),
        "finished": True,
        "score": stored.strength,
    }


def _size(stored: History | Curriculum) -> int:
    return sum(file.size for file in stored.manifest.files())


def _history_facts(history: History) -> dict[str, Any]:
    from .repeating import repeating_command  # Only a learner's summary pays for torch.

    manifest = history.manifest
    facts = manifest.model_dump(include={"method", "seed", "finished", "steps", "level", "evaluation"})
    facts |= {"games": history.episodes.num_rows, **manifest.cost.model_dump()}
    if manifest.best:
        facts |= {"best_evaluation": manifest.best.score, "best_step": manifest.best.step}
    if manifest.kind == "history" and manifest.steps:
        stored = sum(segment.strip.steps.size + segment.strip.frames.size for segment in manifest.segments)
        facts |= {"snapshots": len(manifest.snapshots), "bytes_per_step": stored / manifest.steps}
    return facts | {"settings": manifest.settings, "command": repeating_command(history)}
