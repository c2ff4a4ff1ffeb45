"""The GPU's path: on a simulated device everywhere, and on a real one where there is one."""

import json

import pytest
import torch
from gpu_checks import CHECKS
from helpers import TESTS, cli, output_of, python, sets

from tutelage.pipeline.execution import machine

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_every_check_passes_on_a_simulated_device_with_its_updates_captured():
    found = json.loads(output_of(python(TESTS / "gpu_checks.py", "checks"), seconds=500))
    assert found["replays"] > 1000 and found["graphs left"] == 0


def test_the_simulated_device_catches_planted_faults():
    caught = json.loads(output_of(python(TESTS / "gpu_checks.py", "faults")))
    assert "mixes a host tensor" in caught["host tensor"]
    assert "waits for the device during a capture" in caught["sync in capture"]
    assert "wrong result" in caught["frozen value"] and "wrong result" in caught["rebound tensor"]
    assert "workspace" in caught["freed evaluation graph"]


@needs_gpu
@pytest.mark.parametrize("check", CHECKS)
def test_on_a_real_gpu(check):
    check()


@needs_gpu
@pytest.mark.parametrize("compiled", [False, True])
def test_on_a_real_gpu_several_runs_share_one_worker(monkeypatch, compiled):
    monkeypatch.setattr(machine, "cores", lambda: 8)
    brief = sets(steps=2000, warmup_steps=200, final_games=0, compile=compiled)
    assert [row["steps"] for row in cli("record", "--teachers", 3, "--device", "cuda", *brief)["rows"]] == [2000] * 3
