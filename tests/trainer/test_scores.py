"""Eq. 4 against per-sample autograd and the two-tower network of §4.3."""

import copy

import numpy as np
import oracles
import pytest
import torch
from helpers import maker_of, play
from torch.func import functional_call

from tutelage import TutelageError, progress_scores
from tutelage.datasets.architecture import Builtin
from tutelage.datasets.steps import ReturnRule, Strip
from tutelage.datasets.task import Task
from tutelage.trainer.blueprint import Blueprint
from tutelage.trainer.devices.device import Device
from tutelage.trainer.progress import LoadedWindow


def new_network(task, architecture, seed):
    return Blueprint(task, architecture).new(seed)


@pytest.fixture(scope="module")
def strip():
    maker = maker_of("pong")
    played = play(maker, 40)[28:]
    played[3].steps["reward"] = (1, -1)
    played[5].steps["life_lost"] = (True, False)
    return Strip.of_rounds(maker.task, played)


@pytest.mark.parametrize("network", ["nature", "small"])
@pytest.mark.parametrize("tuned", [False, True])
def test_scores_equal_both_oracles_in_float64(strip, network, tuned):
    architecture = Builtin(network=network, layer_norm=tuned, dueling=tuned, standardise=tuned)
    snapshot, final = (new_network(strip.task, architecture, seed).double() for seed in (0, 1))
    batch = oracles.window_batch(strip, np.arange(20), 3, 0.99)
    if tuned:
        snapshot.calibrate(batch["obs"])
        torch.nn.init.normal_(final.norm.weight, generator=torch.Generator().manual_seed(0))
    scores = LoadedWindow(strip, 20, ReturnRule(), Device("cpu", "float32")).scores(snapshot, final)
    assert np.abs(scores).min() > 0
    np.testing.assert_allclose(scores, oracles.autograd_scores(snapshot, final, batch), rtol=1e-7)
    np.testing.assert_allclose(scores, oracles.two_tower_scores(snapshot, final, batch), rtol=1e-7)


def test_scores_with_bfloat16_derivatives_agree_with_plain_float32(strip):
    architecture = Builtin(layer_norm=True, dueling=True, standardise=True)
    snapshot, final = (new_network(strip.task, architecture, seed) for seed in (0, 1))
    batch = oracles.window_batch(strip, np.arange(20), 3, 0.99)
    snapshot.calibrate(batch["obs"])
    plain = oracles.autograd_scores(snapshot, final, batch).numpy()
    errors = {}
    for dtype in (torch.float32, torch.bfloat16):
        device = Device("cpu")
        device.dtype = dtype
        scores = LoadedWindow(strip, 20, ReturnRule(), device).scores(device.place(snapshot), device.place(final))
        errors[dtype] = np.linalg.norm(scores - plain) / np.linalg.norm(plain)
    assert errors[torch.float32] < 1e-4 < errors[torch.bfloat16] < 0.02


@pytest.mark.parametrize("size", ["nature", "small"])
def test_the_rearranged_layers_have_the_gradients_of_plain_ones(strip, size):
    network = new_network(strip.task, Builtin(network=size, standardise=True), 0).double()
    obs = oracles.window_batch(strip, np.arange(6), 1, 1)["obs"]
    network.calibrate(obs)
    fast = Device("cpu").place(copy.deepcopy(network))
    ours = torch.autograd.grad(fast(obs).square().sum(), list(fast.parameters()))
    plain = torch.autograd.grad(oracles.plain_forward(network, obs).square().sum(), list(network.parameters()))
    torch.testing.assert_close(ours, plain)


def test_the_fast_working_copy_agrees_with_a_plain_float32_network(strip):
    network = new_network(strip.task, Builtin(layer_norm=True, dueling=True, standardise=True), 0)
    obs = oracles.window_batch(strip, np.arange(20), 1, 1)["obs"]
    network.calibrate(obs)
    plain = oracles.plain_forward(network, obs)
    torch.testing.assert_close(network(obs), plain, atol=1e-4, rtol=1e-4)
    assert (Device("cpu").working_copy(network)(obs) - plain).norm() < 0.02 * plain.norm()


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((4,), "float64"),
        ((2, 2), "int64"),
        ((8, 9), "uint8"),
        ((10, 10, 4), "bool"),
        ((3, 50, 41), "uint8"),
        ((96, 96, 3), "uint8"),
    ],
)
@pytest.mark.parametrize("encoder", ["classic", "fitted"])
def test_every_kind_of_array_observation_gets_a_network(shape, dtype, encoder):
    game = Task(id="Any-v0", family="gymnasium", obs_shape=shape, dtype=dtype, stack=1, actions=3)
    network = Device("cpu").working_copy(new_network(game, Builtin(standardise=True, encoder=encoder), 0))
    obs = torch.from_numpy(np.random.default_rng(0).integers(2, size=(5, *shape)).astype(dtype))
    network.calibrate(obs)
    before = obs.clone()
    q = network(obs)
    assert q.shape == (5, 3) and q.std(0).min() > 0 and torch.equal(obs, before)


def test_progress_scores_by_hand():
    # L = (w·x)², so ∇L = 2 (w·x) x; θ − θ* = (3, −4), of length 5.
    x = torch.tensor([[1.0, 0.0], [0.0, 2.0]])
    scores = progress_scores(lambda w: (x @ w) ** 2, torch.tensor([1.0, 1.0]), torch.tensor([-2.0, 5.0]))
    assert scores.tolist() == pytest.approx([2 * 3 / 5, 8 * -4 / 5])


def test_progress_scores_take_any_model_and_refuse_the_final_one():
    model = torch.nn.Linear(3, 1)
    final = torch.nn.Linear(3, 1)
    x = torch.eye(3)
    params = dict(model.named_parameters())

    def loss(at):
        return functional_call(model, at, (x,))[:, 0]

    away = oracles.distance(model, final)
    torch.testing.assert_close(progress_scores(loss, params, final.state_dict()), (away[:3] + away[3]) / away.norm())
    with pytest.raises(TutelageError, match="undefined"):
        progress_scores(loss, params, params)
