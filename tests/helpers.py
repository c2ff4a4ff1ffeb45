"""Running the product as a user does, and the small settings that the tests share."""

import json
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

from click.testing import CliRunner

from tutelage.cli import main
from tutelage.pipeline.execution import workers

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
}


def sets(**settings):
    return [word for name, value in settings.items() for word in ("--set", f"{name}={json.dumps(value)}")]


def small(root, **settings):
    return ["--env", CATCH, "--root", str(root), "--device", "cpu", *sets(**SMALL | settings)]


def invoke(*words):
    """In this process and on one core, so that no cluster starts."""
    with mock.patch.object(workers, "CORES", 1):
        return CliRunner().invoke(main, [str(word) for word in words], catch_exceptions=False)


def cli(*words):
    result = invoke(*words, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def refusal(*words):
    """The one line with which a command fails."""
    result = invoke(*words)
    assert result.exit_code != 0 and result.stdout == ""
    (line,) = result.stderr.splitlines()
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
