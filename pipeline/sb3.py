"""Recording a Stable-Baselines3 agent while it learns."""

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from ..datasets.clock import due
from ..datasets.errors import TutelageError
from ..datasets.store import Location
from .exchange.recorder import Recorder


class RecorderCallback(BaseCallback):
    """Pass to `model.learn(callback=...)`. `env` names the game as `--env` does.

    A DQN's Q-network is kept every `snapshot_every` steps. Of other algorithms only the steps are kept.
    """

    def __init__(self, path: Location, env: str, snapshot_every: int = 20_000) -> None:
        super().__init__()
        self._path, self._env, self._snapshot_every = path, env, snapshot_every

    def _on_training_start(self) -> None:
        if self.model.get_vec_normalize_env() is not None:
            raise TutelageError("VecNormalize changes what observations mean as it trains, so it cannot be recorded")
        self._recorder = Recorder(self._path, self._env, self.training_env.num_envs)

    def _on_step(self) -> bool:
        done, infos, start = self.locals["dones"], self.locals["infos"], self._recorder.steps
        next_obs = np.array(self.locals["new_obs"])
        for lane in np.flatnonzero(done):
            next_obs[lane] = infos[lane]["terminal_observation"]
        # SB3's Atari wrapper ends an episode at each lost life and clips rewards. Only Monitor, beneath it, sees a
        # game's end and its raw score.
        scores = [info.get("episode", {}).get("r", np.nan) for info in infos]
        atari = self._recorder.game.family == "atari"
        over = done & ~np.isnan(scores) if atari else done
        truncated = over & [info.get("TimeLimit.truncated", False) for info in infos]
        self._recorder.add(
            np.asarray(self.model._last_obs),
            self.locals["actions"],
            self.locals["rewards"],
            next_obs,
            terminated=over & ~truncated,
            truncated=truncated,
            life_lost=done & ~over,
            score=scores if atari else None,
        )
        if due(start, self._recorder.steps, self._snapshot_every):
            self._snapshot()
        return True

    def _on_training_end(self) -> None:
        self._snapshot()
        self._recorder.close()

    def _snapshot(self) -> None:
        if (q_net := getattr(self.model, "q_net", None)) is not None:
            self._recorder.snapshot(q_net.state_dict())
