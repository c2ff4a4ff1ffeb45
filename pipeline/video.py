"""An agent's game as an animated GIF."""

import io
import warnings

import gymnasium as gym
import numpy as np
from PIL import Image

from ..datasets.errors import TutelageError, one_line
from ..trainer.user_code import global_generators
from .agent import Agent

MOST_STEPS = 5000
LEAST_SIDE = 200
GREATEST_SIDE = 400
FRAME_MILLISECONDS = 70


def animate_game(agent: Agent, seed: int = 0, steps: int = MOST_STEPS) -> bytes:
    """One greedy game, or its first `steps` steps."""
    frames: list[Image.Image] = []
    try:
        with global_generators(seed), _drawing_env(agent) as env:
            obs, _ = env.reset(seed=seed)
            is_over = False
            while not is_over and len(frames) < steps:
                frames.append(_picture(env.render()))
                obs, _, terminated, truncated, _ = env.step(agent.act(obs))
                is_over = terminated or truncated
    except Exception as error:
        raise TutelageError(
            f"{agent.task.name} cannot be drawn for a video: {one_line(error.__cause__ or error)}"
        ) from error
    animation = io.BytesIO()
    frames[0].save(animation, "GIF", save_all=True, append_images=frames[1:], duration=FRAME_MILLISECONDS, loop=0)
    return animation.getvalue()


def _drawing_env(agent: Agent) -> gym.Env:
    """Gymnasium warns of a task that lists no such mode. It may draw all the same, and if not we say so."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*not in the possible render_modes")
        return agent.make_env(render_mode="rgb_array")


def _picture(rendered: object) -> Image.Image:
    frame = np.asarray(rendered)
    if frame.ndim < 2:
        raise ValueError("render() gave no picture")
    image = Image.fromarray((255 * frame if frame.dtype.kind in "fb" and frame.max() <= 1 else frame).astype(np.uint8))
    zoom = max(1, LEAST_SIDE // max(image.size))
    image = image.resize((image.width * zoom, image.height * zoom), Image.Resampling.NEAREST)
    image.thumbnail((GREATEST_SIDE, GREATEST_SIDE))
    return image.convert("RGB").quantize(64, Image.Quantize.FASTOCTREE)
