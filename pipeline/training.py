"""One teacher or student from start to finish, or from its last checkpoint: the agent, joined to its journal."""

import gc
import time
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch

from ..datasets.clock import due, value_at
from ..datasets.curriculum import Curriculum
from ..datasets.errors import TutelageError
from ..datasets.history import Cost, History, TrainingManifest
from ..datasets.journal import Journal
from ..datasets.manifest import MANIFEST
from ..datasets.store import Store
from ..datasets.task import Game
from ..trainer.devices.device import Device, useful_threads
from ..trainer.loop import Agent, pool_frames
from ..trainer.networks import QNetwork, weights_of
from ..trainer.settings import Settings
from .board import Board
from .execution.context import Context, StoppedError, Update

METRICS_EVERY = 1000
# A process with torch, the networks and a segment being written, measured on Pong.
PROCESS_BYTES = 10**9
# A stored step of a busy game.
STEP_BYTES = {"atari": 300, "minatar": 30}


@dataclass(frozen=True)
class TrainingJob:
    store: Store
    kind: Literal["history", "run"]
    game: Game
    settings: Settings
    seed: int
    curriculum: Curriculum | None = None

    @property
    def manifest(self) -> TrainingManifest:
        return TrainingManifest(
            kind=self.kind,
            game=self.game,
            settings=self.settings.learning_identity(),
            parents=(self.curriculum.identity,) if self.curriculum else (),
            method=self.settings.method,
            seed=self.seed,
            lanes=self.settings.lanes,
            architecture=self.settings.architecture,
        )

    @property
    def memory(self) -> int:
        """About how many bytes it needs."""
        return PROCESS_BYTES + pool_frames(self.game, self.settings, self.curriculum) * (self.game.frame_bytes + 64)

    @property
    def disk(self) -> int:
        """About how many bytes it writes if it uses its whole budget."""
        settings, teaches = self.settings, self.kind == "history"
        with torch.device("meta"):
            weights = 4 * sum(p.numel() for p in QNetwork(self.game, settings.architecture).parameters())
        step = STEP_BYTES.get(self.game.family, self.game.frame_bytes)
        steps = settings.steps if teaches else min(settings.steps, settings.replay_size)
        # A checkpoint holds two networks and Adam's two moments.
        return steps * step + weights * (5 + teaches * settings.steps // settings.snapshot_every)

    def earlier(self) -> History | None:
        """What is already there. It is refused if it was made otherwise, so settings never mix."""
        if not self.store.exists(MANIFEST):
            return None
        earlier, wanted = History(self.store, self.kind), self.manifest
        self.game.require_same(earlier.game, self.store.name)
        ours, theirs = ({**m.settings, "seed": m.seed, "curriculum": m.parents} for m in (wanted, earlier.manifest))
        for name in ours:
            if ours[name] != theirs.get(name):
                raise TutelageError(
                    f"{self.store.name} was made with {name}={theirs.get(name)}, not {ours[name]}; "
                    "give the same settings, or another --root or --seed"
                )
        return earlier

    @property
    def finished(self) -> bool:
        earlier = self.earlier()
        return earlier is not None and earlier.manifest.finished


def train(job: TrainingJob, context: Context) -> None:
    """Safe to run again at any point: it continues what is there, and leaves a finished job alone."""
    with job.store.claim():
        earlier = job.earlier()
        if earlier is None or not earlier.manifest.finished:
            device = Device(context.device, job.settings.precision, useful_threads(job.game, context.threads))
            with device.own_stream():
                _Training(job, earlier.stopped() if earlier else None, device, context).run()
            # A learner refers to itself, so its replay would otherwise outlive it into the worker's next task.
            gc.collect()


class _Training:
    def __init__(self, job: TrainingJob, earlier: History | None, device: Device, context: Context) -> None:
        self._job, self._settings, self._context = job, job.settings, context
        self._teaches = job.kind == "history"
        self._started = time.monotonic() - (earlier.manifest.cost.seconds if earlier else 0)
        # A student never starts from the weights or the games of the teacher with the same seed.
        self._agent = Agent(job.game, job.settings, (job.seed, int(self._teaches)), device, job.curriculum)
        self._journal = Journal(job.store, job.manifest, earlier, None if self._teaches else job.settings.replay_size)
        self._board = Board(job.store, self._journal.steps)
        self._evaluated = -1
        if earlier and earlier.manifest.checkpoint:
            recent = earlier.strips(earlier.steps - job.settings.replay_size, earlier.steps)
            rounds = (played for strip, _ in recent for played in strip.rounds())
            self._agent.restore(earlier.arrays(earlier.manifest.checkpoint), rounds)
            self._evaluated = max(earlier.table("evaluations")["step"].to_pylist(), default=-1)

    def run(self) -> None:
        agent, settings = self._agent, self._settings
        try:
            while agent.studying:
                before = agent.clock
                agent.study()
                self._tick(before)
            while not agent.done:
                if self._evaluation_is_due():
                    self._evaluate(settings.eval_games)
                before = agent.clock
                self._play()
                self._tick(before)
            evaluation = self._evaluate(settings.final_games) if settings.final_games else None
            agent.state()  # Refuses weights that are not finite.
            weights = weights_of(agent.learner.master)
            if self._teaches:
                self._journal.snapshot(weights)
            self._journal.finish(None if self._teaches else weights, evaluation=evaluation, **self._summary())
            self._context.report(Update(self._job.store.folder, agent.step, agent.step, "steps", agent.level.value))
        except StoppedError:
            self._checkpoint()
            raise
        finally:
            self._board.close()
            self._journal.wait()

    def _log(self, table: str, row: dict[str, Any]) -> None:
        self._journal.log(table, row)
        self._board.log(table, row)

    def _play(self) -> None:
        agent, journal, before = self._agent, self._journal, self._agent.step
        played, games = agent.advance()
        journal.add(played)
        for game in games:
            self._log("games", game._asdict())
        if self._teaches and due(before, agent.step, self._settings.snapshot_every):
            journal.snapshot(weights_of(agent.learner.master))
        if agent.match and agent.match.step == before:
            self._log("matches", agent.match._asdict())

    def _tick(self, before: int) -> None:
        agent = self._agent
        if due(before, agent.clock, METRICS_EVERY):
            row = {
                "step": agent.step,
                "updates": agent.learner.updates,
                "seconds": time.monotonic() - self._started,
                "level": agent.level.value,
                "epsilon": value_at(self._settings.epsilon, agent.step),
            }
            self._log("metrics", row | agent.learner.metrics())
        if due(self._from_offline(before), self._from_offline(agent.clock), self._settings.checkpoint_every):
            self._checkpoint()
        self._context.poll(self._progress)

    def _from_offline(self, clock: int) -> int:
        """The clock with zero at the first step, so that checkpoints fall on round numbers of steps."""
        return clock - self._settings.offline_updates * self._settings.update_every

    def _evaluation_is_due(self) -> bool:
        step, every = self._agent.step, self._settings.eval_every
        if step == 0:
            return self._evaluated < 0 and bool(every or self._settings.offline_updates)
        return every is not None and due(self._evaluated, step, every) > 0

    def _evaluate(self, games: int) -> float:
        agent = self._agent
        scores = agent.evaluate(games, lambda played: self._context.poll())
        for score in scores:
            self._log("evaluations", {"step": agent.step, "updates": agent.learner.updates, "score": score})
        self._evaluated = agent.step
        return float(np.mean(scores))

    def _checkpoint(self) -> None:
        self._journal.checkpoint(self._agent.state(), **self._summary())

    def _summary(self) -> dict[str, Any]:
        learner, adviser = self._agent.learner, self._agent.adviser
        cost = Cost(
            updates=learner.updates,
            samples=learner.samples,
            seconds=time.monotonic() - self._started,
            queries=adviser.queries,
            advice=adviser.given,
        )
        return {"level": self._agent.level.value, "cost": cost}

    def _progress(self) -> Update:
        agent, name = self._agent, self._job.store.folder
        if agent.studying:
            return Update(name, agent.learner.updates, self._settings.offline_updates, "updates")
        return Update(name, agent.step, self._settings.steps, "steps", agent.level.value)


def summary(history: History) -> dict[str, Any]:
    manifest, cost = history.manifest, history.manifest.cost
    return {
        "name": history.store.folder,
        "steps": manifest.steps,
        "level": manifest.level,
        "evaluation": manifest.evaluation,
        "updates": cost.updates,
        "seconds": cost.seconds,
    }
