"""Observation and action spaces as a task describes them, and observations as arrays that fit that description."""

from collections.abc import Iterator, Mapping
from typing import Any, get_args

import numpy as np
from gymnasium import Space, spaces

from ...datasets.errors import TutelageError
from ...datasets.task import MAX_OBS_VALUES, Dtype, ImagePart, Task

_ARRAYS = spaces.Box | spaces.MultiBinary
_CHOICES = spaces.Discrete | spaces.MultiDiscrete


def describe_actions(space: Space, name: str) -> dict[str, Any]:
    if isinstance(space, spaces.Discrete):
        return {"actions": int(space.n), "first_action": int(space.start)}
    if isinstance(space, spaces.Box):
        raise TutelageError(
            f"{name} has continuous actions, and DQN needs one discrete action a step; "
            "add --wrapper 'gymnasium.wrappers:DiscretizeAction(bins=5)'"
        )
    raise TutelageError(
        f"{name} has {type(space).__name__} actions, and DQN needs one discrete action a step; "
        "add a --wrapper whose action space is Discrete"
    )


def describe_observations(space: Space, name: str, keep_whole: bool = False) -> dict[str, Any]:
    """An array is kept as it is. Anything else is flattened, unless it is a `MultiDiscrete` to `keep_whole`."""
    if isinstance(space, _ARRAYS) or (keep_whole and isinstance(space, spaces.MultiDiscrete)):
        return {"obs_shape": space.shape or (1,), "dtype": _storable(space.dtype)}
    images = []
    dtypes = []
    size = 0
    for path, leaf in _leaves(space, "observation"):
        if not isinstance(leaf, _ARRAYS | _CHOICES):
            keeping = "gymnasium.wrappers:FilterObservation(filter_keys=[...])"
            wrapper = "minigrid.wrappers:ImgObsWrapper" if type(leaf).__name__ == "MissionSpace" else keeping
            raise TutelageError(
                f"{name}'s {path} is a {type(leaf).__name__}, which is no array; "
                f"leave it out with --wrapper '{wrapper}'"
            )
        dtypes.append("uint8" if isinstance(leaf, _CHOICES) else _storable(leaf.dtype))
        if isinstance(leaf, _ARRAYS) and picture_shape(leaf.shape):
            images.append(ImagePart.model_validate({"start": size, "shape": leaf.shape, "dtype": dtypes[-1]}))
        size += spaces.flatdim(leaf)
    if not 0 < size <= MAX_OBS_VALUES:
        raise TutelageError(f"{name}'s observations flatten to {size:,} values; the limit is {MAX_OBS_VALUES:,}")
    return {"obs_shape": (size,), "dtype": _storable(np.result_type(*dtypes)), "flattened": True, "images": images}


def has_channels_last(shape: tuple[int, ...]) -> bool:
    """Of three axes, two that are equal are the sides. Failing that, the channels are at the shorter end."""
    if shape[0] != shape[1] and shape[1] == shape[2]:
        return False
    return shape[0] == shape[1] or shape[0] >= shape[2]


def picture_shape(shape: tuple[int, ...]) -> tuple[int, int, int] | None:
    """Channels, rows and columns, if an array of this shape is worth convolving. A first of four axes is a stack."""
    if len(shape) < 2:
        return None
    frame = (1, *shape) if len(shape) == 2 else shape[-3:]
    channels, rows, columns = (frame[2], *frame[:2]) if len(shape) > 2 and has_channels_last(frame) else frame
    return (channels * (shape[0] if len(shape) == 4 else 1), rows, columns) if min(rows, columns) >= 5 else None


def array_space(task: Task) -> spaces.Box:
    """The widest space of the task's arrays."""
    dtype: Any = np.dtype(task.dtype)
    limits: Any = {"b": (0, 1), "f": (-np.inf, np.inf)}.get(dtype.kind) or (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return spaces.Box(limits[0], limits[1], task.obs_shape, dtype)


def as_array(obs: Any, space: Space, task: Task) -> np.ndarray:
    """One observation as it is stored. Raises ValueError, saying what is wrong with it."""
    if task.flattened:
        return np.asarray(spaces.flatten(space, _fitted(obs, space)), task.dtype)
    return fitted_array(obs, task.obs_shape, task.dtype)


def fitted_array(value: Any, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """A copy in that shape and type, if it means the same there. Bounds are not held to: many spaces guess theirs."""
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError):
        array = np.asarray(None)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"is a {type(value).__name__} that is no array of numbers")
    if [size for size in array.shape if size != 1] != [size for size in shape if size != 1]:
        raise ValueError(f"has shape {array.shape}, not {shape}")
    with np.errstate(invalid="ignore", over="ignore"):
        kept = array.astype(dtype)
    if not np.isfinite(array).all() or not np.isfinite(kept).all():
        raise ValueError(f"is not finite: it holds NaN, or a value beyond the range of {np.dtype(dtype)}")
    if kept.dtype.kind != "f" and not np.array_equal(kept, array):
        unfit = array[kept != array].flat[0]
        raise ValueError(f"holds {unfit}, which does not fit its space's {kept.dtype}; keep it unscaled, or use floats")
    return kept.reshape(shape)


def _fitted(value: Any, space: Space) -> Any:
    """Gymnasium's `flatten` would cut fractions, and wrap a negative choice around."""
    if isinstance(space, spaces.Dict):
        if not isinstance(value, Mapping) or space.keys() - value.keys():
            raise ValueError(f"is not a dict with the keys {', '.join(map(str, space))}")
        return {key: _fitted(value[key], part) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        if not isinstance(value, tuple | list | np.ndarray) or len(value) != len(space):
            raise ValueError(f"is not a tuple of {len(space)}")
        return tuple(_fitted(item, part) for item, part in zip(value, space, strict=True))
    if isinstance(space, spaces.Discrete) and isinstance(value, int | np.integer):
        fitted: Any = int(value)
    else:
        fitted = fitted_array(value, space.shape or (), space.dtype)[()]
    if isinstance(space, _CHOICES) and not space.contains(fitted):
        raise ValueError(f"holds {fitted}, which is outside {space}")
    return fitted


def _leaves(space: Space, path: str) -> Iterator[tuple[str, Space]]:
    """In the order of Gymnasium's `flatten`."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _leaves(part, f"{path}[{key!r}]")
    else:
        yield path, space


def _storable(dtype: Any) -> str:
    name = str(np.dtype(dtype))
    return name if name in get_args(Dtype) else {"uint16": "int32", "uint32": "int64"}.get(name, "float64")
