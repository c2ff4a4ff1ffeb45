"""Time and peak memory of each command as its input grows tenfold, start-up included.

The histories are generated, for CartPole: its network is so cheap that any cost of our own shows.

python benchmarks/scale.py
"""

import json
import operator
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from tutelage import open_history
from tutelage.datasets.history import TrainingManifest
from tutelage.datasets.journal import Journal
from tutelage.datasets.steps import STEP, Round
from tutelage.datasets.store import Store
from tutelage.pipeline.curriculum.building import Scoring
from tutelage.pipeline.execution.cluster import Cluster
from tutelage.trainer.environments.names import find_game
from tutelage.trainer.networks import new_network, weights_of
from tutelage.trainer.settings import Settings

SIZES = [(1, 20_000), (1, 1_000_000), (1, 10_000_000), (5, 100_000), (50, 100_000)]
LANES, INTERVAL = 500, 20_000


def generate(folder, seed, steps):
    game, rng, architecture = find_game("CartPole-v1"), np.random.default_rng(seed), Settings().architecture
    journal = Journal(
        Store(folder), TrainingManifest(kind="history", game=game, lanes=LANES, architecture=architecture)
    )
    obs = rng.normal(size=(LANES, 4)).astype(np.float32)
    while journal.steps < steps:
        played = np.zeros(LANES, STEP)
        played["action"], played["reward"] = rng.integers(2, size=LANES), 1
        journal.add(Round(played, np.zeros(LANES, bool), obs, rng.permutation(obs)))
        score = 500 * journal.steps / steps + rng.normal()
        journal.log("games", {"end_step": journal.steps, "length": LANES, "score": score, "advised": False})
        if journal.steps % INTERVAL == 0:
            journal.snapshot(weights_of(new_network(game, architecture, int(rng.integers(2**31)))))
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
    history, cells = root / "cartpole-v1/teachers/teacher-0", {}
    cells["score"], made = cli("score", "--root", root)
    (curriculum,) = json.loads(made)["paths"]
    brief = ("--steps", 2000, "--set", "offline_updates=500", "--set", "final_games=1")
    cells["train-student"] = cli("train-student", "--root", root, *brief)[0]
    cells["inspect"], cells["verify"] = cli("inspect", root)[0], cli("verify", root)[0]
    cells["pack"], cells["report"] = cli("pack", curriculum, root / "packed.zip")[0], cli("report", curriculum)[0]
    last = f"import tutelage; tutelage.open_history({str(history)!r}).transitions({steps - 1000}, {steps})"
    first = f"import tutelage; tutelage.open_curriculum({curriculum!r}).sampler().sample(128)"
    cells["transitions"], cells["first sample"] = measured("-c", last)[0], measured("-c", first)[0]
    return cells


def scheduling(root):
    """The scoring jobs, sent through the cluster to a task that does nothing."""
    histories = [open_history(path) for path in root.glob("*/teachers/*")]
    jobs = Scoring(Store(root), histories, Settings()).jobs
    with Cluster(Store(root)) as cluster:
        cluster.map(operator.is_, jobs[: 4 * os.cpu_count()])
        started = time.perf_counter()
        cluster.map(operator.is_, jobs)
        seconds = time.perf_counter() - started
    return (
        f"{len(jobs)} tasks of {len(histories)} teachers: {seconds:.1f} s, or {1000 * seconds / len(jobs):.0f} ms each"
    )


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
            if index == len(SIZES) - 1:
                print("\nscheduling", scheduling(Path(folder)))
