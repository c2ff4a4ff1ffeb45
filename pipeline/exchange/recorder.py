"""The history of an agent that is trained by someone else's loop."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, Self

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from ...datasets.clock import Level, due
from ...datasets.errors import TutelageError
from ...datasets.history import TrainingManifest
from ...datasets.journal import Journal
from ...datasets.manifest import MANIFEST
from ...datasets.scoreboard import Scoreboard
from ...datasets.steps import STEP, Round, ended, newest_frame
from ...datasets.store import Location, Store, as_store
from ...datasets.task import Architecture, Game
from ...trainer.environments.names import game_of
from ...trainer.foreign import as_arrays, convert
from ...trainer.settings import Settings


class Recorder:
    """Writes a history at `path`, which `score` finds if it is in `<root>/<game>/teachers/`.

    `env` is a name that `--env` takes, or a Gymnasium environment. Call `add` after each step of the `lanes`
    parallel games, `snapshot` now and then, and `close` at the end.
    """

    def __init__(
        self, path: Location | Store, env: str | Game | gym.Env | gym.vector.VectorEnv, lanes: int = 1
    ) -> None:
        self.game, self.lanes, store = game_of(env), lanes, as_store(path)
        self._open = ExitStack()
        self._open.enter_context(store.claim())
        if store.exists(MANIFEST):
            self._open.close()
            raise TutelageError(f"{store.name} already holds a history; choose another path")
        self._defaults = Settings()
        self._journal = Journal(store, TrainingManifest(kind="history", game=self.game, lanes=lanes))
        self._scoreboard, self._level = Scoreboard(lanes), Level(self._defaults.level_games)
        self._architecture: Architecture | None = None
        self._expected = np.zeros((lanes, *self.game.obs_shape), self.game.dtype)
        self._new_game, self._new_life = np.ones(lanes, bool), np.zeros(lanes, bool)
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    @property
    def steps(self) -> int:
        return self._journal.steps

    def add(
        self,
        obs: ArrayLike,
        action: ArrayLike,
        reward: ArrayLike,
        next_obs: ArrayLike,
        terminated: ArrayLike,
        truncated: ArrayLike,
        life_lost: ArrayLike = False,
        explored: ArrayLike = False,
        score: ArrayLike | None = None,
    ) -> None:
        """One step of every lane; with one lane the lane axis may be left out.

        `reward` is raw, `terminated` means game over, and where a game ends `next_obs` is that game's last
        observation. If the rewards are not raw, `score` gives each ending game's score; NaN leaves a game uncounted.
        """
        self._require_open()
        before, after = self._observations("obs", obs), self._observations("next_obs", next_obs)
        steps = self._steps(
            action=action,
            reward=reward,
            terminated=terminated,
            truncated=truncated,
            life_lost=life_lost,
            explored=explored,
        )
        jumped = (before != self._expected).reshape(self.lanes, -1).any(1)
        if (jumped & ~self._new_game & ~self._new_life).any():
            raise TutelageError("obs is not the last step's next_obs, though no game ended and no life was lost")
        if self.game.stack > 1 and not np.array_equal(before[:, 1:], after[:, :-1]):
            raise TutelageError("next_obs does not continue obs; where a game ends, pass its last observation")
        start = self.steps
        self._journal.add(Round(steps, self._new_game | jumped, before, newest_frame(after, self.game).copy()))
        self._expected, self._new_game, self._new_life = after, ended(steps), steps["life_lost"]
        for game in self._scoreboard.add(steps, start):
            total = game.score if score is None else float(np.broadcast_to(score, self.lanes)[game.lane])
            if not np.isnan(total):
                self._journal.log("games", game._replace(score=total)._asdict())
                self._level.scores.append(total)
        if due(start, self.steps, self._defaults.checkpoint_every):
            self._journal.checkpoint(architecture=self._architecture, level=self._level.value)

    def snapshot(self, state_dict: Mapping[str, Any]) -> None:
        """Keep a Q-network's weights at this step. The last snapshot stands for θ*, so take one before `close`.

        The stock networks of SB3 and CleanRL are recognised. Any other is rebuilt by `score --network`.
        """
        self._require_open()
        weights = as_arrays(state_dict)
        self._architecture, weights = convert(weights, self.game) or (None, weights)
        self._journal.snapshot(weights)

    def discard(self) -> None:
        """Stop without publishing the history as finished, so that `score` leaves it out."""
        self._closed = True
        with self._open:
            self._journal.wait()

    def close(self) -> None:
        """Publish the history as finished. Games still being played count as truncated and stay out of the level."""
        if not self._closed:
            self._closed = True
            with self._open:
                if self.steps:
                    self._journal.finish(architecture=self._architecture, level=self._level.value)

    def _require_open(self) -> None:
        if self._closed:
            raise TutelageError("this Recorder is closed")

    def _observations(self, name: str, given: ArrayLike) -> np.ndarray:
        """A copy, since the caller's loop may reuse its buffers."""
        array, shape = np.asarray(given), (self.lanes, *self.game.obs_shape)
        if array.shape != shape and (self.lanes, array.shape) != (1, shape[1:]):
            raise TutelageError(f"{name} has shape {array.shape}, not {shape}")
        kept = array.astype(self.game.dtype).reshape(shape)
        if kept.dtype.kind != "f" and array.dtype != kept.dtype and not np.array_equal(kept.ravel(), array.ravel()):
            raise TutelageError(f"{name} does not fit {self.game.dtype}; pass observations unscaled")
        return kept

    def _steps(self, **columns: ArrayLike) -> np.ndarray:
        steps = np.zeros(self.lanes, STEP)
        for name, column in columns.items():
            values = np.ravel(column)
            if len(values) != self.lanes and (np.ndim(column) or name in ("action", "reward")):
                raise TutelageError(f"{name} has {len(values)} entries for {self.lanes} lanes")
            steps[name] = values
        action = steps["action"]
        if (action != np.ravel(columns["action"])).any() or action.min() < 0 or action.max() >= self.game.actions:
            raise TutelageError(f"an action must be a whole number from 0 to {self.game.actions - 1}")
        if not np.isfinite(steps["reward"]).all():
            raise TutelageError("a reward is not finite")
        steps["truncated"] &= ~steps["terminated"]
        return steps
