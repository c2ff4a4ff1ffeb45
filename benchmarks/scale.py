"""Time and peak memory of each command as its input grows tenfold, start-up included.

The histories are generated, for CartPole: its network is so cheap that any cost of our own shows.

python benchmarks/scale.py
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from tutelage.datasets.history import TrainingManifest
from tutelage.datasets.journal import Journal
from tutelage.datasets.steps import STEP, Round
from tutelage.datasets.store import Store
from tutelage.trainer.blueprint import Blueprint
from tutelage.trainer.environments.maker import Naming, find_task
from tutelage.trainer.networks import weights_of
from tutelage.trainer.settings import Settings

SIZES = [(1, 200_000), (1, 2_000_000)]
LANES = 500
INTERVAL = 20_000


def generate(folder, seed, steps):
    game = find_task(Naming("CartPole-v1")).task
    rng = np.random.default_rng(seed)
    architecture = Settings().architecture
    journal = Journal(
        Store(folder), TrainingManifest(kind="history", task=game, lanes=LANES, architecture=architecture)
    )
    obs = rng.normal(size=(LANES, 4)).astype(np.float32)
    while journal.steps < steps:
        played = np.zeros(LANES, STEP)
        played["action"] = rng.integers(2, size=LANES)
        played["reward"] = 1
        journal.add(Round(played, np.zeros(LANES, bool), obs, rng.permutation(obs)))
        score = 500 * journal.steps / steps + rng.normal()
        journal.log(
            "games",
            {
                "end_step": journal.steps,
                "length": LANES,
                "score": score,
                "lane": 0,
                "truncated": False,
                "advised": False,
            },
        )
        if journal.steps % INTERVAL == 0:
            journal.snapshot(weights_of(Blueprint(game, architecture).new(int(rng.integers(2**31)))))
            journal.checkpoint()
    journal.finish()


def measured(*words):
    """Seconds, the peak memory of its largest process, and its output."""
    # A small parent in between, since a child's peak counts the memory of the process that forked it.
    meter = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    started = time.perf_counter()
    out = subprocess.check_output([sys.executable, "-c", meter, sys.executable, *map(str, words)], text=True)
    return f"{time.perf_counter() - started:.1f} s, {int(out.split()[-1]) / 1024:,.0f} MB", out.splitlines()[0]


def cli(*words):
    return measured("-m", "tutelage.cli", *words, "--json")


def commands(root, steps):
    history = root / "cartpole-v1/teachers/teacher-0"
    cells = {}
    cells["score"], made = cli("score", "--root", root)
    (curriculum,) = json.loads(made)["paths"]
    brief = ("--steps", 2000, "--set", "offline_updates=500", "--set", "final_games=1")
    cells["train-student"] = cli("train-student", "--root", root, *brief)[0]
    cells["inspect"] = cli("inspect", root)[0]
    cells["verify"] = cli("verify", root)[0]
    cells["pack"] = cli("pack", curriculum, root / "packed.zip")[0]
    cells["report"] = cli("report", curriculum)[0]
    last = f"import tutelage; tutelage.open_history({str(history)!r}).transitions({steps - 1000}, {steps})"
    first = f"import tutelage; tutelage.open_curriculum({curriculum!r}).sampler().sample(128)"
    cells["transitions"] = measured("-c", last)[0]
    cells["first sample"] = measured("-c", first)[0]
    return cells


if __name__ == "__main__":
    print("--help:", measured("-m", "tutelage.cli", "--help")[0], end="\n\n")
    for index, (teachers, steps) in enumerate(SIZES):
        with tempfile.TemporaryDirectory() as folder:
            for seed in range(teachers):
                generate(Path(folder, f"cartpole-v1/teachers/teacher-{seed}"), seed, steps)
            cells = commands(Path(folder), steps)
            if index == 0:
                print("| teachers × steps |", " | ".join(cells), "|\n" + "|---" * (len(cells) + 1) + "|")
            print(f"| {teachers} × {steps:,} |", " | ".join(cells.values()), "|", flush=True)
