"""`evaluate`: fresh games from stored weights."""

import io
import shlex

import numpy as np
from PIL import Image

from ..datasets.catalogue import open_stored
from ..datasets.errors import TutelageError
from ..datasets.steps import Round, ended
from ..datasets.store import Store
from ..trainer.devices.device import Device, useful_threads
from ..trainer.environments.lanes import lane_seeds, replay_in_colour
from ..trainer.environments.names import stored_game
from ..trainer.evaluation import play_games
from ..trainer.networks import load_network
from .display import Bars, Outcome
from .execution.context import Context, Update

VIDEO_STEPS = 5000
VIDEO_SIDE = 200


def evaluate(
    path: str,
    games: int = 30,
    epsilon: float = 0.001,
    video: bool = False,
    env: str | None = None,
    seed: int | None = None,
    device: str = "auto",
) -> Outcome:
    stored = open_stored(Store(path))
    game, architecture = stored_game(stored.game, stored.store.name, env), stored.manifest.architecture
    if architecture is None:
        raise TutelageError(f"{stored.store.name} does not hold one of Tutelage's networks, so it cannot be played")
    on = Device(device, stored.manifest.settings.get("precision", "fast"), useful_threads(game, None))
    network = load_network(game, architecture, stored.final_weights())
    first_game: list[int] = []
    ends = np.zeros(2, int)  # in the first lane, and in all

    with Bars() as bars, on.own_stream():
        context = Context(report=bars)

        def watch(played: Round) -> None:
            if not ends[0]:
                first_game.append(played.steps["action"][0])
            ends[:] += ended(played.steps)[0], ended(played.steps).sum()
            context.poll(lambda: Update("playing", min(int(ends[1]), games - 1), games, "games"))

        rng = np.random.default_rng(seed or 0)
        scores = play_games(game, on.working_copy(network), on, games, epsilon, rng, watch)
    facts = {"games": games, "mean": float(np.mean(scores)), "std": float(np.std(scores)), "scores": scores}
    outcome = Outcome(facts=facts, next=shlex.join(["tutelage", "report", stored.store.name]))
    if video:
        first_seed = lane_seeds(np.random.default_rng(seed or 0), 1)[0]
        frames = [_enlarged(frame) for frame in replay_in_colour(game, first_seed, first_game[:VIDEO_STEPS])]
        animation = io.BytesIO()
        frames[0].save(animation, "GIF", save_all=True, append_images=frames[1:], duration=70, loop=0)
        folder = stored.store if stored.store.is_local and stored.store.exists("manifest.json") else Store(".")
        outcome.paths.append(f"{folder.name}/{folder.put('game', '.gif', animation.getvalue()).path}")
    return outcome


def _enlarged(frame: np.ndarray) -> Image.Image:
    image = Image.fromarray(frame if frame.dtype == np.uint8 else (255 * frame).astype(np.uint8))
    zoom = max(1, VIDEO_SIDE // max(image.size))
    return image.resize((image.width * zoom, image.height * zoom), Image.Resampling.NEAREST)
