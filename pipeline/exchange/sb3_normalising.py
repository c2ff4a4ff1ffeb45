"""Whether a saved Stable-Baselines3 model saw its observations through VecNormalize. Its file does not say so."""

import base64
import pickletools
from pathlib import Path
from typing import Any

import numpy as np

from ...trainer.environments.maker import Maker
from ...trainer.playing import random_rounds

SAMPLE_STEPS = 500
# How many times further than any step of random play two observations must lie apart, not to be one step.
TOO_FAR = 5


def was_normalised(about: dict[str, Any], maker: Maker, file: Path | None) -> bool:
    """A model keeps its last observation twice: as it saw it, and as the environment gave it.

    Without VecNormalize, PPO and A2C have no second one, and DQN has there the observation of one step earlier.
    """
    seen = about.get("_last_obs")
    original = about.get("_last_original_obs")
    if seen is None or original is None or seen == original:
        return False
    if "buffer_size" not in about:
        return True
    if file and any(any(folder.glob("*[nN]orm*.pkl")) for folder in (file.parent, file.with_suffix(""))):
        return True
    arrays = [_numbers_in(pickled, maker) for pickled in (seen, original)]
    if arrays[0] is None or arrays[1] is None:
        return False
    longest_step, starts = _how_it_moves(maker)
    is_far = (np.abs(arrays[0] - arrays[1]) > TOO_FAR * longest_step) & (longest_step > 0)
    begins_a_game = (np.abs(arrays[0] - starts.mean(0)) <= TOO_FAR * (np.ptp(starts, axis=0) + longest_step)).all(1)
    return bool((is_far.any(1) & ~begins_a_game).any())


def _numbers_in(described: dict[str, Any], maker: Maker) -> np.ndarray | None:
    """[lanes, values], from the one long string of bytes in an array's pickle, which is read and never run."""
    task = maker.task
    if task.flattened or np.dtype(task.dtype).kind != "f":
        return None
    try:
        operands = [operand for _, operand, _ in pickletools.genops(base64.b64decode(described[":serialized:"]))]
        data = max((bytes(operand) for operand in operands if isinstance(operand, bytes | bytearray)), key=len)
        return np.frombuffer(data, task.dtype).reshape(-1, np.prod(task.obs_shape))
    except (ValueError, KeyError, TypeError):
        return None


def _how_it_moves(maker: Maker) -> tuple[np.ndarray, np.ndarray]:
    """In random play: each value's longest step, and the observations that games begin with."""
    rounds = random_rounds(maker, SAMPLE_STEPS)
    steps = np.stack([np.abs(played.next_frame - played.obs).ravel() for played in rounds])
    return steps.max(0), np.stack([played.obs.ravel() for played in rounds if played.fresh[0]])
