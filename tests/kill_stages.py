"""Kill each stage with SIGKILL at random moments, and check what a rerun makes of it.

python tests/kill_stages.py [KILLS] [SEED]
"""

import multiprocessing
import os
import random
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
from helpers import CATCH, SMALL, TESTS, cli, small

from tutelage import open_curriculum, open_history
from tutelage.cli import main
from tutelage.trainer import presets

SETTINGS = {"final_games": 0, "eval_games": 1}
STUDENT = ["train-student", "--set", "offline_updates=200", "--set", "advice=value"]
BRIEF_TRIAL = {"offline_updates": 300}
# Importing takes longer than most stages do, so each command is a fork of one process that has done it.
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["tutelage.pipeline.record", "tutelage.pipeline.score"])
FORMAT_1 = TESTS / "fixtures/format-1-unfinished"


class Stage(NamedTuple):
    words: Callable[[Path], list]  # its command, in a root
    begun: str  # what appears in the root once it is at work
    shelf: str | None = None  # where its learners are
    steps: int = SMALL["steps"]


def curriculum_in(root):
    return next(root.glob("catch-v0/curricula/teachers-*"))


STAGES = {
    "record": Stage(
        lambda root: ["record", "--teachers", 2, *small(root, **SETTINGS)], "*/teachers/*/manifest.json", "teachers"
    ),
    "score": Stage(lambda root: ["score", *small(root, **SETTINGS)], "*/cache/*"),
    "train-student": Stage(lambda root: [*STUDENT, *small(root, **SETTINGS)], "*/students/*/manifest.json", "students"),
    "continuing": Stage(
        lambda root: ["record", "--teachers", 1, *small(root, **SETTINGS, steps=4800)], "played", "teachers", 4800
    ),
    "digest": Stage(
        lambda root: [
            "pack",
            curriculum_in(root),
            root / "digest",
            "--digest",
            "--max-size",
            "12kB",
            "--choice",
            "gap",
            "--env",
            CATCH,
        ],
        "played",
    ),
    "migrating": Stage(
        lambda root: [
            "record",
            "--env",
            "toys:Dials-v0",
            "--teachers",
            1,
            "--seed",
            1,
            "--steps",
            4800,
            "--root",
            root,
        ],
        "dials-v0/teachers/teacher-1/segments/*",
        "teachers",
        4800,
    ),
}


def run_command(words, root):
    os.setsid()
    os.environ["TOY_STEP_LOG"] = str(root / "played")
    presets.FROM_DIGEST.update(BRIEF_TRIAL)
    with (root.parent / "commands.log").open("a") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    main([str(word) for word in words])


def start(stage, root):
    """The stage's process, once it has begun its work."""
    (root / "played").unlink(missing_ok=True)
    begun = STAGES[stage].begun
    before = set(root.glob(begun))
    process = FORKS.Process(target=run_command, args=(STAGES[stage].words(root), root))
    process.start()
    while process.is_alive() and not set(root.glob(begun)) - before:
        time.sleep(0.005)
    return process


def published(root, shelf):
    return [open_history(path.parent) for path in sorted(root.glob(f"*/{shelf}/*/manifest.json"))] if shelf else []


def check_rerun(name, root, reference):
    """Returns whether there was anything left to do."""
    stage = STAGES[name]
    kept = published(root, stage.shelf)
    before = [
        (history, history.transitions()) for history in kept if history.manifest.kind == "history" and history.steps
    ]
    if name in ("record", "train-student"):
        # A learner plays on while its last checkpoint is written, but never as far as the one after.
        played = (root / "played").stat().st_size
        learners = len(list(root.glob(f"*/{stage.shelf}/*")))
        assert played - sum(history.steps for history in kept) <= learners * (2 * SMALL["checkpoint_every"] + 50)
    if name == "digest":
        is_left = not (root / "digest/manifest.json").exists()
        made = cli(*stage.words(root))["paths"] if is_left else [root / "digest"]
    else:
        is_left = cli(*stage.words(root), "--dry-run")["tasks"] > 0
        made = cli(*stage.words(root))["paths"]
    assert cli("verify", root)["verified"]
    if not stage.shelf:
        uninterrupted = reference / "digest" if name == "digest" else curriculum_in(reference)
        assert open_curriculum(made[0]).identity == open_curriculum(uninterrupted).identity
    for history, uninterrupted in zip(published(root, stage.shelf), published(reference, stage.shelf), strict=True):
        ends = history.episodes["end_step"].to_numpy()
        assert (np.diff(ends) > 0).all() and len(ends) >= len(uninterrupted.episodes) - 2 * SMALL["lanes"]
        assert history.table("metrics")["step"] == uninterrupted.table("metrics")["step"]
        assert (history.steps, history.manifest.cost.updates) == (
            uninterrupted.steps,
            uninterrupted.manifest.cost.updates,
        )
    if stage.shelf == "teachers":
        assert len(open_history(made[0]).transitions().obs) == stage.steps
    for history, steps in before:
        np.testing.assert_array_equal(open_history(history.store.name).transitions(0, history.steps).obs, steps.obs)
    return is_left


@mock.patch.dict(presets.FROM_DIGEST, BRIEF_TRIAL)
def kill_stages(kills, seed, folder):
    """Returns, for each stage, how many of the kills found it still at work."""
    rng = random.Random(seed)
    reference = folder / "reference"
    landed = {}
    reference.mkdir()
    for stage in STAGES:
        if stage == "migrating":
            reference = shutil.copytree(FORMAT_1, folder / "format-1")
        base = shutil.copytree(reference, folder / f"before-{stage}")
        process = start(stage, reference)
        began = time.time()
        process.join()
        assert process.exitcode == 0, (folder / "commands.log").read_text()
        seconds = max(path.stat().st_mtime for path in reference.rglob("manifest.json")) - began
        landed[stage] = 0
        for kill in range(kills):
            root = shutil.copytree(base, folder / f"{stage}-{kill}")
            process = start(stage, root)
            time.sleep(rng.uniform(0, 0.9 * seconds))
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.join()
            landed[stage] += check_rerun(stage, root, reference)
    return landed


if __name__ == "__main__":
    count, seed = (int(word) for word in [*sys.argv[1:], *["20", "0"][len(sys.argv) - 1 :]])
    with tempfile.TemporaryDirectory() as scratch:
        for stage, hits in kill_stages(count, seed, Path(scratch)).items():
            print(f"{stage}: {count} kills, {hits} of them before it had finished; every rerun passed")
