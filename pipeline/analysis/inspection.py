"""`inspect`: what one stored thing is and how it was made, or a list of all in a folder."""

import shlex
from typing import Any

from ...datasets.architecture import Own
from ...datasets.catalogue import open_published
from ...datasets.curriculum import Curriculum
from ...datasets.history import History
from ...datasets.steps import ReturnRule
from ...datasets.store import Location, as_store
from ...trainer.environments.maker import options_for
from ...trainer.presets import METHODS, student_settings, teacher_settings
from ...trainer.settings import Measuring, Settings, with_implied
from ..display import Outcome
from ..score import labeller_facts
from ..workspace import DEFAULT_ROOT, network_option, open_root, root_of, set_options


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
    manifest = history.manifest
    facts = manifest.model_dump(include={"method", "seed", "finished", "steps", "level", "evaluation"})
    facts |= {"games": history.episodes.num_rows, **manifest.cost.model_dump()}
    if manifest.best:
        facts |= {"best_evaluation": manifest.best.score, "best_step": manifest.best.step}
    if manifest.kind == "history" and manifest.steps:
        stored = sum(segment.strip.steps.size + segment.strip.frames.size for segment in manifest.segments)
        facts |= {"snapshots": len(manifest.snapshots), "bytes_per_step": stored / manifest.steps}
    return facts | {"settings": manifest.settings, "command": repeating_command(history)}


def repeating_command(history: History) -> str | None:
    """It gives each setting that is not today's default. None for what no command of ours trains by itself."""
    manifest = history.manifest
    if manifest.method not in METHODS:
        return None
    teaches = manifest.kind == "history"
    preset = manifest.preset or "default"
    is_taught = bool(manifest.parents)
    if teaches and not is_taught:
        usual = teacher_settings(history.task, preset, {})
    else:
        usual = student_settings(history.task, preset, {"method": manifest.method}, as_teacher=teaches)
    stored = with_implied(manifest.settings, Settings)
    today = usual.model_dump(mode="json")
    # A taught learner would otherwise take these from its curriculum.
    always = ReturnRule.model_fields if is_taught else ()
    names = [*usual.learning_identity(), *Measuring.model_fields]
    own = {name: stored[name] for name in names if name != "steps" and (stored[name] != today[name] or name in always)}
    words = ["record", "--teachers", "1"] if teaches else ["train-student"]
    words += ["--curriculum", manifest.taught_from or "CURRICULUM"] if is_taught else []
    words += ["--set", f"method={manifest.method}"] if is_taught or not teaches else []
    words += [*options_for(history.task), "--seed", str(manifest.seed)]
    words += network_option(manifest.architecture.factory if isinstance(manifest.architecture, Own) else None)
    words += ["--preset", preset] if preset != "default" else []
    root = root_of(history.store)
    words += ["--root", root.name] if root and root.name != DEFAULT_ROOT else []
    budgets = [*manifest.continued_from, stored["steps"]]
    return " && ".join(shlex.join(["tutelage", *words, *set_options(own), "--steps", str(steps)]) for steps in budgets)
