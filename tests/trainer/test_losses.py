"""Each loss and trigger against a hand computation. Decoy values make the wrong network or action fail."""

import math

import numpy as np
import pytest
import torch
from torch import tensor
from toys import SPELL

from tutelage.trainer import losses
from tutelage.trainer.batches import FramePool, row_type
from tutelage.trainer.blueprint import Blueprint
from tutelage.trainer.devices.adam import Adam
from tutelage.trainer.devices.device import Device
from tutelage.trainer.learner import Learner
from tutelage.trainer.settings import Settings
from tutelage.trainer.teaching.advice import Adviser
from tutelage.trainer.teaching.hooks import Choice
from tutelage.trainer.teaching.lessons import label_term, margin_term, teacher_weight


def test_td_loss_picks_with_the_online_network_and_values_with_the_target():
    q = tensor([[9.0, 1.0], [2.0, 9.0]], requires_grad=True)
    online = tensor([[0.0, 5.0], [5.0, 0.0]])
    target = tensor([[70.0, 4.0], [80.0, 90.0]], requires_grad=True)
    loss = losses.td_loss(q, tensor([1, 0]), losses.td_target(tensor([1.0, -1.0]), tensor([0.5, 0.0]), online, target))
    assert loss.tolist() == [(1 - (1 + 0.5 * 4)) ** 2, (2 + 1) ** 2]
    loss.sum().backward()
    assert q.grad.tolist() == [[0, -4], [6, 0]] and target.grad is None


def test_margin_loss_is_zero_only_when_the_teachers_action_leads_by_the_margin():
    q = tensor([[1.0, 2.0, 0.0], [3.0, 2.5, 0.0], [3.0, 2.0, 0.0]])
    assert losses.margin_loss(q, tensor([0, 0, 0]), 0.8).tolist() == pytest.approx([1.8, 0.3, 0])


def test_label_loss_averages_over_actions():
    assert losses.label_loss(tensor([[1.0, 2.0]]), tensor([[2.0, 5.0]])).tolist() == [5]


def test_kl_loss_goes_from_teacher_to_student():
    teacher = tensor([[math.log(3), 0.0]])
    expected = 0.75 * math.log(0.75 / 0.5) + 0.25 * math.log(0.25 / 0.5)
    assert losses.kl_loss(tensor([[7.0, 7.0]]), teacher).item() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("teaching", "td", "expected"),
    [
        ({"imitate": "none"}, True, 5),
        ({"imitate": "actions", "margin": 0.5, "margin_weight": 0.1}, True, 5 + 0.1 * 2 * 2.5 / 2),
        ({"imitate": "labels", "label_weight": 3, "kl_weight": 0}, False, 3 * 2 * (4 / 5) / 2),
        ({"imitate": "none", "advice": "value"}, True, 5 + (9 + 1) / 2),
    ],
)
def test_the_learner_adds_up_the_hybrid_loss(teaching, td, expected):
    settings = Settings(batch_size=2, dueling=False, **teaching)
    device = Device("cpu")
    pool = FramePool(SPELL, 1, device)
    pool[:] = np.zeros((1, 3), np.int32)
    learner = Learner(Blueprint(SPELL, settings.architecture), settings, pool, device, seed=0)
    learner.terms += {"none": [], "actions": [margin_term(settings)], "labels": [label_term(settings, None)]}[
        settings.imitate
    ]
    if "advice" in teaching:
        learner.terms.append(make_adviser(batch_size=2)[0].term)
    with torch.no_grad():
        for network, q in ((learner.online, [1.0, 3, 0, 0, 0]), (learner.target, [9.0, 2, 0, 0, 0])):
            network.head.weight.zero_()
            network.head.bias.copy_(tensor(q))
    # Both TD errors are 2: (1 − (2 + 0.5 × 2))² and (3 − 1)², weighted by 2 and 0.5. The last two rows are advice.
    rows = np.zeros(4, row_type(SPELL))
    rows["action"] = [0, 1, 0, 1]
    rows["n_step_return"] = [2, 1, 4, 2]
    rows["discount"] = [0.5, 0, 0, 0]
    rows["weight"] = [2, 0.5, 1, 1]
    rows["imitation"] = [2, 0, 0, 0]
    rows["teacher_q"] = [1, 1, 0, 0, 0]
    learner.update(rows[None, : 4 if "advice" in teaching else 2], learning_rate=0, td=td)
    assert learner.metrics()["loss"] == pytest.approx(expected)


