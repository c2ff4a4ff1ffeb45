"""Choosing whose outputs become the labels: the best teacher, the teachers' mean, or a new network of their steps."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...datasets.architecture import Builtin, Ensemble, Layers, Own
from ...datasets.contents import CurriculumManifest, Labeller, Stage
from ...datasets.curriculum import Curriculum
from ...datasets.encoding import SAFETENSORS, encode_weights
from ...datasets.history import Cost, History
from ...datasets.manifest import identity
from ...datasets.steps import ReturnRule
from ...datasets.store import Store
from ...trainer.blueprint import Blueprint
from ...trainer.devices.device import Device
from ...trainer.environments.maker import Maker
from ...trainer.playing import play_games
from ...trainer.policy import Policy
from ...trainer.presets import OFFLINE_TD
from ...trainer.settings import Settings
from ...trainer.teaching.course import Course
from ..execution.cluster import Cluster
from ..execution.context import Context, Needs
from ..jobs import PROCESS_BYTES, TrainingJob, blueprint_for
from ..training import train_all
from .functions import StoredNetwork

OFFLINE = "offline TD"
ENSEMBLE = "ensemble"
MOST_MEMBERS = 3
# Of the games that choose, and of the others that then score the winner.
CHOOSING = 0
SCORING = 1


class Candidate(NamedTuple):
    name: str
    network: StoredNetwork
    returns: ReturnRule | None  # what its values are sums of


@dataclass(frozen=True)
class Trial:
    maker: Maker
    network: StoredNetwork
    settings: Settings
    games: int  # which games: CHOOSING or SCORING


class TrialResult(NamedTuple):
    mean: float
    steps: int
    seconds: float


def play_trial(trial: Trial, context: Context) -> TrialResult:
    """Every candidate meets the same starts, which no teacher's own evaluation had."""
    started = time.monotonic()
    settings = trial.settings
    trial.maker.set_up_worker()
    rng = np.random.default_rng([trial.games, *b"labeller"])
    with Device.for_task(trial.maker.task, context.device, settings.precision, context.threads) as device:
        policy = Policy(device.working(trial.network.load()), device)
        playing = trial.maker, policy, device, settings.labeller_games, settings.eval_epsilon, rng, settings.lanes
        played = play_games(*playing, lambda played, finished: context.poll())
    return TrialResult(played.mean, played.steps, time.monotonic() - started)


def choose_labeller(
    unlabelled: Curriculum,
    teachers: Sequence[Candidate],
    maker: Maker,
    settings: Settings,
    folder: Store,
    cluster: Cluster,
) -> tuple[StoredNetwork, Labeller]:
    """`teachers` come strongest first. A candidate has to beat the first of them to take its place."""
    best_teacher = teachers[0]
    offline, cost = _offline_candidate(unlabelled, best_teacher, maker, settings, folder, cluster)
    candidates = [best_teacher, *_ensemble(teachers, folder / "cache"), offline]
    needs = Needs(PROCESS_BYTES, is_brief=maker.task.family != "atari")

    def play(playing: Sequence[Candidate], games: int) -> list[TrialResult]:
        trials = [Trial(maker, candidate.network, settings, games) for candidate in playing]
        return cluster.map(play_trial, trials, needs, "trying labellers")

    trials = play(candidates, CHOOSING)
    winner = candidates[int(np.argmax([played.mean for played in trials]))]
    scored = play([best_teacher] if winner is best_teacher else [best_teacher, winner], SCORING)
    seconds = cost.seconds + sum(played.seconds for played in (*trials, *scored))
    return winner.network, Labeller(
        name=winner.name,
        gives=winner.network.blueprint.architecture.gives,
        returns=winner.returns,
        trials={candidate.name: played.mean for candidate, played in zip(candidates, trials, strict=True)},
        score=scored[-1].mean,
        teacher_score=scored[0].mean,
        cost=cost.model_copy(update={"seconds": seconds}),
        steps=sum(played.steps for played in (*trials, *scored)),
    )


def offline_updates(steps: int, settings: Settings) -> int:
    return math.ceil(settings.labeller_passes * steps / settings.batch_size)


def _offline_candidate(
    unlabelled: Curriculum, best: Candidate, maker: Maker, settings: Settings, folder: Store, cluster: Cluster
) -> tuple[Candidate, Cost]:
    """A run like any other, so that it resumes. Curricula that hold the same steps share it."""
    windows = unlabelled.manifest.windows
    updates = offline_updates(sum(window.size for window in windows), settings)
    rate = settings.learning_rate[0][1]
    learning = settings.model_copy(update={**OFFLINE_TD, "offline_updates": updates, "offline_learning_rate": rate})
    learning = learning.model_copy(update={"sync_every": learning.labeller_sync * learning.update_every})
    steps_alone = Curriculum(unlabelled.store, _without_stages(unlabelled))
    blueprint = blueprint_for(maker, learning, best.network.blueprint.factory)
    shape = identity(steps_alone.identity, learning.learning_identity(), blueprint.architecture.model_dump(mode="json"))
    store = folder / "labellers" / f"offline-{shape[:8]}"
    job = TrainingJob(store, "run", maker, blueprint, learning, "default", 0, Course(steps_alone))
    train_all([job], cluster)
    run = History(store)
    assert run.manifest.weights
    returns = ReturnRule.model_validate(learning.of(ReturnRule))
    return Candidate(OFFLINE, StoredNetwork(store, run.manifest.weights, blueprint), returns), run.manifest.cost


def _without_stages(unlabelled: Curriculum) -> CurriculumManifest:
    """So that its identity does not depend on the lead."""
    manifest = unlabelled.manifest
    owners = [window.teacher for window in manifest.windows]
    count = len(manifest.teachers)
    only = Stage(low=None, matches=(0,) * count, windows=tuple(map(owners.index, range(count))), scores=((),) * count)
    return manifest.model_copy(update={"stages": (only,), "scores": ()})


def _ensemble(teachers: Sequence[Candidate], cache: Store) -> list[Candidate]:
    """The mean of the strongest teachers, if they have values of one kind."""
    returns = teachers[0].returns
    alike = [one.network for one in teachers if returns and one.returns == returns][:MOST_MEMBERS]
    if len(alike) < 2:
        return []
    members = [one.blueprint.architecture for one in alike]
    weights = {
        f"members.{index}.{name}": array
        for index, one in enumerate(alike)
        for name, array in one.blueprint.current_names(one.weights()).items()
    }
    factory = next((one.blueprint.factory for one in alike if one.blueprint.factory), None)
    architecture = Ensemble(members=tuple(one for one in members if isinstance(one, Builtin | Own | Layers)))
    blueprint = Blueprint(alike[0].blueprint.task, architecture, factory)
    file = cache.put("ensemble", SAFETENSORS, encode_weights(weights))
    return [Candidate(ENSEMBLE, StoredNetwork(cache, file, blueprint), returns)]
