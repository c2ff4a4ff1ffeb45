"""`import`: any agent as a teacher, with its curriculum; or a Minari dataset as a history."""

import dataclasses
import os
import re
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, get_args

import numpy as np
from torch import nn

from ...datasets.architecture import Gives
from ...datasets.catalogue import open_stored
from ...datasets.clock import value_at
from ...datasets.curriculum import Curriculum
from ...datasets.errors import TutelageError
from ...datasets.files import MAX_FILE_BYTES
from ...datasets.history import Cost, History, TrainingManifest
from ...datasets.journal import Journal
from ...datasets.manifest import MANIFEST, identity
from ...datasets.steps import ReturnRule
from ...datasets.store import Store, as_store
from ...trainer.devices.device import Device
from ...trainer.environments import atari
from ...trainer.environments.maker import Maker, Naming, find_task
from ...trainer.environments.names import Environment, Rom, find_environment
from ...trainer.playing import following_the_seed, play_games, random_rounds
from ...trainer.policy import Explorer, Policy
from ...trainer.presets import teacher_settings
from ...trainer.settings import Settings, returns_learned, with_implied
from ...trainer.user_code import NameOrCallable, as_callable, global_generators, import_typed, shown_name
from ..agent import Agent, load_agent
from ..curriculum.building import Builder, Taken
from ..curriculum.functions import LiveFunction
from ..display import Outcome
from ..execution.context import Context, Update
from ..options import Options, split_network
from ..results import Scored, summary
from ..score import publish
from ..workspace import Workspace
from . import agents, sb3_agents
from .agents import Imported
from .minari_io import import_dataset, is_dataset

STEPS = 60_000
# An expert visits few states. Lanes with ever more noise show a student how to come back from mistakes.
MOST_NOISE = 0.6
SAMPLE_ROUNDS = 64

Found = tuple[Maker, Imported]


def import_agent(
    source: Any, env: Environment | None = None, *, gives: Gives | None = None, **options: Any
) -> Scored | Outcome:
    """Record an agent's play, and return the curriculum of it.

    `source` is a Stable-Baselines3 model or file, an RL Zoo folder, a CleanRL or ONNX file, a torch module, a run of
    ours, or a function (also as `module:function`) from a batch of observations to what it `gives`: values, logits or
    actions. `options` are those of `record`.
    """
    if gives not in (None, *get_args(Gives)):
        raise TutelageError(f"gives must be values, logits or actions, not {gives!r}")
    workspace = Workspace(Options.of({"env": env, **options}))
    own, network = split_network(workspace.options.for_teachers())
    naming = workspace.options.naming
    inherited: dict[str, Any] = {}
    has_values = False
    if isinstance(source, str | os.PathLike) and is_dataset(os.fspath(source)):
        return import_dataset(workspace, os.fspath(source))
    if _is_ours(source):
        maker, imported = _of_run(source, naming, network)
        stored = open_stored(as_store(source))
        settings = stored.manifest.settings
        inherited = with_implied(settings, ReturnRule) if "gamma" in settings else {}
        has_values = bool(stored.labeller.returns if isinstance(stored, Curriculum) else returns_learned(settings))
    elif isinstance(source, str | os.PathLike) and not _names_a_function(os.fspath(source)):
        maker, imported = _of_file(as_store(source), naming, gives)
    else:
        maker, imported = _of_object(source, naming, gives)
    if gives not in (None, imported.gives):
        raise TutelageError(f"this agent gives {imported.gives}, not {gives}")
    preset = workspace.options.preset or "default"
    returns = inherited if has_values else {}
    recording = _Recording(workspace, maker, imported, preset, {"steps": STEPS, **inherited, **own}, returns)
    with workspace.cluster() as cluster:
        history = recording.history(cluster.context)
        live = None if imported.blueprint else LiveFunction(imported.module, imported.identity)
        chooses = recording.settings.labeller == "best"
        if chooses and live:
            raise TutelageError("labeller=best needs an agent whose function can be stored, such as an ONNX file")
        teachers = [Taken(history, imported.blueprint, live)]
        builder = Builder(
            workspace.folder(maker.task), teachers, recording.settings, preset, maker if chooses else None
        )
        scored = publish(workspace, builder, cluster, network)
    scored.naming = maker.naming
    scored.outcome.paths.insert(0, history.store.name)
    scored.outcome.rows = [summary(history)]
    return scored


def _is_ours(source: Any) -> bool:
    return isinstance(source, History | Curriculum) or (
        isinstance(source, str | os.PathLike) and as_store(source).exists(MANIFEST)
    )


def _names_a_function(text: str) -> bool:
    return bool(re.fullmatch(r"[\w./-]+:[\w.]+(\(.*\))?", text.strip())) and not os.path.exists(text)


def _of_run(source: Any, naming: Naming, network: NameOrCallable | None) -> Found:
    agent = load_agent(
        source, env=naming.env, env_kwargs=dict(naming.kwargs), wrappers=naming.wrappers, network=network
    )
    blueprint = dataclasses.replace(agent.blueprint, task=agent.maker.task)
    return agent.maker, Imported.stored(blueprint, open_stored(as_store(source)).final_weights())


def _of_file(store: Store, naming: Naming, gives: Gives | None) -> Found:
    if not store.exists():
        raise TutelageError(f"there is no file, folder or Minari dataset {store.name}")
    zoo = sb3_agents.ZooFolder(Path(store.name)) if store.is_local else None
    store = Store(zoo.file) if zoo else store
    data = store.fetch("", MAX_FILE_BYTES)
    naming = dataclasses.replace(naming, env=naming.env or (zoo.env if zoo else None))
    if store.name.lower().endswith(".onnx"):
        maker = _task_of(naming)
        data = agents.with_its_weights(store.local_path, data) if store.is_local else data
        return maker, agents.of_onnx(data, store.name, maker.task, sample_observations(maker), gives)
    maker = _task_of(_as_others_play(naming))
    if sb3_agents.is_sb3_file(data):
        return maker, sb3_agents.of_sb3_file(data, store.name, maker, zoo)
    return maker, agents.of_torch_file(data, store.name, maker.task)


