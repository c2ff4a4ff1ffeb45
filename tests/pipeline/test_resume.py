"""Stopping at any moment, by choice or not, loses next to nothing."""

import errno
import os
import signal
import time
from unittest import mock

import numpy as np
import psutil
import pytest
from helpers import CATCH, cli, job_at, python, refusal, small, task_named
from kill_stages import kill_stages

from tutelage import TutelageError, open_history
from tutelage.datasets import encoding
from tutelage.datasets.history import TrainingManifest
from tutelage.datasets.journal import Journal
from tutelage.datasets.store import Store
from tutelage.pipeline import training
from tutelage.pipeline.execution import context as tasks
from tutelage.pipeline.training import train
from tutelage.trainer.learner import Learner

TASK = task_named(CATCH)


def train_until(job, step, monkeypatch):
    """Stop at that step. Returns the loop as it was then."""
    monkeypatch.setattr(tasks, "POLL_SECONDS", 0)
    made = []
    loop = training.Loop
    spy = mock.patch.object(training, "Loop", lambda *given: made.append(loop(*given)) or made[0])
    with spy, pytest.raises(tasks.StoppedError):
        train(job, tasks.Context("cpu", 1, should_stop=lambda: made[0].step >= step))
    return made[0]


@pytest.mark.parametrize("method", ["progress", "arm", "qdagger", "tutor"])
def test_a_resumed_student_has_the_whole_state_of_the_stopped_one(tmp_path, curriculum, monkeypatch, method):
    # So small that a checkpoint takes several files, and ARM's memory goes on from one to the next.
    monkeypatch.setattr(encoding, "PART_BYTES", 1000 if method == "arm" else 10**5)
    job = job_at(tmp_path / "run", curriculum, method=method, offline_updates=50, network="small")
    stopped = train_until(job, 1000, monkeypatch)
    resumed = training._Training(job, job.earlier(), training.Device("cpu", threads=1), tasks.Context())._loop
    assert resumed.step == stopped.step > job.settings.checkpoint_every and len(job.earlier().manifest.checkpoint) > 1
    np.testing.assert_equal(resumed.state(), stopped.state())
    # The same draws give the same rows, up to the games that the stop cut.
    rows = [agent.draw_minibatches(4) for agent in (stopped, resumed)]
    frames = [
        agent.replay._pool.frames.numpy()[drawn["obs"]] for agent, drawn in zip((stopped, resumed), rows, strict=True)
    ]
    np.testing.assert_array_equal(*frames)
    for name in ("action", "n_step_return", "discount", "weight", "imitation", "teacher_q"):
        np.testing.assert_array_equal(rows[0][name], rows[1][name], err_msg=name)
    for agent, drawn in zip((stopped, resumed), rows, strict=True):
        agent.learner.update(drawn, 1e-3)
    np.testing.assert_equal(resumed.learner.state(), stopped.learner.state())


def test_games_cut_by_a_stop_are_truncated_and_stay_out_of_the_level(tmp_path, monkeypatch):
    job = job_at(tmp_path / "teacher")
    assert train_until(job, 2016, monkeypatch).step == 2016
    train(job, tasks.Context("cpu", 1))
    history = open_history(tmp_path / "teacher")
    steps = history.transitions()
    assert np.flatnonzero(steps.truncated).tolist() == [*range(2008, 2016), *range(2392, 2400)]
    assert set(history.episodes["length"].to_pylist()) == {5} and len(history.episodes) == steps.terminated.sum()
    assert steps.explored[:200].mean() > 0.9 and steps.explored[2016:].mean() < 0.05


def test_sigkill_at_random_moments_of_each_stage(tmp_path):
    assert sum(kill_stages(1, 0, tmp_path).values()) >= 4


@pytest.mark.parametrize(("number", "teachers"), [(signal.SIGINT, 2), (signal.SIGTERM, 1)])
def test_a_signal_saves_and_leaves_no_worker_behind(tmp_path, number, teachers):
    words = ["record", "--teachers", teachers, *small(tmp_path, steps=10**7, checkpoint_every=10**7)]
    process = python("-m", "tutelage.cli", *words, start_new_session=True)
    while not any(tmp_path.glob("*/teachers/*/snapshots")):
        assert process.poll() is None
        time.sleep(0.05)
    children = psutil.Process(process.pid).children(recursive=True)
    os.killpg(process.pid, number)
    _, errors = process.communicate(timeout=60)
    assert process.returncode != 0 and errors.splitlines() == [f"Error: {tasks.StoppedError()}"]
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in psutil.wait_procs(children, timeout=3)[1])
    assert max(open_history(path.parent).steps for path in tmp_path.glob("*/teachers/*/manifest.json")) >= 400


def test_a_second_command_cannot_write_the_same_history(tmp_path):
    with Store(tmp_path / "catch-v0/teachers/teacher-0").claim():
        assert "another command is writing" in refusal("record", "--teachers", 1, *small(tmp_path))


def test_on_an_object_store_the_second_writer_stops(bucket):
    manifest = TrainingManifest(kind="history", task=TASK, lanes=1)
    first = Journal(Store(bucket), manifest)
    second = Journal(Store(bucket), manifest)
    first.finish(level=1.0)
    with pytest.raises(TutelageError, match="another command is writing"):
        second.finish(level=2.0)
    assert open_history(bucket).manifest.level == 1


@pytest.mark.parametrize("room", [9, 11, 12, 14, 15])
def test_a_full_disk_leaves_what_was_written_readable(tmp_path, room):
    words = ["record", "--teachers", 1, *small(tmp_path, steps=1700)]
    with mock.patch("os.fsync", side_effect=[None] * room + [OSError(errno.ENOSPC, "No space left on device")] * 99):
        assert "No space left on device" in refusal(*words)
    history = open_history(tmp_path / "catch-v0/teachers/teacher-0")
    assert len(history.transitions().obs) == 800 and not list(tmp_path.rglob("*.partial"))
    assert cli(*words)["rows"][0]["steps"] == 1704 and cli("verify", tmp_path)["verified"]


def test_a_nan_stops_the_run_and_keeps_the_last_good_checkpoint(tmp_path):
    update = Learner.update

    def poisoned(learner, rows, rate):
        rows["n_step_return"] = np.nan if learner.updates == 120 else rows["n_step_return"]
        update(learner, rows, rate)

    with mock.patch.object(Learner, "update", poisoned):
        assert "NaN" in refusal("record", "--teachers", 1, *small(tmp_path))
    history = open_history(tmp_path / "catch-v0/teachers/teacher-0")
    assert history.steps == 800
    assert all(np.isfinite(array).all() for array in history.checkpoint().values())
