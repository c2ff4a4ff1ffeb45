"""Three generations of one teacher each, beside single runs. It resumes.

python benchmarks/generations.py ENV TABLE.csv PLOT.png --steps STEPS --singles STEPS [STEPS ...] [--root ROOT]
"""

import argparse
import csv

from matplotlib.figure import Figure

import tutelage

GENERATIONS = 3
GAMES = 100


def row(kind, steps, seconds, teacher):
    score = tutelage.evaluate(teacher, games=GAMES).mean
    return {"kind": kind, "steps": steps, "seconds": round(seconds), "score": round(score, 2)}


def generations(env, steps, root):
    """Each row counts all that came before it. A curriculum is made from every generation so far."""
    teachers = list(tutelage.record(env, teachers=1, steps=steps, root=root))
    seconds = teachers[0].manifest.cost.seconds
    yield row("generations", steps, seconds, teachers[0])
    for generation in range(2, GENERATIONS + 1):
        curriculum = tutelage.score(teachers[::-1])
        (teacher,) = tutelage.record(curriculum=curriculum, teachers=1, steps=steps, root=root)
        teachers.append(teacher)
        seconds += curriculum.manifest.seconds + teacher.manifest.cost.seconds
        yield row("generations", generation * steps, seconds, teacher)


def singles(env, budgets, root):
    for steps in budgets:
        (teacher,) = tutelage.record(env, teachers=1, steps=steps, root=f"{root}/{steps}")
        yield row("single runs", steps, teacher.manifest.cost.seconds, teacher)


def plot(rows, env, path):
    figure = Figure((7, 3), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for axes, column, unit, label in zip(
        panels, ("steps", "seconds"), (1000, 60), ("thousands of steps", "core-minutes"), strict=True
    ):
        for kind in ("generations", "single runs"):
            points = [(one[column] / unit, one["score"]) for one in rows if one["kind"] == kind]
            axes.plot(*zip(*points, strict=True), "o-", label=kind)
        axes.set(xlabel=label, xlim=0)
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set(ylabel=env, ylim=0)
    panels[0].legend(frameon=False)
    figure.savefig(path, dpi=120)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("env")
    parser.add_argument("table")
    parser.add_argument("plot")
    parser.add_argument("--steps", type=int, required=True, help="of each generation")
    parser.add_argument("--singles", type=int, nargs="+", required=True)
    parser.add_argument("--root", default="runs")
    given = parser.parse_args()
    rows = [
        *generations(given.env, given.steps, f"{given.root}/generations"),
        *singles(given.env, given.singles, given.root),
    ]
    with open(given.table, "w") as table:
        writer = csv.DictWriter(table, rows[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    plot(rows, given.env, given.plot)
