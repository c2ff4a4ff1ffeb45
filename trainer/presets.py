"""Presets and methods. Each is only a named set of settings; a later layer overrides an earlier one."""

from collections.abc import Mapping
from typing import Any

from ..datasets.curriculum import Curriculum
from ..datasets.errors import TutelageError, did_you_mean, notice
from ..datasets.steps import ReturnRule
from ..datasets.task import Task
from .encoders import kind_of
from .settings import Settings
from .teaching.course import has_our_values

Layer = Mapping[str, Any]

_EVERY_TASK: Layer = {"encoder": "fitted", "average": 0.998, "weight_decay": 0.3, "labeller": "auto"}
_SMALL: Layer = {
    "batch_size": 128,
    "dueling": False,
    "learning_rate": 1e-3,
    "final_rate": 0.1,
    "adam_epsilon": 1e-7,
    "offline_learning_rate": 3e-3,
    "kl_weight": 0.3,
    "temperature": 0.1,
}
FAMILIES: dict[str, Layer] = {
    "image": {
        "replay_size": 100_000,
        "n_step": 5,
        "double": False,
        "adam_epsilon": 1e-6,
        # Under weight decay a steady step size never lets the weights settle.
        "learning_rate": ((0, 2.5e-4), (100_000, 2.5e-4), (160_000, 6e-5)),
        "labeller_games": 8,
        "epsilon": ((0, 1.0), (30_000, 0.01)),
    },
    "grid": {**_SMALL, "steps": 250_000, "lanes": 32, "update_every": 16, "replay_size": 1_000_000, "double": False},
    "vector": {
        **_SMALL,
        "steps": 100_000,
        "update_every": 4,
        "sync_every": 128,
        "warmup_steps": 1000,
        "cut_returns": True,
        "holding_lanes": 0.25,
        "labeller_games": 100,
        "epsilon": ((0, 1.0), (15_000, 0.1), (60_000, 0.01)),
        "snapshot_every": 10_000,
    },
}
# Atari's scores are published for clipped rewards. Anywhere else, clipping would change what is best.
_RAW_REWARDS: Layer = {"clip_rewards": False, "scale_values": True}
TARGET_LEVELS = {"pong": 18.0}

PRESETS: dict[str, Layer] = {
    "default": {},
    # Table 1, and none of what our learner adds.
    "thesis": {
        "steps": 1_000_000,
        "level_games": 100,
        "lanes": 16,
        "encoder": "classic",
        "layer_norm": False,
        "dueling": False,
        "standardise": False,
        "average": 0.0,
        "holding_lanes": 0.0,
        "cut_returns": False,
        "double": True,
        "n_step": 1,
        "gamma": 0.99,
        "batch_size": 128,
        "update_every": 4,
        "sync_every": 1000,
        "warmup_steps": 10_000,
        "replay_size": 100_000,
        "epsilon": ((0, 1.0), (100_000, 0.2), (1_000_000, 0.02)),
        "learning_rate": ((0, 2.5e-4), (100_000, 1e-4)),
        "final_rate": 1.0,
        "adam_epsilon": 1e-4,
        "weight_decay": 0.0,
        "snapshot_every": 40_000,
        "checkpoint_every": 40_000,
        "lead": 1,
        "window_games": 11,
        "labeller": "teacher",
        "match_every": 10_000,
        "weight_cap": None,
        "method": "progress",
    },
    "demo": {"steps": 60_000, "snapshot_every": 10_000, "final_games": 100, "epsilon": ((0, 1.0), (20_000, 0.01))},
}
# What a preset changes for students only.
STUDENTS: dict[str, Layer] = {"demo": {"steps": 20_000, "eval_every": 4000, "eval_games": 16}}
DEFAULT_ENVIRONMENTS = {"default": "pong", "thesis": "pong", "demo": "MinAtar/Breakout-v1"}

