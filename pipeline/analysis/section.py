"""All that a report says about one task."""

import io
import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from ...datasets.architecture import Builtin, Ensemble
from ...datasets.curriculum import Curriculum
from ...datasets.errors import TutelageError
from ...datasets.history import History
from ...datasets.sampling import Sampling, perplexity, priorities
from ...datasets.stages import snapshot_levels
from ...trainer.blueprint import Blueprint
from ...trainer.environments.maker import Naming, options_for
from ...trainer.networks import QNetwork
from ...trainer.user_code import NameOrCallable
from ..agent import load_agent
from ..exchange.card import curriculum_facts, task_facts, terms_of
from ..roots import root_of
from ..video import animate_game
from . import exhibits, figures, findings
from .figures import Line
from .glossary import METHOD_MEANINGS
from .grouping import Experiment, differences, experiments, facets
from .repeating import repeating_command
from .statistics import evaluation_curve

SHOWN_STAGES = 8
SHOWN_STEPS = 400
# Scores are called flat when sampling by them is as spread out as this share of uniform sampling.
FLAT = 0.9
# A teacher is called useless when it gained less than this share of the best gain, or of its own first level.
USELESS = 0.2

Shown = dict[str, Any]


class Study(NamedTuple):
    command: str
    arms: dict[str, str]  # by the folders of their runs