def _of_object(source: Any, naming: Naming, gives: Gives | None) -> Found:
    thing = source
    if isinstance(source, str):
        thing = as_callable(source) if "(" in source else import_typed(source)
    if sb3_agents.is_sb3_model(thing):
        maker = _task_of(_as_others_play(naming))
        return maker, sb3_agents.of_sb3_model(thing, maker, sample_observations(maker))
    maker = _task_of(naming)
    thing = thing.module if isinstance(thing, Agent) else thing
    if isinstance(thing, nn.Module):
        return maker, agents.of_module(thing, maker.task, sample_observations(maker), gives)
    if not callable(thing):
        raise TutelageError(f"a {type(thing).__name__} is no agent; give a model, a function, a file or a run")
    with global_generators(0):
        return maker, agents.of_function(thing, shown_name(thing), maker.task, sample_observations(maker), gives)


def _task_of(naming: Naming) -> Maker:
    if naming.env is None:
        raise TutelageError("an agent does not say which environment it plays; give --env")
    return find_task(naming)


def _as_others_play(naming: Naming) -> Naming:
    """Stable-Baselines3's and CleanRL's Atari agents never had to serve the ball themselves."""
    found = naming.env and find_environment(naming.env)
    if isinstance(found, Rom) and atari.waits_for_fire(found.id):
        return dataclasses.replace(naming, kwargs={"fire_after_life": 1, **naming.kwargs})
    return naming


def sample_observations(maker: Maker) -> np.ndarray:
    return np.concatenate([played.obs for played in random_rounds(maker, SAMPLE_ROUNDS)])


class _Recording:
    def __init__(
        self,
        workspace: Workspace,
        maker: Maker,
        imported: Imported,
        preset: str,
        own: Mapping[str, Any],
        returns: Mapping[str, Any],
    ) -> None:
        self._maker = maker
        self._imported = imported
        self._seed = workspace.options.seed or 0
        self._is_noise_given = "epsilon" in own
        self.settings: Settings = teacher_settings(maker.task, preset, {"lanes": 16, **own})
        played = self.settings.of(also=("steps", "lanes", "precision", "final_games", "eval_epsilon"))
        self._facts = played | {"epsilon": own.get("epsilon"), "gives": imported.gives, **returns}
        shape = identity(imported.identity, self._facts, maker.task.model_dump(mode="json"), self._seed)
        self._store = workspace.folder(maker.task) / "teachers" / f"imported-{shape[:8]}"

    def history(self, context: Context) -> History:
        with self._store.claim():
            if not (self._store.exists(MANIFEST) and History(self._store).manifest.finished):
                task = self._maker.task
                with Device.for_task(task, context.device, self.settings.precision, context.threads) as device:
                    self._record(device, context)
        return History(self._store)

    def _record(self, device: Device, context: Context) -> None:
        """Its level is measured here, since preprocessing differs a little between libraries."""
        started = time.monotonic()
        settings = self.settings
        imported = self._imported
        rng = np.random.default_rng(self._seed)
        policy = Policy(device.working_copy(imported.module) if imported.blueprint else imported.module, device)

        def score(games: int, epsilon: float) -> float:
            playing = self._maker, policy, device, games, epsilon, rng, settings.lanes
            return play_games(*playing, lambda played, finished: context.poll()).mean

        with following_the_seed(True, rng):
            level = score(max(1, settings.final_games), settings.eval_epsilon)
            journal = Journal(self._store, self._manifest(score(settings.eval_games, 1)))
            with self._maker.lanes(settings.lanes, device.threads) as lanes:
                for played, games in lanes.play(rng, self._noisy(policy, rng, lambda: journal.steps)):
                    journal.add(played)
                    for game in games:
                        journal.log("games", game._asdict())
                    context.poll(lambda: Update("playing", journal.steps, settings.steps, "steps"))
                    if journal.steps >= settings.steps:
                        break
        if imported.weights:
            journal.snapshot(imported.weights)
        journal.finish(evaluation=level, cost=Cost(seconds=time.monotonic() - started))

    def _noisy(self, policy: Policy, rng: np.random.Generator, step: Callable[[], int]) -> Callable[[np.ndarray], Any]:
        lanes = self.settings.lanes
        if self._is_noise_given:
            explorer = Explorer(lanes, rng)
            return lambda obs: explorer(policy(obs), value_at(self.settings.epsilon, step()))
        explorer = Explorer(lanes, rng, holding=lanes // 2)
        # Both the lanes that hold a random action and the others get the whole range.
        shares = np.concatenate([np.linspace(0, 1, count + 2)[1:-1] for count in (lanes // 2, lanes - lanes // 2)])
        epsilons = MOST_NOISE * shares**2 * np.where(np.arange(lanes) < lanes // 2, 0.5, 1)
        return lambda obs: explorer(policy(obs), epsilons)

    def _manifest(self, random_level: float) -> TrainingManifest:
        blueprint = self._imported.blueprint
        return TrainingManifest(
            kind="history",
            task=self._maker.task,
            settings=self._facts | {"random_level": random_level},
            seed=self._seed,
            lanes=self.settings.lanes,
            architecture=blueprint and blueprint.architecture,
        )
