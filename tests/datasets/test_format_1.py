"""Data of format 1, written by version 0.2.0, opens whole and keeps its meaning."""

import shlex
import shutil

import numpy as np
import pytest
import toys  # noqa: F401
from helpers import TESTS, cli

import tutelage
from tutelage import open_curriculum, open_history
from tutelage.trainer.settings import Settings, with_implied


@pytest.fixture
def halfway():
    return shutil.copytree(TESTS / "fixtures/format-1-unfinished", "runs") + "/dials-v0"


def test_a_history_a_curriculum_and_a_run_open_whole():
    root = TESTS / "fixtures/format-1"
    assert len(cli("verify", root)["rows"]) == 3
    history = open_history(root / "catch-v0/teachers/teacher-0")
    steps = history.transitions()
    assert (len(steps.obs), len(history.episodes), len(history.manifest.snapshots)) == (1600, 320, 2)
    assert steps.reward.sum() == sum(history.episodes["score"].to_pylist())
    np.testing.assert_array_equal(steps.obs[:, :5].any((2, 3)).argmax(1), np.arange(1600) // 8 % 5)
    (curriculum,) = root.glob("*/curricula/teachers-*")
    batch = open_curriculum(curriculum).sampler().sample(30)
    np.testing.assert_allclose(batch.teacher_q, tutelage.load_agent(history).q_values(batch.obs), atol=0.03)
    (run,) = root.glob("*/students/*")
    assert open_history(run).manifest.parents == (open_curriculum(curriculum).identity,)
    assert cli("evaluate", run)["mean"] > 0.5


@pytest.mark.parametrize("learner", ["teachers/teacher-0", "students/tutor-164b051b-seed-0"])
def test_the_command_that_inspect_shows_trains_with_the_old_settings(learner):
    folder = TESTS / "fixtures/format-1/catch-v0"
    (curriculum,) = folder.glob("curricula/teachers-*")
    words = shlex.split(cli("inspect", folder / learner)["command"])[1:]
    words = [curriculum if word == "CURRICULUM" else word for word in words]
    (path,) = cli(*words, "--root", "again")["paths"]
    old, new = open_history(folder / learner).manifest, open_history(path).manifest
    assert with_implied(new.settings, Settings) == with_implied(old.settings, Settings)
    assert (new.architecture, new.parents, new.cost.updates) == (old.architecture, old.parents, old.cost.updates)


def test_its_rewards_stay_clipped(halfway):
    for curriculum in (
        open_curriculum(f"{halfway}/curricula/teachers-1-lead-2-01b3dc92"),
        tutelage.score(labeller="teacher"),
    ):
        batch = curriculum.sampler().sample(100)
        assert (batch.reward.max(), batch.n_step_return.max()) == (50, 1)


def test_a_half_finished_teacher_goes_on_with_its_own_settings(halfway):
    before = open_history(f"{halfway}/teachers/teacher-1").transitions()
    finished, resumed = tutelage.record("Dials-v0", teachers=2)
    assert finished.manifest.preset is None and resumed.manifest.settings["clip_rewards"]
    assert (resumed.steps, resumed.manifest.cost.updates) == (1200, finished.manifest.cost.updates)
    np.testing.assert_array_equal(resumed.transitions(0, 600).obs, before.obs)


def test_a_half_finished_student_goes_on_in_its_own_folder(halfway):
    (student,) = tutelage.train_student(advice="value", offline_updates=100, steps=1200)
    assert student.path.endswith("tutor-a93ef743-seed-0") and (student.steps, student.manifest.finished) == (1200, True)
    assert student.table("metrics")["updates"][0].as_py() == 100 and cli("verify", "runs")["verified"]


def test_a_pack_of_pong_opens_and_keeps_its_licence():
    packed = TESTS / "fixtures/format-1-pong.zip"
    assert cli("verify", packed)["verified"]
    assert open_curriculum(packed).sampler().sample(4).obs.shape == (4, 4, 84, 84)
    assert cli("pack", packed, "again.zip", "--author", "A Lab")["licence"] == "CC-BY-4.0"
    assert [terms.author for terms in open_curriculum("again.zip").manifest.terms] == [None, "A Lab"]
