"""The tables that `compare` writes: one row an arm, one row a run, and one row an evaluation."""

import io
import shlex
from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from ...datasets.curriculum import Curriculum
from ...datasets.history import History
from ...datasets.manifest import identity
from ...datasets.store import Store
from ..display import Outcome, as_text
from ..training import TrainingJob
from .statistics import evaluation_curve, interquartile_mean, measure, with_interval

ESTIMATED = ("steps_to_threshold", "area", "final")
COSTS = ("updates_to_threshold", "updates", "samples", "seconds", "queries", "advice")

Row = dict[str, Any]


class Entry(NamedTuple):
    """One arm on one game."""

    arm: str
    jobs: list[TrainingJob]
    curriculum: Curriculum
    threshold: float | None


def write_comparison(root: Store, entries: Sequence[Entry]) -> Outcome:
    tables: dict[str, list[Row]] = {"arms": [], "runs": [], "curves": []}
    for entry in entries:
        key, runs = {"game": entry.jobs[0].game.name, "arm": entry.arm}, []
        for job in entry.jobs:
            run = History(job.store)
            curve, named = evaluation_curve(run), key | {"seed": job.seed}
            runs.append(named | measure(curve, entry.threshold) | run.manifest.cost.model_dump())
            points = zip(curve.steps.tolist(), curve.scores.tolist(), strict=True)
            tables["curves"] += [named | {"step": step, "score": score} for step, score in points]
        tables["runs"] += runs
        tables["arms"].append(key | _summary(entry, runs))
    compared = [(entry.arm, entry.threshold, [job.store.folder for job in entry.jobs]) for entry in entries]
    folder, paths = root / "comparisons" / identity(compared)[:8], []
    for name, rows in tables.items():
        for suffix, data in ((".parquet", _parquet(rows)), (".csv", _csv(rows))):
            folder.write(name + suffix, data)
            paths.append(f"{folder.name}/{name}{suffix}")
    shown = [_for_people(row) for row in tables["arms"]]
    return Outcome(paths, rows=tables["arms"], shown=shown, next=shlex.join(["tutelage", "report", root.name]))


def _summary(entry: Entry, runs: list[Row]) -> Row:
    row: Row = {"seeds": len(runs), "threshold": entry.threshold, "reached": sum(run["reached"] for run in runs)}
    for name in ESTIMATED:
        row[name], row[f"{name}_low"], row[f"{name}_high"] = with_interval([run[name] for run in runs])
    row |= {name: float(interquartile_mean([run[name] for run in runs])) for name in COSTS}
    manifest, taught = entry.curriculum.manifest, entry.jobs[0].settings.taught
    return row | {
        "teacher_steps": taught * sum(teacher.steps for teacher in manifest.teachers),
        "teacher_seconds": taught * (manifest.seconds + sum(teacher.cost.seconds for teacher in manifest.teachers)),
    }


def _for_people(row: Row) -> Row:
    shown = {name: row[name] for name in ("game", "arm", "threshold")}
    shown["reached"] = f"{row['reached']}/{row['seeds']}"
    for name in ESTIMATED:
        at_least = "≥" if name == "steps_to_threshold" and row["reached"] < row["seeds"] else ""
        shown[name] = f"{at_least}{as_text(row[name])} [{as_text(row[f'{name}_low'])}, {as_text(row[f'{name}_high'])}]"
    return shown | {name: row[name] for name in ("updates", "seconds", "teacher_steps", "teacher_seconds")}


def _parquet(rows: list[Row]) -> bytes:
    buffer = io.BytesIO()
    pyarrow.parquet.write_table(pa.Table.from_pylist(rows), buffer)
    return buffer.getvalue()


def _csv(rows: list[Row]) -> bytes:
    # A spreadsheet would run an arm's name as a formula if it began with one of these.
    safe = [row | {"arm": "'" * row["arm"].lstrip().startswith(tuple("=+-@")) + row["arm"]} for row in rows]
    buffer = io.BytesIO()
    pyarrow.csv.write_csv(pa.Table.from_pylist(safe), buffer)
    return buffer.getvalue()
