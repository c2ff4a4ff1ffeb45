"""`pack`: a curriculum as one file or as a copy at a URL, with a card that says what it is.

Files pass through one at a time, so memory does not grow with the curriculum.
"""

import shlex
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ...datasets.contents import CurriculumManifest
from ...datasets.curriculum import Curriculum, encode_labels, encode_scores
from ...datasets.encoding import PARQUET
from ...datasets.errors import TutelageError
from ...datasets.files import File, read
from ...datasets.files import digest as hash_of
from ...datasets.manifest import MANIFEST
from ...datasets.sources import PACKED, parse_size
from ...datasets.steps import Strip
from ...datasets.store import Location, Store, TakenError
from ...datasets.strips import StoredStrip, write_strip
from ...datasets.task import Task
from ..display import Outcome
from .card import CARD, terms_of, with_terms, write_card

TRIAL_OPTIONS = {"env", "env_kwargs", "wrappers", "seed", "device"}
DEFAULT_DIGEST_SIZE = "100kB"

Read = Callable[[File], bytes]


def pack(
    path: Location,
    destination: Location,
    *,
    weights: bool = True,
    max_size: str | int | None = None,
    digest: bool = False,
    choice: str | None = None,
    license: str | None = None,
    author: str | None = None,
    **options: Any,
) -> Outcome:
    """A `destination` that ends in .zip is one file; any other is a folder. Neither is ever overwritten.

    A `digest` trains a trial student, for which `options` are `env`, `env_kwargs`, `wrappers`, `seed` and `device`.
    """
    source = Curriculum(path)
    target = Store(destination)
    limit = (
        parse_size(DEFAULT_DIGEST_SIZE if max_size is None else max_size) if digest or max_size is not None else None
    )
    for name in options.keys() - TRIAL_OPTIONS:
        raise TutelageError(f"pack has no option {name!r}")
    if choice and not digest:
        raise TutelageError("--choice says how a digest's states are chosen; add --digest")
    as_file = target.name.lower().endswith(PACKED)
    if target.exists() if as_file else target.exists(MANIFEST):
        raise _taken(target)
    changes = {"card": None, "terms": with_terms(terms_of(source), license, author)} | (
        {} if weights else {"weights": None}
    )
    manifest = source.manifest.model_copy(update=changes)
    with tempfile.TemporaryDirectory() as folder:
        staging = Store(folder) / "files"
        archive = Path(folder, "pack.zip")
        fetch: Read = source.read
        facts: dict[str, Any] = {}
        if digest:
            from ..curriculum.digest import make_digest  # Only a digest pays for torch.

            assert limit is not None
            fetch = partial(read, staging)
            weigh = partial(_write_zip, fetch=fetch, archive=archive, terms=manifest.terms)
            manifest = make_digest(path, source, limit, choice, staging, weigh, options).model_copy(update=changes)
            assert manifest.digest
            facts = {
                "states": manifest.windows[0].size,
                "trial_score": manifest.digest.trial_score,
                "labeller_score": source.strength,
            }
        elif limit is not None:
            manifest, fetch = _within(limit, source, manifest, staging, archive)
        try:
            size = _write_file(manifest, fetch, archive, target) if as_file else _write_folder(manifest, fetch, target)
        except TakenError:
            raise _taken(target) from None
    held = [sum(window.size for window in one.windows) for one in (manifest, source.manifest)]
    facts = {"bytes": size, "share_of_steps": held[0] / held[1], "licence": manifest.terms[-1].licence, **facts}
    words = ["tutelage", "train-student", "--curriculum", target.name, *_naming_words(source.task, options.get("env"))]
    return Outcome([target.name], facts, next=shlex.join(words))


def _naming_words(task: Task, env: Any) -> Sequence[str]:
    named = ["--env", env] if isinstance(env, str) else []
    return named + [word for wrapper in task.wrappers for word in ("--wrapper", wrapper)]


def _taken(target: Store) -> TutelageError:
    return TutelageError(f"{target.name} already exists; choose another destination")


def _with_card(manifest: CurriculumManifest) -> tuple[bytes, bytes]:
    """The card, and the manifest that lists it."""
    card = write_card(manifest)
    return card, manifest.model_copy(update={"card": File(path=CARD, size=len(card), sha256=hash_of(card))}).encode()


