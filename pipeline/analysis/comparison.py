"""The tables that `compare` writes: one row an arm, one row a run, and one row an evaluation."""

import io
import json
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from ...datasets.contents import CurriculumManifest
from ...datasets.curriculum import Curriculum
from ...datasets.history import History
from ...datasets.manifest import identity
from ...datasets.store import Store
from ..display import Outcome, as_text
from ..jobs import TrainingJob
from .statistics import evaluation_curve, interquartile_mean, measure, with_interval

COMPARISONS = "comparisons"
STUDY = "study.json"
ESTIMATED = ("steps_to_threshold", "area", "final")
COSTS = ("updates_to_threshold", "updates", "samples", "seconds", "queries", "advice")

Row = dict[str, Any]


class Entry(NamedTuple):
    """One arm on one game."""

    arm: str
    jobs: list[TrainingJob]
    curriculum: Curriculum
    threshold: float | None


@dataclass
class Comparison(Outcome):
    """One row an arm, one row a run, and one row an evaluation."""

    arms: pa.Table = field(default=None, repr=False)
    runs: pa.Table = field(default=None, repr=False)
    curves: pa.Table = field(default=None, repr=False)


def write_study(root: Store, entries: Sequence[Entry], command: str) -> None:
    """From this the report knows the arms and the command that repeats them, even before their runs have ended."""
    arms = {job.store.folder: entry.arm for entry in entries for job in entry.jobs}
    _folder(root, entries).write(STUDY, json.dumps({"command": command, "arms": arms}).encode())


def write_comparison(root: Store, entries: Sequence[Entry]) -> Comparison:
    tables: dict[str, list[Row]] = {"arms": [], "runs": [], "curves": []}
    for entry in entries:
        key = {"game": entry.jobs[0].maker.task.title, "arm": entry.arm}
        runs = []
        for job in entry.jobs:
            run = History(job.store)
            curve = evaluation_curve(run)
            named = key | {"seed": job.seed}
            runs.append(named | measure(curve, entry.threshold) | run.manifest.cost.model_dump())
            points = zip(curve.steps.tolist(), curve.scores.tolist(), strict=True)
            tables["curves"] += [named | {"step": step, "score": score} for step, score in points]
        tables["runs"] += runs
        tables["arms"].append(key | _summary(entry, runs))
    folder = _folder(root, entries)
    paths = []
    for name, rows in tables.items():
        for suffix, data in ((".parquet", _parquet(rows)), (".csv", _csv(rows))):
            folder.write(name + suffix, data)
            paths.append(f"{folder.name}/{name}{suffix}")
    shown = [_for_people(row) for row in tables["arms"]]
    then = shlex.join(["tutelage", "report", root.name])
    return Comparison(paths, {}, tables["arms"], shown, then, *map(_table, tables.values()))


def _folder(root: Store, entries: Sequence[Entry]) -> Store:
    compared = [(entry.arm, entry.threshold, [job.store.folder for job in entry.jobs]) for entry in entries]
    return root / COMPARISONS / identity(compared)[:8]


def _summary(entry: Entry, runs: list[Row]) -> Row:
    row: Row = {"seeds": len(runs), "threshold": entry.threshold, "reached": sum(run["reached"] for run in runs)}
    for name in ESTIMATED:
        row[name], row[f"{name}_low"], row[f"{name}_high"] = with_interval([run[name] for run in runs])
    if len(runs) > 1:
        row["steps_to_threshold_low"] = max(0.0, row["steps_to_threshold_low"])
    row |= {name: float(interquartile_mean([run[name] for run in runs])) for name in COSTS}
    manifest = entry.curriculum.manifest
    taught = entry.jobs[0].settings.taught
    return row | {
        "teacher_steps": taught * sum(teacher.steps for teacher in manifest.teachers),
        "teacher_seconds": taught * teaching_seconds(manifest),
        "labeller_updates": taught * entry.curriculum.labeller.cost.updates,
    }


def teaching_seconds(manifest: CurriculumManifest) -> float:
    return manifest.seconds + sum(teacher.cost.seconds for teacher in manifest.teachers)


def _table(rows: list[Row]) -> pa.Table:
    """A seed may be beyond the range of int64."""
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    return pa.table(
        {
            name: pa.array(values, pa.uint64() if name == "seed" and max(values) >= 2**63 else None)
            for name, values in columns.items()
        }
    )


def _for_people(row: Row) -> Row:
    shown = {name: row[name] for name in ("game", "arm", "threshold")}
    shown["reached"] = f"{row['reached']}/{row['seeds']}"
    for name in ESTIMATED:
        at_least = "≥" if name == "steps_to_threshold" and row["reached"] < row["seeds"] else ""
        shown[name] = f"{at_least}{as_text(row[name])} [{as_text(row[f'{name}_low'])}, {as_text(row[f'{name}_high'])}]"
    return shown | {name: row[name] for name in ("updates", "seconds", "teacher_steps", "teacher_seconds")}


def _parquet(rows: list[Row]) -> bytes:
    buffer = io.BytesIO()
    pyarrow.parquet.write_table(_table(rows), buffer)
    return buffer.getvalue()


def _csv(rows: list[Row]) -> bytes:
    # A spreadsheet would run an arm's name as a formula if it began with one of these.
    safe = [row | {"arm": "'" * row["arm"].lstrip().startswith(tuple("=+-@")) + row["arm"]} for row in rows]
    buffer = io.BytesIO()
    pyarrow.csv.write_csv(_table(safe), buffer)
    return buffer.getvalue()
