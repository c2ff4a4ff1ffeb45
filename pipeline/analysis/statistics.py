"""What `compare` measures of a run, and how seeds are summed up."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from ...datasets.history import History

# A bootstrap of fewer seeds is too narrow: of three, its "95%" interval holds the truth about seven times in ten.
BOOTSTRAP_SEEDS = 10


class Curve(NamedTuple):
    steps: np.ndarray
    scores: np.ndarray  # the mean of each evaluation
    updates: np.ndarray


def evaluation_curve(run: History) -> Curve:
    table = run.table("evaluations")
    steps, first, group = np.unique(table["step"].to_numpy(), return_index=True, return_inverse=True)
    scores = np.bincount(group, table["score"].to_numpy()) / np.bincount(group)
    return Curve(steps, scores, table["updates"].to_numpy()[first])


def measure(curve: Curve, threshold: float | None) -> dict[str, Any]:
    """A run that never reaches the threshold is counted at its last step, and marked."""
    reached = np.flatnonzero(curve.scores >= (np.inf if threshold is None else threshold))
    at = reached[0] if len(reached) else -1
    span = curve.steps[-1] - curve.steps[0]
    return {
        "reached": bool(len(reached)),
        "steps_to_threshold": int(curve.steps[at]),
        "updates_to_threshold": int(curve.updates[at]),
        "area": float(np.trapezoid(curve.scores, curve.steps) / span if span else curve.scores[0]),
        "final": float(curve.scores[-1]),
    }


def interquartile_mean(values: Sequence[float] | np.ndarray, axis: int = -1) -> np.ndarray:
    return stats.trim_mean(values, 0.25, axis=axis)


def difference_interval(first: Sequence[float], second: Sequence[float]) -> tuple[float, float] | None:
    """Welch's 95% interval for the difference of two means; None unless each has several seeds."""
    if min(len(first), len(second)) < 2:
        return None
    if not (np.ptp(first) or np.ptp(second)):
        return first[0] - second[0], first[0] - second[0]
    with warnings.catch_warnings(action="ignore"):
        low, high = stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    return float(low), float(high)


def with_interval(values: Sequence[float] | np.ndarray) -> tuple[Any, Any, Any]:
    """The interquartile mean over the last axis, and its 95% interval; None for one seed."""
    middle = interquartile_mean(values).tolist()
    if np.shape(values)[-1] < 2:
        return middle, None, None
    if np.shape(values)[-1] < BOOTSTRAP_SEEDS:
        margin = _yuen_margin(values)
        return middle, (middle - margin).tolist(), (middle + margin).tolist()
    found = stats.bootstrap((values,), interquartile_mean, n_resamples=2000, method="percentile", axis=-1, rng=0)
    return middle, found.confidence_interval.low.tolist(), found.confidence_interval.high.tolist()


def _yuen_margin(values: Sequence[float] | np.ndarray) -> np.ndarray:
    """Half of the t interval of a trimmed mean. Under four seeds nothing is trimmed, and it is Student's."""
    ordered = np.sort(values)
    seeds = ordered.shape[-1]
    trimmed = seeds // 4
    kept = seeds - 2 * trimmed
    winsorised = ordered.clip(ordered[..., [trimmed]], ordered[..., [-1 - trimmed]])
    error = np.sqrt(winsorised.var(-1) * seeds / (kept * (kept - 1)))
    return stats.t.ppf(0.975, kept - 1) * error
