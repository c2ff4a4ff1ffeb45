"""The cache of scores and labels, and the cost that it remembers."""

import shutil
from types import SimpleNamespace

import pytest
from helpers import cli, small

from tutelage import open_curriculum
from tutelage.datasets.files import digest
from tutelage.datasets.store import Store
from tutelage.pipeline.curriculum import cache
from tutelage.trainer.progress import LoadedWindow


def test_a_curriculum_costs_the_same_when_its_scores_were_computed_before(root, monkeypatch):
    """On a clock that moves one second for each snapshot that scores a window."""
    calls = []
    scores = LoadedWindow.scores
    monkeypatch.setattr(LoadedWindow, "scores", lambda *args, **kwargs: calls.append(1) or scores(*args, **kwargs))
    monkeypatch.setattr(cache, "time", SimpleNamespace(monotonic=lambda: len(calls)))
    shutil.rmtree(root / "catch-v0/cache")
    for is_cached in (False, True):
        shutil.rmtree(root / "catch-v0/curricula")
        made = cli("score", *small(root))
        manifest = open_curriculum(made["paths"][0]).manifest
        assert (made["scores_computed"] == 0) == is_cached
        assert manifest.seconds == len(manifest.scores) > 0


@pytest.mark.parametrize(
    "entry", [b"", b"short", digest(b"key" + b"written by 0.2.0").encode() + b"written by 0.2.0"], ids=len
)
def test_an_entry_that_is_cut_short_or_has_no_seconds_is_made_again(tmp_path, entry):
    (tmp_path / "key").write_bytes(entry)
    assert cache.JobCache(Store(tmp_path)).get("key", lambda: b"new") == b"new"
    assert cache.JobCache(Store(tmp_path)).get("key", lambda: b"newer") == b"new"
