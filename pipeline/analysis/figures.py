"""The report's figures. Each is a plain function from numbers to a matplotlib figure."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import SymLogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from .statistics import with_interval

Line = tuple[np.ndarray, np.ndarray]


def _axes(x: str, y: str, width: float = 6.4) -> tuple[Figure, Axes]:
    figure = Figure((width, 3.8), layout="constrained")
    axes = figure.add_subplot(xlabel=x, ylabel=y)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.2)
    if x == "steps":
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return figure, axes


def _styled(groups: Mapping[str, Sequence[Line]]) -> Iterator[tuple[str, Sequence[Line], dict[str, Any]]]:
    """The groups that have lines. An empty one still takes its turn, so a colour means the same in each figure."""
    for index, (name, seeds) in enumerate(groups.items()):
        if seeds:
            yield name, seeds, {"color": f"C{index % 10}", "linestyle": ("-", "--", ":")[index // 10 % 3]}


def _legend(axes: Axes, lines: Mapping[str, Any]) -> None:
    """Below the axes, where any number of names fit."""
    figure: Any = axes.figure
    columns = max(1, min(4, 70 // (8 + max(map(len, lines)))))
    figure.set_figheight(3.6 + 0.18 * -(-len(lines) // columns))
    legend = figure.legend(
        [*lines.values()], [*lines], loc="outside lower center", ncols=columns, frameon=False, fontsize=8
    )
    # Matplotlib would read a name with dollar signs as mathematics.
    for text in legend.get_texts():
        text.set_parse_math(False)


def teacher_curves(curves: Mapping[str, Line], snapshots: Mapping[str, Line]) -> Figure:
    """Thesis Fig. 8."""
    figure, axes = _axes("steps", "level")
    lines = {}
    for name, (curve,), style in _styled({name: [curve] for name, curve in curves.items()}):
        (lines[name],) = axes.plot(*curve, linewidth=1.4, **style)
        axes.plot(*snapshots[name], "o", color=style["color"], markersize=4)
    _legend(axes, lines)
    return figure


def has_band(seeds: Sequence[Line]) -> bool:
    """There is one where three or more seeds cover the same stretch of steps. That of two would fill the figure."""
    return len(seeds) > 2 and max(steps[0] for steps, _ in seeds) < min(steps[-1] for steps, _ in seeds)


def student_curves(groups: Mapping[str, Sequence[Line]], measure: str) -> Figure:
    """Thesis Figs. 9 and 13, ARM's Fig. 1: every seed, and their interquartile mean with its interval."""
    figure, axes = _axes("steps", measure)
    lines = {}
    bands = []
    for name, seeds, style in _styled(groups):
        for seed in seeds:
            axes.plot(*seed, linewidth=0.6, alpha=0.3, **style)
        # Only where every seed has a value, so that a seed that stopped early cannot bend the mean.
        last = min(s[-1] for s, _ in seeds)
        first = min(last, max(s[0] for s, _ in seeds))
        steps = np.unique(np.linspace(first, last, 101))
        middle, low, high = with_interval(np.stack([np.interp(steps, *seed) for seed in seeds], axis=1))
        (lines[name],) = axes.plot(steps, middle, linewidth=2, marker="o" if len(steps) == 1 else "", **style)
        if has_band(seeds):
            bands.append((steps, low, high, style["color"]))
    # The scale is that of the scores, which a wide band would flatten.
    axes.set_ylim(axes.get_ylim())
    for steps, low, high, colour in bands:
        axes.fill_between(steps, low, high, color=colour, alpha=0.15, linewidth=0)
    _legend(axes, lines)
    return figure


def stage_paths(groups: Mapping[str, Sequence[Line]]) -> Figure:
    figure, axes = _axes("steps", "stage")
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    lines = {}
    for name, seeds, style in _styled(groups):
        for seed in seeds:
            (lines[name],) = axes.step(*seed, where="post", linewidth=1.2, alpha=0.7, **style)
    _legend(axes, lines)
    return figure


def agreement(levels: Sequence[float], correlations: Sequence[Sequence[float]]) -> Figure:
    figure, axes = _axes("the student's level", "rank correlation between two scorers")
    for level, values in zip(levels, correlations, strict=True):
        axes.plot([level] * len(values), values, "o", color="C0", alpha=0.3, markersize=4)
    axes.plot(levels, [np.mean(values) for values in correlations], color="C0")
    axes.set_ylim(-1, 1)
    axes.axhline(0, color="grey", linewidth=0.8)
    return figure


def score_histogram(scores: np.ndarray) -> Figure:
    """Thesis Fig. 10."""
    figure, axes = _axes("progress score Γ", "steps", 4.8)
    reach = float(np.quantile(np.abs(scores), 0.999)) or 1.0
    axes.hist(scores.clip(-reach, reach), bins=81, range=(-reach, reach), log=True, histtype="stepfilled")
    axes.xaxis.set_major_locator(MaxNLocator(5))
    return figure


def embedding(points: np.ndarray, scores: np.ndarray) -> Figure:
    """Thesis Fig. 11."""
    figure, axes = _axes("", "", 4.8)
    axes.set_axis_off()
    reach = float(np.abs(scores).max()) or 1.0
    order = np.abs(scores).argsort()
    scale = SymLogNorm(reach / 10, vmin=-reach, vmax=reach)
    dots = axes.scatter(
        points[order, 0], points[order, 1], c=scores[order], cmap="coolwarm", norm=scale, s=12, linewidths=0
    )
    figure.colorbar(dots, label="progress score Γ", ticks=[-reach, -reach / 10, 0, reach / 10, reach], format="%.1g")
    return figure
