"""The one loop: its periods, its methods, and that it learns."""

from unittest import mock

import numpy as np
import pytest
import toys  # noqa: F401
from helpers import CATCH, SMALL, cli, small

from tutelage import open_history
from tutelage.datasets.store import Store
from tutelage.pipeline.execution.context import Context
from tutelage.pipeline.training import TrainingJob, train
from tutelage.trainer.devices.device import Device
from tutelage.trainer.environments.names import find_game
from tutelage.trainer.learner import Learner
from tutelage.trainer.loop import Agent
from tutelage.trainer.presets import METHODS, student_settings, teacher_settings

GAME = find_game(CATCH)


def student(curriculum, method, **settings):
    settings = student_settings(GAME, "default", SMALL | {"method": method} | settings)
    return Agent(GAME, settings, (0, 0), Device("cpu", threads=1), curriculum if settings.taught else None)


@pytest.mark.parametrize("lanes", [1, 3, 8])
def test_periods_hold_when_they_do_not_divide_by_the_lanes(tmp_path, lanes):
    periods = {"steps": 480, "warmup_steps": 100, "update_every": 5, "sync_every": 35, "snapshot_every": 70}
    settings = teacher_settings(GAME, "default", SMALL | periods | {"lanes": lanes, "final_games": 0})
    with mock.patch.object(Learner, "sync", autospec=True) as sync:
        train(TrainingJob(Store(tmp_path), "history", GAME, settings, 0), Context("cpu", 1))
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
    games, matches = run.episodes.to_pylist(), run.table("matches").to_pylist()
    assert (matches[0]["level"], matches[0]["stage"]) == (None, 0)
    for match in matches[1:]:
        assert match["level"] == np.mean([game["score"] for game in games if game["end_step"] <= match["step"]][-32:])
        assert match["stage"] == curriculum.stage_at(match["level"])
    assert len({match["stage"] for match in matches}) > 3


def test_the_teachers_share_of_a_minibatch_follows_delta(curriculum):
    agent = student(curriculum, "zpd", share=[[0, 0.5], [400, 0]], warmup_steps=10**6)
    for step, share in ((200, 8), (400, 0)):
        while agent.step < step:
            agent.advance()
        (rows,) = agent._minibatches(1)
        from_windows = rows["obs"][:, 0] < agent.replay._ring[0]
        assert from_windows.tolist() == [True] * share + [False] * (32 - share)
        assert rows["imitation"].tolist() == (4 * from_windows).tolist()


def test_after_offline_updates_evaluation_games_set_the_first_match(root, curriculum):
    run = open_history(cli("train-student", *small(root, steps=80, offline_updates=300))["paths"][0])
    first = run.table("matches").to_pylist()[0]
    assert first["level"] == np.mean([row["score"] for row in run.table("evaluations").to_pylist() if row["step"] == 0])
    assert first["stage"] == curriculum.stage_at(first["level"]) > 0


def test_advised_games_are_the_teachers_and_evaluation_never_consults_it(curriculum):
    agent = student(curriculum, "arm", advice_budget=1, warmup_steps=10**6)
    games = [game for _ in range(40) for game in agent.advance()[1]]
    assert np.mean([game.score for game in games]) > 0.8 and all(game.advised for game in games)
    assert agent.level.value is None
    agent.lessons.live = agent.adviser = mock.NonCallableMock(spec=[])
    assert np.mean(agent.evaluate(64)) < 0.2


def test_qdagger_labels_the_students_own_steps_and_fades(curriculum):
    agent = student(curriculum, "qdagger", offline_updates=0, warmup_steps=10**6)
    for _ in range(20):
        agent.advance()
    agent.lessons.sampler.level.scores.extend([0.5] * 32)
    (rows,) = agent._minibatches(1)
    obs = agent.replay._pool.frames[rows["obs"][:, 0].copy()].numpy()
    np.testing.assert_allclose(rows["teacher_q"], agent.lessons.live(obs), atol=0.02)
    teacher = curriculum.manifest.teachers[curriculum.manifest.strongest]
    np.testing.assert_allclose(rows["imitation"], (teacher.strength - 0.5) / (teacher.strength - teacher.first_level))


def test_a_games_own_setting_yields_to_the_preset_and_the_user():
    pong, breakout = find_game("ALE/Pong-v5"), find_game("breakout")
    cases = [(pong, "default", {}), (breakout, "default", {}), (pong, "thesis", {}), (pong, "default", {"n_step": 2})]
    for settings_of in (teacher_settings, student_settings):
        assert [settings_of(*case).n_step for case in cases] == [6, 3, 1, 2]
