"""The user's own environments: their spaces, their rewards, and their ways of bending the contract."""

import random
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
import toys
from helpers import cli, maker_of, output_of, play, python, refusal

import tutelage
from tutelage import TutelageError

BRIEF = {"teachers": 1, "lanes": 4, "warmup_steps": 64, "batch_size": 16, "update_every": 4, "final_games": 8}


@pytest.mark.parametrize("kind", ["vector", "discrete", "tuple", "grid", "image", "dict"])
def test_every_kind_of_observation_is_learned_from(kind):
    (teacher,) = tutelage.record("Cue-v0", env_kwargs={"kind": kind}, steps=480, network="small", **BRIEF)
    agent = tutelage.load_agent(teacher)
    raw = gym.make("Cue-v0", kind=kind).unwrapped
    assert teacher.evaluation == 1 and [agent.act(raw.show(lit)) for lit in (0, 1)] == [0, 1]
    assert any(isinstance(part, torch.nn.Conv2d) for part in agent.module.modules()) == (
        kind in ("grid", "image", "dict")
    )
    steps = teacher.transitions(0, 20)
    lit = np.where(steps.reward, steps.action, 1 - steps.action)
    flat = [gym.spaces.flatten(raw.observation_space, raw.show(int(one))) for one in lit]
    np.testing.assert_array_equal(steps.obs.reshape(20, -1), flat)


@pytest.mark.parametrize("scale", [0.001, 1, 1000])
def test_one_large_reward_beats_many_small_ones_at_any_scale(scale):
    own = BRIEF | {"steps": 3000, "sync_every": 100}
    (teacher,) = tutelage.record("Jackpot-v0", env_kwargs={"scale": scale}, **own)
    agent = tutelage.load_agent(teacher)
    assert agent.act(0) == -1
    np.testing.assert_allclose(agent.q_values(0) / scale, [50, sum(0.99**k for k in range(10))], rtol=0.2)


def test_wrappers_go_on_innermost_first_and_only_the_user_names_them():
    wrappers = ["gymnasium.wrappers:ClipReward(max_reward=2)", "toys:Scaled(by=7)"]
    Path("task.toml").write_text(f'env = "Jackpot-v0"\nwrappers = {wrappers}\n[env_kwargs]\nscale = 3\n')
    (path,) = cli("record", "--config", "task.toml", "--teachers", 1, "--steps", 64)["paths"]
    assert set(tutelage.open_history(path).transitions().reward) == {14}
    assert "add --wrapper 'gymnasium.wrappers" in refusal("evaluate", path)
    assert cli("evaluate", path, "--wrapper", wrappers[0], "--wrapper", wrappers[1])["mean"] % 14 == 0


class Bent(gym.Env):
    """Counts its open instances, and does as `step` says from its 30th step on."""

    observation_space = gym.spaces.Box(0, 1, (2,), np.float32)
    action_space = gym.spaces.Discrete(2)
    opened = 0

    def __init__(self, late=None, most=99):
        if Bent.opened == most:
            raise RuntimeError("the console is busy")
        Bent.opened += 1
        self.late = late
        self.steps = 0

    def reset(self, seed=None, options=None):
        return [0, 0], {}

    def step(self, action):
        self.steps += 1
        usual = {
            "obs": [random.random(), np.random.rand()],
            "reward": np.array([1]),
            "over": np.bool_(self.steps % 5 == 0),
        }
        step = usual | (LATE[self.late] if self.late and self.steps > 30 else {})
        return step["obs"], step["reward"], step["over"], 0, {}

    def close(self):
        Bent.opened -= 1


LATE = {
    "nan": {"obs": [0, np.nan]},
    "huge": {"obs": np.array([0, 1e300])},
    "shape": {"obs": [0, 1, 2]},
    "inf": {"reward": np.inf},
    "none": {"reward": None},
}


