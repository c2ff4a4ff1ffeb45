"""The one clock: agent steps, summed over a run's lanes. Periods, schedules and the level are read from it."""

from collections import deque
from collections.abc import Iterable
from itertools import pairwise
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

Points = tuple[tuple[int, float], ...]


def _as_points(value: Any) -> Any:
    return ((0, value),) if isinstance(value, int | float | str) else value


def _check_points(points: Points) -> Points:
    if any(a[0] >= b[0] for a, b in pairwise(points)):
        raise ValueError("a schedule's steps must rise")
    if not all(0 <= value <= 1 for _, value in points):
        raise ValueError("values must lie between 0 and 1")
    return points


# A constant, or (step, value) points joined by straight lines and held flat beyond the ends.
Schedule = Annotated[Points, Field(min_length=1), BeforeValidator(_as_points), AfterValidator(_check_points)]


def value_at(schedule: Points, step: int) -> float:
    if step >= schedule[-1][0]:
        return schedule[-1][1]
    for (start, first), (stop, last) in pairwise(schedule):
        if start <= step < stop:
            return first + (last - first) * (step - start) / (stop - start)
    return schedule[0][1]


def due(before: int, after: int, period: int) -> int:
    """How many times a period falls in (before, after]. Nothing is lost when it does not divide by the lanes."""
    return after // period - before // period


class Level:
    """The mean raw score of the last whole games."""

    def __init__(self, games: int, scores: Iterable[float] = ()) -> None:
        self.scores = deque(scores, maxlen=games)

    @property
    def value(self) -> float | None:
        return sum(self.scores) / len(self.scores) if self.scores else None

    def reaches(self, target: float | None) -> bool:
        """Only a full count of games can reach a target: the first few to end are a biased sample."""
        if target is None or len(self.scores) != self.scores.maxlen:
            return False
        return (self.value or 0.0) >= target
