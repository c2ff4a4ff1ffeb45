"""Other people's training code, with the real Stable-Baselines3 and Minari."""

import pickle
from pathlib import Path

import gymnasium as gym
import minari
import numpy as np
import pytest
import torch
from helpers import CATCH, cli, refusal, sets, small
from stable_baselines3 import A2C, DQN
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack
from toys import SPELL, OwnNetwork, spelled

from tutelage import Recorder, TutelageError, open_curriculum, open_history
from tutelage.pipeline.sb3 import RecorderCallback
from tutelage.trainer.networks import load_network

BRIEF = sets(lanes=2, final_games=1, eval_games=1, replay_size=500, offline_updates=3)


def q_values(history, obs):
    return load_network(history.game, history.manifest.architecture, history.final_weights())(
        torch.tensor(obs)
    ).detach()


def test_an_sb3_atari_run_is_recorded_and_its_saved_model_imports_with_equal_q_values():
    env = VecFrameStack(make_atari_env("SpaceInvadersNoFrameskip-v4", seed=0), 4)
    model = DQN("CnnPolicy", env, buffer_size=1000, learning_starts=860, seed=0)
    model.learn(900, callback=RecorderCallback("recorded", "space_invaders"))
    model.save("model.zip")
    recorded, monitor = open_history("recorded"), env.get_attr("episode_returns")[0]
    steps = recorded.transitions()
    assert recorded.episodes["score"].to_pylist() == monitor and monitor[0] > steps.reward.sum() / len(monitor)
    assert steps.life_lost.sum() >= 2 * steps.terminated.sum() > 0

    made = cli("import", "model.zip", "--env", "space invaders", "--steps", 40, *BRIEF)
    expected = model.q_net(torch.tensor(steps.obs[::90])).detach()
    for history in (recorded, open_history(made["paths"][0])):
        torch.testing.assert_close(q_values(history, steps.obs[::90]), expected, atol=1e-6, rtol=1e-4)
    assert made["stages"] == 1 and made["labels"]
    for method in ("tutor", "arm"):
        words = ["train-student", "--method", method, "--steps", 100, *BRIEF, *sets(final_games=0)]
        assert cli(*words)["rows"][0]["updates"] == 3
    assert "stock DQN network for boxing" in refusal("import", "model.zip", "--env", "boxing")


def test_a_cleanrl_file_imports_with_equal_q_values():
    nn = torch.nn
    layers = [nn.Conv2d(4, 32, 8, 4), nn.ReLU(), nn.Conv2d(32, 64, 4, 2), nn.ReLU(), nn.Conv2d(64, 64, 3), nn.ReLU()]
    network = nn.Sequential(*layers, nn.Flatten(), nn.Linear(3136, 512), nn.ReLU(), nn.Linear(512, 6))
    torch.save(nn.ModuleDict({"network": network}).state_dict(), "dqn.cleanrl_model")
    history = open_history(cli("import", "dqn.cleanrl_model", "--env", "pong", "--steps", 8, *BRIEF)["paths"][0])
    obs = history.transitions().obs
    torch.testing.assert_close(q_values(history, obs), network(torch.tensor(obs) / 255).detach(), atol=1e-6, rtol=1e-4)
    assert history.manifest.evaluation < -15


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


def test_importing_runs_no_code_from_the_file():
    torch.save({"network.0.weight": Trap()}, "torch.pt")
    Path("plain.pkl").write_bytes(pickle.dumps(Trap()))
    for name in ("torch.pt", "plain.pkl"):
        assert "plain tensors" in refusal("import", name, "--env", "pong")
    assert not Path("sprung").exists()


def test_an_sb3_run_goes_through_score_and_train_student():
    model = DQN("MlpPolicy", make_vec_env("CartPole-v1", 2, seed=0), learning_starts=100, seed=0)
    model.learn(1200, callback=RecorderCallback("runs/cartpole-v1/teachers/sb3", "CartPole-v1", snapshot_every=300))
    scored = cli("score")
    assert scored["labels"] and scored["scores"] > 0 and scored["windows"] == 4
    batch = open_curriculum(scored["paths"][0]).sampler().sample(20)
    np.testing.assert_allclose(batch.teacher_q, model.q_net(torch.tensor(batch.obs)).detach(), atol=1e-5)
    assert cli("train-student", "--method", "progress", "--steps", 1200)["rows"][0]["updates"] > 0


def test_an_agent_with_no_q_network_is_matched_and_sampled_uniformly():
    model = A2C("MlpPolicy", make_vec_env("CartPole-v1", 2, seed=0), seed=0)
    model.learn(600, callback=RecorderCallback("runs/cartpole-v1/teachers/a2c", "CartPole-v1"))
    scored = cli("score", "--set", "snapshot_every=200")
    assert (scored["labels"], scored["scores"], scored["windows"]) == (False, 0, 3) and "--method zpd" in scored["next"]
    assert set(open_curriculum(scored["paths"][0]).sampler(beta=1).sample(50).weight) == {1}
    assert "tutor needs labels" in refusal("train-student")
    assert cli("train-student", "--method", "zpd", "--steps", 64)["rows"][0]["steps"] == 64