class Section:
    def __init__(
        self,
        name: str,
        stored: Sequence[History | Curriculum],
        studies: Sequence[Study],
        naming: Naming,
        network: NameOrCallable | None,
    ) -> None:
        self._name = name
        self.title = stored[0].task.title
        self.pdfs: dict[str, bytes] = {}
        self.notices: list[str] = []
        histories = [one for one in stored if isinstance(one, History) and one.manifest.kind == "history"]
        runs = [one for one in stored if isinstance(one, History) and one.manifest.kind == "run"]
        # Of several curricula, the one that most runs used comes first; else the one with most teachers.
        used = [parent for run in runs for parent in run.manifest.parents]
        curricula = [one for one in stored if isinstance(one, Curriculum)]
        curricula.sort(key=lambda one: (-used.count(one.identity), -len(one.manifest.teachers)))
        studies = [study for study in studies if any(run.store.folder in study.arms for run in runs)]
        named = experiments(runs, curricula, {run: arm for study in studies for run, arm in study.arms.items()})
        ranked = findings.standings(named)

        self.teachers = _teacher_rows(histories, curricula)
        self.opening = findings.opening(ranked, self.teachers, curricula)
        self.standings = findings.standing_rows(ranked)
        methods = {run.manifest.method for run in runs}
        self.methods = {name: meaning for name, meaning in METHOD_MEANINGS.items() if name in methods}
        if unfinished := sum(not run.manifest.finished for run in runs):
            self.notices.append(f"Unfinished, and so left out of the final scores: {unfinished} of {len(runs)} runs.")
        self.differences = differences(named)
        self.runs = [_run_row(arm, run) for arm, one in named.items() for run in one.runs]
        self.commands = _commands(studies, histories, named)
        self.teacher_figures = self._teachers(histories, curricula)
        self.student_figures = self._students(named)
        self.game = self._best_game(ranked, naming, network)
        self.facts = task_facts(stored[0].task)
        self.curriculum = curricula[0].store.folder if curricula else None
        self.agreement: list[Shown] = []
        self.stages = []
        if curricula:
            self.facts = curriculum_facts(curricula[0].manifest, terms_of(curricula[0]))
            self.facts |= {"licence": self.facts.get("licence", "none yet: it has not been packed")}
            taught = [one for one in ranked if curricula[0].identity in one.runs[0].manifest.parents]
            self.facts |= {"its best student": {taught[0].name: taught[0].mean}} if taught else {}
            self.stages = [] if curricula[0].manifest.digest else self._stages(curricula[0])

    def _save(self, name: str, figure: Figure, caption: str) -> Shown:
        png = io.BytesIO()
        figure.savefig(png, format="png", dpi=130)
        figure.set_layout_engine("none")
        pdf = io.BytesIO()
        # TrueType: conferences refuse the Type 3 fonts that are the default.
        with matplotlib.rc_context({"pdf.fonttype": 42}):
            figure.savefig(pdf, format="pdf")
        self.pdfs[f"{self._name}-{name}.pdf"] = pdf.getvalue()
        return {"png": png.getvalue(), "caption": caption}

    def _teachers(self, histories: list[History], curricula: list[Curriculum]) -> list[Shown]:
        curves = {}
        marks = {}
        climbs = {}
        for teacher in (teacher for one in curricula if not one.manifest.digest for teacher in one.manifest.teachers):
            curves[teacher.name] = marks[teacher.name] = _line(teacher.snapshot_steps, teacher.snapshot_levels)
            if teacher.first_level is not None and teacher.strength is not None:
                climbs[teacher.name] = teacher.first_level, teacher.strength
        for history in histories:
            name = history.store.folder
            curves[name] = _levels(history)
            marks[name] = _levels(history, [snapshot.step for snapshot in history.manifest.snapshots])
            if name not in climbs and len(curves[name][1]):
                climbs[name] = history.episodes["score"].to_numpy()[:16].mean(), curves[name][1][-1]
        # A taught teacher starts high.
        climbs = {name: climb for name, climb in climbs.items() if not name.startswith("generation-")}
        best = max((last - first for first, last in climbs.values()), default=0)
        for name, (first, last) in climbs.items():
            if last - first <= max(USELESS * best, USELESS * abs(first)):
                self.notices.append(f"{name} has learned little or nothing: from {first:.3g} to {last:.3g}.")
        caption = "Teachers' levels. Each dot is a snapshot: the weights as they were kept at that step."
        return [self._save("teachers", figures.teacher_curves(curves, marks), caption)] if curves else []

    def _students(self, named: dict[str, Experiment]) -> list[Shown]:
        shown = []
        for number, chosen in enumerate(facets(named), 1):
            # The others stay, empty, so that each keeps its colour from figure to figure.
            groups = {_marked(name, one): one.runs if name in chosen else [] for name, one in named.items()}
            shown += self._student_figures(groups, f"-{number}" if number > 1 else "")
        return shown

    def _student_figures(self, groups: dict[str, list[History]], suffix: str) -> list[Shown]:
        levels_caption = (
            "Students' levels in their own training games, advised games aside. "
            "The shortest games end first, so even a strong student's level can start low."
        )
        kinds: list[tuple[str, str, str, Callable[[History], Line]]] = [
            ("evaluations", "evaluation score", "Students' scores in fresh games with no teacher.", _evaluations),
            ("levels", "level", levels_caption, _levels),
        ]
        shown = []
        for name, measure, caption, line in kinds:
            if lines := _lines(groups, line):
                if any(len(seeds) > 1 for seeds in lines.values()):
                    caption += " Thin lines are seeds, and thick ones their interquartile mean."
                if any(figures.has_band(seeds) for seeds in lines.values()):
                    caption += " A band is its 95% interval."
                shown.append(self._save(f"student-{name}{suffix}", figures.student_curves(lines, measure), caption))
        if paths := _lines(groups, _stage_path):
            caption = "Each student's path through the stages. Each curriculum numbers its own."
            shown.append(self._save(f"paths{suffix}", figures.stage_paths(paths), caption))
        return shown

    def _best_game(
        self, ranked: list[findings.Standing], naming: Naming, network: NameOrCallable | None
    ) -> Shown | None:
        if not ranked:
            return None
        run = max(ranked[0].runs, key=lambda run: run.manifest.evaluation or 0)
        try:
            gif = _game_of(run, naming, network)
        except TutelageError:
            self.notices.append(
                "No student is shown playing: its task cannot be drawn, or needs --env, --wrapper or --network."
            )
            return None
        return {
            "gif": gif,
            "arm": ranked[0].name,
            "run": run.store.folder,
            "path": run.store.name,
            "steps": SHOWN_STEPS,
        }

    def _stages(self, curriculum: Curriculum) -> list[Shown]:
        manifest = curriculum.manifest
        scored = [index for index in range(len(manifest.stages)) if any(curriculum.stage(index).scores)]
        if not scored:
            self.notices.append("This curriculum has no progress scores, so it is sampled uniformly.")
            return []
        chosen = sorted({scored[round(at)] for at in np.linspace(0, len(scored) - 1, SHOWN_STAGES)})
        levels = {index: exhibits.stage_levels(curriculum, index) for index in chosen}
        edges = {index: [edge for edge in levels[index] if edge is not None] or [0.0] for index in chosen}
        if agreed := {
            float(np.mean(edges[i])): found for i in chosen if (found := exhibits.correlations(curriculum, i))
        }:
            caption = "Agreement between teachers who score the same window. Zero means none."
            self.agreement = [self._save("agreement", figures.agreement(list(agreed), list(agreed.values())), caption)]
        network = _mapping_network(curriculum)
        panels = []
        for index in chosen:
            view = exhibits.view_stage(curriculum, index, network)
            spread = perplexity(priorities([view.scores], [len(view.scores)], Sampling())) / len(view.scores)
            if spread > FLAT:
                self.notices.append(f"The scores of stage {index} are flat: sampling by them is close to uniform.")
            caption = "Progress scores, with the outermost 0.1% in the end bars."
            caption += f" Sampling by them is like drawing evenly from {spread:.0%} of the steps."
            shown = [self._save(f"stage-{index}-scores", figures.score_histogram(view.scores), caption)]
            if view.mapped:
                caption = "A random sample of states: t-SNE of a hidden layer of the labeller, after PCA."
                shown.append(self._save(f"stage-{index}-states", figures.embedding(*view.mapped), caption))
            panels.append({"index": index, "levels": levels[index], "figures": shown, "extremes": view.extremes})
        return panels


