"""Packed curricula, from disk, HTTP and S3; and what a stranger's curriculum cannot do."""

import io
import json
import os
import resource
import shutil
import zipfile
from pathlib import Path
from unittest import mock

import aiohttp
import numpy as np
import pytest
from helpers import CATCH, cli, files_in, forged, python, refusal, small
from numcodecs.zstd import Zstd

from tutelage import TutelageError, open_curriculum, open_history
from tutelage.datasets.encoding import _zipped, encode_arrays
from tutelage.datasets.steps import ReturnRule
from tutelage.datasets.store import Store


def batches(location):
    sampler = open_curriculum(location).sampler(seed=4)
    drawn = []
    for score in (-1, 1, 1, 1):
        drawn.append(sampler.sample(16, step=500_000))
        sampler.report(score)
    return drawn


@pytest.mark.parametrize("packed", ["catch.zip", "catch"])
@pytest.mark.parametrize("place", ["disk", "http", "http without ranges", "s3"])
def test_a_packed_curriculum_teaches_alike_from_anywhere(root, curriculum, request, place, packed):
    base = request.getfixturevalue("bucket") if place == "s3" else "shared"
    (location,) = cli("pack", next(root.glob("*/curricula/teachers-*")), f"{base}/{packed}")["paths"]
    shutil.rmtree(root)
    if place.startswith("http"):
        server = request.getfixturevalue("server")
        server.ranges = place == "http"
        location = f"{server.url}/{location}"
    np.testing.assert_equal(batches(location), batches(curriculum.name))
    assert cli("verify", location)["verified"]
    made = cli("train-student", "--curriculum", location, *small("elsewhere", steps=80, offline_updates=300))
    assert made["rows"][0]["evaluation"] > 0.8


@pytest.mark.parametrize("packed", ["catch.zip", "catch"])
def test_only_what_is_needed_is_fetched_and_only_once(curriculum, server, packed):
    size = cli("pack", curriculum.name, packed)["bytes"]
    fetched = []
    for _ in range(2):
        server.sent.clear()
        sampler = open_curriculum(f"{server.url}/{packed}").sampler(stage="best")
        sampler.sample(4)
        fetched.append(sum(length for _, length in server.sent))
    assert fetched[1] < fetched[0] < size / 3


def test_a_broken_transfer_is_retried_and_the_cache_stays_bounded(curriculum, server, monkeypatch, tmp_path):
    monkeypatch.setenv("TUTELAGE_CACHE_BYTES", "2e4")
    monkeypatch.setattr("tutelage.datasets.sources.time.sleep", lambda seconds: None)
    cli("pack", curriculum.name, "catch")
    server.flaky = True
    np.testing.assert_equal(batches(f"{server.url}/catch"), batches(curriculum.name))
    assert 0 < sum(path.stat().st_size for path in (tmp_path / "cache").rglob("[0-9a-f]" * 64)) <= 30_000


def test_a_file_that_the_server_lacks_is_asked_for_once(curriculum, server):
    cli("pack", curriculum.name, "catch")
    shutil.rmtree("catch/shards")
    remote = open_curriculum(f"{server.url}/catch")
    server.asked.clear()
    with pytest.raises(TutelageError, match="is missing"):
        remote.strip(0)
    assert len(server.asked) == len(set(server.asked)) > 0


def test_a_server_that_refuses_connections_is_tried_four_times(closed_port):
    connect = aiohttp.TCPConnector.connect
    with mock.patch.object(aiohttp.TCPConnector, "connect", autospec=True, side_effect=connect) as tried:
        assert "cannot read" in refusal("verify", f"http://127.0.0.1:{closed_port}/x.zip")
    assert 4 <= tried.call_count <= 8  # A try may be a HEAD and then a GET.


def test_credentials_in_a_url_reach_no_output_and_no_file(curriculum, server, closed_port, tmp_path):
    cli("pack", curriculum.name, "catch")
    url = server.url.replace("//", "//me:hunter2@") + "/catch?token=hunter2"
    words = ["train-student", "--method", "zpd", "--curriculum", url]
    made = cli(*words, *small("out", steps=80))
    said = [json.dumps(made), json.dumps(cli("inspect", url)), json.dumps(cli("pack", url, "copy"))]
    shutil.rmtree("catch/shards"), shutil.rmtree("cache")
    said += [
        refusal(*words, *small("out", steps=400)),
        refusal("verify", url),
        refusal("verify", url.replace("catch", "x")),
    ]
    said.append(refusal("verify", f"http://me:hunter2@127.0.0.1:{closed_port}/x.zip?token=hunter2"))
    assert "hunter2" not in "".join(said) and not any(b"hunter2" in data for data in files_in(tmp_path).values())


