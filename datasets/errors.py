"""What users are told: errors of one line, and notices."""

import difflib
import logging
from collections.abc import Iterable

from pydantic import ValidationError

# With no handler set up, Python prints a warning of this logger to stderr as one plain line.
notice = logging.getLogger("tutelage").warning


class TutelageError(Exception):
    """A mistake or fault that the user can mend. The message names the cause."""


class DamagedError(TutelageError):
    """A stored file is missing, or is not what its manifest describes."""


def one_line(error: BaseException) -> str:
    """Someone else's exception, for quoting in one of ours."""
    return " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":")[:400]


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
