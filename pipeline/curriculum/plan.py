"""What a curriculum will hold, worked out from the teachers' manifests and games before any frame is read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...datasets.contents import Teacher
from ...datasets.encoding import MAX_DECODED_BYTES
from ...datasets.errors import TutelageError
from ...datasets.history import History
from ...datasets.stages import MAX_SCORERS, Pick, match_changes, scorers, snapshot_levels, window_span
from ...trainer.settings import Settings


class Entry(NamedTuple):
    """What one teacher gives at one stage."""

    match: int
    window: Pick
    scorers: list[Pick]


class PlannedStage(NamedTuple):
    low: float | None
    changed: dict[int, Entry]  # by teacher; the others keep the entry that they had


@dataclass(frozen=True)
class Plan:
    teachers: list[Teacher]
    strongest: int
    spans: dict[Pick, tuple[int, int]]  # the steps of every window
    stages: list[PlannedStage]

    @property
    def pairs(self) -> dict[Pick, list[Pick]]:
        """Every window, with each snapshot that scores it at some stage."""
        found: dict[Pick, set[Pick]] = {window: set() for window in self.spans}
        for stage in self.stages:
            for entry in stage.changed.values():
                found[entry.window].update(entry.scorers)
        return {window: sorted(picks) for window, picks in found.items()}


def plan(
    histories: Sequence[History], settings: Settings, can_label: Sequence[bool], can_score: Sequence[bool]
) -> Plan:
    """Algorithm 3 at every level. The last two say whose function can be run, and whose can be differentiated."""
    teachers = []
    spans = {}
    for index, history in enumerate(histories):
        episodes = history.episodes
        episodes = episodes.filter(~episodes["advised"].to_numpy())
        games = {name: episodes[name].to_numpy() for name in ("end_step", "length", "score")}
        teachers.append(_teacher(history, games, settings))
        for snapshot, span in enumerate(_spans(history, teachers[-1].snapshot_steps, games, settings)):
            spans[Pick(index, snapshot)] = span
    # Labels need a function, so a teacher that has one comes first.
    strongest = max(range(len(teachers)), key=lambda index: (can_label[index], teachers[index].strength))
    return Plan(teachers, strongest, spans, list(_stages(histories, teachers, settings.lead, can_score)))


def _stages(
    histories: Sequence[History], teachers: list[Teacher], lead: int, can_score: Sequence[bool]
) -> Iterator[PlannedStage]:
    """A new match changes its own teacher's entry, and those of the few whose windows it scores."""
    count = len(teachers)
    matches = [0] * count
    abstains = [True] * count
    for low, moved in match_changes([teacher.snapshot_levels for teacher in teachers]):
        for teacher, match in moved.items():
            matches[teacher] = match
            abstains[teacher] = not can_score[teacher] or _is_final(histories[teacher], match)
        changed = {}
        for teacher in sorted({(mover - back) % count for mover in moved for back in range(MAX_SCORERS + 1)}):
            window = Pick(teacher, min(matches[teacher] + lead, len(teachers[teacher].snapshot_steps) - 1))
            changed[teacher] = Entry(matches[teacher], window, scorers(teacher, matches, abstains))
        yield PlannedStage(low, changed)


def _is_final(history: History, snapshot: int) -> bool:
    """Then θ* − θ is zero. That also holds before a teacher's first update."""
    snapshots = history.manifest.snapshots
    return snapshots[snapshot].weights.sha256 == snapshots[-1].weights.sha256


def _teacher(history: History, games: dict[str, np.ndarray], settings: Settings) -> Teacher:
    manifest = history.manifest
    steps = [snapshot.step for snapshot in manifest.snapshots]
    if not steps:
        # An agent that left no weights is matched at even intervals.
        steps = [*range(settings.snapshot_every, manifest.steps, settings.snapshot_every), manifest.steps]
    levels = snapshot_levels(steps, games["end_step"], games["score"], settings.level_games)
    if levels[-1] is None:
        levels[-1] = manifest.evaluation
    if levels[-1] is None or not manifest.steps:
        raise TutelageError(f"{history.store.name} finished no game, so it has no level to match; record more steps")
    first = games["score"][: settings.level_games]
    return Teacher(
        name=history.store.folder,
        seed=manifest.seed,
        steps=manifest.steps,
        cost=manifest.cost,
        strength=levels[-1] if manifest.evaluation is None else manifest.evaluation,
        first_level=manifest.settings.get("random_level", float(first.mean()) if len(first) else levels[-1]),
        snapshot_steps=tuple(steps),
        snapshot_levels=tuple(levels),
    )


def _spans(
    history: History, steps: Sequence[int], games: dict[str, np.ndarray], settings: Settings
) -> list[tuple[int, int]]:
    gaps = np.diff([0, *steps])
    # The last snapshot comes whenever the teacher stops, so its gap is no interval.
    interval = int(np.median(gaps[:-1] if len(gaps) > 1 else gaps)) or history.steps
    # Half the readers' limit, since games that start inside a window bring whole stacks.
    most = MAX_DECODED_BYTES // 2 // max(64, history.task.frame_bytes)
    spans = []
    for step in steps:
        size = interval
        if settings.window_games and len(games["length"]):
            first = int(games["end_step"].searchsorted(step)) - settings.window_games // 2
            first = max(0, min(first, len(games["length"]) - settings.window_games))
            size = int(games["length"][first : first + settings.window_games].sum())
        spans.append(window_span(step, min(size, most), history.steps, history.manifest.lanes))
    return spans