@pytest.mark.parametrize(
    ("late", "cause"),
    [
        ("nan", "the observation is not finite"),
        ("huge", "the observation is not finite"),
        ("shape", r"the observation has shape \(3,\)"),
        ("inf", "the reward is inf"),
        ("none", "the reward is None"),
    ],
)
def test_a_bad_step_is_named_with_its_lane_and_the_checkpoint_survives(late, cause):
    with pytest.raises(TutelageError, match=f"in lane 0 at step 120: {cause}"):
        tutelage.record(Bent, env_kwargs={"late": late}, steps=400, checkpoint_every=100, **BRIEF)
    assert cli("inspect", "runs")["rows"][0]["steps"] == 100 and cli("verify", "runs")["verified"] and not Bent.opened


def test_global_generators_follow_the_seed_and_are_put_back():
    before = random.getstate()
    histories = [tutelage.record(Bent, steps=120, root=root, eval_every=40, **BRIEF)[0] for root in ("a", "b")]
    assert histories[0].identity == histories[1].identity and random.getstate() == before and not Bent.opened


def test_one_instance_to_a_process_works_in_one_lane_and_is_otherwise_refused_at_the_start():
    own = BRIEF | {"env_kwargs": {"most": 1}, "steps": 100}
    assert tutelage.record(Bent, **own | {"lanes": 1})[0].evaluation == 5
    for more in ({"lanes": 2}, {"lanes": 1, "eval_every": 90}):
        with pytest.raises(TutelageError, match="the console is busy"):
            tutelage.record(Bent, root="other", **own | more)
        assert cli("inspect", "other")["rows"][0]["steps"] == 0 and not Bent.opened


def test_fractions_in_an_integer_space_are_refused():
    class Fractions(Bent):
        observation_space = gym.spaces.Box(0, 1, (2,), np.int32)

    with pytest.raises(TutelageError, match="does not fit its space's int32"):
        maker_of(Fractions)


def test_gyms_older_conventions_work():
    class Older(toys.Lengths):
        def reset(self):
            return super().reset(seed=1)[0]

        def step(self, action):
            obs, reward, *_ = super().step(action)
            return obs, reward, self.t == 4, {"TimeLimit.truncated": True}

    steps = np.concatenate([played.steps for played in play(maker_of(Older), 8, count=1)])
    assert np.flatnonzero(steps["truncated"]).tolist() == [3, 7] and not steps["terminated"].any()


def test_a_task_that_cannot_draw_still_gets_its_scores(caplog):
    evaluated = tutelage.evaluate(tutelage.record(Bent, steps=16, **BRIEF)[0], games=2, video=True)
    assert (evaluated.scores, evaluated.paths) == ([5, 5], []) and "cannot be drawn" in caplog.text


def test_a_registered_task_that_cannot_draw_gets_our_notice_and_not_gymnasiums_too(caplog, recwarn):
    tutelage.evaluate(tutelage.record("toys:Lengths-v0", steps=16, **BRIEF)[0], games=2, video=True)
    assert "cannot be drawn" in caplog.text
    assert not [warning for warning in recwarn if "render_mode" in str(warning.message)]


def test_an_edit_to_a_module_that_the_environment_imports_is_noticed_and_a_comment_is_not():
    def record(pay, *words):
        Path("rules.py").write_text(pay)
        command = ["record", "--env", "world:World", "--teachers", 1, "--steps", 32, "--set", "final_games=1", *words]
        return python("-B", "-m", "tutelage.cli", *command)

    Path("world.py").write_text("import rules, toys\ndef World():\n    return toys.Jackpot(rules.PAY)\n")
    output_of(record("PAY = 1"))
    output_of(record("PAY = 1  # Enough."))
    assert "before the code of its environment or wrappers changed" in record("PAY = 2").communicate()[1]
    output_of(record("PAY = 2", "--fresh"))
    assert tutelage.open_history("runs/world/teachers/teacher-0").transitions().reward.max() == 100
    assert "rules" not in sys.modules
