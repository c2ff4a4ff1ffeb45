"""Students' scores against a digest's bytes, for each way of choosing. Rows are added to a table, so it resumes.

python benchmarks/digests.py CURRICULUM TABLE.csv --sizes 50kB 100kB [--choices gap random] [--plot X.png]
    [--students nature=5 small=1]
"""

import argparse
import csv
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import tutelage
from tutelage.datasets.sources import parse_size
from tutelage.pipeline.curriculum import digest
from tutelage.pipeline.curriculum.choosing import CHOICES

COLUMNS = ["task", "choice", "limit", "states", "making_seconds", "student", "score", "seconds"]


def rows_of(table):
    return list(csv.DictReader(table.read_text().splitlines())) if table.exists() else []


def measure(given, choice, size, folder):
    """The trial student's row, and then one for each other student. Each score is of 30 games."""
    started = time.process_time()
    made = tutelage.pack(given.curriculum, folder / "digest.zip", digest=True, max_size=size, choice=choice)
    shared = [tutelage.open_curriculum(made).task.name, choice, size, made.states, round(time.process_time() - started)]
    yield [*shared, "trial", made.trial_score, ""]
    for network, seeds in (word.split("=") for word in given.students):
        for seed in range(int(seeds)):
            (student,) = tutelage.train_student(made, seed=seed, root=folder, final_games=0, network=network)
            score = tutelage.evaluate(student, seed=seed).mean
            yield [*shared, f"{network} {seed}", round(score, 2), round(student.manifest.cost.seconds, 1)]
    if given.students:
        yield [*shared, "random play", round(tutelage.evaluate(student, epsilon=1).mean, 2), ""]


def plot(rows, task, path):
    scores = defaultdict(lambda: defaultdict(list))
    for row in rows:
        if row["task"] == task and row["student"] == "trial":
            scores[row["choice"]][int(row["limit"])].append(float(row["score"]))
    figure = Figure((6, 3.6), layout="constrained")
    axes = figure.add_subplot(xlabel="kB", ylabel=f"the trial student's score on {task}", xscale="log")
    for choice, by_size in scores.items():
        sizes = sorted(by_size)
        axes.plot(np.array(sizes) / 1000, [np.median(by_size[size]) for size in sizes], "o-", label=choice)
    ticks = sorted({size // 1000 for by_size in scores.values() for size in by_size})
    axes.set_xticks(ticks, map(str, ticks))
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=120)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("curriculum")
    parser.add_argument("table", type=Path)
    parser.add_argument("--sizes", nargs="*", type=parse_size, default=[])
    parser.add_argument("--choices", nargs="*", default=CHOICES)
    parser.add_argument("--students", nargs="*", default=[], help="NETWORK=SEEDS")
    parser.add_argument("--plot")
    given = parser.parse_args()
    # Each size is asked for by name, so none needs finding.
    digest.MOST_DOUBLINGS = 0
    task = tutelage.open_curriculum(given.curriculum).task.name
    if not given.table.exists():
        given.table.write_text(",".join(COLUMNS) + "\n")
    for size in given.sizes:
        for choice in given.choices:
            if (task, choice, str(size)) not in {
                (row["task"], row["choice"], row["limit"]) for row in rows_of(given.table)
            }:
                with tempfile.TemporaryDirectory() as folder, given.table.open("a") as table:
                    csv.writer(table, lineterminator="\n").writerows(list(measure(given, choice, size, Path(folder))))
    if given.plot:
        plot(rows_of(given.table), task, given.plot)
