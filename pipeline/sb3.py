"""Recording a Stable-Baselines3 agent while it learns."""

import signal
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import DummyVecEnv

from ..datasets.clock import due
from ..datasets.errors import TutelageError, notice
from ..datasets.store import Location
from ..trainer.environments.maker import Naming, outline
from ..trainer.networks import as_arrays
from ..trainer.user_code import NameOrCallable
from .exchange import foreign_tasks
from .exchange.recorder import Recorder
from .exchange.sb3_agents import of_sb3_model
from .exchange.sb3_taps import AtariSteps, OuterSteps, OwnSteps
from .options import naming_of

SAMPLE_ROWS = 32


class RecorderCallback(BaseCallback):
    """Pass to `model.learn(callback=...)`. `env` names the task as `--env` does, and `wrappers` are part of it.

    It keeps the environment's own steps, from beneath any other wrapper, and the network every `snapshot_every` steps.
    After Ctrl-C the history is kept as unfinished; `close` finishes it.
    """

    def __init__(
        self,
        path: Location,
        env: str | None = None,
        snapshot_every: int = 20_000,
        *,
        env_kwargs: Mapping[str, Any] | None = None,
        wrappers: Sequence[NameOrCallable] | None = None,
    ) -> None:
        super().__init__()
        self._path = path
        self._naming = naming_of(env, env_kwargs, wrappers)
        self._snapshot_every = snapshot_every
        self._recorder: Recorder | None = None
        self._is_adding = False
        self._interrupted = False

    def _on_training_start(self) -> None:
        resume = self._recorder is not None and self._recorder.steps > 0
        self._stop(finished=False)
        self._source = _source_of_steps(self.model, self._naming)
        self._keeps_snapshots = True
        self._sample: list[np.ndarray] = []
        try:
            self._recorder = Recorder(self._path, self._source.maker, self.training_env.num_envs, resume=resume)
        except TutelageError:
            self._source.close()
            raise
        self._listen_for_ctrl_c()

    def _on_step(self) -> bool:
        assert self._recorder
        self._is_adding = True
        start = self._recorder.steps
        for step in self._source.rounds(self.locals):
            self._recorder.add(**step)
            if len(self._sample) < SAMPLE_ROWS:
                self._sample.append(self._recorder.last_observations[0])
        if due(start, self._recorder.steps, self._snapshot_every):
            self._snapshot()
        self._is_adding = False
        if self._interrupted:
            self._on_ctrl_c(signal.SIGINT, None)
        return True

    def _on_training_end(self) -> None:
        self.close()

    def close(self) -> None:
        """Keep the network as it is now, and publish the history as finished."""
        if self._recorder and self._recorder.transcript.is_open:
            self._snapshot()
        self._stop(finished=True)

    def _stop(self, finished: bool) -> None:
        if self._recorder and self._recorder.transcript.is_open:
            self._stop_listening()
            self._source.close()
            self._recorder.transcript.close(finished)

    def _snapshot(self) -> None:
        """As standard layers, checked against the model's outputs; failing that, as it is, for `score --network`."""
        assert self._recorder
        if not (self._keeps_snapshots and self._sample):
            return
        if self._source.hides_what_the_model_sees:
            self._keeps_snapshots = False
            notice(
                "the model sees other observations than the environment's own, so no snapshot is kept; see wrappers="
            )
            return
        imported = of_sb3_model(self.model, self._source.maker, np.stack(self._sample))
        if imported.blueprint and imported.weights:
            self._recorder.transcript.snapshot(imported.blueprint.architecture, imported.weights)
        elif (q_net := getattr(self.model, "q_net", None)) is not None:
            self._recorder.transcript.snapshot(None, as_arrays(q_net.state_dict()))
        else:
            self._recorder.transcript.publish()

    def _listen_for_ctrl_c(self) -> None:
        """Stable-Baselines3 does not tell a callback that it was interrupted."""
        self._before = signal.getsignal(signal.SIGINT)
        if callable(self._before) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, self._on_ctrl_c)

    def _stop_listening(self) -> None:
        if signal.getsignal(signal.SIGINT) == self._on_ctrl_c:
            signal.signal(signal.SIGINT, self._before)

    def _on_ctrl_c(self, number: int, frame: Any) -> None:
        self._interrupted = self._is_adding and not self._interrupted
        if not self._interrupted:
            assert self._recorder and callable(self._before)
            self._stop_listening()
            if not self._is_adding:
                self._recorder.transcript.publish(wait=True)
            self._before(number, frame)


def _source_of_steps(model: Any, naming: Naming) -> AtariSteps | OuterSteps | OwnSteps:
    envs = model.get_env()
    spec = envs.get_attr("spec")[0]
    if foreign_tasks.is_atari(spec):
        source: Any = AtariSteps(model, naming)
    elif isinstance(envs.unwrapped, DummyVecEnv):
        source = OwnSteps(model, naming)
    else:
        source = OuterSteps(model, naming)
    if naming.env is not None and spec is not None:
        foreign_tasks.require_same_environment(outline(Naming(naming.env)).task, source.maker.task)
    source.open()
    return source
