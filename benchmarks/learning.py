"""The default learner's and the default student's scores. It resumes, and prints each row as it ends.

python benchmarks/learning.py vectors|minatar|atari|students [NAME ...] [--root ROOT]
"""

import argparse

import numpy as np

import tutelage

MINATAR = ["Breakout", "Asterix", "SpaceInvaders", "Freeway", "Seaquest"]
# Each table's tasks with their steps, and its seeds.
TEACHERS = {
    "vectors": (
        {"CartPole-v1": 25_000, "LunarLander-v3": 100_000, "Taxi-v4": 100_000, "MiniGrid-DoorKey-5x5-v0": 100_000},
        5,
    ),
    "minatar": ({f"MinAtar/{name}-v1": 750_000 for name in MINATAR}, 3),
    "atari": (dict.fromkeys(["pong", "boxing", "breakout", "qbert", "alien"], 100_000), 1),
}
GAMES = 100


def listed(values):
    return ", ".join(f"{value:.4g}" for value in values)


def teachers(table, names, root):
    tasks, seeds = TEACHERS[table]
    print("| task | steps | each seed | median | seconds a seed |\n|---|---|---|---|---|")
    for env, steps in tasks.items():
        if not names or any(name in env for name in names):
            wrappers = ["minigrid.wrappers:ImgObsWrapper"] if "MiniGrid" in env else None
            trained = tutelage.record(env, wrappers=wrappers, teachers=seeds, steps=steps, root=f"{root}/{table}")
            scores = [one.evaluation for one in trained]
            seconds = np.median([one.manifest.cost.seconds for one in trained])
            print(f"| {env} | {steps:,} | {listed(scores)} | {np.median(scores):.4g} | {seconds:.0f} |", flush=True)


def students(names, root):
    """From three teachers of 250,000 steps, before any step. All are scored on games that chose nothing."""
    print("| game | teachers | labeller | its score | student | of the best teacher |\n|---|---|---|---|---|---|")
    for name in names or MINATAR:
        trained = tutelage.record(f"MinAtar/{name}-v1", teachers=3, root=root)
        curriculum = tutelage.score(trained)
        (student,) = tutelage.train_student(curriculum, steps=0)
        *theirs, labeller, own = (
            tutelage.evaluate(one, games=GAMES, seed=1).mean for one in (*trained, curriculum, student)
        )
        print(
            f"| {name} | {listed(theirs)} | {curriculum.labeller.name} | {labeller:.4g} | {own:.4g} | "
            f"{own / max(theirs):.0%} |",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("table", choices=[*TEACHERS, "students"])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--root", default="runs")
    given = parser.parse_args()
    students(given.names, given.root) if given.table == "students" else teachers(given.table, given.names, given.root)