def _write_zip(manifest: CurriculumManifest, fetch: Read, archive: Path, **changes: Any) -> int:
    """Returns its size. Only the two text files gain from compression."""
    manifest = manifest.model_copy(update={"card": None, **changes})
    with Store(archive).failing("write", ""), zipfile.ZipFile(archive, "w") as zipped:
        for name, text in zip((CARD, MANIFEST), _with_card(manifest), strict=True):
            zipped.writestr(zipfile.ZipInfo(name), text, zipfile.ZIP_DEFLATED, 9)
        for file in manifest.files():
            zipped.writestr(zipfile.ZipInfo(file.path), fetch(file))
    return archive.stat().st_size


def _write_file(manifest: CurriculumManifest, fetch: Read, archive: Path, target: Store) -> int:
    size = _write_zip(manifest, fetch, archive)
    target.write("", archive, replace=False)
    return size


def _write_folder(manifest: CurriculumManifest, fetch: Read, target: Store) -> int:
    """The card claims the folder, and the manifest completes it. The same pack may finish one that was killed."""
    card, listing = _with_card(manifest)
    if not (target.exists(CARD) and target.fetch(CARD, len(card) + 1) == card):
        target.write(CARD, card, replace=False)
    for file in manifest.files():
        target.write(file.path, fetch(file))
    target.write(MANIFEST, listing, replace=False)
    return len(card) + len(listing) + sum(file.size for file in manifest.files())


def _within(
    limit: int, source: Curriculum, whole: CurriculumManifest, staging: Store, archive: Path
) -> tuple[CurriculumManifest, Read]:
    def thin_or_whole(file: File) -> bytes:
        return source.read(file) if file == whole.weights else read(staging, file)

    manifest = whole
    fetch: Read = source.read
    fixed = whole.weights.size if whole.weights else 0
    kept = 1.0
    while (size := _write_zip(manifest, fetch, archive) + len(manifest.encode())) > limit:
        if whole.digest:
            raise TutelageError(f"{source.name} is a digest, which is made smaller by choosing again; add --digest")
        if fixed >= limit:
            raise TutelageError(f"the labeller's weights alone take {fixed:,} bytes; add --no-weights or allow more")
        if kept * max(window.size / _lanes(window.shard) for window in whole.windows) < 1:
            raise TutelageError(f"this curriculum cannot be thinned below {size:,} bytes; try --digest")
        # Short strips compress worse, so a plain proportion falls short and is repeated.
        kept *= 0.97 * (limit - fixed) / (size - fixed)
        shutil.rmtree(staging.local_path, ignore_errors=True)
        manifest = _thinned(source, whole, kept, staging)
        fetch = thin_or_whole
    return manifest, fetch


def _lanes(shard: Any) -> int:
    assert isinstance(shard, StoredStrip)
    return shard.lanes


def _thinned(source: Curriculum, manifest: CurriculumManifest, kept: float, staging: Store) -> CurriculumManifest:
    """Every stage and window stays; each window keeps only its first rounds."""
    windows = []
    for index, window in enumerate(manifest.windows):
        lanes = _lanes(window.shard)
        stem = f"teacher{window.teacher}-{window.snapshot}"
        size = min(window.size, max(1, int(kept * window.size / lanes)) * lanes)
        strip = Strip.join([(source.strip(index), slice(-(-size // lanes) + manifest.returns.n_step))])
        labels = source.labels(index)
        changes = {
            "size": size,
            "shard": write_strip(staging, f"shards/{stem}", strip, window.shard.start),
            "labels": None if labels is None else staging.put(f"labels/{stem}", PARQUET, encode_labels(labels[:size])),
        }
        windows.append(window.model_copy(update=changes))
    scores = []
    for index, entry in enumerate(manifest.scores):
        data = encode_scores(source.scores(index)[: windows[entry.window].size])
        scores.append(entry.model_copy(update={"file": staging.put(f"scores/{index}", PARQUET, data)}))
    return manifest.model_copy(update={"windows": tuple(windows), "scores": tuple(scores)})