def _game_of(run: History, naming: Naming, network: NameOrCallable | None) -> bytes:
    """A report may cover several tasks, and `naming` fits one of them at most."""
    with suppress(TutelageError):
        agent = load_agent(
            run.store, env=naming.env, env_kwargs=dict(naming.kwargs), wrappers=naming.wrappers, network=network
        )
        return animate_game(agent, steps=SHOWN_STEPS)
    return animate_game(load_agent(run.store, network=network), steps=SHOWN_STEPS)


def _mapping_network(curriculum: Curriculum) -> QNetwork | None:
    architecture = curriculum.manifest.architecture
    parts = architecture.members if isinstance(architecture, Ensemble) else [architecture]
    if not (architecture and curriculum.manifest.weights and all(isinstance(part, Builtin) for part in parts)):
        return None
    network = Blueprint(curriculum.task, architecture).load(curriculum.final_weights())
    return next(part for part in network.modules() if isinstance(part, QNetwork))


def _teacher_rows(histories: list[History], curricula: list[Curriculum]) -> list[dict[str, Any]]:
    known = {t.name: (t.strength, t.steps, t.cost, True) for one in curricula for t in one.manifest.teachers}
    for history in histories:
        manifest = history.manifest
        score = manifest.level if manifest.evaluation is None else manifest.evaluation
        known[history.store.folder] = score, manifest.steps, manifest.cost, manifest.finished
    return [
        {
            "teacher": name,
            "score": score,
            "steps": steps,
            "updates": cost.updates,
            "seconds": round(cost.seconds),
            "finished": finished,
        }
        for name, (score, steps, cost, finished) in known.items()
    ]


def _run_row(arm: str, run: History) -> dict[str, Any]:
    manifest = run.manifest
    return {
        "run": run.store.folder,
        "arm": arm,
        "finished": manifest.finished,
        "steps": manifest.steps,
        "final score": manifest.evaluation,
        "updates": manifest.cost.updates,
        "seconds": round(manifest.cost.seconds),
    }


def _commands(studies: Sequence[Study], histories: list[History], named: dict[str, Experiment]) -> list[str]:
    """A study file repeats everything. Otherwise each teacher and each run that no comparison covers has its line."""
    compared = {run for study in studies for run in study.arms}
    of_studies = [
        study.command for study in studies if not any(study.arms.keys() < other.arms.keys() for other in studies)
    ]
    others = [run for one in named.values() for run in one.runs if run.store.folder not in compared]
    if of_studies and not others and all("--study" in command for command in of_studies):
        return of_studies
    teaching = [command for history in histories if (command := repeating_command(history))]
    return [*teaching, *_scoring(histories), *of_studies, *filter(None, map(repeating_command, others))]


def _scoring(histories: list[History]) -> list[str]:
    root = root_of(histories[0].store) if histories else None
    return [shlex.join(["tutelage", "score", *options_for(histories[0].task), "--root", root.name])] if root else []


def _marked(name: str, experiment: Experiment) -> str:
    unfinished = sum(not run.manifest.finished for run in experiment.runs)
    return f"{name} ({unfinished} of {len(experiment.runs)} unfinished)" if unfinished else name


def _line(steps: Sequence[int], values: Sequence[float | None]) -> Line:
    known = np.array([value is not None for value in values], bool)
    return np.array(steps, float)[known], np.array(values, float)[known]


def _levels(history: History, steps: Sequence[int] | None = None) -> Line:
    steps = np.linspace(0, history.steps, 201).astype(int).tolist() if steps is None else steps
    games = history.episodes
    ends, scores = (games[name].to_numpy()[~games["advised"].to_numpy()] for name in ("end_step", "score"))
    return _line(steps, snapshot_levels(steps, ends, scores, history.manifest.settings.get("level_games", 16)))


def _evaluations(run: History) -> Line:
    """Nothing for a run that was only evaluated at its ends: a line between them would be a guess."""
    curve = evaluation_curve(run)
    return (curve.steps, curve.scores) if run.manifest.settings.get("eval_every") else _line([], [])


def _stage_path(run: History) -> Line:
    matches = run.table("matches").to_pydict()
    return _line(matches["step"], matches["stage"])


def _lines(groups: dict[str, list[History]], line: Callable[[History], Line]) -> dict[str, list[Line]]:
    lines = {name: [found for found in map(line, runs) if len(found[0])] for name, runs in groups.items()}
    return lines if any(lines.values()) else {}
