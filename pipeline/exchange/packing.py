"""`pack`: a curriculum as one file or as a copy at a URL, with a card that says what it is."""

import re
import shlex
import tempfile

from ...datasets.curriculum import Curriculum, CurriculumManifest, encode_labels, encode_scores
from ...datasets.encoding import PARQUET, zip_files
from ...datasets.errors import TutelageError
from ...datasets.manifest import MANIFEST
from ...datasets.sources import PACKED
from ...datasets.steps import Strip
from ...datasets.store import File, Store, digest
from ...datasets.strips import write_strip
from ..analysis.templating import render
from ..display import Outcome

CARD = "README.md"
UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}


def pack(
    path: str, destination: str, weights: bool = True, max_size: str | None = None, license: str = "CC-BY-4.0"
) -> Outcome:
    """A `destination` that ends in .zip is one file; any other is a folder."""
    curriculum, target, limit = Curriculum(path), Store(destination), _parse_size(max_size)
    as_file = target.name.lower().endswith(PACKED)
    if target.exists() if as_file else (target.exists(MANIFEST) or target.exists(CARD)):
        raise TutelageError(f"{target.name} already exists; choose another destination")
    manifest = curriculum.manifest.model_copy(update={"card": None} | ({} if weights else {"weights": None}))
    kept = 1.0
    files = _with_card(manifest, {file.path: curriculum.read(file) for file in manifest.files()}, license)
    while limit and (size := len(zip_files(files))) > limit:
        fixed = manifest.weights.size if manifest.weights else 0
        if fixed >= limit:
            raise TutelageError(f"the teacher's weights alone take {fixed:,} bytes; add --no-weights or allow more")
        if kept * max(window.size / window.shard.lanes for window in manifest.windows) < 1:
            raise TutelageError(f"this curriculum cannot be thinned below {size:,} bytes")
        # Short strips compress worse, so a plain proportion falls short and is repeated.
        kept *= 0.97 * (limit - fixed) / (size - fixed)
        files = _with_card(*_thinned(curriculum, manifest, kept), license)
    if as_file:
        target.write("", zip_files(files))
    else:
        for name, data in files.items():
            target.write(name, data)
    facts = {"bytes": sum(map(len, files.values())), "share_of_steps": kept}
    return Outcome([target.name], facts, next=shlex.join(["tutelage", "train-student", "--curriculum", target.name]))


def _parse_size(text: str | None) -> int | None:
    found = re.fullmatch(r"(\d+\.?\d*(?:e\d+)?) *([kmg]i?)?b?", (text or "1").strip().lower().replace("_", ""))
    if not found or not (size := int(float(found[1]) * UNITS[found[2] or ""])):
        raise TutelageError(f"cannot read {text!r} as a size; write it like 10MB")
    return size if text else None


def _with_card(manifest: CurriculumManifest, files: dict[str, bytes], license: str) -> dict[str, bytes]:
    """The manifest comes last, as it must be written."""
    card = render("card.md", manifest=manifest, license=license, size=sum(map(len, files.values()))).encode()
    listed = manifest.model_copy(update={"card": File(path=CARD, size=len(card), sha256=digest(card))})
    return files | {CARD: card, MANIFEST: listed.encode()}


def _thinned(
    curriculum: Curriculum, manifest: CurriculumManifest, kept: float
) -> tuple[CurriculumManifest, dict[str, bytes]]:
    """Every stage and window stays; each window keeps only its first rounds."""
    with tempfile.TemporaryDirectory() as folder:
        staging, windows, scores = Store(folder), [], []
        for index, window in enumerate(manifest.windows):
            lanes, stem = window.shard.lanes, f"teacher{window.teacher}-{window.snapshot}"
            size = min(window.size, max(1, int(kept * window.size / lanes)) * lanes)
            strip = Strip.join([(curriculum.strip(index), slice(size // lanes + manifest.settings.get("n_step", 0)))])
            labels = curriculum.labels(index)
            changes = {
                "size": size,
                "shard": write_strip(staging, f"shards/{stem}", strip, window.shard.start),
                "labels": None
                if labels is None
                else staging.put(f"labels/{stem}", PARQUET, encode_labels(labels[:size])),
            }
            windows.append(window.model_copy(update=changes))
        for index, entry in enumerate(manifest.scores):
            data = encode_scores(curriculum.scores(index)[: windows[entry.window].size])
            scores.append(entry.model_copy(update={"file": staging.put(f"scores/{index}", PARQUET, data)}))
        thin = manifest.model_copy(update={"windows": tuple(windows), "scores": tuple(scores)})
        return thin, {
            file.path: curriculum.read(file) if file == thin.weights else staging.fetch(file.path, file.size)
            for file in thin.files()
        }
