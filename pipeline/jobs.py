"""A teacher or a student to be trained: what it is, what it costs, and how it stands to what is already there."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ..datasets.architecture import Own
from ..datasets.errors import TutelageError
from ..datasets.history import History, TrainingManifest
from ..datasets.manifest import MANIFEST
from ..datasets.store import Store
from ..trainer.blueprint import Blueprint, OwnFactory
from ..trainer.environments.maker import Maker
from ..trainer.loop import pool_frames
from ..trainer.settings import Measuring, Settings, with_implied
from ..trainer.teaching.course import Course
from .display import Outcome
from .execution.context import Needs

# A process with torch, the networks and a segment being written, measured on Pong.
PROCESS_BYTES = 10**9
# A stored step of a busy game.
STEP_BYTES = {"atari": 300, "minatar": 30}
# What the replay keeps of a step beside its frame.
ROW_BYTES = 64


def blueprint_for(maker: Maker, settings: Settings, factory: OwnFactory | None) -> Blueprint:
    return Blueprint(
        maker.task, factory.architecture(settings.scale_values) if factory else settings.architecture, factory
    )


@dataclass(frozen=True)
class TrainingJob:
    store: Store
    kind: Literal["history", "run"]
    maker: Maker
    blueprint: Blueprint
    settings: Settings
    preset: str
    seed: int
    course: Course | None = None

    @property
    def manifest(self) -> TrainingManifest:
        curriculum = self.course and self.course.curriculum
        return TrainingManifest(
            kind=self.kind,
            task=self.maker.task,
            preset=self.preset,
            settings=self.settings.learning_identity() | self.settings.of(Measuring),
            parents=(curriculum.identity,) if curriculum else (),
            taught_from=curriculum.name if curriculum else None,
            method=self.settings.method,
            seed=self.seed,
            lanes=self.settings.lanes,
            architecture=self.blueprint.architecture,
        )

    @property
    def needs(self) -> Needs:
        frames = pool_frames(self.maker, self.settings, self.course)
        live_teacher = self.course and self.course.live_teacher
        is_ours = not (self.blueprint.factory or (live_teacher and live_teacher.factory))
        return Needs(
            host_bytes=PROCESS_BYTES + frames * ROW_BYTES,
            device_bytes=frames * self.maker.task.frame_bytes,
            shares_process=self.maker.steps_without_python and is_ours,
            is_long=True,
        )

    @property
    def disk(self) -> int:
        """About how many bytes it writes if it uses its whole budget."""
        settings = self.settings
        task = self.maker.task
        teaches = self.kind == "history"
        weights = 4 * sum(weight.numel() for weight in self.blueprint.new(0).parameters())
        steps = settings.steps if teaches else min(settings.steps, settings.replay_size)
        # A checkpoint holds three networks and Adam's two moments.
        copies = 7 + teaches * settings.steps // settings.snapshot_every
        return steps * STEP_BYTES.get(task.family, task.frame_bytes) + weights * copies

    def difference(self, stored: History) -> str | None:
        """The first way, its budget aside, in which `stored` was made otherwise."""
        theirs = stored.manifest
        wanted = self.manifest
        if difference := wanted.task.difference(stored.task):
            return f"for another task: {difference}"
        if wanted.task.code_differs(stored.task):
            return "before the code of its environment or wrappers changed"
        if theirs.method is None:
            return "by someone else's loop"
        networks = [_network(manifest) for manifest in (theirs, wanted)]
        if networks[0] != networks[1]:
            return "with {}, not {}".format(*networks)
        if isinstance(theirs.architecture, Own) and theirs.architecture.code != self.blueprint.code.hash:
            return "before the code of its network changed"
        ours = {**self.settings.learning_identity(), "seed": self.seed, "curriculum": wanted.parents}
        made = {**with_implied(theirs.settings, Settings), "seed": theirs.seed, "curriculum": theirs.parents}
        name = next((name for name in ours if name != "steps" and ours[name] != made[name]), None)
        if name == "curriculum":
            return f"from another curriculum, {theirs.taught_from or 'or from none'}"
        return name and f"with {name}={made[name]}, not {ours[name]}"

    def earlier(self) -> History | None:
        """What is there to go on from. It is refused if it was made otherwise, so that settings and code never mix."""
        if not (earlier := started(self.store)):
            return None
        budget = budget_of(earlier)
        lower = budget > self.settings.steps and f"with steps={budget}, not {self.settings.steps}"
        other_kind = earlier.manifest.kind != self.kind and f"as a {earlier.manifest.kind}"
        if difference := other_kind or self.difference(earlier) or lower:
            raise TutelageError(
                f"{self.store.name} was made {difference}; add --fresh to set it aside, or use another --root or --seed"
            )
        return earlier

    @property
    def finished(self) -> bool:
        earlier = self.earlier()
        if earlier is None or not earlier.manifest.finished:
            return False
        reached_its_level = earlier.steps < budget_of(earlier)
        return reached_its_level or budget_of(earlier) == self.settings.steps


def started(store: Store) -> History | None:
    """A learner that stopped before its first checkpoint has left nothing but its manifest."""
    found = History(store) if store.exists(MANIFEST) else None
    return found if found and (found.manifest.finished or found.manifest.checkpoint or found.steps) else None


def budget_of(stored: History) -> int:
    return stored.manifest.settings.get("steps", 0)


def _network(manifest: TrainingManifest) -> str:
    own = manifest.architecture
    return f"the network {own.factory.partition(':')[2]}" if isinstance(own, Own) else "a built-in network"


def most_of(needs: Sequence[Needs]) -> Needs:
    return Needs(
        host_bytes=max((one.host_bytes for one in needs), default=0),
        device_bytes=max((one.device_bytes for one in needs), default=0),
        shares_process=all(one.shares_process for one in needs),
        is_long=True,
    )


def training_costs(jobs: Sequence[TrainingJob]) -> Outcome:
    return costs(len(jobs), sum(job.disk for job in jobs), most_of([job.needs for job in jobs]))


def costs(jobs: int, disk: int, needs: Needs, **more: Any) -> Outcome:
    """What `--dry-run` says."""
    memory = math.ceil((needs.host_bytes + needs.device_bytes) / 1e6)
    return Outcome(facts={"tasks": jobs, "disk_mb": math.ceil(disk / 1e6), "memory_mb_per_task": memory, **more})
