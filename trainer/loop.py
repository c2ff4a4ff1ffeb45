"""The one loop of teachers and students: Double DQN (thesis Alg. 1), with lessons and advice where they are set."""

import json
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from ..datasets.clock import Level, due, value_at
from ..datasets.curriculum import Curriculum
from ..datasets.errors import TutelageError
from ..datasets.scoreboard import FinishedGame, Scoreboard
from ..datasets.steps import Round, ended
from ..datasets.task import Game
from .batches import FramePool, row_type
from .devices.device import Device
from .environments.lanes import Lanes
from .evaluation import play_games
from .learner import Learner
from .policy import Policy, epsilon_greedy
from .replay import Replay
from .settings import Settings
from .teaching.advice import Adviser, advice_frames
from .teaching.lessons import Lessons, lesson_frames

# Offline updates in one call of `study`: few enough to stop between calls within a second or so.
STUDY_UPDATES = 25
CALIBRATION_ROWS = 512
# Independent streams of random numbers from one seed.
_WEIGHTS, _LESSONS, _CHOICES, _GAMES, _EVALUATION = range(5)


class Match(NamedTuple):
    step: int
    level: float | None
    stage: int | None


def pool_frames(game: Game, settings: Settings, curriculum: Curriculum | None) -> int:
    return lesson_frames(curriculum, settings) + settings.replay_size + advice_frames(game, settings)


