"""The default learner's and the default student's scores. It resumes, and prints each row as it ends.

python benchmarks/learning.py vectors|minatar|atari|students [NAME ...] [--seeds N] [--root ROOT]
"""

import argparse

import numpy as np

import tutelage

# The scores that count as 0 and 1. On MinAtar, 1 is a DQN's best evaluation in 5M steps; on Atari, a human's score.
MINATAR = {
    "MinAtar/Breakout-v1": (0, 27.8),
    "MinAtar/Asterix-v1": (0, 32.2),
    "MinAtar/SpaceInvaders-v1": (0, 138),
    "MinAtar/Freeway-v1": (0, 62.6),
    "MinAtar/Seaquest-v1": (0, 49.7),
}
ATARI = {
    "pong": (-20.7, 14.6),
    "boxing": (0.1, 12.1),
    "breakout": (1.7, 30.5),
    "qbert": (163.9, 13_455),
    "alien": (227.8, 7127.7),
}
SCALES = MINATAR | ATARI
# Each table's tasks with their steps, and its seeds.
TEACHERS = {
    "vectors": (
        {"CartPole-v1": 25_000, "LunarLander-v3": 100_000, "Taxi-v4": 100_000, "MiniGrid-DoorKey-5x5-v0": 100_000},
        5,
    ),
    "minatar": (dict.fromkeys(MINATAR, 750_000), 3),
    "atari": (dict.fromkeys(ATARI, 100_000), 1),
}
# A student's teachers, their steps, and the games that score them all.
STUDENTS = {
    **dict.fromkeys(MINATAR, (3, 250_000, 100)),
    **dict.fromkeys(["boxing", "qbert"], (2, 100_000, 16)),
    "LunarLander-v3": (3, 100_000, 100),
}


def show(*cells):
    print("|", " | ".join(f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


def show_heading(*names):
    show(*names)
    show(*["---"] * len(names))


def named(tasks, names):
    return [env for env in tasks if not names or any(name in env for name in names)]


def normalised(env, score):
    if env not in SCALES:
        return ""
    zero, one = SCALES[env]
    return (score - zero) / (one - zero)


def recorded(env, teachers, steps, root):
    """Each budget has a root of its own, since a longer one would continue the same teachers."""
    wrappers = ["minigrid.wrappers:ImgObsWrapper"] if "MiniGrid" in env else None
    return tutelage.record(env, wrappers=wrappers, teachers=teachers, steps=steps, root=f"{root}/{steps}")


def teachers(table, names, seeds, root):
    tasks, default_seeds = TEACHERS[table]
    show_heading("task", "steps", "each seed", "median", "normalised mean", "seconds a seed")
    for env in named(tasks, names):
        trained = recorded(env, seeds or default_seeds, tasks[env], root)
        scores = [one.evaluation for one in trained]
        seconds = round(np.median([one.manifest.cost.seconds for one in trained]))
        each = ", ".join(f"{score:.4g}" for score in scores)
        show(env, f"{tasks[env]:,}", each, np.median(scores), normalised(env, np.mean(scores)), seconds)


def students(names, seed, root):
    """Before a student's first step. All are scored on games that chose nothing."""
    show_heading(
        "task", "best teacher", "labeller", "its score", "student", "normalised", "of the teacher, from 0",
        "seconds: teachers, score, student",
    )  # fmt: skip
    for env in named(STUDENTS, names):
        count, steps, games = STUDENTS[env]
        trained = recorded(env, count, steps, root)
        curriculum = tutelage.score(trained)
        (student,) = tutelage.train_student(curriculum, steps=0, seed=seed, final_games=0)
        best = trained[curriculum.manifest.strongest]
        theirs, labeller, own = (tutelage.evaluate(one, games=games).mean for one in (best, curriculum, student))
        zero = SCALES.get(env, (0,))[0]
        costs = [sum(one.manifest.cost.seconds for one in trained), curriculum.manifest.seconds]
        seconds = ", ".join(f"{cost:.0f}" for cost in [*costs, student.manifest.cost.seconds])
        share = f"{(own - zero) / (theirs - zero):.0%}"
        show(env, theirs, curriculum.labeller.name, labeller, own, normalised(env, own), share, seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("table", choices=[*TEACHERS, "students"])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seeds", type=int, help="how many teachers of each task")
    parser.add_argument("--seed", type=int, default=0, help="the student's")
    parser.add_argument("--root", default="runs")
    given = parser.parse_args()
    if given.table == "students":
        students(given.names, given.seed, given.root)
    else:
        teachers(given.table, given.names, given.seeds, given.root)
