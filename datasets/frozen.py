"""The base of settings and manifests."""

from collections.abc import Mapping
from typing import Any, Literal, Self, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from .errors import TutelageError, did_you_mean, first_problem


class Frozen(BaseModel):
    """An immutable record that refuses unknown fields and non-finite numbers."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True, serialize_by_alias=True
    )

    @classmethod
    def checked(cls, values: Mapping[str, Any]) -> Self:
        """From what a user gave, with a one-line error."""
        values = dict(values)
        for name, value in values.items():
            if name not in cls.model_fields:
                raise TutelageError(f"unknown setting {name!r}{did_you_mean(name, cls.model_fields)}")
            kind = cls.model_fields[name].annotation
            if isinstance(value, bool) and kind is not bool:
                raise TutelageError(f"bad setting: {name} is not a switch, so it cannot be {str(value).lower()}")
            # TOML has no null.
            if isinstance(value, str) and value.lower() == "none" and type(None) in get_args(kind):
                values[name] = None
            elif isinstance(value, str) and get_origin(kind) is Literal:
                values[name] = value.lower()
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise TutelageError(f"bad setting: {first_problem(error)}") from None


def added(implied: Any, **limits: Any) -> Any:
    """A field that older data lacks. At the value that such data implies it is left out, so no identity changes."""
    return Field(implied, exclude_if=lambda value: value == implied, **limits)
