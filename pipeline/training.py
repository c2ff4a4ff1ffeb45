"""One teacher or student from start to finish, or from where it stopped: the loop, joined to its journal."""

import gc
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

from ..datasets.clock import due, value_at
from ..datasets.history import History, TrainingManifest
from ..datasets.journal import Journal
from ..datasets.steps import Round
from ..trainer.devices.device import Device
from ..trainer.loop import Loop
from .board import Board
from .execution.cluster import Cluster
from .execution.context import Context, StoppedError, Update
from .jobs import TrainingJob, budget_of, most_of

METRICS_EVERY = 1000
# What a manifest says of work that has been done, as against what was asked for.
_DONE = ("number", "steps", "level", "cost", "segments", "snapshots", "tables", "checkpoint", "weights", "best")


def train_all(jobs: Sequence[TrainingJob], cluster: Cluster) -> None:
    """Those that are not finished."""
    missing = [job for job in jobs if not job.finished]
    cluster.map(train, missing, most_of([job.needs for job in missing]), "training" if missing[1:] else None)


def train(job: TrainingJob, context: Context) -> None:
    """Safe to run again at any point: it continues what is there, and leaves a finished job alone."""
    job.maker.set_up_worker()
    job.blueprint.code.require_unchanged()
    with job.store.claim():
        if job.finished:
            return
        with Device.for_task(job.maker.task, context.device, job.settings.precision, context.threads) as device:
            _Training(job, job.earlier(), device, context).run()
    if job.needs.device_bytes > 10**8:
        # A learner refers to itself, so its replay would otherwise outlive it into the worker's next job.
        gc.collect()


class _Training:
    def __init__(self, job: TrainingJob, earlier: History | None, device: Device, context: Context) -> None:
        self._job = job
        self._settings = job.settings
        self._context = context
        self._teaches = job.kind == "history"
        self._started = time.monotonic() - (earlier.manifest.cost.seconds if earlier else 0)
        earlier = earlier and earlier.stopped()
        kept_steps = None if self._teaches else job.settings.replay_size
        self._journal = Journal(job.store, _going_on(job, earlier), earlier, kept_steps)
        self._board = Board(job.store, self._journal.steps)
        # A student never starts from the weights or the games of the teacher with the same seed.
        seed = job.seed, int(self._teaches)
        self._loop = Loop(job.maker, job.blueprint, job.settings, seed, device, job.course, self._log, context.poll)
        self._evaluated = max(earlier.table("evaluations")["step"].to_pylist(), default=-1) if earlier else -1
        if earlier is None:
            # So that a reader finds it, and can tell that it is training.
            self._journal.checkpoint()
        elif earlier.manifest.finished:
            self._continue(earlier)
        else:
            self._loop.restore(earlier.checkpoint(), self._recent(earlier))

    def _continue(self, earlier: History) -> None:
        games = earlier.episodes.to_pydict()
        scores = [score for score, advised in zip(games["score"], games["advised"], strict=True) if not advised]
        self._loop.start_from(
            earlier.final_weights(), earlier.steps, earlier.manifest.cost, scores, self._recent(earlier)
        )

    def _recent(self, earlier: History) -> Iterator[Round]:
        for strip, _ in earlier.strips(earlier.steps - self._settings.replay_size, earlier.steps):
            yield from strip.rounds()

    def run(self) -> None:
        loop = self._loop
        try:
            with loop.global_generators():
                self._prepare()
                self._play()
            self._finish()
        except StoppedError:
            self._checkpoint()
            raise
        finally:
            self._board.close()
            self._journal.wait()

    def _prepare(self) -> None:
        """Offline updates are timed as the steps that they would take online."""
        loop = self._loop
        steps_each = self._settings.update_every
        while loop.preparing:
            before = loop.learner.updates
            loop.prepare()
            self._tick(before * steps_each, loop.learner.updates * steps_each)

    def _play(self) -> None:
        loop = self._loop
        settings = self._settings
        if not loop.done and self._evaluated < 0 and (settings.eval_every or settings.offline_updates):
            self._evaluate(settings.eval_games)
        with closing(loop.rounds()) as rounds:
            for played in rounds:
                before = loop.step - settings.lanes
                if settings.eval_every and not self._journal.steps:
                    # An environment that allows no second instance says so now, not at the first evaluation.
                    self._job.maker.open().close()
                self._journal.add(played)
                if self._teaches and due(before, loop.step, settings.snapshot_every):
                    self._journal.snapshot(loop.kept_weights())
                if settings.eval_every and due(before, loop.step, settings.eval_every) and not loop.done:
                    self._evaluate(settings.eval_games)
                self._tick(before, loop.step)

    def _finish(self) -> None:
        loop = self._loop
        final_games = self._settings.final_games
        evaluation = self._evaluate(final_games) if final_games else None
        weights = loop.kept_weights()
        if self._teaches:
            self._journal.snapshot(weights)
        self._journal.finish(None if self._teaches else weights, evaluation=evaluation, **self._summary())
        self._context.report(Update(self._job.store.folder, loop.step, loop.step, "steps", loop.level.value))

    def _log(self, table: str, row: dict[str, Any]) -> None:
        self._journal.log(table, row)
        self._board.log(table, row)

    def _tick(self, before: int, after: int) -> None:
        loop = self._loop
        if due(before, after, METRICS_EVERY):
            row = {
                "step": loop.step,
                "updates": loop.learner.updates,
                "seconds": time.monotonic() - self._started,
                "level": loop.level.value,
                "epsilon": value_at(self._settings.epsilon, loop.step),
                **loop.learner.metrics(),
            }
            self._log("metrics", row)
            self._context.on_metrics({"name": self._job.store.folder, "seed": self._job.seed, **row})
        if due(before, after, self._settings.checkpoint_every):
            self._checkpoint()
        self._context.poll(self._progress)

    def _evaluate(self, games: int) -> float:
        loop = self._loop
        played = loop.evaluate(games)
        for score in played.scores:
            self._log("evaluations", {"step": loop.step, "updates": loop.learner.updates, "score": score})
        self._journal.evaluated(played.mean, loop.kept_weights())
        self._evaluated = loop.step
        return played.mean

    def _checkpoint(self) -> None:
        weights = None if self._teaches else self._loop.kept_weights()
        self._journal.checkpoint(self._loop.state(), weights, **self._summary())

    def _summary(self) -> dict[str, Any]:
        return {"level": self._loop.level.value, "cost": self._loop.cost(time.monotonic() - self._started)}

    def _progress(self) -> Update:
        loop = self._loop
        name = self._job.store.folder
        if loop.preparing:
            return Update(name, loop.learner.updates, self._settings.offline_updates, "updates")
        return Update(name, loop.step, self._settings.steps, "steps", loop.level.value)


def _going_on(job: TrainingJob, earlier: History | None) -> TrainingManifest:
    if earlier is None:
        return job.manifest
    raised = (budget_of(earlier),) if budget_of(earlier) < job.settings.steps else ()
    done = {name: getattr(earlier.manifest, name) for name in _DONE}
    return job.manifest.model_copy(update=done | {"continued_from": earlier.manifest.continued_from + raised})