def test_the_teachers_weight_falls_as_a_pong_student_climbs():
    weights = [teacher_weight(level, -21, 18) for level in (None, -21, -8, 5, 18, 21)]
    assert weights == pytest.approx([1, 1, 2 / 3, 1 / 3, 0, 0])


def make_adviser(**settings):
    settings = Settings(advice="value", steps=100, lanes=8, importance_threshold=1, ask_threshold=2, **settings)
    pool = FramePool(SPELL, 500, Device("cpu"))
    pool.reserve(7)
    return Adviser(None, SPELL, settings, pool, np.random.default_rng(0)), pool


def advised_lanes(adviser, teacher_q):
    choice = Choice(OBS, STUDENT, INTENDED, np.ones(8, bool), teacher_q)
    adviser.steer(choice)
    assert (choice.actions == np.where(choice.explored, INTENDED, 0)).all()
    return np.flatnonzero(~choice.explored).tolist()


# Eight lanes: every mix of a sure student (lanes 4 to 7), an important state (2, 3, 6, 7) and a mistake (odd lanes).
STUDENT = np.array([[0, 1.5]] * 4 + [[0, 2.5]] * 4)
TEACHER = np.array([[5.5, 5], [5.5, 5], [6.5, 5], [6.5, 5]] * 2)
INTENDED = np.array([0, 1] * 4)
OBS = np.arange(8 * 12, dtype=np.int32).reshape(8, 4, 3)


@pytest.mark.parametrize(
    ("trigger", "advised", "queries"),
    [
        ("early", [0, 1, 2, 3, 4, 5, 6, 7], 8),
        ("importance", [2, 3, 6, 7], 8),
        ("mistake", [3, 7], 8),
        ("ask-important", [4, 5, 6, 7], 4),
        ("ask-uncertain", [0, 1, 2, 3], 4),
        ("ask-correcting", [7], 4),
    ],
)
def test_each_trigger_advises_the_right_lanes_and_counts_queries_apart(trigger, advised, queries):
    adviser, _ = make_adviser(trigger=trigger, advice_budget=1)
    assert advised_lanes(adviser, TEACHER) == advised
    assert (adviser.queries, adviser.given) == (queries, len(advised))


def test_advice_stops_exactly_at_the_budget_and_is_replayed_with_the_teachers_value():
    adviser, pool = make_adviser(trigger="importance", advice_budget=0.03)
    assert advised_lanes(adviser, TEACHER + np.arange(8)[:, None]) == [2, 3, 6]
    assert advised_lanes(adviser, TEACHER) == [] and adviser.queries == 7
    minibatch = np.zeros((1, 32 + adviser.extra_rows()), row_type(SPELL))
    adviser.fill(minibatch, step=0)
    rows = minibatch[0, 32:]
    obs = pool.obs(torch.tensor(rows["obs"].tolist())).numpy()
    lanes = obs[:, 0, 0] // 12
    assert set(lanes) == {2, 3, 6} and set(rows["action"]) == {0}
    np.testing.assert_array_equal(obs, OBS[lanes])
    np.testing.assert_array_equal(rows["n_step_return"], 6.5 + lanes)


@pytest.mark.parametrize("decay", [0.0, 0.3])
def test_adam_moves_parameters_as_torchs_own_does(decay):
    generator = torch.Generator().manual_seed(0)
    ours = [torch.randn(4, 3, 2, 2, generator=generator).to(memory_format=torch.channels_last), torch.ones(5)]
    theirs = [parameter.clone(memory_format=torch.contiguous_format) for parameter in ours]
    adam = Adam(ours, 1e-4, decay)
    reference = torch.optim.AdamW(theirs, eps=1e-4, weight_decay=decay)
    for rate in (0.1, 0.03, 0.2):
        for parameter in theirs:
            parameter.grad = torch.randn(parameter.shape, generator=generator)
        reference.param_groups[0]["lr"] = adam.rate.fill_(rate).item()
        adam.step([parameter.grad for parameter in theirs])
        reference.step()
    torch.testing.assert_close(ours, theirs)