_UNTAUGHT: Layer = {"stage": "none", "imitate": "none"}
ALONE: Layer = {
    **_UNTAUGHT,
    "method": "none",
    "advice": "none",
    "live_labels": False,
    "fade": False,
    "offline_updates": 0,
}
# A student that has studied offline starts by playing well, so it neither explores much nor waits for replay.
AFTER_STUDY: Layer = {"epsilon": 0.01, "warmup_steps": 500}
_STUDIED: Layer = {"sampling": "uniform", "offline_updates": 5000, **AFTER_STUDY}
METHODS: dict[str, Layer] = {
    "none": _UNTAUGHT,
    "zpd": {"sampling": "uniform"},
    "progress": {},
    "signed": {"sampling": "signed"},
    "shuffled": {"sampling": "shuffled"},
    "best": {"stage": "best", "sampling": "uniform"},
    "random": {"stage": "random", "sampling": "uniform"},
    "advice": {**_UNTAUGHT, "advice": "action"},
    "arm": {**_UNTAUGHT, "advice": "value"},
    "dqfd": {
        **_STUDIED,
        "stage": "best",
        "offline_stage": "best",
        "offline_td": True,
        "share": 0.25,
        "margin_weight": 1.0,
    },
    "qdagger": {
        **_STUDIED,
        "stage": "none",
        "imitate": "labels",
        "live_labels": True,
        "offline_td": True,
        "fade": True,
        "label_weight": 0.0,
        "kl_weight": 1.0,
        "temperature": 0.1,
    },
    "tutor": {
        **_STUDIED,
        "imitate": "labels",
        "stage": "all",
        "held_bytes": 2**30,
        "share": ((0, 0.5), (200_000, 0.1)),
    },
}
# It goes on at a lower rate than a new learner's, which would shake off what it has studied.
_TUTOR_BY_FAMILY: dict[str, Layer] = {
    "image": {"learning_rate": 1e-4},
    "grid": {"learning_rate": 3e-4, "final_rate": 0.3, "offline_updates": 10_000},
    "vector": {"learning_rate": 2e-4, "final_rate": 0.3, "offline_updates": 15_000, "holding_lanes": 0.0},
}
# Labels that are not the student's own kind of value say only which actions are better. Values then come from TD.
_PREFERENCES: Layer = {"label_weight": 0.0, "kl_weight": 1.0, "offline_td": True, "sharpness": 0.3, "share": 0.5}
_WITHOUT_LABELS: Layer = {**METHODS["dqfd"], "imitate": "actions"}
FROM_DIGEST: Layer = {
    **_PREFERENCES,
    "steps": 0,
    "offline_td": False,
    "offline_updates": 3000,
    "average": 0.99,
    "share": 0.25,
}
# A large digest gets more updates than that, so that each state is drawn this often.
DIGEST_PASSES = 16
# The candidate for a curriculum's labeller that learns from the teachers' steps alone.
OFFLINE_TD: Layer = {
    **ALONE,
    "method": "offline",
    "steps": 0,
    "sampling": "uniform",
    "offline_stage": "all",
    "offline_td": True,
    "held_bytes": 2**32,
    "final_games": 0,
    "eval_every": None,
}


def check_preset(preset: str) -> str:
    if preset not in PRESETS:
        raise TutelageError(f"unknown preset {preset!r}; there are {', '.join(PRESETS)}")
    return preset


def teacher_settings(task: Task, preset: str, own: Layer) -> Settings:
    """Also those of `score`. A teacher learns alone, whatever `own` says about teaching."""
    if own.get("steps") == 0:
        raise TutelageError("a teacher needs steps above 0; only a taught student can learn offline alone")
    return Settings.checked({**_base(task, preset), **own, **ALONE})


def method_of(preset: str, own: Layer) -> str:
    method = str(own.get("method") or PRESETS[check_preset(preset)].get("method", "tutor")).lower()
    if method not in METHODS:
        hint = did_you_mean(method, METHODS) or f"; there are {', '.join(METHODS)}"
        raise TutelageError(f"unknown method {method!r}{hint}")
    return method


def student_settings(
    task: Task, preset: str, own: Layer, curriculum: Curriculum | None = None, as_teacher: bool = False
) -> Settings:
    """The returns that it learns are its curriculum's, unless `own` says otherwise."""
    method = method_of(preset, own)
    base = {**_base(task, preset), **({} if as_teacher else STUDENTS.get(preset, {}))}
    if curriculum:
        base |= curriculum.manifest.returns.model_dump()
    if method == "none":
        return Settings.checked({**base, **own, **ALONE})
    base |= {**METHODS[method], **(_TUTOR_BY_FAMILY[kind_of(task)] if method == "tutor" else {})}
    settings = Settings.checked({**base, **own, "method": method})
    if method != "tutor" or not curriculum:
        return settings
    fitted = _fitted_to(curriculum, settings)
    if as_teacher:
        fitted = {name: value for name, value in fitted.items() if name != "steps"}
    return Settings.checked({**base, **fitted, **own, "method": method})


def _fitted_to(curriculum: Curriculum, settings: Settings) -> Layer:
    """`tutor` imitates whatever kind of label there is."""
    if curriculum.manifest.digest:
        enough = DIGEST_PASSES * curriculum.manifest.windows[0].size // settings.batch_size
        return {**FROM_DIGEST, "offline_updates": max(FROM_DIGEST["offline_updates"], enough)}
    if not curriculum.has_labels:
        return _WITHOUT_LABELS
    if has_our_values(curriculum, settings):
        return {}
    if theirs := curriculum.labeller.returns:
        ours = ReturnRule.model_validate(settings.of(ReturnRule))
        notice(f"the labels are values under {theirs}, and the student's under {ours}, so only their order is taught")
    return _PREFERENCES


def _base(task: Task, preset: str) -> Layer:
    is_atari = task.family == "atari"
    own = {"target_level": TARGET_LEVELS.get(task.id)} if is_atari else _RAW_REWARDS
    return {**_EVERY_TASK, **FAMILIES[kind_of(task)], **own, **PRESETS[check_preset(preset)]}
