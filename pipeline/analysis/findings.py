"""The sentences that open a report. Each is computed from the stored data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ...datasets.curriculum import Curriculum
from ...datasets.history import History
from ..display import as_text
from .comparison import teaching_seconds
from .grouping import Experiment
from .statistics import difference_interval, evaluation_curve, measure


@dataclass
class Standing:
    """One experiment's finished and evaluated seeds."""

    name: str
    runs: list[History]
    unfinished: int

    @property
    def finals(self) -> list[float]:
        return [run.manifest.evaluation or 0.0 for run in self.runs]

    @property
    def mean(self) -> float:
        return float(np.mean(self.finals))

    @cached_property
    def areas(self) -> list[float]:
        """Each run's mean score over its steps. Empty unless they were evaluated along the way."""
        if not all(run.steps and run.manifest.settings.get("eval_every") for run in self.runs):
            return []
        return [measure(evaluation_curve(run), None)["area"] for run in self.runs]

    def mean_of(self, cost: str) -> int:
        return round(np.mean([getattr(run.manifest.cost, cost) for run in self.runs]))

    @property
    def steps(self) -> int:
        return round(np.mean([run.steps for run in self.runs]))

    @property
    def offline_updates(self) -> int:
        return self.runs[0].manifest.settings.get("offline_updates", 0)


def standings(named: Mapping[str, Experiment]) -> list[Standing]:
    """The best first."""
    found = []
    for name, experiment in named.items():
        scored = [run for run in experiment.runs if run.manifest.finished and run.manifest.evaluation is not None]
        found += [Standing(name, scored, sum(not run.manifest.finished for run in experiment.runs))] if scored else []
    return sorted(found, key=lambda standing: -standing.mean)


def standing_rows(ranked: Sequence[Standing]) -> list[dict[str, Any]]:
    areas = {one.name: float(np.mean(one.areas)) for one in ranked if one.areas}
    return [
        {
            "arm": one.name,
            "mean final score": one.mean,
            "each seed": one.finals,
            **({"mean score along the way": areas.get(one.name)} if areas else {}),
            "unfinished seeds": one.unfinished,
            "steps": one.steps,
            "offline updates": one.offline_updates,
            "seconds": one.mean_of("seconds"),
        }
        for one in ranked
    ]


def opening(
    ranked: Sequence[Standing], teachers: Sequence[dict[str, Any]], curricula: Sequence[Curriculum]
) -> list[str]:
    """Who won, by how much, how surely, and at what cost."""
    if not ranked:
        return _with_no_students(teachers, curricula)
    best = ranked[0]
    source = next((one for one in curricula if one.identity in best.runs[0].manifest.parents), None)
    seeds = f"the mean of {len(best.runs)} seeds" if best.runs[1:] else "one seed"
    sentences = [
        f"{best.name} {'ended highest, at' if ranked[1:] else 'ended at'} a score of {as_text(best.mean)} ({seeds})"
    ]
    strengths = (
        [teacher.strength for teacher in source.manifest.teachers if teacher.strength is not None] if source else []
    )
    sentences[0] += f"; its best teacher scored {as_text(max(strengths))}." if strengths else "."
    rivals = [one for one in ranked[1:] if one is ranked[1] or one.runs[0].manifest.method == "none"][:2]
    if rivals:
        sentences.append(f"It is {', and '.join(_lead(best, rival) for rival in rivals)}{_faster_learner(ranked)}.")
    return [*sentences, _cost(best, source)]


def _lead(best: Standing, rival: Standing) -> str:
    gap = best.mean - rival.mean
    said = f"{as_text(gap)} ahead of {rival.name}" if gap else f"level with {rival.name}"
    if rival.steps != best.steps:
        said += f", which took {rival.steps:,} steps"
    return f"{said} ({_certainty(best.finals, rival.finals)})" if gap else said


def _faster_learner(ranked: Sequence[Standing]) -> str:
    """Where several arms reach a task's top score, the final scores hide which got there first."""
    best = ranked[0]
    areas = {one.name: one.areas for one in ranked if one.steps == best.steps and one.areas}
    if best.name not in areas:
        return ""
    means = {name: float(np.mean(found)) for name, found in areas.items()}
    fastest = max(means, key=means.__getitem__)
    if fastest == best.name:
        return ""
    gap = as_text(means[fastest] - means[best.name])
    certainty = _certainty(areas[fastest], areas[best.name])
    return f"; but {fastest} scored {gap} more than it on average along the way ({certainty})"


def _certainty(higher: Sequence[float], lower: Sequence[float]) -> str:
    if not (interval := difference_interval(higher, lower)):
        return "too few seeds to tell that from chance"
    verdict = "" if interval[0] > 0 else ", so it may be chance"
    return f"95% interval {as_text(interval[0])} to {as_text(interval[1])}{verdict}"


def _cost(best: Standing, source: Curriculum | None) -> str:
    said = f"Each of its runs took {best.steps:,} steps, {best.offline_updates:,} offline updates"
    said += f" and {best.mean_of('seconds'):,} s"
    if not best.runs[0].manifest.parents:
        return f"{said}, with no teacher."
    if not source:
        return f"{said}, after a curriculum that is not here, whose cost is not counted."
    return f"{said}, after a curriculum that took {_teaching_cost(source)}."


def _teaching_cost(curriculum: Curriculum) -> str:
    manifest = curriculum.manifest
    steps = sum(teacher.steps for teacher in manifest.teachers)
    updates = curriculum.labeller.cost.updates
    return f"{steps:,} teachers' steps, {updates:,} offline updates and {round(teaching_seconds(manifest)):,} s"


def _with_no_students(teachers: Sequence[dict[str, Any]], curricula: Sequence[Curriculum]) -> list[str]:
    scored = [row for row in teachers if row["score"] is not None]
    sentences = []
    if scored:
        best = max(scored, key=lambda row: row["score"])
        among = f"The best of {len(teachers)} teachers" if teachers[1:] else "The one teacher"
        sentences.append(f"{among}, {best['teacher']}, scored {as_text(best['score'])} after {best['steps']:,} steps.")
    for curriculum in curricula[:1]:
        labeller = curriculum.labeller
        if digest := curriculum.manifest.digest:
            states = curriculum.manifest.windows[0].size
            sentences.append(
                f"A trial student of this digest's {states:,} states scored {as_text(digest.trial_score)} "
                f"in {digest.trial_games} games."
            )
        elif labeller.score is not None:
            scores = f"{as_text(labeller.score)}, and the best teacher {as_text(labeller.teacher_score)}"
            sentences.append(f"In fresh games the labeller, {labeller.name}, scored {scores}.")
        sentences.append(f"The curriculum took {_teaching_cost(curriculum)}.")
    return sentences or ["Nothing here has finished and been evaluated yet."]
