"""The GPU's fast paths against plain eager float32."""

import numpy as np
import pytest
import torch
from helpers import cli, small
from test_lanes import play

from tutelage.datasets.steps import Strip
from tutelage.datasets.task import Architecture
from tutelage.trainer.devices.device import WARM_CALLS, Device
from tutelage.trainer.environments.names import find_game
from tutelage.trainer.loop import Agent
from tutelage.trainer.networks import new_network
from tutelage.trainer.presets import teacher_settings
from tutelage.trainer.progress import LoadedWindow

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def trained(device, seed=0):
    """An agent after 40 updates at a falling rate. It acts at random, so rounding cannot change what it sees."""
    game = find_game("pong")
    own = {"lanes": 4, "warmup_steps": 40, "epsilon": 1, "replay_size": 1000, "learning_rate": [[0, 1e-3], [200, 0]]}
    with device.own_stream():
        agent = Agent(game, teacher_settings(game, "default", own), (seed, 1), device)
        actions = [agent.advance()[0].steps["action"] for _ in range(50)]
        assert agent.learner.updates > 2 * WARM_CALLS
        return agent.learner.state(), np.concatenate(actions)


def test_a_captured_update_equals_an_eager_one():
    eager = Device("cuda", "float32")
    eager.static = lambda function: lambda array: function(eager.upload(array))
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        (captured, _), (plain, _) = trained(Device("cuda", "float32")), trained(eager)
    for name in plain:
        np.testing.assert_allclose(captured[name], plain[name], atol=1e-5, err_msg=name)


def test_two_runs_on_one_gpu_draw_different_random_numbers():
    (first, first_actions), (second, second_actions) = trained(Device("cuda"), 0), trained(Device("cuda"), 1)
    assert (first_actions != second_actions).mean() > 0.5
    assert not np.allclose(first["master.head.weight"], second["master.head.weight"])


def test_scores_on_a_gpu_agree_with_the_cpu():
    game = find_game("pong")
    strip, scores = Strip.of_rounds(game, play(game, 100)), []
    for device in (Device("cuda"), Device("cpu")):
        with device.own_stream():
            networks = [device.place(new_network(game, Architecture(layer_norm=True), seed)) for seed in (0, 1)]
            scores.append(LoadedWindow(strip, 190, 3, 0.99, device).scores(*networks))
    assert np.linalg.norm(scores[0] - scores[1]) < 0.02 * np.linalg.norm(scores[1])


def test_several_runs_share_a_gpu_and_learn(tmp_path):
    made = cli("run", "--teachers", 3, *small(tmp_path, offline_updates=200), "--device", "cuda")
    assert min(row["evaluation"] for row in made["rows"]) > 0.5
