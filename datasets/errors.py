"""The errors that users see as one line."""

import difflib
from collections.abc import Iterable

from pydantic import ValidationError


class TutelageError(Exception):
    """A mistake or fault that the user can mend. The message names the cause."""


class DamagedError(TutelageError):
    """A stored file is missing, or is not what its manifest describes."""


def first_problem(error: ValidationError) -> str:
    """A failed validation as `field: reason`."""
    problem = error.errors()[0]
    reason = problem["msg"].removeprefix("Value error, ")
    field = ".".join(str(part) for part in problem["loc"])
    return f"{field}: {reason}" if field else reason


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    by_lower = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower(), by_lower, n=1)
    return f"; did you mean {by_lower[close[0]]!r}?" if close else ""
