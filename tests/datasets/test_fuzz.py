"""Forged data with right hashes: `verify` refuses it in one line, or every reader reads it."""

import copy
import json
import os
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from helpers import CATCH, SMALL, forged

import tutelage
from tutelage import TutelageError
from tutelage.datasets import encoding
from tutelage.datasets.store import Store
from tutelage.trainer import presets

SEEDS = int(os.environ.get("FUZZ_SEEDS", 90))
ODD_VALUES = [0, 1, -1, 2, 7, 10**6, 0.5, None, True, "", "x", [], [0], {}]


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    root = tmp_path_factory.mktemp("sound")
    brief = SMALL | {
        "steps": 400,
        "snapshot_every": 160,
        "warmup_steps": 40,
        "network": "small",
        "final_games": 2,
        "lead": 0,
    }
    teachers = tutelage.record(CATCH, teachers=2, root=root, **brief)
    curriculum = tutelage.score(teachers, **brief)
    with mock.patch.dict(presets.FROM_DIGEST, offline_updates=5):
        digest = tutelage.pack(curriculum, root / "digest", digest=True, choice="random", max_size="1MB")
    return {"history": teachers[0].path, "curriculum": curriculum.path, "digest": digest.path}


def places(value):
    """Every (container, key) in plain data."""
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def change_a_field(body, rng):
    found = [(owner, key) for owner, key in places(body) if key not in ("checksum", "sha256", "path")]
    # Each kind of field is as likely as any other, however many of it there are.
    kinds = sorted({str(key) for _, key in found})
    kind = kinds[rng.integers(len(kinds))]
    found = [(owner, key) for owner, key in found if str(key) == kind]
    owner, key = found[rng.integers(len(found))]
    old = owner[key]
    near = [old + 1, old - 1] if type(old) is int else [old[1:], old + old[-1:], old[::-1]] if type(old) is list else []
    choices = near if near and rng.random() < 0.6 else ODD_VALUES
    owner[key] = copy.deepcopy(choices[rng.integers(len(choices))])


def change_a_file(body, rng):
    files = [owner[key] for owner, key in places(body) if isinstance(owner[key], dict) and "sha256" in owner[key]]
    file, other = (files[index] for index in rng.integers(len(files), size=2))
    data = Path("forged", file["path"]).read_bytes()
    if file["path"].endswith(".parquet") and rng.random() < 0.8:
        table = encoding.decode_table(data, "")
        columns = {name: table[name].to_numpy().copy() for name in table.column_names}
        name = table.column_names[rng.integers(len(columns))]
        if rng.random() < 0.3:
            del columns[name]
        else:
            odd = [-1, 99, 10**9] + [np.nan, 1e30] * (columns[name].dtype.kind == "f")
            columns[name][rng.integers(len(table))] = odd[rng.integers(len(odd))]
        data = encoding.encode_table(columns)
    else:
        data = Path("forged", other["path"]).read_bytes()
    file.update(Store("forged").put("forged", "".join(Path(file["path"]).suffixes), data).model_dump())


def read_everything(kind, path):
    tutelage.inspect(path)
    if kind == "history":
        history = tutelage.open_history(path)
        assert len(history.transitions().obs) == history.steps or not history.steps
        return
    curriculum = tutelage.open_curriculum(path)
    for stage in ("matched", "best", "random", "all"):
        sampler = curriculum.sampler(stage=stage)
        for level in (-9, 0, 9):
            for _ in range(3):
                sampler.report(level)
            batch = sampler.sample(32, step=10**6)
            assert all(np.isfinite(column).all() for column in batch.values())
            assert batch.action.max() < curriculum.task.actions
    if curriculum.manifest.weights and curriculum.manifest.architecture:
        assert tutelage.load_agent(path).q_values(batch.obs).shape == (32, curriculum.task.actions)


@pytest.mark.parametrize("kind", ["history", "curriculum", "digest"])
def test_what_verify_passes_every_reader_reads(sound, kind):
    passed = 0
    for seed in range(SEEDS):
        rng = np.random.default_rng(seed)
        change = change_a_file if seed % 3 == 0 else change_a_field
        path = forged(sound[kind], lambda body: change(body, rng))  # noqa: B023
        try:
            tutelage.verify(path)
        except TutelageError:
            continue
        passed += 1
        try:
            read_everything(kind, path)
        except Exception as error:
            pytest.fail(f"seed {seed} passes verify, and then: {error!r}")
    assert 0.05 * SEEDS < passed < 0.6 * SEEDS


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda body: body["stages"][0].update(windows=[], matches=[], scores=[]), "one entry a teacher"),
        (lambda body: body["windows"][0].update(size=10**4), "longer than its shard"),
        (lambda body: body["windows"][0].update(labels=body["scores"][0]["file"]), "finite rows of 3"),
        (lambda body: body["game"].update(actions=2), "out of range"),
    ],
)
def test_contents_that_disagree_are_named(sound, change, cause):
    with pytest.raises(TutelageError, match=cause):
        tutelage.verify(forged(sound["curriculum"], change))


def test_what_can_be_written_can_be_read_at_each_limit(monkeypatch):
    monkeypatch.setattr(encoding, "MAX_ENCODED_BYTES", 3000)
    monkeypatch.setattr(encoding, "MAX_DECODED_BYTES", 4000)
    monkeypatch.setattr(encoding, "CHUNK_BYTES", 999)
    assert len(encoding.decode_arrays(encoding.encode_arrays({"a": np.ones(3000, np.uint8)}), "")["a"]) == 3000
    with pytest.raises(TutelageError, match="cannot be stored in one file"):
        encoding.encode_arrays({"a": np.ones(3001, np.uint8)})
    monkeypatch.setattr(encoding, "PART_BYTES", 1000)
    for seed in range(20):
        rng = np.random.default_rng(seed)
        arrays = {str(i): rng.random(rng.integers(0, [400, 9])[: rng.integers(3)]) for i in range(4)}
        parts = [encoding.decode_arrays(encoding.encode_arrays(part), "") for part in encoding.in_parts(arrays)]
        np.testing.assert_equal(encoding.from_parts(parts), arrays)


def test_a_manifest_too_large_to_read_is_never_written(sound, monkeypatch):
    manifest = tutelage.open_history(sound["history"]).manifest
    size = len(manifest.encode())
    monkeypatch.setattr("tutelage.datasets.manifest.MAX_MANIFEST_BYTES", size)
    assert json.loads(manifest.encode())["kind"] == tutelage.open_history(sound["history"]).manifest.kind
    monkeypatch.setattr("tutelage.datasets.manifest.MAX_MANIFEST_BYTES", size - 1)
    with pytest.raises(TutelageError, match="would be larger than the limit"):
        manifest.encode()
