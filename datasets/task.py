"""What is played and how it is seen: the description that every stored thing carries."""

import math
import re
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, PrivateAttr, field_validator, model_validator

from .errors import TutelageError
from .frozen import Frozen

MAX_OBS_VALUES = 2**22

Dtype = Literal["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"]


class Game(Frozen):
    """An environment and its preprocessing. With `stack > 1`, an observation is that many frames, oldest first."""

    id: str
    family: Literal["atari", "minatar", "gymnasium"]
    obs_shape: tuple[Annotated[int, Field(ge=1)], ...] = Field(min_length=1, max_length=4)
    dtype: Dtype
    stack: int = Field(ge=1, le=64)
    actions: int = Field(ge=1, le=4096)
    preprocessing: dict[str, int | float] = {}
    # The module of a typed `module:Name`. Being private, it is neither written to a file nor read from one.
    _module: str = PrivateAttr(default="")

    @field_validator("id")
    @classmethod
    def _names_no_module(cls, value: str) -> str:
        if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", value):
            raise ValueError(f"{value!r} is not a plain environment id; a stored id may not import a module")
        return value

    @model_validator(mode="after")
    def _is_a_stack(self) -> "Game":
        if math.prod(self.obs_shape) > MAX_OBS_VALUES:
            raise ValueError(f"an observation may hold at most {MAX_OBS_VALUES:,} values")
        if self.stack > 1 and self.obs_shape[0] != self.stack:
            raise ValueError(f"observations of shape {self.obs_shape} are not stacks of {self.stack} frames")
        return self

    @property
    def frame_shape(self) -> tuple[int, ...]:
        return self.obs_shape[1:] if self.stack > 1 else self.obs_shape

    @property
    def frame_bytes(self) -> int:
        return math.prod(self.frame_shape) * np.dtype(self.dtype).itemsize

    @property
    def name(self) -> str:
        """What to type after `--env`."""
        if self.family == "atari" and self.preprocessing.get("sticky"):
            return f"ALE/{self.id.title().replace('_', '')}-v5"
        return f"{self._module}:{self.id}" if self._module else self.id

    @property
    def folder(self) -> str:
        return self.name.rpartition(":")[2].lower().replace("/", "-")

    def require_same(self, other: "Game", owner: str) -> None:
        """Refuse `other`, the game of `owner`, unless its data means the same here."""
        if other.id != self.id:
            raise TutelageError(f"{owner} was made for {other.name}, not {self.name}")
        ours, theirs = ({**game.model_dump(exclude={"preprocessing"}), **game.preprocessing} for game in (self, other))
        for key in ours | theirs:
            if ours.get(key) != theirs.get(key):
                raise TutelageError(
                    f"{owner} was made with other preprocessing: {key} is {theirs.get(key)} there, {ours.get(key)} here"
                )


class Architecture(Frozen):
    """Enough, with a `Game`, to rebuild one of our Q-networks."""

    network: Literal["nature", "small"] = "nature"
    layer_norm: bool = False
    dueling: bool = False
    standardise: bool = False
