"""`evaluate`: fresh games from stored weights."""

import os
import shlex
from typing import Any, Literal

import numpy as np

from ..datasets.catalogue import open_stored
from ..datasets.errors import TutelageError, notice
from ..datasets.manifest import MANIFEST
from ..datasets.steps import Round
from ..datasets.store import Location, Store, as_store
from ..trainer.devices.device import Device
from ..trainer.environments.names import Environment
from ..trainer.playing import MAX_LANES, play_games
from ..trainer.policy import Policy
from ..trainer.user_code import NameOrCallable
from .agent import load_agent
from .display import Bars, Outcome
from .execution.context import Context, Update
from .options import whole_number
from .roots import open_root
from .video import animate_game


def evaluate(
    path: Location | None = None,
    *,
    games: int = 30,
    epsilon: float = 0.001,
    video: bool = False,
    weights: Literal["last", "best"] = "last",
    env: Environment | None = None,
    env_kwargs: dict[str, Any] | None = None,
    wrappers: list[NameOrCallable] | None = None,
    network: NameOrCallable | None = None,
    seed: int | None = None,
    device: str = "auto",
    root: Location | None = None,
) -> Outcome:
    """Play fresh games with no teacher. The result has `scores`, `mean` and `std`.

    `path` defaults to the student in `root` that was trained last. `env` and `env_kwargs` may name a variant.
    """
    games = whole_number("games", games)
    seed = whole_number("the seed", seed or 0, 0)
    if not 0 <= epsilon <= 1:
        raise TutelageError(f"epsilon must lie between 0 and 1, not at {epsilon}")
    path = _newest_student(open_root(root)) if path is None else path
    agent = load_agent(path, env=env, env_kwargs=env_kwargs, wrappers=wrappers, network=network, weights=weights)
    store = as_store(path)
    settings = open_stored(store).manifest.settings
    precision = settings.get("precision", "fast")
    with Bars() as bars, Device.for_task(agent.task, device, precision) as on:
        context = Context(report=bars)

        def watch(played: Round, finished: int) -> None:
            context.poll(lambda: Update("playing", finished, games, "games"))

        policy = Policy(on.working_copy(agent.module), on)
        # An environment may allow no more instances than it was trained with.
        lanes = settings.get("lanes", MAX_LANES) if agent.task.code else MAX_LANES
        scores = play_games(agent.maker, policy, on, games, epsilon, np.random.default_rng(seed), lanes, watch).scores
    facts = {"games": games, "mean": float(np.mean(scores)), "std": float(np.std(scores)), "scores": scores}
    outcome = Outcome(facts=facts, next=shlex.join(["tutelage", "report", store.name]))
    if video:
        folder = store if store.is_local and store.exists(MANIFEST) else Store(".")
        try:
            outcome.paths.append(f"{folder.name}/{folder.put('game', '.gif', animate_game(agent, seed)).path}")
        except TutelageError as error:
            notice(str(error))
    return outcome


def _newest_student(root: Store) -> str:
    shelves = [root / task / "students" for task in root.list()] if root.is_local else []
    runs = [shelf / name for shelf in shelves for name in shelf.list() if shelf.exists(f"{name}/{MANIFEST}")]
    if not runs:
        raise TutelageError(f"there is no student in {root.name}; give the path of the agent to evaluate")
    newest = max(runs, key=lambda run: os.path.getmtime((run / MANIFEST).local_path))
    notice(f"evaluating {newest.name}")
    return newest.name
