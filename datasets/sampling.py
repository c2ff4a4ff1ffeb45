"""From progress scores to the probabilities and importance weights of thesis §4.2."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import Field

from .clock import Schedule
from .steps import ReturnRule


class Sampling(ReturnRule):
    """What is drawn from a curriculum, and how. None of it needs rescoring."""

    stage: Literal["none", "matched", "best", "random", "all"] = Field("matched", description="Which windows are held")
    sampling: Literal["uniform", "progress", "signed", "shuffled"] = Field(
        "progress", description="How a step is drawn from the held windows"
    )
    alpha: float = Field(1.0, ge=0, le=10, description="α: the power that turns scores into probabilities")
    beta: Schedule = Field(((0, 0.0), (1_000_000, 1.0)), description="β: the power of the importance weights")
    floor: float = Field(0.001, gt=0, description="The least score, as a share of the mean absolute score")
    weight_cap: float | None = Field(10.0, gt=0, description="The largest importance weight")
    max_teachers: int = Field(5, ge=1, description="How many teachers a student draws, and so windows it holds")
    held_bytes: int = Field(0, ge=0, description="Memory for holding more windows than that under `all`")


def averaged(scores: Sequence[np.ndarray]) -> np.ndarray | None:
    """The signed mean of a window's scorers; None where all abstain."""
    return np.mean(scores, axis=0) if scores else None


def priorities(scores: Sequence[np.ndarray | None], sizes: Sequence[int], settings: Sampling) -> np.ndarray:
    """Probability times the number of steps, |D| p(s), over the windows of one stage: 1 means uniform.

    A window that nobody scored keeps its uniform share. With `signed` sampling a negative entry means: draw by its
    size, and negate the gradient.
    """
    result = np.ones(sum(sizes))
    known = [part for part in scores if part is not None]
    if not any(part.any() for part in known):
        return result
    score = np.concatenate(known).astype(np.float64)
    score /= np.abs(score).mean()
    sign = np.where(score < 0, -1, 1) if settings.sampling == "signed" else 1
    priority = np.maximum(score * sign, settings.floor) ** settings.alpha
    result[np.repeat([part is not None for part in scores], sizes)] = sign * priority / priority.mean()
    return result


def importance_weights(priority: np.ndarray, beta: float, cap: float | None) -> np.ndarray:
    """w(s) = (|D| p(s))^-β, with the priority's sign: [B] -> [B]."""
    uncapped = np.abs(priority) ** -beta
    capped = np.minimum(uncapped, cap or np.inf)
    return np.copysign(capped, priority)


def draw(cumulative: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Indices in proportion to the steps of a cumulative sum."""
    return cumulative[:-1].searchsorted(rng.random(count) * cumulative[-1], side="right")


def perplexity(priority: np.ndarray) -> float:
    """The number of equally likely steps that would have this distribution's entropy."""
    probability = np.abs(priority) / np.abs(priority).sum()
    return float(np.exp(-(probability * np.log(probability)).sum()))
