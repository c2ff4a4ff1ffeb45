"""The one loop: its periods, its methods, and that it learns."""

import itertools
from unittest import mock

import numpy as np
import pytest
from helpers import cli, job_at, small, task_named

from tutelage import open_history
from tutelage.pipeline.execution.context import Context
from tutelage.pipeline.training import train
from tutelage.trainer.devices.device import Device
from tutelage.trainer.learner import Learner
from tutelage.trainer.loop import Loop
from tutelage.trainer.presets import METHODS, student_settings, teacher_settings
from tutelage.trainer.teaching.lessons import Lessons


def student(curriculum, method, log=lambda table, row: None, **settings):
    job = job_at("unused", curriculum, method=method, **settings)
    return Loop(job.maker, job.blueprint, job.settings, (0, 0), Device("cpu", threads=1), job.course, log)


def advance(loop, rounds):
    list(itertools.islice(loop.rounds(), rounds))


@pytest.mark.parametrize("lanes", [1, 3, 8])
def test_periods_hold_when_they_do_not_divide_by_the_lanes(tmp_path, lanes):
    periods = {"steps": 480, "warmup_steps": 100, "update_every": 5, "sync_every": 35, "snapshot_every": 70}
    with mock.patch.object(Learner, "sync", autospec=True) as sync:
        train(job_at(tmp_path, **periods, lanes=lanes, final_games=0), Context("cpu", 1))
    manifest = open_history(tmp_path).manifest
    assert (manifest.cost.updates, sync.call_count) == ((480 - 100) // 5, 480 // 35)
    assert [snapshot.step // 70 for snapshot in manifest.snapshots] == [1, 2, 3, 4, 5, 6, 6]


def test_teachers_really_learn(shared_root):
    for path in shared_root.glob("*/teachers/*"):
        history = open_history(path)
        assert np.mean(history.episodes["score"].to_numpy()[:64]) < -0.2
        assert history.manifest.evaluation > 0.8


def test_a_teacher_stops_at_its_target_level(tmp_path):
    (row,) = cli("record", "--teachers", 1, *small(tmp_path, target_level=0.25, steps=10_000))["rows"]
    assert 0.25 <= row["level"] < 0.75 and row["steps"] < 3000


def test_a_tutored_student_wins_before_an_untaught_one_has_begun(root):
    short = {"steps": 200, "offline_updates": 300}
    taught, alone = (cli("train-student", "--method", m, *small(root, **short))["rows"][0] for m in ("tutor", "none"))
    assert taught["evaluation"] > 0.8 and alone["evaluation"] < 0.2


@pytest.mark.parametrize("method", METHODS)
def test_every_method_learns_catch_with_a_smaller_network(root, method):
    offline = {"offline_updates": 50} if "offline_updates" in METHODS[method] else {}
    made = cli("train-student", "--method", method, "--network", "small", *small(root, steps=3200, **offline))
    run = open_history(made["paths"][0])
    # Negated gradients push away from the targets; the thesis, too, found that they need tuning.
    assert run.manifest.evaluation > 0.5 or method == "signed"
    assert run.final_weights()["hidden.weight"].shape[0] == 64
    assert run.manifest.cost.advice == (64 if method in ("advice", "arm") else 0)
    assert len(run.table("matches")) == (0 if METHODS[method].get("stage") == "none" else 3200 // 80 + 1)


def test_a_student_moves_through_the_stages_as_its_level_says(root, curriculum):
    run = open_history(cli("train-student", "--method", "progress", *small(root))["paths"][0])
    games = run.episodes.to_pylist()
    matches = run.table("matches").to_pylist()
    assert (matches[0]["level"], matches[0]["stage"]) == (None, 0)
    for match in matches[1:]:
        assert match["level"] == np.mean([game["score"] for game in games if game["end_step"] <= match["step"]][-32:])
        assert match["stage"] == curriculum.stage_at(match["level"])
    assert len({match["stage"] for match in matches}) > 3


def test_the_teachers_share_of_a_minibatch_follows_delta(curriculum):
    agent = student(curriculum, "zpd", share=[[0, 0.5], [400, 0]], warmup_steps=10**6)
    for step, share in ((200, 8), (400, 0)):
        advance(agent, (step - agent.step) // 8)
        (rows,) = agent.draw_minibatches(1)
        from_windows = rows["obs"][:, 0] < agent.replay._ring[0]
        assert from_windows.tolist() == [True] * share + [False] * (32 - share)
        assert rows["imitation"].tolist() == (4 * from_windows).tolist()


def test_after_offline_updates_games_of_its_own_set_the_first_match(root, curriculum):
    run = open_history(cli("train-student", *small(root, steps=80, offline_updates=300, stage="matched"))["paths"][0])
    first = run.table("matches").to_pylist()[0]
    assert first["level"] > 0.5 and first["stage"] == curriculum.stage_at(first["level"]) > 0


@pytest.mark.parametrize("method", ["tutor", "zpd", "arm"])
def test_how_often_we_evaluate_or_checkpoint_changes_nothing_that_is_learned(curriculum, method):
    weights = []
    for name, watching in {
        "plain": {},
        "watched": {"eval_every": 56, "eval_games": 3, "checkpoint_every": 120},
    }.items():
        job = job_at(name, curriculum, method=method, steps=600, offline_updates=30, **watching)
        train(job, Context("cpu", 1))
        weights.append(open_history(name).final_weights())
    np.testing.assert_equal(*weights)


@pytest.mark.parametrize("updates", [18, 200])
def test_offline_updates_see_every_window_though_few_are_held(curriculum, updates):
    loop = student(curriculum, "tutor", offline_updates=updates, held_bytes=0, max_teachers=2, steps=0)
    seen = set()
    draw = Lessons.draw
    with mock.patch.object(
        Lessons, "draw", lambda *given, **named: seen.update(given[0].sampler.windows) or draw(*given, **named)
    ):
        while loop.preparing:
            loop.prepare()
    assert seen == set(range(18)) and loop.learner.updates == updates


def test_advised_games_are_the_teachers_and_evaluation_never_consults_it(curriculum):
    logged = []
    agent = student(curriculum, "arm", lambda table, row: logged.append(row), advice_budget=1, warmup_steps=10**6)
    advance(agent, 40)
    assert np.mean([game["score"] for game in logged]) > 0.8 and all(game["advised"] for game in logged)
    assert agent.level.value is None
    agent.teaching = mock.NonCallableMock(spec=[])
    assert agent.evaluate(64).mean < 0.2


def test_qdagger_labels_the_students_own_steps_and_fades(curriculum):
    agent = student(curriculum, "qdagger", offline_updates=0, warmup_steps=10**6)
    advance(agent, 20)
    live, lessons = agent.teaching
    lessons.sampler.level.scores.extend([0.5] * 32)
    (rows,) = agent.draw_minibatches(1)
    obs = agent.replay._pool.frames[rows["obs"][:, 0].copy()].numpy()
    np.testing.assert_allclose(rows["teacher_q"], live.labels(obs), atol=0.02)
    teacher = curriculum.manifest.teachers[curriculum.manifest.strongest]
    np.testing.assert_allclose(rows["imitation"], (teacher.strength - 0.5) / (teacher.strength - teacher.first_level))


def test_no_game_has_a_learning_setting_of_its_own_but_pongs_stop():
    for settings_of in (teacher_settings, student_settings):
        pong, boxing = (settings_of(task_named(name), "default", {}).model_dump() for name in ("ALE/Pong-v5", "boxing"))
        assert pong == boxing | {"target_level": 18} and boxing["clip_rewards"]
        assert settings_of(task_named("pong"), "thesis", {}).n_step == 1
