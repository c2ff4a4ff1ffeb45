"""A digest: a curriculum of a few labelled states, and what a trial student makes of them."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ...datasets.contents import CurriculumManifest, Digest, Stage, Window
from ...datasets.curriculum import Curriculum, encode_labels
from ...datasets.encoding import PARQUET
from ...datasets.errors import TutelageError, notice
from ...datasets.states import BZIP2, StoredStates, encode_states
from ...datasets.store import Store
from ...trainer.blueprint import Blueprint
from ...trainer.devices.device import Device
from ...trainer.encoders import kind_of
from ...trainer.environments.maker import Maker, inherit_task
from ...trainer.loop import Loop
from ...trainer.presets import FROM_DIGEST, student_settings
from ...trainer.teaching.course import Course
from ..execution.context import Context, Update
from ..execution.machine import cores
from ..execution.supervision import supervised
from ..options import Options
from ..results import naming_in
from .choosing import CHOICES, RECIPES, Selection, TrialStudent, draw_candidates

TRIAL_GAMES = 30
# A digest teaches if its student gets this share of the way from random play to its labeller.
ENOUGH = 0.9
MOST_DOUBLINGS = 3
FITTING_ROUNDS = 8
# Stands for the trial student's score while a digest is weighed: no real score takes more characters.
LONGEST_SCORE = -1e9 / 7

Weigh = Callable[[CurriculumManifest], int]


def make_digest(
    given: object,
    source: Curriculum,
    limit: int,
    choice: str | None,
    staging: Store,
    weigh: Weigh,
    options: Mapping[str, Any],
) -> CurriculumManifest:
    """Its files go to `staging`. `weigh` gives the bytes that a manifest and those take once they are packed."""
    own = Options.of(options)
    maker = inherit_task(source.task, source.name, naming_in(given, own.naming))
    with supervised(own.device) as context:
        context.threads = cores()
        return Digester(source, maker, (choice or CHOICES[0]).lower(), own.seed or 0, staging, weigh, context).make(
            limit
        )


class Digester:
    def __init__(
        self,
        source: Curriculum,
        maker: Maker,
        choice: str,
        seed: int,
        staging: Store,
        weigh: Weigh,
        context: Context,
    ) -> None:
        if choice not in CHOICES:
            raise TutelageError(f"unknown choice {choice!r}; there are {', '.join(CHOICES)}")
        if not source.has_labels:
            raise TutelageError(f"a digest is labelled states, and {source.name} has no labels")
        self._source = source
        self._maker = maker
        self._choice = choice
        self._seed = seed
        self._staging = staging
        self._weigh = weigh
        self._context = context
        self._recipe = RECIPES[kind_of(maker.task)]
        self._settings = student_settings(maker.task, "default", {**FROM_DIGEST, "sharpness": self._recipe.sharpness})
        self._axes: tuple[int, ...] | None = None

    def make(self, limit: int) -> CurriculumManifest:
        context = self._context
        rng = np.random.default_rng(self._seed)
        self._candidates = draw_candidates(self._source, self._settings, rng)
        with Device.for_task(self._maker.task, context.device, self._settings.precision, context.threads) as device:
            student = TrialStudent(self._source.task, self._candidates, self._settings, device)
            self._selection = Selection(self._candidates, self._choice, self._recipe.greed, student, rng, context.poll)
            digest = self._tried(self._fitting(limit), device)
            if not self._teaches(digest):
                notice(self._shortfall(digest, limit, device))
        return digest

    def _fitting(self, limit: int) -> CurriculumManifest:
        """The most states that fit, to within a few."""
        least = self._weigh(self._of(np.arange(1), keep_axes=False))
        sample = np.arange(len(self._candidates.obs))[:: len(self._candidates.obs) // 200 + 1]
        each = max(1.0, (self._weigh(self._of(sample)) - least) / len(sample))
        count = max(1, int((limit - least) / each))
        best = None
        for _ in range(FITTING_ROUNDS if limit >= least else 0):
            digest = self._of(self._selection.first(count))
            size = self._weigh(digest)
            held = digest.windows[0].size
            if size <= limit and (best is None or held > best.windows[0].size):
                best = digest
            if size <= limit and (size > 0.99 * limit or held < count):
                break
            count = max(1, min(int(held * 0.995 * (limit - least) / max(1, size - least)), 2 * held))
        if best is None:
            raise TutelageError(f"a digest of this task takes at least {max(least, limit + 1):,} bytes, with its card")
        return best

    def _of(self, states: np.ndarray, keep_axes: bool = True) -> CurriculumManifest:
        source = self._source.manifest
        states = np.sort(states)
        data, axes = encode_states(self._candidates.obs[states], self._axes)
        self._axes = axes if keep_axes else None
        frames = self._staging.put("states", BZIP2, data)
        shard = StoredStates(
            count=len(states), frame_count=len(states) * source.task.stack + 1, axes=axes, frames=frames
        )
        labels = self._staging.put("labels", PARQUET, encode_labels(self._candidates.logits[states]))
        teachers = [
            one.model_copy(
                update={"snapshot_steps": one.snapshot_steps[-1:], "snapshot_levels": one.snapshot_levels[-1:]}
            )
            for one in source.teachers
        ]
        firsts = (0,) * len(teachers)
        of_steps = source.digest.of_steps if source.digest else sum(window.size for window in source.windows)
        changes = {
            "parents": (*source.parents, self._source.identity),
            "teachers": tuple(teachers),
            "architecture": None,
            "weights": None,
            "windows": (Window(teacher=source.strongest, snapshot=0, size=len(states), shard=shard, labels=labels),),
            "scores": (),
            "stages": (Stage(low=None, matches=firsts, windows=firsts, scores=((),) * len(teachers)),),
            "labeller": self._source.labeller.model_copy(update={"gives": "logits", "returns": None}),
            "digest": Digest(
                choice=self._choice, of_steps=of_steps, trial_score=LONGEST_SCORE, trial_games=TRIAL_GAMES
            ),
        }
        return CurriculumManifest(**dict(source) | changes)

    def _tried(self, digest: CurriculumManifest, device: Device) -> CurriculumManifest:
        """By the very student that `train-student` makes of it."""
        assert digest.digest
        curriculum = Curriculum(self._staging, digest)
        settings = student_settings(self._maker.task, "default", {}, curriculum)
        blueprint = Blueprint(self._maker.task, settings.architecture)
        # A stream of random numbers that no student or teacher has.
        loop = Loop(
            self._maker, blueprint, settings, (self._seed, 2), device, Course(curriculum), poll=self._context.poll
        )
        while loop.preparing:
            loop.prepare()
            self._context.poll(
                lambda: Update("trial student", loop.learner.updates, settings.offline_updates, "updates")
            )
        score = float(f"{loop.evaluate(TRIAL_GAMES).mean:.4g}")
        self._context.report(Update("trial student", 1, 1, "updates"))
        return digest.model_copy(update={"digest": digest.digest.model_copy(update={"trial_score": score})})

    def _teaches(self, digest: CurriculumManifest) -> bool:
        assert digest.digest
        strength = self._source.strength
        firsts = [teacher.first_level for teacher in digest.teachers if teacher.first_level is not None]
        return (
            strength is None
            or not firsts
            or digest.digest.trial_score >= min(firsts) + ENOUGH * (strength - min(firsts))
        )

    def _shortfall(self, digest: CurriculumManifest, limit: int, device: Device) -> str:
        assert digest.digest
        said = f"{limit:,} bytes are too few to teach: the trial student scores {digest.digest.trial_score:.4g}, "
        said += f"and its labeller {self._source.strength:.4g}"
        for _ in range(MOST_DOUBLINGS):
            if digest.windows[0].size == len(self._candidates.obs):
                break
            limit *= 2
            digest = self._tried(self._fitting(limit), device)
            if self._teaches(digest) and digest.digest:
                return f"{said}; with --max-size {limit} it scores {digest.digest.trial_score:.4g}"
        return f"{said}; no size up to {limit:,} bytes is enough, so share the whole curriculum"
