"""What a GPU must get right. `test_gpu.py` runs these on a real one, and as a script this file uses a simulated one."""

import json
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from unittest import mock

import numpy as np
import torch
from helpers import CATCH, SMALL, maker_of, play

import tutelage
from tutelage.datasets.architecture import Builtin
from tutelage.datasets.steps import ReturnRule, Strip
from tutelage.pipeline.execution import machine
from tutelage.trainer import losses
from tutelage.trainer.blueprint import Blueprint
from tutelage.trainer.devices import adam
from tutelage.trainer.devices.device import Device
from tutelage.trainer.devices.graphs import WARM_CALLS
from tutelage.trainer.learner import Learner
from tutelage.trainer.loop import Loop
from tutelage.trainer.presets import METHODS, teacher_settings
from tutelage.trainer.progress import LoadedWindow

# A learner that acts at random, so that rounding cannot change what it sees, at a rate that keeps falling.
BLIND = {
    "lanes": 4,
    "steps": 120,
    "warmup_steps": 40,
    "update_every": 4,
    "batch_size": 8,
    "sync_every": 24,
    "epsilon": 1,
    "network": "small",
    "precision": "float32",
    "adam_epsilon": 0.01,
    "learning_rate": [[0, 0.01], [120, 0]],
}


def trained(device, env=CATCH, seed=0, meanwhile=lambda loop, device: None):
    maker = maker_of(env, max_episode_steps=12)
    settings = teacher_settings(maker.task, "default", BLIND)
    with Device(device, settings.precision, 1) as on:
        loop = Loop(maker, Blueprint(maker.task, settings.architecture), settings, (seed, 1), on)
        for _ in loop.rounds():
            if loop.step == 80:
                loop.evaluate(2)
                meanwhile(loop, on)
        assert loop.learner.updates > 4 * WARM_CALLS
        return loop.learner.state()


def assert_alike(state, expected):
    for name in expected:
        np.testing.assert_allclose(state[name], expected[name], atol=2e-4, rtol=1e-2, err_msg=f"wrong result in {name}")


def captured_updates_equal_the_cpus():
    for env in (CATCH, "CartPole-v1", "pong"):
        assert_alike(trained("cuda", env), trained("cpu", env))


def runs_in_threads_equal_those_alone_and_a_failed_one_spares_them():
    def fail(loop, device):
        raise ZeroDivisionError

    with ThreadPoolExecutor(3) as threads:
        failing = threads.submit(trained, "cuda", "pong", 2, fail)
        states = list(threads.map(trained, ["cuda"] * 2, ["pong"] * 2, [0, 1]))
    assert isinstance(failing.exception(), ZeroDivisionError)
    assert_alike(states[1], trained("cpu", "pong", 1))
    assert not np.allclose(states[0]["master.head.weight"], states[1]["master.head.weight"])


def float32_scores_are_exact_and_fast_ones_close():
    maker = maker_of("pong")
    strip = Strip.of_rounds(maker.task, play(maker, 30))
    blueprint = Blueprint(maker.task, Builtin(layer_norm=True))
    scores = []
    for choice in (("cpu", "float32"), ("cuda", "float32"), ("cuda", "fast")):
        with Device(*choice) as device:
            assert not (device.is_gpu and torch.backends.cudnn.allow_tf32)
            networks = [device.place(blueprint.new(seed)) for seed in (0, 1)]
            scores.append(LoadedWindow(strip, 50, ReturnRule(), device).scores(*networks))
    errors = [np.linalg.norm(found - scores[0]) / np.linalg.norm(scores[0]) for found in scores[1:]]
    assert errors[0] < 2e-4 and errors[1] < 0.03 and torch.backends.cudnn.allow_tf32


def every_command_and_method_runs_and_learns():
    shared = SMALL | {
        "device": "cuda",
        "final_games": 16,
        "labeller": "best",
        "labeller_passes": 0.5,
        "labeller_games": 4,
    }
    teachers = tutelage.record(CATCH, teachers=2, **shared | {"steps": 1600, "epsilon": [[0, 1], [800, 0.01]]})
    curriculum = tutelage.score(teachers, dedupe=1, lead=9, **shared | {"labeller": "best"})
    assert curriculum.labeller.score > 0.3
    for method in METHODS:
        offline = {"offline_updates": 20} if "offline_updates" in METHODS[method] else {}
        (student,) = tutelage.train_student(
            curriculum, method=method, **shared | offline | {"steps": 280, "final_games": 2}
        )
        assert student.manifest.cost.updates >= 10
    (student,) = tutelage.train_student(curriculum, **shared | {"steps": 0, "offline_updates": 200})
    assert tutelage.evaluate(student, device="cuda").mean > 0.3
    (own,) = tutelage.train_student(
        curriculum, **shared | {"steps": 240, "offline_updates": 5, "network": "toys:OwnNetwork"}
    )
    assert tutelage.import_agent(own, steps=64, device="cuda").has_labels


CHECKS = [
    captured_updates_equal_the_cpus,
    runs_in_threads_equal_those_alone_and_a_failed_one_spares_them,
    float32_scores_are_exact_and_fast_ones_close,
    every_command_and_method_runs_and_learns,
]


def planted_faults():
    """For each, the patches that plant it."""
    td_loss = losses.td_loss
    update = Learner.update
    fused = torch._fused_adamw_
    rates = []

    def remembering_the_rate(learner, rows, rate, td=True):
        rates.append(rate)
        update(learner, rows, rate, td)

    def with_a_new_rate_tensor(learner, *given):
        learner._adam.rate = learner._adam.rate.clone()
        update(learner, *given)

    def freeing_the_last_graph(loop, games):
        played = evaluate(loop, games)
        if loop._device.is_gpu:
            loop._device._graphs.pop().free()
        return played

    evaluate = Loop.evaluate
    return {
        "host tensor": [mock.patch.object(losses, "td_loss", lambda *given: td_loss(*given) * torch.ones(8))],
        "sync in capture": [
            mock.patch.object(losses, "td_loss", lambda *given: td_loss(*given) + 0 * given[0].sum().item())
        ],
        "frozen value": [
            mock.patch.object(Learner, "update", remembering_the_rate),
            mock.patch.object(
                adam.torch, "_fused_adamw_", lambda *given, **named: fused(*given, **named | {"lr": rates[-1]})
            ),
        ],
        "rebound tensor": [mock.patch.object(Learner, "update", with_a_new_rate_tensor)],
        "freed evaluation graph": [mock.patch.object(Loop, "evaluate", freeing_the_last_graph)],
    }


def what_catches(patches):
    with ExitStack() as planted:
        for patch in patches:
            planted.enter_context(patch)
        # On the host each of these is harmless.
        expected = trained("cpu")
        try:
            assert_alike(trained("cuda"), expected)
        except (AssertionError, RuntimeError) as error:
            return str(error)
    return "nothing"


if __name__ == "__main__":
    import simulated_gpu

    simulated_gpu.install()
    machine.cores = lambda: 1
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        if sys.argv[1] == "faults":
            print(json.dumps({name: what_catches(patches) for name, patches in planted_faults().items()}))
        else:
            for check in CHECKS:
                check()
            print(json.dumps({"replays": len(simulated_gpu.replays), "graphs left": simulated_gpu.graphs_not_freed()}))
