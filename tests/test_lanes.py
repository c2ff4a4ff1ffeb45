"""Our lanes against a plain emulator."""

import ale_py
import numpy as np
import pytest
import toys  # noqa: F401

from tutelage.datasets.scoreboard import Scoreboard
from tutelage.datasets.steps import Strip, ended, gather_obs
from tutelage.datasets.task import Architecture
from tutelage.trainer.devices.device import Device
from tutelage.trainer.environments.lanes import Lanes, lane_seeds
from tutelage.trainer.environments.names import find_game
from tutelage.trainer.evaluation import play_games
from tutelage.trainer.networks import new_network


def play(game, rounds, count=2, seed=0):
    lanes, rng = Lanes(game, count), np.random.default_rng(seed)
    lanes.reset(rng)
    played = []
    for _ in range(rounds):
        lanes.send(rng.integers(game.actions, size=count), np.ones(count, bool))
        played.append(lanes.receive())
    return played


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("pong", "pong"),
        (" Pong", "pong"),
        ("PongNoFrameskip-v4", "pong"),
        ("ale/PONG-v5", "ALE/Pong-v5"),
        ("Space Invaders", "space_invaders"),
        ("ALE/SpaceInvaders-v5", "ALE/SpaceInvaders-v5"),
        ("minatar/breakout-V1", "MinAtar/Breakout-v1"),
        ("cartpole-v1", "CartPole-v1"),
    ],
)
def test_a_game_is_found_however_it_is_typed(typed, name):
    assert find_game(typed).name == name


def test_the_logged_score_is_a_plain_emulators_raw_total_over_all_lives():
    game = find_game("space_invaders")
    game = game.model_copy(update={"preprocessing": game.preprocessing | {"noop_max": 0}})
    played, scoreboard = play(game, 1200, count=1), Scoreboard(1)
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
    game = find_game("pong")
    short = game.model_copy(update={"preprocessing": game.preprocessing | {"time_limit": 40}})
    played = play(short, 100)
    strip = Strip.of_rounds(short, played)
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
    assert strip.returns(len(flat), 3, 0.5).discount[2 * t] == 0.5


def test_a_truncated_gymnasium_step_has_its_own_next_observation_and_a_terminal_one_does_not_bootstrap():
    game = find_game("ShortLengths-v0")
    strip = Strip.of_rounds(game, play(game, 9, count=8))
    flat = strip.steps.reshape(-1)
    next_obs, discount = strip.frames[flat["frame"] + 1, 0], strip.returns(len(flat), 3, 0.5).discount
    assert set(next_obs[flat["truncated"]]) == {4} and set(discount[flat["truncated"]]) == {0.5}
    assert set(next_obs[flat["terminated"]]) == {1} and set(discount[flat["terminated"]]) == {0}


def test_an_action_out_of_range_is_refused_before_it_can_hang_the_emulator():
    lanes = Lanes(find_game("Catch-v0"), 1)
    with pytest.raises(ValueError, match="actions must lie"):
        lanes.send(np.array([3]), np.array([False]))


def test_evaluation_gives_each_lane_a_quota_and_so_does_not_favour_short_games():
    game = find_game("Lengths-v0")
    scores = play_games(game, new_network(game, Architecture(), 0), Device("cpu"), 32, 0, np.random.default_rng(1))
    lengths = [9 if seed % 2 else 1 for seed in lane_seeds(np.random.default_rng(1), 16)]
    assert scores == np.repeat(lengths, 2).tolist() and set(scores) == {1, 9}
