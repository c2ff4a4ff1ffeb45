"""Kill each stage with SIGKILL at random moments, and check what a rerun makes of it.

python tests/kill_stages.py [KILLS] [SEED]
"""

import os
import random
import shutil
import signal
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
from helpers import SMALL, cli, output_of, python, small

from tutelage import open_curriculum, open_history

SETTINGS = {"final_games": 0, "eval_games": 1}
# Each stage's command, and the folder in which its work appears.
STAGES = {
    "record": (["record", "--teachers", "2"], "teachers"),
    "score": (["score"], "curricula"),
    "train-student": (["train-student", "--set", "offline_updates=200", "--set", "advice=value"], "students"),
}


def start(stage, root):
    """The stage's process, once it has begun its work."""
    words, shelf = STAGES[stage]
    os.environ["TOY_STEP_LOG"] = str(root / "played")
    process = python("-m", "tutelage.cli", *words, *small(root, **SETTINGS), start_new_session=True)
    del os.environ["TOY_STEP_LOG"]
    while process.poll() is None and not any(root.glob("*/cache/*" if stage == "score" else f"*/{shelf}/*/.lock")):
        time.sleep(0.005)
    return process


def published(root, shelf):
    return [open_history(path.parent) for path in sorted(root.glob(f"*/{shelf}/*/manifest.json"))]


def check_rerun(stage, root, reference):
    words, shelf = STAGES[stage]
    kept = [] if stage == "score" else published(root, shelf)
    before = [history.transitions() for history in kept if stage == "record"]
    if stage != "score":
        # A learner plays on while its last checkpoint is written, but never as far as the one after.
        played = (root / "played").stat().st_size if (root / "played").exists() else 0
        learners = len(list(root.glob(f"*/{shelf}/*")))
        assert played - sum(history.steps for history in kept) <= learners * (2 * SMALL["checkpoint_every"] + 5)
    paths = cli(*words, *small(root, **SETTINGS))["paths"]
    assert cli("verify", root)["verified"]
    if stage == "score":
        assert open_curriculum(paths[0]).identity == open_curriculum(next(reference.glob("*/curricula/t*"))).identity
        return
    for history, uninterrupted in zip(published(root, shelf), published(reference, shelf), strict=True):
        ends = history.episodes["end_step"].to_numpy()
        assert (np.diff(ends) > 0).all() and len(ends) >= len(uninterrupted.episodes) - SMALL["lanes"]
        assert history.table("metrics")["step"] == uninterrupted.table("metrics")["step"]
        assert (history.steps, history.manifest.cost.updates) == (
            uninterrupted.steps,
            uninterrupted.manifest.cost.updates,
        )
        if stage == "record":
            assert len(history.transitions().obs) == SMALL["steps"]
    for history, steps in zip(kept, before, strict=False):
        np.testing.assert_array_equal(open_history(history.store.name).transitions(0, history.steps).obs, steps.obs)


def kill_stages(kills, seed, folder):
    """Returns, for each stage, how many of the kills found it still at work."""
    rng, reference, landed = random.Random(seed), folder / "reference", {}
    reference.mkdir()
    for stage in STAGES:
        base = shutil.copytree(reference, folder / f"before-{stage}", ignore=shutil.ignore_patterns("played"))
        process, began = start(stage, reference), time.time()
        output_of(process)
        seconds = max(path.stat().st_mtime for path in reference.rglob("manifest.json")) - began
        landed[stage] = 0
        for kill in range(kills):
            root = shutil.copytree(base, folder / f"{stage}-{kill}")
            process = start(stage, root)
            time.sleep(rng.uniform(0, 0.9 * seconds))
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.communicate()
            landed[stage] += cli(*STAGES[stage][0], *small(root, **SETTINGS), "--dry-run")["tasks"] > 0
            check_rerun(stage, root, reference)
    return landed


if __name__ == "__main__":
    count, seed = (int(word) for word in [*sys.argv[1:], *["20", "0"][len(sys.argv) - 1 :]])
    with tempfile.TemporaryDirectory() as scratch:
        for stage, hits in kill_stages(count, seed, Path(scratch)).items():
            print(f"{stage}: {count} kills, {hits} of them before it had finished; every rerun passed")
