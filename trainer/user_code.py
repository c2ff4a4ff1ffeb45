"""Importing the user's own environments and networks, by names that the user typed."""

import os
import pkgutil
import sys
from typing import Any

from ..datasets.errors import TutelageError


def import_typed(name: str) -> Any:
    """A `module` or `module:attribute`. As with `python -m`, a file in the current folder will do."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise TutelageError(f"cannot import {name!r}: {error}") from None
