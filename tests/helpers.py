"""Running the product as a user does, and the small settings that the tests share."""

import itertools
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
from click.testing import CliRunner

from tutelage.cli import main
from tutelage.datasets.files import digest
from tutelage.datasets.store import Store
from tutelage.pipeline.execution import machine
from tutelage.pipeline.jobs import TrainingJob, blueprint_for
from tutelage.trainer.blueprint import Blueprint
from tutelage.trainer.environments.maker import Naming, find_task
from tutelage.trainer.presets import student_settings, teacher_settings
from tutelage.trainer.teaching.course import Course

TESTS = Path(__file__).parent
REPOSITORY = TESTS.parent
CATCH = "toys:Catch-v0"
SMALL = {
    "steps": 2400,
    "lanes": 8,
    "batch_size": 32,
    "update_every": 8,
    "sync_every": 100,
    "warmup_steps": 200,
    "replay_size": 2000,
    "epsilon": [[0, 1], [2000, 0.01]],
    "snapshot_every": 400,
    "checkpoint_every": 800,
    "match_every": 80,
    "level_games": 32,
    "labeller": "teacher",
}


def maker_of(env, wrappers=None, **kwargs):
    return find_task(Naming(env, kwargs, wrappers))


def task_named(env):
    return maker_of(env).task


def job_at(path, curriculum=None, env=CATCH, **own):
    """A teacher; with a curriculum, a student."""
    maker = maker_of(env)
    course = None
    if curriculum:
        settings = student_settings(maker.task, "default", SMALL | own, curriculum)
        live = settings.uses_live_teacher and Blueprint(curriculum.task, curriculum.manifest.architecture)
        course = Course(curriculum, live or None) if settings.taught else None
    else:
        settings = teacher_settings(maker.task, "default", SMALL | own)
    blueprint = blueprint_for(maker, settings, None)
    return TrainingJob(
        Store(path), "run" if curriculum else "history", maker, blueprint, settings, "default", 0, course
    )


def load_network(stored, weights):
    return Blueprint(stored.task, stored.manifest.architecture).load(weights)


def play(maker, rounds, count=2, seed=0):
    """Rounds of random play."""
    rng = np.random.default_rng(seed)
    with maker.lanes(count) as lanes:
        endless = lanes.play(rng, lambda obs: (rng.integers(maker.task.actions, size=count), np.ones(count, bool)))
        return [played for played, _ in itertools.islice(endless, rounds)]


def forged(source, change, folder="forged"):
    """A copy whose manifest has been changed and given a right checksum again, as a stranger could."""
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(source, folder)
    path = Path(folder, "manifest.json")
    body = json.loads(path.read_text()) | {"checksum": "0" * 64}
    change(body)
    text = json.dumps(body)
    path.write_text(text.replace("0" * 64, digest(text.encode()), 1))
    return folder


def sets(**settings):
    return [word for name, value in settings.items() for word in ("--set", f"{name}={json.dumps(value)}")]


def small(root, **settings):
    return ["--env", CATCH, "--root", str(root), "--device", "cpu", *sets(**SMALL | settings)]


def invoke(*words):
    """In this process and on one core, so that no cluster starts. Earlier tests' garbage stays collectable."""
    with mock.patch.object(machine, "cores", lambda: 1), mock.patch("gc.freeze"):
        return CliRunner().invoke(main, [str(word) for word in words], catch_exceptions=False)


def cli(*words):
    result = invoke(*words, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def refusal(*words):
    """The one line with which a command fails."""
    result = invoke(*words)
    assert result.exit_code != 0 and result.stdout == ""
    (line,) = [line for line in result.stderr.splitlines() if line.startswith("Error: ")]
    assert "Traceback" not in result.stderr
    return line


def python(*words, **options):
    """A real process, which can import the toys."""
    environment = os.environ | {"PYTHONPATH": str(TESTS)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, *map(str, words)], env=environment, **pipes | options)


def output_of(process, seconds=240):
    out, err = process.communicate(timeout=seconds)
    assert process.returncode == 0, err
    return out


def files_in(folder):
    """The bytes of each file, by its path inside the folder."""
    paths = (
        path
        for path in sorted(Path(folder).rglob("*"))
        if path.is_file() and not {".lock", "tensorboard"} & set(path.parts)
    )
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}