class Agent:
    """Call `study` while `studying`, then `advance` until `done`. It knows nothing of files or logs."""

    def __init__(
        self,
        game: Game,
        settings: Settings,
        seed: tuple[int, ...],
        device: Device,
        curriculum: Curriculum | None = None,
    ) -> None:
        self.game, self.settings, self._seed, self._device = game, settings, seed, device
        # The pool holds the curriculum's windows, then the replay, then the advice memory.
        pool = FramePool(game, pool_frames(game, settings, curriculum), device)
        held = lesson_frames(curriculum, settings)
        self.learner = Learner(game, settings, pool, device, self._draw_seed(_WEIGHTS))
        self.lessons = curriculum and Lessons(curriculum, settings, pool, device, self._draw_seed(_LESSONS))
        self.replay = Replay(game, settings, pool, held)
        self.adviser = Adviser(game, settings, pool, held + settings.replay_size)
        self.level = Level(settings.level_games)
        self.step = 0
        self.match: Match | None = None  # the latest
        self._policy, self._rows = Policy(self.learner.online, device), row_type(game)
        self._rng = self._generator(_CHOICES)
        self._lanes = Lanes(game, settings.lanes, device.threads)
        self._scoreboard, self._advised = Scoreboard(settings.lanes), np.zeros(settings.lanes, bool)
        self._playing = False

    @property
    def studying(self) -> bool:
        return self.learner.updates < self.settings.offline_updates

    @property
    def done(self) -> bool:
        return self.step >= self.settings.steps or self.level.reaches(self.settings.target_level)

    @property
    def clock(self) -> int:
        """The step, with offline updates counted as the steps that they would have taken online."""
        return self.step + min(self.learner.updates, self.settings.offline_updates) * self.settings.update_every

    def study(self) -> None:
        """A few offline updates on the curriculum alone."""
        assert self.lessons
        settings, before = self.settings, self.clock
        if before == 0:
            self.lessons.sampler.match(settings.offline_stage)
            self._calibrate(partial(self.lessons.fill, step=0, strength=1.0))
        count = min(STUDY_UPDATES, settings.offline_updates - self.learner.updates)
        rows = np.zeros((count, settings.batch_size), self._rows)
        self.lessons.fill(rows, step=0, strength=1.0)
        rates = ((0, settings.offline_learning_rate), (settings.offline_updates, value_at(settings.learning_rate, 0)))
        rate = value_at(rates, self.learner.updates)
        self.learner.update(rows, rate, td=settings.offline_td or settings.imitate == "none")
        if due(before, self.clock, settings.sync_every) or not self.studying:
            self.learner.sync()
        if due(before, self.clock, settings.match_every) and self.studying:
            self.lessons.sampler.match(settings.offline_stage)

    def advance(self) -> tuple[Round, list[FinishedGame]]:
        """One step in every lane. The updates that fall due run while the emulator steps."""
        settings, before = self.settings, self.step
        if not self._playing:
            self._lanes.reset(self._generator(_GAMES, before))
            self._playing = True
        self.step += settings.lanes
        if self.lessons and settings.stage != "none" and (before == 0 or due(before, self.step, settings.match_every)):
            self.lessons.sampler.match()
            self.match = Match(before, self.lessons.sampler.level.value, self.lessons.sampler.stage)
        labels = self._act(before)
        count = due(max(before, min(settings.warmup_steps, self.step)), self.step, settings.update_every)
        if count and len(self.replay):
            if self.learner.updates == 0:
                self._calibrate(partial(self.replay.fill, rng=self._rng))
            self.learner.update(self._minibatches(count), value_at(settings.learning_rate, before))
        if due(before, self.step, settings.sync_every):
            self.learner.sync()
        played = self._lanes.receive()
        self.replay.add(played, labels)
        return played, self._count_games(played, before)

    def evaluate(self, games: int, watch: Callable[[Round], None] = lambda played: None) -> list[float]:
        """Scores with no teacher. After offline updates, and before any step, they set the level to match."""
        rng = self._generator(_EVALUATION, self.step)
        scores = play_games(self.game, self.learner.online, self._device, games, self.settings.eval_epsilon, rng, watch)
        if self.lessons and self.step == 0:
            self.lessons.sampler.level.scores.extend(scores)
        return scores

    def _act(self, step: int) -> np.ndarray | None:
        """Send the lanes their actions. Returns the live teacher's Q-values, if it was consulted."""
        obs = self._lanes.obs
        q = self._policy(obs)
        if not np.isfinite(q).all():
            raise diverged(step)
        actions, explored = epsilon_greedy(q, value_at(self.settings.epsilon, step), self._rng)
        teacher_q = None
        if self.lessons and self.lessons.live and (self.settings.live_labels or not self.adviser.spent):
            teacher_q = self.lessons.live(obs)
            if not self.adviser.spent:
                advised = self.adviser.advise(obs, q, actions, teacher_q)
                actions, explored = np.where(advised, teacher_q.argmax(1), actions), explored & ~advised
                self._advised |= advised
        self._lanes.send(actions, explored)
        return teacher_q

    def _calibrate(self, fill: Callable[[np.ndarray], None]) -> None:
        rows = np.zeros((1, CALIBRATION_ROWS), self._rows)
        fill(rows)
        self.learner.calibrate(rows)

    def _minibatches(self, count: int) -> np.ndarray:
        """[count, rows]: the teacher's rows, the learner's own, and then ARM's advice minibatch."""
        settings, size = self.settings, self.settings.batch_size
        replays_advice = settings.advice == "value" and self.adviser.given > 0
        rows = np.zeros((count, size * (1 + replays_advice)), self._rows)
        share = self.lessons.share(self.step) if self.lessons else 0
        self.replay.fill(rows[:, share:size], self._rng)
        if self.lessons and share:
            self.lessons.fill(rows[:, :share], self.step, self.lessons.strength)
        if self.lessons and settings.live_labels:
            rows["imitation"][:, share:size] = self.lessons.strength
        if replays_advice:
            self.adviser.fill(rows[:, size:], self._rng)
        return rows

    def _count_games(self, played: Round, start: int) -> list[FinishedGame]:
        games = self._scoreboard.add(played.steps, start)
        if not games:
            return games
        games = [game._replace(advised=bool(self._advised[game.lane])) for game in games]
        self._advised[ended(played.steps)] = False
        # A score earned with advice is partly the teacher's, so it says nothing of the student's level.
        own = [game.score for game in games if not game.advised]
        self.level.scores.extend(own)
        if self.lessons:
            self.lessons.sampler.level.scores.extend(own)
        return games

    def state(self) -> dict[str, np.ndarray]:
        """All but the replay, which is rebuilt from the recorded steps, and the emulator, which cannot be saved."""
        plain = {
            "step": self.step,
            "scores": list(self.level.scores),
            "rng": self._rng.bit_generator.state,
            "sampler": self.lessons and self.lessons.sampler.state_dict(),
        }
        arrays = self.learner.state() | self.adviser.state()
        if not all(np.isfinite(array).all() for name, array in arrays.items() if not name.startswith("advice")):
            raise diverged(self.step)
        return arrays | {"json": np.frombuffer(json.dumps(plain).encode(), np.uint8)}

    def restore(self, arrays: Mapping[str, np.ndarray], recent: Iterable[Round]) -> None:
        """Go on from `state()`, with new games. The last round of `recent` must be marked as their end."""
        plain = json.loads(arrays["json"].tobytes())
        self.step, self._rng.bit_generator.state = plain["step"], plain["rng"]
        self.level.scores.extend(plain["scores"])
        self.learner.restore(arrays)
        self.adviser.restore(arrays)
        if self.lessons:
            self.lessons.sampler.load_state_dict(plain["sampler"])
        label = self.lessons.live if self.lessons and self.settings.live_labels else None
        for played in recent:
            self.replay.add(played, label(played.obs) if label else None)

    def _generator(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self._seed, spawn_key=stream))

    def _draw_seed(self, stream: int) -> int:
        return int(self._generator(stream).integers(2**63))


def diverged(step: int) -> TutelageError:
    return TutelageError(
        f"the loss became NaN by step {step:,}; the last good checkpoint is kept, and a lower learning_rate may help"
    )