def test_a_pack_has_a_card_no_local_path_and_overwrites_nothing(curriculum, shared_root):
    cli("pack", curriculum.name, "catch.zip", "--license", "CC0-1.0 <b>")
    card = zipfile.ZipFile("catch.zip").read("README.md").decode()
    assert "Catch-v0" in card and r"CC0-1.0 \<b\>" in card and "| teacher-2 | 2,400 |" in card
    assert str(shared_root.parent).encode() not in Path("catch.zip").read_bytes()
    assert "already exists" in refusal("pack", curriculum.name, "catch.zip")


def test_a_thinned_pack_fits_its_size_and_keeps_steps_scores_and_labels_together(curriculum):
    cli("pack", curriculum.name, "thin.zip", "--max-size", "300 kB", "--no-weights")
    thin = open_curriculum("thin.zip")
    size = thin.manifest.windows[3].size
    assert 250_000 < os.path.getsize("thin.zip") <= 300_000 and size < 400
    assert thin.manifest.stages == curriculum.manifest.stages
    np.testing.assert_array_equal(thin.labels(3), curriculum.labels(3)[:size])
    np.testing.assert_array_equal(thin.scores(3), curriculum.scores(3)[:size])
    np.testing.assert_array_equal(*(one.strip(3).returns(size, ReturnRule()).value for one in (thin, curriculum)))
    assert "needs the teacher's weights" in refusal(
        "train-student", "--curriculum", "thin.zip", "--method", "arm", "--env", CATCH
    )
    assert "cannot be thinned" in refusal("pack", "thin.zip", "tiny.zip", "--max-size", "1kB")


def test_a_missing_backend_names_its_extra():
    with mock.patch("fsspec.filesystem", side_effect=ImportError), pytest.raises(TutelageError, match=r"\[hf\]"):
        open_curriculum("hf://datasets/lab/pong")


def with_frames(change):
    def replace(body):
        with zipfile.ZipFile(io.BytesIO(encode_arrays({"frames": np.zeros((9, 6, 5, 1), bool)}))) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
        file = Store("forged").put("shards/forged", ".zarr.zip", _zipped(members | change(members)))
        for window in body["windows"]:
            window["shard"]["frames"] = dict(file)

    return replace


def huge_shape(members):
    return {
        "frames/zarr.json": json.dumps(json.loads(members["frames/zarr.json"]) | {"shape": [10**10, 6, 5, 1]}).encode()
    }


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda body: body["weights"].update(path="../secret"), "not a plain path"),
        (lambda body: body["weights"].update(path="/etc/hostname"), "not a plain path"),
        (lambda body: body["game"].update(id="this:Catch-v0"), "may not import a module"),
        (lambda body: body["game"].update(_module="this"), "Extra inputs"),
        (lambda body: body.update(format=99), "format version 99"),
        (lambda body: body["weights"].update(size=10**12), "less than or equal to"),
        (lambda body: body["windows"][0]["shard"].update(frame_count=10**12), "larger than the limit"),
        (lambda body: body["game"].update(obs_shape=[10**6, 10**6]), "at most"),
        (lambda body: body["stages"][0].update(windows=[99, 0, 0]), "not there"),
        (lambda body: body.update(padding=" " * 2**25), "larger than the limit"),
        (with_frames(huge_shape), "more than the limit"),
        (with_frames(lambda members: {"frames/c/0/0/0/0": Zstd().encode(bytes(10**8))}), "does not follow the format"),
    ],
)
def test_a_strangers_curriculum_is_only_data(curriculum, change, cause):
    def capped():
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    code = f"import tutelage; tutelage.open_curriculum({forged(curriculum.name, change)!r}).sampler().sample(1)"
    out, errors = python("-c", code, preexec_fn=capped).communicate(timeout=60)
    assert errors.splitlines()[-1].startswith("tutelage.datasets") and cause in errors.splitlines()[-1] and not out


def test_a_typed_module_is_not_stored(shared_root):
    history = open_history(shared_root / "catch-v0/teachers/teacher-0")
    assert history.task.name == CATCH.partition(":")[2]
    assert b"toys" not in (shared_root / "catch-v0/teachers/teacher-0/manifest.json").read_bytes()
