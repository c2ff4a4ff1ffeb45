"""Finding and opening whatever is stored at a path: one history, curriculum or run, or a folder of them."""

from .curriculum import Curriculum, CurriculumManifest
from .errors import TutelageError
from .history import History, TrainingManifest
from .manifest import MANIFEST, Manifest, read_manifest
from .sources import Packed, open_source
from .store import Store

KINDS: dict[str, type[Manifest]] = {
    "history": TrainingManifest,
    "run": TrainingManifest,
    "curriculum": CurriculumManifest,
}
# A root holds <game>/<shelf>/<one stored thing>.
SHELVES = ("teachers", "curricula", "students")
_OWN_FOLDERS = {MANIFEST, "segments", "snapshots", "tables", "shards"}


def find_stored(store: Store) -> list[Store]:
    """`store` itself if it is one stored thing, even one that has lost its manifest; else all below it."""
    if isinstance(open_source(store), Packed) or store.exists(MANIFEST):
        return [store]
    found = _below(store, depth=3)
    if not found:
        raise TutelageError(f"no history, curriculum or run at {store.name}: it has no {MANIFEST}")
    return found


def open_stored(store: Store) -> History | Curriculum:
    is_curriculum = isinstance(read_manifest(open_source(store), KINDS), CurriculumManifest)
    return Curriculum(store) if is_curriculum else History(store)


def open_published(store: Store) -> list[History | Curriculum]:
    """All that `find_stored` finds, less any work that has not yet published a manifest."""
    found = find_stored(store)
    return [open_stored(one) for one in found if one is store or one.exists(MANIFEST)]


def _below(store: Store, depth: int) -> list[Store]:
    names = store.list()
    if _OWN_FOLDERS & set(names):
        return [store]
    inside = [name for name in SHELVES if name in names] or [name for name in names if not name.startswith(".")]
    return [found for name in inside if depth for found in _below(store / name, depth - 1)]
