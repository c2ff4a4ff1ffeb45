"""Presets and methods. Each is only a named set of settings; a later layer overrides an earlier one."""

from collections.abc import Mapping
from typing import Any

from ..datasets.errors import TutelageError, did_you_mean
from ..datasets.task import Game
from .settings import Settings

Layer = Mapping[str, Any]

# Small networks learn with larger steps, and these games' Q-values lie further apart than Atari's.
_SMALL: Layer = {
    "batch_size": 128,
    "learning_rate": 1e-3,
    "offline_learning_rate": 3e-3,
    "kl_weight": 0.3,
    "temperature": 0.1,
}
FAMILIES: dict[str, Layer] = {
    "atari": {"replay_size": 50_000, "epsilon": ((0, 1.0), (30_000, 0.01))},
    "minatar": {**_SMALL, "steps": 250_000, "update_every": 16},
    "gymnasium": {
        **_SMALL,
        "steps": 100_000,
        "update_every": 8,
        "warmup_steps": 1000,
        "epsilon": ((0, 1.0), (20_000, 0.01)),
        "snapshot_every": 10_000,
    },
}
# Pong's rewards come long after the stroke that earns them. On Breakout returns this long do harm.
OWN_SETTINGS: dict[str, Layer] = {"pong": {"target_level": 18.0, "n_step": 6}}

PRESETS: dict[str, Layer] = {
    "default": {},
    # Table 1.
    "thesis": {
        "steps": 1_000_000,
        "level_games": 100,
        "layer_norm": False,
        "dueling": False,
        "standardise": False,
        "n_step": 1,
        "batch_size": 128,
        "update_every": 4,
        "sync_every": 1000,
        "warmup_steps": 10_000,
        "replay_size": 100_000,
        "epsilon": ((0, 1.0), (100_000, 0.2), (1_000_000, 0.02)),
        "learning_rate": ((0, 2.5e-4), (100_000, 1e-4)),
        "snapshot_every": 40_000,
        "checkpoint_every": 40_000,
        "lead": 1,
        "window_games": 11,
        "match_every": 10_000,
        "weight_cap": None,
        "method": "progress",
    },
    "demo": {"steps": 60_000, "snapshot_every": 10_000, "final_games": 100, "epsilon": ((0, 1.0), (20_000, 0.01))},
}
# What a preset changes for students only.
STUDENTS: dict[str, Layer] = {"demo": {"steps": 20_000, "eval_every": 4000, "eval_games": 16}}
GAMES = {"default": "pong", "thesis": "pong", "demo": "MinAtar/Breakout-v1"}

_UNTAUGHT: Layer = {"stage": "none", "imitate": "none"}
ALONE: Layer = {**_UNTAUGHT, "method": "none", "advice": "none", "live_labels": False, "offline_updates": 0}
# A student that has studied offline starts by playing well, so it neither explores much nor waits for replay.
_STUDIED: Layer = {"sampling": "uniform", "offline_updates": 5000, "epsilon": 0.01, "warmup_steps": 500}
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
    "tutor": {**_STUDIED, "imitate": "labels", "share": ((0, 0.5), (100_000, 0.0))},
}


def check_preset(preset: str) -> str:
    if preset not in PRESETS:
        raise TutelageError(f"unknown preset {preset!r}; there are {', '.join(PRESETS)}")
    return preset


def teacher_settings(game: Game, preset: str, own: Layer) -> Settings:
    """Also those of `score`. A teacher learns alone, whatever `own` says about teaching."""
    return Settings.checked({**_base(game, preset), **own, **ALONE})


def student_settings(game: Game, preset: str, own: Layer) -> Settings:
    base = {**_base(game, preset), **STUDENTS.get(preset, {})}
    method = str(own.get("method") or base.get("method", "tutor")).lower()
    if method not in METHODS:
        hint = did_you_mean(method, METHODS) or f"; there are {', '.join(METHODS)}"
        raise TutelageError(f"unknown method {method!r}{hint}")
    fixed = ALONE if method == "none" else {"method": method}
    return Settings.checked({**base, **METHODS[method], **own, **fixed})


def _base(game: Game, preset: str) -> Layer:
    return {**FAMILIES[game.family], **OWN_SETTINGS.get(game.id, {}), **PRESETS[check_preset(preset)]}
