"""Every kind of damage to every file is named, and never read as data."""

import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from helpers import cli, files_in, refusal, small

from tutelage import TutelageError, open_curriculum, open_history


def flip(path, other):
    data = bytearray(path.read_bytes())
    rng = np.random.default_rng(len(data))
    data[rng.integers(len(data))] ^= 1 << rng.integers(8)
    path.write_bytes(data)


DAMAGES = {
    "delete": lambda path, other: path.unlink(),
    "empty": lambda path, other: path.write_bytes(b""),
    "cut": lambda path, other: path.write_bytes(path.read_bytes()[:-9]),
    "flip": flip,
    "swap": lambda path, other: shutil.copy(other, path),
}


def read_history(path):
    history = open_history(path)
    history.best_weights()
    tables = [history.table(name).to_pylist() for name in ("games", "evaluations", "metrics")]
    return history.transitions(), tables, [history.snapshot(i) for i in range(len(history.manifest.snapshots))]


def read_curriculum(path):
    curriculum = open_curriculum(path)
    windows = [(vars(curriculum.strip(i)), curriculum.labels(i)) for i in range(len(curriculum.manifest.windows))]
    return windows, [curriculum.scores(i) for i in range(len(curriculum.manifest.scores))], curriculum.final_weights()


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("kind", ["history", "curriculum"])
def test_verify_names_each_damaged_file_and_no_reader_returns_it(root, kind, damage):
    folder = Path(cli("score", "--teachers", 1, *small(root))["paths"][0])
    folder, read = (
        (folder, read_curriculum) if kind == "curriculum" else (root / "catch-v0/teachers/teacher-0", read_history)
    )
    sound = files_in(folder)
    read(folder)
    for name, data in sound.items():
        # The most like it: the next file of the same type, or else any other.
        others = sorted(
            (n for n in sound if sound[n] != data), key=lambda n: (Path(n).suffix != Path(name).suffix, n < name)
        )
        DAMAGES[damage](folder / name, folder / others[0])
        assert name in refusal("verify", folder) and name in refusal("verify", root / "catch-v0" / folder.parent.name)
        with pytest.raises(TutelageError, match=Path(name).name):
            read(folder)
        (folder / name).write_bytes(data)
    assert cli("verify", folder)["rows"][0]["files"] == len(sound)


def test_another_historys_manifest_is_named(root):
    shutil.copy(root / "catch-v0/teachers/teacher-1/manifest.json", root / "catch-v0/teachers/teacher-0")
    assert "teacher-0/manifest.json may belong to another folder" in refusal("verify", root)


@pytest.mark.parametrize("part", ["shards", "labels", "scores", "teacher", "manifest"])
def test_scoring_again_rewrites_only_what_was_damaged(root, part):
    (folder,) = root.glob("*/curricula/teachers-*")
    sound = files_in(folder)
    identity = open_curriculum(folder).identity
    victim = next(name for name in sound if name.startswith(part))
    flip(folder / victim, None)
    written = {name: (folder / name).stat().st_mtime_ns for name in sound}
    assert cli("score", *small(root))["scores_computed"] == 0
    assert {name for name in sound if (folder / name).stat().st_mtime_ns != written[name]} == {victim, "manifest.json"}
    assert cli("verify", folder)["verified"] and open_curriculum(folder).identity == identity


def test_a_damaged_cache_entry_is_computed_again(root):
    (folder,) = root.glob("*/curricula/teachers-*")
    identity = open_curriculum(folder).identity
    for entry in (root / "catch-v0/cache").iterdir():
        flip(entry, None)
    next((folder / "scores").iterdir()).unlink()
    made = cli("score", *small(root))
    assert 0 < made["scores_computed"] < made["scores"] / 2 and open_curriculum(folder).identity == identity


def test_a_sampler_that_met_a_damaged_shard_does_not_serve_stale_slots(root):
    (folder,) = root.glob("*/curricula/teachers-*")
    curriculum = open_curriculum(folder)
    flip(folder / curriculum.manifest.windows[curriculum.manifest.stages[-1].windows[-1]].shard.frames.path, None)
    sampler = curriculum.sampler()
    sampler.sample(1)
    with suppress(TutelageError):
        sampler.report(2)
    with pytest.raises(TutelageError, match="is damaged"):
        sampler.sample(1)
