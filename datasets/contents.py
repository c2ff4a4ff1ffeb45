"""What a curriculum's manifest lists: teachers, windows, scores, stages, and where its labels came from."""

from itertools import pairwise
from typing import Literal

from pydantic import Field, NonNegativeInt, ValidationError, model_validator

from .architecture import Architecture, Gives
from .encoding import MAX_DECODED_BYTES
from .errors import first_problem
from .files import File
from .frozen import Frozen, added
from .history import Cost
from .manifest import Manifest
from .states import StoredStates
from .steps import ReturnRule
from .strips import StoredStrip


class Teacher(Frozen):
    name: str
    seed: int | None
    steps: NonNegativeInt
    cost: Cost
    # Its final evaluation or, lacking one, its last level. None if it never finished a game.
    strength: float | None
    # The level of its first games, which stands for random play.
    first_level: float | None
    snapshot_steps: tuple[int, ...]
    snapshot_levels: tuple[float | None, ...]


class Window(Frozen):
    teacher: NonNegativeInt
    snapshot: NonNegativeInt
    # The steps that may be drawn: the first of the shard. The rest is padding for their returns.
    size: int = Field(ge=1)
    shard: StoredStrip | StoredStates
    labels: File | None


class Scores(Frozen):
    """One scorer's progress scores for one window. After `--dedupe`, the stage's average, with no one scorer."""

    teacher: NonNegativeInt | None
    snapshot: NonNegativeInt | None
    window: NonNegativeInt
    file: File


class Stage(Frozen):
    """What a student gets from level `low` to the next stage's. The tuples have one entry for each of `teachers`.

    That is every teacher if it is None. Any other keeps what it had in the stage before.
    """

    low: float | None
    matches: tuple[NonNegativeInt, ...]
    windows: tuple[NonNegativeInt, ...]
    scores: tuple[tuple[NonNegativeInt, ...], ...]  # the entries of `scores` to average for that window
    perplexity: tuple[float, float] | None = None  # before and after `--dedupe`
    teachers: tuple[NonNegativeInt, ...] | None = added(None)


class Labeller(Frozen):
    """The agent whose outputs are the labels."""

    name: str
    gives: Gives = "values"
    # What its values are sums of. None if that is not known, and then only their order is taught.
    returns: ReturnRule | None = None
    # The mean score of each candidate in the games that chose among them.
    trials: dict[str, float] = {}
    # Its own score and the best teacher's, in other games than those.
    score: float | None = None
    teacher_score: float | None = None
    cost: Cost = Cost()
    steps: NonNegativeInt = 0  # played to choose it and to score it


class Terms(Frozen):
    licence: str
    author: str | None = None


class Digest(Frozen):
    """How a digest's states were chosen, and what a trial student made of them."""

    choice: str
    of_steps: NonNegativeInt
    trial_score: float
    trial_games: NonNegativeInt


class CurriculumManifest(Manifest):
    kind: Literal["curriculum"] = "curriculum"
    level_games: int = Field(ge=1, le=10**6)
    teachers: tuple[Teacher, ...] = Field(min_length=1)
    strongest: NonNegativeInt
    architecture: Architecture | None  # of the labeller
    weights: File | None
    windows: tuple[Window, ...] = Field(min_length=1)
    scores: tuple[Scores, ...]
    stages: tuple[Stage, ...] = Field(min_length=1)
    seconds: float = 0.0  # of all the jobs that made it
    card: File | None = None
    # None means the strongest teacher's values, under this curriculum's own returns.
    labeller: Labeller | None = added(None)
    # Those of each pack that it has been through, the current ones last.
    terms: tuple[Terms, ...] = added(())
    digest: Digest | None = added(None)

    @property
    def returns(self) -> ReturnRule:
        return ReturnRule.model_validate({k: v for k, v in self.settings.items() if k in ReturnRule.model_fields})

    @model_validator(mode="after")
    def _holds_together(self) -> "CurriculumManifest":
        try:
            self.returns  # noqa: B018
        except ValidationError as error:
            raise ValueError(first_problem(error)) from None
        if self.strongest >= len(self.teachers):
            raise ValueError("its strongest teacher is not there")
        if any(len(teacher.snapshot_steps) != len(teacher.snapshot_levels) for teacher in self.teachers):
            raise ValueError("a teacher does not have one level a snapshot")
        if any(entry.window >= len(self.windows) for entry in self.scores):
            raise ValueError("it has scores of a window that is not there")
        self._check_windows()
        self._check_stages()
        return self

    def _check_windows(self) -> None:
        for window in self.windows:
            if max(window.shard.frame_count * self.task.frame_bytes, 64 * window.size) > MAX_DECODED_BYTES:
                raise ValueError(f"a window is larger than the limit of {MAX_DECODED_BYTES:,} bytes")
            if window.size > window.shard.stop - window.shard.start:
                raise ValueError("a window is longer than its shard")
            if isinstance(window.shard, StoredStates) != bool(self.digest) or (self.digest and not window.labels):
                raise ValueError("a digest, and only a digest, holds labelled states")
        owners = {window.teacher for window in self.windows}
        if owners != ({self.strongest} if self.digest else set(range(len(self.teachers)))):
            raise ValueError("its windows and its teachers do not agree")

    def _check_stages(self) -> None:
        lows = [stage.low for stage in self.stages[1:] if stage.low is not None]
        if len(lows) < len(self.stages) - 1 or any(a >= b for a, b in pairwise(lows)):
            raise ValueError("its stages are out of order")
        if self.stages[0].teachers is not None:
            raise ValueError("its first stage does not have every teacher")
        for stage in self.stages:
            teachers = range(len(self.teachers)) if stage.teachers is None else stage.teachers
            if not len(stage.matches) == len(stage.windows) == len(stage.scores) == len(teachers) > 0:
                raise ValueError("a stage does not have one entry a teacher")
            for teacher, match, window, scores in zip(
                teachers, stage.matches, stage.windows, stage.scores, strict=True
            ):
                if teacher >= len(self.teachers) or match >= len(self.teachers[teacher].snapshot_steps):
                    raise ValueError("a stage names a teacher or a snapshot that is not there")
                known = all(i < len(self.scores) and self.scores[i].window == window for i in scores)
                if window >= len(self.windows) or not known:
                    raise ValueError("a stage names a window or scores that are not there")
                if not self.digest and self.windows[window].teacher != teacher:
                    raise ValueError("a stage gives a teacher another's window")
