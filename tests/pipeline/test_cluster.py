"""The cluster that starts itself, and a real scheduler with separate workers. All of it on loopback."""

import json
import logging
import os
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import psutil
import pytest
import s3fs
from distributed import Client, SpecCluster
from helpers import cli, files_in, python, refusal, small

from tutelage import TutelageError, open_curriculum, open_history
from tutelage.datasets.store import Store
from tutelage.pipeline.curriculum.building import Builder, Taken
from tutelage.pipeline.curriculum.windows import make_window
from tutelage.pipeline.execution import cluster, dispatch, machine, workers
from tutelage.pipeline.execution.context import Context, Needs
from tutelage.trainer.blueprint import Blueprint
from tutelage.trainer.devices.gpus import find_gpus
from tutelage.trainer.settings import Settings

GB = 10**9
H100 = machine.Abilities("", 16, 128 * GB, 80 * GB)


def test_each_gpu_gets_its_own_worker_and_all_listen_on_loopback(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    monkeypatch.setattr(machine, "cores", lambda: 16)
    with mock.patch("torch.cuda.device_count", return_value=2):
        two = cluster.Cluster(Store("runs"), Context("cuda"))
    with mock.patch.object(machine, "abilities", return_value=H100):
        assert two.layout(5, Needs(GB, GB, shares_process=True)) == (2, 3)
        assert two.layout(5, Needs(GB, 50 * GB, shares_process=True)) == (2, 1)
        assert two.layout(40, Needs(GB, GB, shares_process=True)) == (2, machine.RUNS_PER_GPU)
        assert two.layout(5, Needs(GB, GB)) == (5, 1)
        with pytest.raises(TutelageError, match=r"91\.0 GB of GPU memory"):
            two.layout(1, Needs(GB, 90 * GB))
    with two:
        client = two._start(2, 3)._client
        client.wait_for_workers(2, timeout=120)
        seen = client.run(os.getenv, "CUDA_VISIBLE_DEVICES")
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        listening = [c.laddr.ip for process in family for c in process.net_connections() if c.status == "LISTEN"]
    assert sorted(seen.values()) == ["3", "5"]
    assert len(listening) >= 3 and set(listening) == {"127.0.0.1"}


def test_dask_says_nothing_until_its_event_loop_has_ended_and_then_is_as_it_was(caplog, monkeypatch):
    close = SpecCluster.close

    def close_with_a_last_word(self):
        close(self)
        logging.getLogger("distributed.batched").info("a connection closed")

    monkeypatch.setattr(SpecCluster, "close", close_with_a_last_word)
    monkeypatch.setattr(logging.getLogger("distributed"), "handlers", [caplog.handler])
    with workers.LocalWorkers([], threads=1):
        pass
    assert caplog.messages == []
    logging.getLogger("distributed.scheduler").info("the user's own cluster")
    assert set(caplog.messages) == {"the user's own cluster"}


def test_on_the_users_cluster_a_gpu_takes_no_more_runs_than_its_limit_and_they_share_its_cores():
    client = mock.Mock(nthreads=lambda: {"tcp://a:1": 16})
    dispatcher = dispatch.Dispatcher(client, Context("cuda"))
    dispatcher._checked = {"tcp://a:1": H100}
    assert dispatcher.remote_slots(Needs(GB, GB, shares_process=True), None) == [("tcp://a:1", 2)] * 8
    assert dispatcher.remote_slots(Needs(GB, 30 * GB, shares_process=True), None) == [("tcp://a:1", 8)] * 2


def test_the_codes_fingerprint_sees_into_subfolders():
    read = Path.read_bytes
    target = "fast_layers.py"
    with mock.patch.object(Path, "read_bytes", lambda path: read(path) + b"#" * (path.name == target)):
        changed = machine.code_version.__wrapped__()
    assert changed != machine.code_version()


@pytest.mark.parametrize("cores", [1, 2])
def test_one_failed_job_spares_the_others(monkeypatch, tmp_path, cores):
    def work(job, context):
        if job == 0:
            raise ZeroDivisionError("the first fails")
        (tmp_path / f"done-{job}").touch()

    monkeypatch.setattr(machine, "cores", lambda: cores)
    with cluster.Cluster(Store("runs"), Context("cpu")) as local, pytest.raises(Exception, match="the first fails"):
        local.map(work, range(4), Needs())
    assert len(list(tmp_path.glob("done-*"))) == 3


def test_long_jobs_that_do_not_divide_by_the_cores_start_with_the_remainder(monkeypatch, tmp_path):
    def held(job, context):
        (tmp_path / f"started-{job}").touch()
        while not (tmp_path / f"free-{job}").exists():
            time.sleep(0.01)
        return job

    def started_after(freed, expected):
        (tmp_path / f"free-{freed}").touch()
        deadline = time.monotonic() + 120
        while len(list(tmp_path.glob("started-*"))) < expected and time.monotonic() < deadline:
            time.sleep(0.01)
        time.sleep(0.5)
        return len(list(tmp_path.glob("started-*")))

    monkeypatch.setattr(machine, "cores", lambda: 2)
    monkeypatch.setattr(machine, "abilities", lambda device: machine.Abilities("", 2, 10 * GB, None))
    with cluster.Cluster(Store("runs"), Context("cpu")) as local, ThreadPoolExecutor(1) as watcher:
        assert [local.layout(jobs, Needs(GB, is_long=True))[0] for jobs in (1, 2, 4, 5)] == [1, 2, 2, 3]
        assert local.layout(5, Needs(GB))[0] == local.layout(5, Needs(4 * GB, is_long=True))[0] == 2
        counts = watcher.map(started_after, [None, *range(5)], [3, 3, 4, 5, 5, 5])
        assert local.map(held, range(5), Needs(is_long=True)) == [*range(5)]
        assert list(counts) == [3, 3, 4, 5, 5, 5]


def test_a_scoring_task_that_runs_twice_writes_the_same_files(root):
    histories = [open_history(path) for path in sorted(root.glob("*/teachers/*"))]
    teachers = [Taken(one, Blueprint(one.task, one.manifest.architecture)) for one in histories]
    job = Builder(Store("first"), teachers, Settings(), "default").jobs[0]
    first = make_window(job, Context("cpu", 1))
    files = files_in("first")
    second = make_window(job, Context("cpu", 1))
    assert first[:2] == second[:2] and files_in("first") == files and first.computed > second.computed == 0


@contextmanager
def scheduler_with_workers(folder):
    """Yields the address, and a function that adds workers, each in a folder of its own."""
    loopback = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
    contact = folder / "scheduler.json"
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    processes = [python("-m", "dask", "scheduler", *loopback, "--port", 0, "--scheduler-file", contact, **quiet)]

    def add(count):
        for _ in range(count):
            (home := folder / f"worker-{len(processes)}").mkdir()
            options = ["--nthreads", 1, "--no-nanny", "--memory-limit", 0]
            processes.append(python("-m", "dask", "worker", address, *loopback, *options, cwd=home, **quiet))
        with Client(address) as client:
            client.wait_for_workers(len(processes) - 1, timeout=120)
        return processes[-1]

    try:
        while not (contact.exists() and contact.read_text().endswith("}")):
            assert processes[0].poll() is None
            time.sleep(0.05)
        address = json.loads(contact.read_text())["address"]
        yield address, add
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_workers_that_share_only_s3_make_the_same_curriculum_however_many_survive(bucket, tmp_path, monkeypatch):
    fs = s3fs.S3FileSystem(use_listings_cache=False)
    root = f"{bucket}/runs"

    def score_afresh():
        for name in ("cache", "curricula"):
            if fs.exists(f"{root}/catch-v0/{name}"):
                fs.rm(f"{root}/catch-v0/{name}", recursive=True)
        made = cli("score", *words)
        assert made["scores_computed"] > 0 and cli("verify", root)["verified"]
        return open_curriculum(made["paths"][0]).identity

    def kill_midway(worker):
        while not fs.exists(f"{root}/catch-v0/cache") or fs.exists(f"{root}/catch-v0/curricula/latest.txt"):
            time.sleep(0.01)
        worker.kill()

    with scheduler_with_workers(tmp_path) as (address, add_workers):
        words = ["--scheduler", address, *small(root)]
        with mock.patch.object(dispatch, "CONNECT_SECONDS", 1):
            assert "the cluster has no worker" in refusal("record", *words)
            add_workers(1)
            assert "no worker with a GPU" in refusal("record", *words, "--device", "cuda") or find_gpus("auto")
        with mock.patch.object(machine, "code_version", return_value="other"):
            assert "lacks this version" in refusal("record", *words)
        cli("record", "--teachers", 2, *words)
        with_one = score_afresh()
        victim = add_workers(2)
        with_three = score_afresh()
        threading.Thread(target=kill_midway, args=(victim,), daemon=True).start()
        assert with_one == with_three == score_afresh() and victim.poll() is not None
        assert cli("train-student", "--method", "progress", *words)["rows"][0]["evaluation"] > 0.5


def test_an_unreachable_scheduler_is_an_error(closed_port):
    with mock.patch.object(dispatch, "CONNECT_SECONDS", 0.5):
        assert "cannot reach a Dask scheduler" in refusal("record", "--scheduler", f"tcp://127.0.0.1:{closed_port}")
