"""Lanes that do not step together, put back into rounds."""

from collections import deque
from collections.abc import Iterator
from typing import Any


class LaneQueues:
    def __init__(self, lanes: int) -> None:
        self._waiting: list[deque[dict[str, Any]]] = [deque() for _ in range(lanes)]

    def push(self, lane: int, step: dict[str, Any]) -> None:
        self._waiting[lane].append(step)

    def end_game(self, lane: int) -> None:
        """The lane's newest step was its game's last. If that game was not over, it was cut off."""
        if self._waiting[lane]:
            self._waiting[lane][-1]["truncated"] = not self._waiting[lane][-1]["terminated"]

    def rounds(self) -> Iterator[dict[str, list[Any]]]:
        """While every lane has a step waiting: each field of those steps, lane by lane."""
        while all(self._waiting):
            steps = [waiting.popleft() for waiting in self._waiting]
            yield {name: [step[name] for step in steps] for name in steps[0]}
