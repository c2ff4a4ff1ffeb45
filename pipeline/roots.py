"""Which root is meant."""

import os
from typing import Any

from ..datasets.catalogue import SHELVES
from ..datasets.store import Store, as_store

DEFAULT_ROOT = "runs"


def open_root(root: Any) -> Store:
    return as_store(root or os.environ.get("TUTELAGE_ROOT") or DEFAULT_ROOT)


def root_of(store: Store) -> Store | None:
    """The root in which a stored thing lies, if it lies in one."""
    return store.parent.parent.parent if store.parent.folder in SHELVES else None
