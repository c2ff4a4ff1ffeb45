"""Our lanes against a plain emulator."""

from unittest import mock

import ale_py
import numpy as np
import pytest
import toys
from helpers import maker_of, play, task_named

from tutelage.datasets.scoreboard import Scoreboard
from tutelage.datasets.steps import ReturnRule, Strip, ended, gather_obs
from tutelage.trainer.devices.device import Device
from tutelage.trainer.environments import atari
from tutelage.trainer.environments.lanes import lane_seeds
from tutelage.trainer.playing import play_games

HALVING = ReturnRule(n_step=3, gamma=0.5)


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("pong", "pong"),
        (" Pong", "pong"),
        ("Pong-v4", "pong"),
        ("Pong-v0", "ALE/Pong-v5"),
        ("ale_py:ALE/Pong-v5", "ALE/Pong-v5"),
        ("PongNoFrameskip-v4", "pong"),
        ("ale/PONG-v5", "ALE/Pong-v5"),
        ("Space Invaders", "space_invaders"),
        ("ALE/SpaceInvaders-v5", "ALE/SpaceInvaders-v5"),
        ("minatar/breakout-V1", "MinAtar/Breakout-v1"),
        ("cartpole-v1", "CartPole-v1"),
    ],
)
def test_a_game_is_found_however_it_is_typed(typed, name):
    assert task_named(typed).name == name


def test_the_logged_score_is_a_plain_emulators_raw_total_over_all_lives():
    played = play(maker_of("space_invaders", noop_max=0), 1200, count=1)
    scoreboard = Scoreboard(1)
    first = next(game for t, one in enumerate(played) for game in scoreboard.add(one.steps, t))
    steps = np.concatenate([one.steps for one in played[: first.length]])

    emulator = ale_py.ALEInterface()
    emulator.setFloat("repeat_action_probability", 0.0)
    emulator.loadROM(ale_py.roms.get_rom_path("space_invaders"))
    emulator.reset_game()
    emulator.act(ale_py.Action.FIRE)
    actions = emulator.getMinimalActionSet()
    total = sum(emulator.act(actions[action]) for action in steps["action"] for _ in range(4))

    assert emulator.game_over()
    assert first.score == total > np.sign(steps["reward"]).sum()
    assert steps["life_lost"].sum() == 2 and steps["terminated"].sum() == 1


def test_a_timed_out_atari_game_keeps_its_own_last_frame_and_bootstraps():
    short = maker_of("pong", max_episode_steps=40)
    game = short.task
    played = play(short, 100)
    strip = Strip.of_rounds(game, played)
    flat = strip.steps.reshape(-1)
    np.testing.assert_array_equal(
        gather_obs(strip.frames, flat["frame"], game), np.concatenate([p.obs for p in played])
    )
    t = int(np.flatnonzero(ended(strip.steps[:, 0]))[0])
    assert strip.steps["truncated"][t, 0] and not strip.steps["terminated"].any()
    last_frame = strip.frames[strip.steps["frame"][t, 0] + 4]
    # With its default autoreset, ALE returns a game's last observation like any other.
    plain = ale_py.AtariVectorEnv("pong", 2, num_threads=1, max_num_frames_per_episode=160)
    plain.reset(seed=lane_seeds(np.random.default_rng(0), 2))
    last_obs = [plain.step(one.steps["action"].copy())[0] for one in played[: t + 1]][-1]
    np.testing.assert_array_equal(last_frame, last_obs[0, -1])
    assert (last_frame != played[t + 1].obs[0, -1]).any()
    assert strip.returns(len(flat), HALVING).discount[2 * t] == 0.5


def test_a_truncated_gymnasium_step_has_its_own_next_observation_and_a_terminal_one_does_not_bootstrap():
    maker = maker_of("ShortLengths-v0")
    strip = Strip.of_rounds(maker.task, play(maker, 9, count=8))
    flat = strip.steps.reshape(-1)
    next_obs = strip.frames[flat["frame"] + 1, 0]
    discount = strip.returns(len(flat), HALVING).discount
    assert set(next_obs[flat["truncated"]]) == {4} and set(discount[flat["truncated"]]) == {0.5}
    assert set(next_obs[flat["terminated"]]) == {1} and set(discount[flat["terminated"]]) == {0}


def test_an_action_out_of_range_is_refused_before_it_can_hang_the_emulator():
    with maker_of("pong").lanes(1) as lanes, pytest.raises(ValueError, match="actions must lie"):
        next(lanes.play(np.random.default_rng(0), lambda obs: (np.array([6]), np.array([False]))))


def test_evaluation_gives_each_lane_a_quota_and_steps_no_lane_beyond_it():
    maker = maker_of("Lengths-v0")
    with mock.patch.object(toys.Lengths, "step", autospec=True, side_effect=toys.Lengths.step) as step:
        played = play_games(maker, lambda obs: np.zeros((len(obs), 2)), Device("cpu"), 32, 0, np.random.default_rng(1))
    lengths = [9 if seed % 2 else 1 for seed in lane_seeds(np.random.default_rng(1).spawn(1)[0], 16)]
    assert played.scores == np.repeat(lengths, 2).tolist() and set(played.scores) == {1, 9}
    assert step.call_count == played.steps == sum(played.scores)


def test_an_emulator_is_built_once_and_keeps_nothing_of_its_past():
    maker = maker_of("ALE/Breakout-v5")
    first = play(maker, 60, count=3)
    play(maker, 25, count=3, seed=1)
    with mock.patch.object(atari.ale_py, "AtariVectorEnv", side_effect=AssertionError):
        again = play(maker, 60, count=3)
    np.testing.assert_array_equal([one.obs for one in first], [one.obs for one in again])


def test_the_ball_is_served_after_a_lost_life_only_where_that_is_asked_for():
    def lives_lost(**arguments):
        with maker_of("breakout", **arguments).lanes(1) as lanes:
            rounds = lanes.play(np.random.default_rng(0), lambda obs: (np.array([3]), np.array([False])))
            return sum(next(rounds)[0].steps["life_lost"][0] for _ in range(200))

    assert lives_lost() == 1 and lives_lost(fire_after_life=True) >= 3
