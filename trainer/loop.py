"""The one loop of teachers and students: DQN, thesis Alg. 1. It knows nothing of files, or of any method."""

import json
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch

from ..datasets.clock import Level, due, value_at
from ..datasets.encoding import first_not_finite
from ..datasets.errors import TutelageError
from ..datasets.history import Cost
from ..datasets.scoreboard import FinishedGame
from ..datasets.steps import Round
from .batches import FramePool
from .blueprint import Blueprint
from .devices.device import Device
from .environments.maker import Maker
from .learner import CALIBRATION_ROWS, Learner
from .networks import Weights
from .playing import Played, following_the_seed, play_games
from .policy import Explorer, Policy
from .replay import Replay, replay_frames
from .settings import Settings
from .teaching.course import Course
from .teaching.hooks import Choice, Log

# Independent streams of random numbers from one seed.
_WEIGHTS, _LESSONS, _CHOICES, _GAMES, _EVALUATION, _PLACEMENT, _GLOBALS = range(7)


def pool_frames(maker: Maker, settings: Settings, course: Course | None) -> int:
    return replay_frames(maker.task, settings) + (course.frames(settings) if course else 0)


class Loop:
    """Call `prepare` while `preparing`, then go through `rounds`. `log(table, row)` hears what happens on the way."""

    def __init__(
        self,
        maker: Maker,
        blueprint: Blueprint,
        settings: Settings,
        seed: tuple[int, ...],
        device: Device,
        course: Course | None = None,
        log: Log = lambda table, row: None,
        poll: Callable[[], None] = lambda: None,
    ) -> None:
        self.settings = settings
        self._maker = maker
        self._seed = seed
        self._device = device
        self._log = log
        self._poll = poll
        self._uses_user_code = not maker.steps_without_python or blueprint.factory is not None
        self._rng = self._generator(_CHOICES)
        pool = FramePool(maker.task, pool_frames(maker, settings, course), device)
        self.learner = Learner(blueprint, settings, pool, device, self._draw_seed(_WEIGHTS))
        taught = (settings, self.learner, pool, device, self._draw_seed(_LESSONS), self._rng, self._placement_games)
        self.teaching = course.teaching(*taught) if course else []
        self.replay = Replay(maker.task, settings, pool)
        self.level = Level(settings.level_games)
        self.step = 0
        self._learns_from = settings.warmup_steps
        self._updated_to = 0  # the step up to which the updates that were due have been made
        self._policy = Policy(self.learner.online, device)
        self._explorer = Explorer(settings.lanes, self._rng, int(settings.holding_lanes * settings.lanes))
        # The kept weights, as they would be played after loading them.
        self._evaluated = device.working(blueprint.new(0))
        self._evaluated_policy = Policy(self._evaluated, device)

    @property
    def preparing(self) -> bool:
        return any(one.preparing for one in self.teaching)

    @property
    def done(self) -> bool:
        return self.step >= self.settings.steps or self.level.reaches(self.settings.target_level)

    def global_generators(self) -> AbstractContextManager:
        """All training belongs inside, so that dropout and a careless environment follow the seed."""
        return following_the_seed(self._uses_user_code, self._generator(_GLOBALS, self.step, self.learner.updates))

    def prepare(self) -> None:
        next(one for one in self.teaching if one.preparing).prepare()

    def rounds(self) -> Generator[Round, None, None]:
        """One step in every lane at a time, until done. The environments are closed when this generator is."""
        if self.done:
            return
        with self._maker.lanes(self.settings.lanes, self._device.threads, self._device.training_bank) as lanes:
            for played, games in lanes.play(self._generator(_GAMES, self.step), self._choose, self._learn, self.step):
                self.step = lanes.step
                self.replay.add(played, self._choice.teacher_q)
                if games:
                    self._count(games)
                yield played
                if self.done:
                    return

    def evaluate(self, games: int) -> Played:
        """Fresh games of the kept weights, with no teacher. Nothing that is learned depends on them."""
        return self._play(games, self.settings.eval_epsilon, self._generator(_EVALUATION, self.step))

    def kept_weights(self) -> Weights:
        return self._finite(self.learner.kept_weights())

    def _choose(self, obs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        settings = self.settings
        after = self.step + settings.lanes
        for one in self.teaching:
            one.begin_round(self.step, after, self._log)
        # Drawn now, while a GPU is still busy with the last round's updates.
        count = self._updates_due(after)
        self._minibatches = self.draw_minibatches(count) if count and len(self.replay) else None
        q = self._policy(obs)
        if not np.isfinite(q).all():
            raise diverged(self.step)
        self._choice = Choice(obs, q, *self._explorer(q, value_at(settings.epsilon, self.step)))
        for one in self.teaching:
            one.steer(self._choice)
        return self._choice.actions, self._choice.explored

    def _updates_due(self, after: int) -> int:
        """In the round that ends at step `after`. Small updates wait until they make a whole group."""
        settings = self.settings
        rounds = self.learner.group * settings.update_every // settings.lanes if self.learner.is_vectors else 1
        period = max(1, rounds) * settings.lanes
        if after % period and after < settings.steps:
            return 0
        since = max(self._updated_to, min(self._learns_from, after))
        self._updated_to = after
        return due(since, after, settings.update_every)

    def _learn(self) -> None:
        """The updates that fall due run while the emulator steps."""
        settings = self.settings
        if self._minibatches is not None:
            if self.learner.updates == 0:
                sample = np.zeros(CALIBRATION_ROWS, self.learner.rows)
                self.replay.fill(sample, self._rng)
                self.learner.calibrate(sample)
            left = 1 - (1 - settings.final_rate) * self.step / settings.steps
            self.learner.update(self._minibatches, value_at(settings.learning_rate, self.step) * left)
        if due(self.step, self.step + settings.lanes, settings.sync_every):
            self.learner.sync()

    def draw_minibatches(self, count: int) -> np.ndarray:
        """[count, rows]: the teaching's share, the learner's own rows, and any that the teaching adds."""
        size = self.settings.batch_size
        rows = np.zeros((count, size + sum(one.extra_rows() for one in self.teaching)), self.learner.rows)
        share = sum(one.share(self.step) for one in self.teaching)
        if share < size:
            self.replay.fill(rows[:, share:size], self._rng)
        for one in self.teaching:
            one.fill(rows, self.step)
        return rows

    def _count(self, games: list[FinishedGame]) -> None:
        for one in self.teaching:
            games = one.judge(games)
        self.level.scores.extend(game.score for game in games if not game.advised)
        for game in games:
            self._log("games", game._asdict())

    def _placement_games(self, games: int, epsilon: float) -> list[float]:
        return self._play(games, epsilon, self._generator(_PLACEMENT)).scores

    def _play(self, games: int, epsilon: float, rng: np.random.Generator) -> Played:
        self._evaluated.load_state_dict({name: torch.from_numpy(a) for name, a in self.kept_weights().items()})
        with following_the_seed(self._uses_user_code, rng):
            playing = (self._maker, self._evaluated_policy, self._device, games, epsilon, rng)
            return play_games(*playing, self.settings.lanes, lambda played, finished: self._poll())

    def cost(self, seconds: float) -> Cost:
        teaching = {name: count for one in self.teaching for name, count in one.costs().items()}
        return Cost(updates=self.learner.updates, samples=self.learner.samples, seconds=seconds, **teaching)

    def state(self) -> dict[str, np.ndarray]:
        """All but the replay, which is rebuilt from the recorded steps, and the emulator, which cannot be saved."""
        arrays = self._finite(self.learner.state())
        plain: dict[str, Any] = {
            "step": self.step,
            "scores": list(self.level.scores),
            "rng": self._rng.bit_generator.state,
            "learns_from": self._learns_from,
            "updated_to": self._updated_to,
        }
        for its_arrays, its_plain in (one.state() for one in self.teaching):
            arrays |= its_arrays
            plain |= its_plain
        return arrays | {"json": np.frombuffer(json.dumps(plain).encode(), np.uint8)}

    def restore(self, arrays: Mapping[str, np.ndarray], recent: Iterable[Round]) -> None:
        """Go on from `state()`, with new games. The last round of `recent` must be marked as their end."""
        plain = json.loads(arrays["json"].tobytes())
        self.step = plain["step"]
        self._rng.bit_generator.state = plain["rng"]
        self._learns_from = plain.get("learns_from", self._learns_from)
        self._updated_to = plain.get("updated_to", self.step)
        self.level.scores.extend(plain["scores"])
        self.learner.restore(arrays)
        for one in self.teaching:
            one.restore(arrays, plain)
        self._refill(recent)

    def start_from(self, weights: Weights, step: int, cost: Cost, scores: list[float], recent: Iterable[Round]) -> None:
        """Go on after a finished run. If its steps are gone, the replay warms up again."""
        self.step = step
        self._updated_to = step
        self._rng.bit_generator.state = self._generator(_CHOICES, step).bit_generator.state
        self.level.scores.extend(scores)
        self.learner.start_from(weights, cost.updates, cost.samples)
        for one in self.teaching:
            one.start_from(cost, scores)
        self._refill(recent)
        if not len(self.replay):
            self._learns_from += step

    def _refill(self, recent: Iterable[Round]) -> None:
        for played in recent:
            labels = (one.labels(played.obs) for one in self.teaching)
            self.replay.add(played, next((found for found in labels if found is not None), None))

    def _finite(self, arrays: Weights) -> Weights:
        if first_not_finite(arrays):
            raise diverged(self.step)
        return arrays

    def _generator(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self._seed, spawn_key=stream))

    def _draw_seed(self, stream: int) -> int:
        return int(self._generator(stream).integers(2**63))


def diverged(step: int) -> TutelageError:
    return TutelageError(
        f"the loss became NaN by step {step:,}; the last good checkpoint is kept, and a lower learning_rate may help"
    )
