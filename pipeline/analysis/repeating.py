"""The command that makes a teacher or a student again."""

import shlex

from ...datasets.architecture import Own
from ...datasets.history import History
from ...datasets.steps import ReturnRule
from ...trainer.environments.maker import options_for
from ...trainer.presets import METHODS, student_settings, teacher_settings
from ...trainer.settings import Measuring, Settings, with_implied
from ..roots import DEFAULT_ROOT, root_of
from ..workspace import network_option, set_options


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
