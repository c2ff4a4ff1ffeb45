"""A task: an environment with its arguments, wrappers and preprocessing. Every stored thing describes its own."""

import math
import re
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, field_validator, model_validator

from .frozen import Frozen, added

MAX_OBS_VALUES = 2**22
PLAIN_ID = r"\w[\w.-]*(/\w[\w.-]*)?"
# The least and the greatest value of each part of the preprocessing.
PREPROCESSING = {
    "time_limit": (1, 2**62),
    "sticky": (0, 1),
    "frame_skip": (1, 64),
    "noop_max": (0, 1000),
    "all_actions": (0, 1),
    "fire_after_life": (0, 1),
}

Dtype = Literal["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"]
Shape = tuple[Annotated[int, Field(ge=1)], ...]


class ImagePart(Frozen):
    """Where an image of a `Dict` or `Tuple` lies in the flattened observation."""

    start: int = Field(ge=0)
    shape: Shape = Field(min_length=2, max_length=3)
    dtype: Dtype

    @property
    def stop(self) -> int:
        return self.start + math.prod(self.shape)


class Task(Frozen):
    """With `stack > 1`, an observation is that many frames, oldest first. Stored actions count from 0."""

    id: str
    family: Literal["atari", "minatar", "gymnasium"]
    obs_shape: Shape = Field(min_length=1, max_length=4)
    dtype: Dtype
    stack: int = Field(ge=1, le=64)
    actions: int = Field(ge=1, le=4096)
    preprocessing: dict[str, int | float] = {}
    # Each as a Python literal, or as <a description> of an object that only its owner can supply.
    arguments: dict[str, str] = added({})
    # Only to be shown. Nothing that is named here is ever imported.
    wrappers: tuple[str, ...] = added(())
    first_action: int = added(0)
    flattened: bool = added(False)
    images: tuple[ImagePart, ...] = added(())
    # A hash of the user's own source, or of a released package's version.
    code: str | None = added(None)

    @field_validator("id")
    @classmethod
    def _names_no_module(cls, value: str) -> str:
        if not re.fullmatch(PLAIN_ID, value):
            raise ValueError(f"{value!r} is not a plain environment id; a stored id may not import a module")
        return value

    @model_validator(mode="after")
    def _holds_together(self) -> "Task":
        if math.prod(self.obs_shape) > MAX_OBS_VALUES:
            raise ValueError(f"an observation may hold at most {MAX_OBS_VALUES:,} values")
        if self.stack > 1 and self.obs_shape[0] != self.stack:
            raise ValueError(f"observations of shape {self.obs_shape} are not stacks of {self.stack} frames")
        if any(len(self.obs_shape) != 1 or image.stop > self.obs_shape[0] for image in self.images):
            raise ValueError("an image lies outside the observation")
        for name, value in self.preprocessing.items():
            least, greatest = PREPROCESSING.get(name, (value, value))
            if not least <= value <= greatest:
                raise ValueError(f"{name} must lie between {least} and {greatest:,}, not at {value}")
        return self

    @property
    def frame_shape(self) -> tuple[int, ...]:
        return self.obs_shape[1:] if self.stack > 1 else self.obs_shape

    @property
    def frame_bytes(self) -> int:
        return math.prod(self.frame_shape) * np.dtype(self.dtype).itemsize

    @property
    def name(self) -> str:
        """What to type after `--env`, less any module."""
        if self.family == "atari" and self.preprocessing.get("sticky"):
            return f"ALE/{self.id.title().replace('_', '')}-v5"
        return self.id

    @property
    def title(self) -> str:
        """The name, with what sets this variant apart."""
        parts = [f"{name}={value}" for name, value in self.arguments.items()]
        parts += [wrapper.partition(":")[2] for wrapper in self.wrappers]
        return f"{self.name} ({', '.join(parts)})" if parts else self.name

    @property
    def spaces(self) -> dict[str, Any]:
        """What a network and a stored step must fit."""
        return {"observation shape": self.obs_shape, "dtype": self.dtype, "stack": self.stack, "actions": self.actions}

    def is_variant_of(self, environment_id: str) -> bool:
        """The same environment, whatever its version, arguments and wrappers."""
        return re.sub(r"-v\d+$", "", self.id) == re.sub(r"-v\d+$", "", environment_id)

    def difference(self, other: "Task") -> str | None:
        """The first way, code aside, in which `other` ("there") is not this task ("here")."""
        return first_difference(self._described(), other._described())

    def code_differs(self, other: "Task") -> bool:
        """Data that does not say what code made it is taken as it is."""
        return None not in (self.code, other.code) and self.code != other.code

    def _described(self) -> dict[str, Any]:
        # A script's wrapper has another module when the script is imported.
        wrappers = [wrapper.partition(":")[2] for wrapper in self.wrappers]
        arguments = {f"the argument {name}": value for name, value in self.arguments.items()}
        return {"the environment": self.id, **arguments, "wrappers": wrappers, **self.preprocessing, **self.spaces}


def first_difference(here: dict[str, Any], there: dict[str, Any]) -> str | None:
    for name in here | there:
        if here.get(name) != there.get(name):
            return f"{name} is {there.get(name, 'not set')} there, {here.get(name, 'not set')} here"
    return None
