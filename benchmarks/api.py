"""Seconds for each function of the Python API, on small work and on ten times that. Imports are paid beforehand.

python benchmarks/api.py [TASK]
"""

import sys
import tempfile
import time
from pathlib import Path

import tutelage

TASK = sys.argv[1] if sys.argv[1:] else "Acrobot-v1"
SIZES = (1000, 10_000)


def column(root, steps):
    seconds = {}

    def timed(name, function, *given, **named):
        started = time.perf_counter()
        result = function(*given, **named)
        seconds[name] = time.perf_counter() - started
        return result

    own = {"steps": steps, "final_games": 2, "eval_games": 2}
    teachers = timed(
        "`record`, one teacher", tutelage.record, TASK, teachers=1, root=root, snapshot_every=steps // 4, **own
    )
    timed("`record`, with nothing to do", tutelage.record, TASK, teachers=1, root=root)
    timed('`score(labeller="teacher")`', tutelage.score, teachers, labeller="teacher")
    curriculum = timed("`score`", tutelage.score, teachers, labeller_games=4)
    own["offline_updates"] = steps // 10
    (student,) = timed("`train_student`", tutelage.train_student, curriculum, **own)
    timed(
        "`compare`, one run",
        tutelage.compare,
        curriculum,
        methods=["zpd"],
        seeds=1,
        **own | {"offline_updates": 0, "eval_every": steps},
    )
    timed("`evaluate`, 10 and 100 games", tutelage.evaluate, student, games=steps // 100)
    agent = timed("`load_agent`", tutelage.load_agent, student)
    timed(
        "`import_agent`, a function",
        tutelage.import_agent,
        agent.act,
        TASK,
        root=root / "imported",
        steps=steps,
        final_games=2,
    )
    for name in ("agent.onnx", "agent.zip", "minari"):
        timed(f"`export` to {name}", tutelage.export, teachers[0], root / name)
    timed("`import_agent`, Minari", tutelage.import_agent, root / "minari", root=root / "imported")
    timed("`pack`", tutelage.pack, curriculum, root / "packed.zip")
    for function in (tutelage.inspect, tutelage.verify, tutelage.report):
        timed(f"`{function.__name__}`", function, root)
    return seconds


if __name__ == "__main__":
    columns = []
    for steps in (400, *SIZES):
        with tempfile.TemporaryDirectory() as folder:
            columns.append(column(Path(folder), steps))
    print(f"| {TASK}, seconds |", " | ".join(f"{steps:,} steps" for steps in SIZES), "|\n|---|---|---|")
    for name in columns[0]:
        print(f"| {name} |", " | ".join(f"{seconds[name]:.2f}" for seconds in columns[1:]), "|")
