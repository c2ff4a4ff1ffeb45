"""`import`: another library's DQN as a teacher, or a Minari dataset as a history."""

import time
from pathlib import Path

import numpy as np

from ...datasets.errors import TutelageError
from ...datasets.history import Cost, History, TrainingManifest
from ...datasets.journal import Journal
from ...datasets.manifest import MANIFEST, identity
from ...datasets.store import digest
from ...trainer.devices.device import Device, useful_threads
from ...trainer.evaluation import play, play_games
from ...trainer.foreign import read_dqn_file
from ...trainer.networks import load_network
from ...trainer.presets import teacher_settings
from ..commands import publish
from ..curriculum.building import Scoring
from ..display import Outcome
from ..execution.cluster import Cluster
from ..execution.context import Context, Update
from ..training import summary
from ..workspace import Workspace
from .minari_io import MinariSource

# Enough mistakes that a student also sees how to recover from one.
PLAYING = {"steps": 60_000, "epsilon": 0.05}


def import_(workspace: Workspace, cluster: Cluster, path: str) -> Outcome:
    source = Path(path).expanduser()
    if source.suffix and not source.exists():
        raise TutelageError(f"there is no file {path}")
    if not source.is_file():
        return _import_dataset(workspace, path)
    if not workspace.env:
        raise TutelageError("a model file does not say which game it plays; give --env")
    teacher = _ImportedTeacher(workspace, path)
    if not teacher.store.exists(MANIFEST):
        teacher.record(cluster.context())
    history = History(teacher.store)
    outcome = publish(workspace, Scoring(workspace.folder, [history], teacher.settings), cluster)
    outcome.paths.insert(0, history.store.name)
    outcome.rows = [summary(history)]
    return outcome


def _import_dataset(workspace: Workspace, path: str) -> Outcome:
    source = MinariSource(path)
    workspace.game = workspace.game if workspace.env else source.game()
    store = workspace.folder / "teachers" / f"minari-{source.identity[:8]}"
    if not (store.exists(MANIFEST) and History(store).manifest.finished):
        store.delete(MANIFEST)  # What a killed import left is begun again.
        source.record(store, workspace.game)
    workspace.env = workspace.game.name
    return Outcome([store.name], rows=[summary(History(store))], next=workspace.command("score"))


class _ImportedTeacher:
    def __init__(self, workspace: Workspace, path: str) -> None:
        self._game, self._seed = workspace.game, workspace.first_seed
        self.settings = teacher_settings(self._game, workspace.preset_name, PLAYING | workspace.settings)
        self._architecture, self._weights = read_dqn_file(path, self._game)
        hashes = {name: digest(array.tobytes()) for name, array in self._weights.items()}
        shape = identity(hashes, self.settings.learning_identity(), self._seed)
        self.store = workspace.folder / "teachers" / f"imported-{shape[:8]}"

    def record(self, context: Context) -> None:
        """Measure its level here, since preprocessing differs a little between libraries, and record its play."""
        game, settings, rng, started = self._game, self.settings, np.random.default_rng(self._seed), time.monotonic()
        device = Device(context.device, settings.precision, useful_threads(game, context.threads))
        with device.own_stream():
            network = device.working_copy(load_network(game, self._architecture, self._weights))
            level, random_level = (
                float(np.mean(play_games(game, network, device, games, epsilon, rng, lambda played: context.poll())))
                for games, epsilon in ((max(1, settings.final_games), settings.eval_epsilon), (settings.eval_games, 1))
            )
            rounds = play(game, network, device, settings.lanes, settings.epsilon, rng)
            journal = Journal(self.store, self._manifest(random_level))
            with self.store.claim():
                while journal.steps < settings.steps:
                    played, games = next(rounds)
                    journal.add(played)
                    for finished in games:
                        journal.log("games", finished._asdict())
                    context.poll(lambda: Update("playing", journal.steps, settings.steps, "steps"))
                journal.snapshot(self._weights)
                journal.finish(evaluation=level, cost=Cost(seconds=time.monotonic() - started))

    def _manifest(self, random_level: float) -> TrainingManifest:
        played = self.settings.model_dump(mode="json", include={"steps", "epsilon", "precision"})
        return TrainingManifest(
            kind="history",
            game=self._game,
            settings=played | {"random_level": random_level},
            seed=self._seed,
            lanes=self.settings.lanes,
            architecture=self._architecture,
        )
