"""Finding and opening whatever is stored at a path: one history, curriculum or run, or a folder of them."""

from .contents import CurriculumManifest
from .curriculum import Curriculum
from .errors import TutelageError
from .history import History, TrainingManifest
from .manifest import MANIFEST, Manifest, read_manifest
from .sources import PACKED, Packed, open_source, retried
from .store import Store

KINDS: dict[str, type[Manifest]] = {
    "history": TrainingManifest,
    "run": TrainingManifest,
    "curriculum": CurriculumManifest,
}
# A root holds <task>/<shelf>/<one stored thing>.
SHELVES = ("teachers", "curricula", "students")
# In `curricula`, names the one that `score` made last.
LATEST = "latest.txt"
SET_ASIDE = "set-aside"
_OWN_FOLDERS = {MANIFEST, "segments", "snapshots", "tables", "shards"}
_NOT_SEARCHED = {SET_ASIDE, "cache", "labellers", "__MACOSX"}


def find_stored(store: Store, loose_files: bool = False) -> list[Store]:
    """`store` itself if it is one stored thing, even one that has lost its manifest; else all below it.

    With `loose_files`, also the zip files and the `latest.txt` files on the way.
    """
    if isinstance(open_source(store), Packed) or store.exists(MANIFEST):
        return [store]
    found = _below(store, 3, loose_files)
    if not found:
        raise TutelageError(f"no history, curriculum or run at {store.name}: it has no {MANIFEST}")
    return found


def open_stored(store: Store) -> History | Curriculum:
    source = open_source(store)
    manifest = read_manifest(source, KINDS) if store.is_local else retried(lambda: read_manifest(source, KINDS))
    if isinstance(manifest, CurriculumManifest):
        return Curriculum(store, manifest)
    if isinstance(source, Packed):
        raise TutelageError(f"{store.name} holds a history or a run, which is read from its folder; unzip it")
    return History(store)


def open_published(store: Store) -> list[History | Curriculum]:
    """All that `find_stored` finds, less any work that has not yet published a manifest."""
    return [open_stored(one) for one in find_stored(store) if one is store or one.exists(MANIFEST)]


def histories_in(folder: Store) -> list[History]:
    """The histories and runs directly inside a folder."""
    names = [name for name in folder.list() if not name.startswith(".") and folder.exists(f"{name}/{MANIFEST}")]
    found = [open_stored(folder / name) for name in names]
    return [one for one in found if isinstance(one, History)]


def _below(store: Store, depth: int, loose_files: bool) -> list[Store]:
    names = [name for name in store.list() if not name.startswith(".") and name not in _NOT_SEARCHED]
    if _OWN_FOLDERS & set(names):
        return [store]
    found = []
    for name in sorted(names, key=lambda name: SHELVES.index(name) if name in SHELVES else 0):
        if name == LATEST or name.lower().endswith(PACKED):
            found += [store / name] * loose_files
        elif depth:
            found += _below(store / name, depth - 1, loose_files)
    return found