def test_an_own_architecture_is_scored_through_the_factory_that_the_user_types():
    env = gym.make("Catch-v0")
    obs, _ = env.reset(seed=0)
    with Recorder("runs/catch-v0/teachers/mine", env) as recorder:
        for step in range(1, 101):
            next_obs, reward, terminated, truncated, _ = env.step(step % 3)
            recorder.add(obs, step % 3, reward, next_obs, terminated, truncated)
            obs = env.reset()[0] if terminated else next_obs
            if step % 25 == 0:
                recorder.snapshot((network := OwnNetwork((6, 5, 1), 3)).state_dict())
    assert cli("score")["scores"] == 0
    scored = cli("score", "--network", "toys:OwnNetwork")
    batch = open_curriculum(scored["paths"][0]).sampler().sample(9)
    np.testing.assert_allclose(batch.teacher_q, network(torch.tensor(batch.obs)).detach(), atol=1e-5)
    assert scored["scores"] > 0 and "toys" not in Path(scored["paths"][0], "manifest.json").read_text()
    assert "cannot import 'toys:Absent'" in refusal("score", "--network", "toys:Absent")


def test_the_recorder_keeps_what_it_is_given_though_the_caller_reuses_its_buffers():
    _, truth = spelled(30, 3)
    buffers = {name: np.array([step[name] for step in truth[0]]) for name in truth[0][0]} | {"reward": np.zeros(3)}
    with Recorder("mine", SPELL, lanes=3) as recorder:
        for row in truth:
            for name, buffer in buffers.items():
                buffer[:] = [step[name] for step in row]
            recorder.add(**buffers)
    steps = open_history("mine").transitions(0, 87)
    for name in buffers:
        np.testing.assert_array_equal(steps[name], [step[name] for row in truth[:-1] for step in row])
    with pytest.raises(TutelageError, match="already holds a history"):
        Recorder("mine", SPELL, lanes=3)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"action": 5}, "from 0 to 4"),
        ({"reward": np.nan}, "not finite"),
        ({"obs": np.ones((3, 4))}, "has shape"),
        ({"obs": np.full((4, 3), 0.5)}, "unscaled"),
        ({"obs": np.ones((4, 3))}, "not the last step's next_obs"),
        ({"next_obs": np.ones((4, 3))}, "pass its last observation"),
    ],
)
def test_the_recorder_refuses_a_step_that_cannot_be_right(change, cause):
    step = {"obs": np.zeros((4, 3)), "action": 0, "reward": 0, "next_obs": np.zeros((4, 3))}
    with Recorder("mine", SPELL) as recorder:
        recorder.add(**step, terminated=False, truncated=False)
        with pytest.raises(TutelageError, match=cause):
            recorder.add(**step | change, terminated=False, truncated=False)
    assert open_history("mine").steps == 1


def test_finishing_clears_a_killed_writers_leftovers_and_no_file_of_the_users():
    own, leftover = Path("checkpoints/model-100.parquet"), Path("checkpoints/state-0123456789ab.zarr.zip")
    own.parent.mkdir(), own.touch(), leftover.touch()
    with Recorder(".", SPELL) as recorder:
        recorder.add(np.zeros((4, 3)), 0, 0, np.zeros((4, 3)), True, False)
    assert own.exists() and not leftover.exists()


def test_the_recorder_refuses_next_step_autoreset():
    with pytest.raises(TutelageError, match="SameStep"):
        Recorder("mine", gym.make_vec("Catch-v0", 2), lanes=2)


def test_minari_opens_an_export_with_equal_pixels_rewards_and_ends():
    (path,) = cli("record", "--env", "breakout", "--teachers", 1, "--steps", 700, *BRIEF, *sets(final_games=0))["paths"]
    history = open_history(path)
    steps = history.transitions()
    cli("export", path, "exported")
    episodes = list(minari.MinariDataset("exported/data"))
    ends = np.flatnonzero(steps.terminated | steps.truncated)
    assert len(episodes) == len(ends) > 2 and sum(map(len, episodes)) == 700
    for episode, end in zip(episodes, ends, strict=True):
        rows = np.arange(end - 2 * (len(episode) - 1), end + 1, 2)
        np.testing.assert_array_equal(episode.observations, [*steps.obs[rows], steps.next_obs[end]])
        found = episode.actions, episode.rewards, episode.terminations, episode.truncations
        np.testing.assert_array_equal(
            found, [steps[name][rows] for name in ("action", "reward", "terminated", "truncated")]
        )
    back = open_history(cli("import", "exported")["paths"][0])
    assert back.episodes["score"] == history.episodes["score"]
    assert back.transitions().life_lost.sum() == steps.life_lost.sum() > 0
    assert "already exists" in refusal("export", path, "exported")


def test_an_imported_minari_dataset_teaches(root):
    cli("export", root / "catch-v0/teachers/teacher-0", "exported")
    assert "but pong has" in refusal("import", "exported", "--env", "pong")
    cli("import", "exported", "--env", CATCH, "--root", "other")
    assert cli("score", *small("other"))["windows"] == 6
    assert cli("train-student", "--method", "zpd", *small("other"))["rows"][0]["evaluation"] > 0.5
