"""`report`: one self-contained page, with each figure also saved as a PDF."""

import base64
import io
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ...datasets.catalogue import open_published
from ...datasets.curriculum import Curriculum
from ...datasets.errors import TutelageError
from ...datasets.history import History
from ...datasets.sampling import Sampling, perplexity, priorities
from ...datasets.stages import snapshot_levels
from ...datasets.store import Store
from ...trainer.networks import load_network
from ..display import Outcome
from ..training import summary
from ..workspace import DEFAULT_ROOT
from . import exhibits, figures
from .figures import Line
from .grouping import experiments, facets
from .statistics import evaluation_curve
from .templating import render

SHOWN_STAGES = 8
# Scores are called flat when sampling by them is as spread out as this share of uniform sampling.
FLAT = 0.9
# A teacher is called useless when it gained less than this share of the best gain, or of its own first level.
USELESS = 0.2


def report(path: str | None = None, out: str | None = None, root: str | None = None) -> Outcome:
    store = Store(path or root or DEFAULT_ROOT)
    stored = open_published(store)
    inside = store.is_local and os.path.isdir(store.name)
    return write_report(stored, Store(out) if out else store / "report" if inside else Store(f"{store.folder}-report"))


def write_report(stored: Sequence[History | Curriculum], folder: Store) -> Outcome:
    if folder.exists("index.html") and b"<title>Tutelage report" not in folder.fetch("index.html", 1000):
        raise TutelageError(f"{folder.name}/index.html is not an earlier report; choose another --out")
    by_game = defaultdict(list)
    for one in stored:
        by_game[one.game.folder].append(one)
    sections = [_Section(folder, name, group) for name, group in by_game.items()]
    folder.write("index.html", render("report.html", sections=sections, base64=base64.b64encode).encode())
    return Outcome([f"{folder.name}/index.html"], {"figures": sum(section.saved for section in sections)})


class _Section:
    """All that the page says about one game."""

    def __init__(self, folder: Store, name: str, stored: Sequence[History | Curriculum]) -> None:
        self._folder, self._name, self.game = folder, name, stored[0].game.name
        self.saved = 0
        self.notices: list[str] = []
        curricula = [one for one in stored if isinstance(one, Curriculum)]
        teachers, runs = (
            [one for one in stored if isinstance(one, History) and one.manifest.kind == kind]
            for kind in ("history", "run")
        )
        self.rows = [summary(one) for one in (*teachers, *runs)]
        self.figures = self._teachers(teachers, curricula) + self._students(runs, curricula)
        # Of several curricula, the one that most runs used; else the one with most teachers.
        used = [parent for run in runs for parent in run.manifest.parents]
        shown = max(curricula, key=lambda one: (used.count(one.identity), len(one.manifest.teachers)), default=None)
        self.curriculum = shown.store.folder if shown else None
        self.stages = self._stages(shown) if shown else []

    def _save(self, name: str, figure: Figure, caption: str) -> dict[str, Any]:
        pdf, png = io.BytesIO(), io.BytesIO()
        figure.savefig(png, format="png", dpi=130)
        figure.set_layout_engine("none")
        figure.savefig(pdf, format="pdf")
        self._folder.write(f"figures/{self._name}-{name}.pdf", pdf.getvalue())
        self.saved += 1
        return {"png": png.getvalue(), "caption": caption}

    def _teachers(self, histories: list[History], curricula: list[Curriculum]) -> list[dict[str, Any]]:
        curves, marks, climbs = {}, {}, {}
        for teacher in (teacher for one in curricula for teacher in one.manifest.teachers):
            curves[teacher.name] = marks[teacher.name] = _line(teacher.snapshot_steps, teacher.snapshot_levels)
            if teacher.first_level is not None and teacher.strength is not None:
                climbs[teacher.name] = teacher.first_level, teacher.strength
        for history in histories:
            name, snapshots = history.store.folder, [snapshot.step for snapshot in history.manifest.snapshots]
            curves[name], marks[name] = _levels(history), _levels(history, snapshots)
            if name not in climbs and len(scores := history.episodes["score"].to_numpy()):
                climbs[name] = scores[:16].mean(), curves[name][1][-1]
        best = max((last - first for first, last in climbs.values()), default=0)
        for name, (first, last) in climbs.items():
            if last - first <= max(USELESS * best, USELESS * abs(first)):
                self.notices.append(f"{name} has learned little or nothing: from {first:.3g} to {last:.3g}.")
        caption = "Teachers' levels. Each dot is a snapshot."
        return [self._save("teachers", figures.teacher_curves(curves, marks), caption)] if curves else []

    def _students(self, runs: list[History], curricula: list[Curriculum]) -> list[dict[str, Any]]:
        named, shown = experiments(runs, curricula), []
        for number, chosen in enumerate(facets(named), 1):
            # The others stay, empty, so that each keeps its colour from figure to figure.
            groups = {name: one.runs if name in chosen else [] for name, one in named.items()}
            shown += self._student_figures(groups, f"-{number}" if number > 1 else "")
        return shown

    def _student_figures(self, groups: dict[str, list[History]], suffix: str) -> list[dict[str, Any]]:
        kinds: list[tuple[str, str, str, Callable[[History], Line]]] = [
            ("evaluations", "evaluation score", "Students' scores in fresh games with no teacher.", _evaluations),
            ("levels", "level", "Students' levels in their own training games, advised games aside.", _levels),
        ]
        shown = []
        for name, measure, caption, line in kinds:
            if lines := _lines(groups, line):
                caption += " Thin lines are seeds; the band is a 95% interval of their interquartile mean."
                shown.append(self._save(f"student-{name}{suffix}", figures.student_curves(lines, measure), caption))
        if paths := _lines(groups, _stage_path):
            caption = "Each student's path through the stages."
            shown.append(self._save(f"paths{suffix}", figures.stage_paths(paths), caption))
        return shown

    def _stages(self, curriculum: Curriculum) -> list[dict[str, Any]]:
        manifest = curriculum.manifest
        scored = [index for index, stage in enumerate(manifest.stages) if any(stage.scores)]
        if not scored:
            self.notices.append("This curriculum has no progress scores, so it is sampled uniformly.")
            return []
        chosen = sorted({scored[round(at)] for at in np.linspace(0, len(scored) - 1, SHOWN_STAGES)})
        levels = {index: exhibits.stage_level(curriculum, index) for index in chosen}
        if agreed := {levels[i]: found for i in chosen if (found := exhibits.correlations(curriculum, i))}:
            caption = "Agreement between teachers who score the same window. Zero means none."
            self.figures.append(
                self._save("agreement", figures.agreement(list(agreed), list(agreed.values())), caption)
            )
        network = None
        if manifest.weights and manifest.architecture:
            network = load_network(curriculum.game, manifest.architecture, curriculum.final_weights())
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
                caption = "A random sample of states: t-SNE of the strongest teacher's hidden layer, after PCA."
                shown.append(self._save(f"stage-{index}-states", figures.embedding(*view.mapped), caption))
            panels.append({"index": index, "level": levels[index], "figures": shown, "extremes": view.extremes})
        return panels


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
