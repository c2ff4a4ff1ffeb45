"""Recording other people's training loops, with the real Stable-Baselines3 and Minari."""

import json
import signal
from pathlib import Path

import gymnasium as gym
import minari
import numpy as np
import pytest
import torch
import toys
from helpers import CATCH, cli, refusal, sets, small
from stable_baselines3 import A2C, DQN
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecNormalize
from toys import OwnNetwork, spelled

import tutelage
from tutelage import Recorder, TutelageError, open_curriculum, open_history
from tutelage.pipeline.sb3 import RecorderCallback
from tutelage.trainer.environments.maker import Maker, Naming

BRIEF = sets(lanes=2, final_games=1, eval_games=1, replay_size=500, offline_updates=3)
SPELL = Maker(toys.SPELL, Naming(), None, {}, ())


class Witness(gym.Wrapper):
    """Keeps what the environment itself took and gave."""

    def __init__(self, env):
        super().__init__(env)
        self.steps = []
        self.scores = []
        self.total = 0

    def step(self, action):
        obs, reward, terminated, truncated, info = self.env.step(action)
        self.steps.append((obs, action, reward))
        self.total += reward
        if terminated or truncated:
            self.scores.append(self.total)
            self.total = 0
        return obs, reward, terminated, truncated, info


def assert_cartpole_can_make(steps):
    live = gym.make("CartPole-v1").unwrapped
    for before, action, after in zip(steps.obs, steps.action, steps.next_obs, strict=True):
        live.reset()
        live.state = before.astype(float)
        np.testing.assert_allclose(live.step(int(action))[0], after, atol=1e-4)


@pytest.mark.parametrize("monitor_outside", [False, True])
def test_an_sb3_atari_run_has_raw_scores_wherever_its_monitor_is(monitor_outside):
    witness = Witness(gym.make("ale_py:SpaceInvadersNoFrameskip-v4"))
    env = Monitor(AtariWrapper(witness)) if monitor_outside else AtariWrapper(Monitor(witness))
    model = DQN("CnnPolicy", VecFrameStack(DummyVecEnv([lambda: env]), 4), buffer_size=100, learning_starts=880, seed=0)
    model.learn(900, callback=RecorderCallback("recorded", "space_invaders"))
    recorded = open_history("recorded")
    steps = recorded.transitions()
    assert recorded.episodes["score"].to_pylist() == witness.scores and witness.scores[0] > steps.reward.sum()
    assert steps.life_lost.sum() >= 2 * steps.terminated.sum() > 0
    expected = model.q_net(torch.tensor(steps.obs[::90])).detach()
    np.testing.assert_allclose(tutelage.load_agent("recorded").q_values(steps.obs[::90]), expected, atol=1e-5)


def test_a_frame_skip_over_a_frame_skip_is_refused_at_the_start():
    model = DQN("CnnPolicy", VecFrameStack(make_atari_env("ale_py:ALE/Pong-v5"), 4), buffer_size=10)
    with pytest.raises(TutelageError, match="both ALE/Pong-v5 and a wrapper skip frames"):
        model.learn(10, callback=RecorderCallback("recorded", "ALE/Pong-v5"))
    assert not Path("recorded").exists()


@pytest.mark.parametrize(
    ("wrap", "skipped", "has_snapshots"),
    [
        (lambda env: toys.Scaled(Monitor(env)), 0, True),
        (lambda env: Monitor(toys.Scaled(env)), 0, True),
        (lambda env: VecNormalize(DummyVecEnv([lambda: env])), 0, True),
        (lambda env: VecFrameStack(DummyVecEnv([lambda: env]), 3), 1, False),
        (lambda env: gym.wrappers.NormalizeObservation(env), 1, False),
    ],
)
def test_the_callback_keeps_the_environments_own_steps_beneath_any_wrapper(wrap, skipped, has_snapshots):
    witness = Witness(gym.make("CartPole-v1", sutton_barto_reward=True))
    model = DQN("MlpPolicy", wrap(witness), seed=0, policy_kwargs={"activation_fn": torch.nn.Tanh})
    model.learn(200, callback=RecorderCallback("recorded", "CartPole-v1"))
    history = open_history("recorded")
    steps = history.transitions()
    for column, expected in zip(
        (steps.next_obs, steps.action, steps.reward), zip(*witness.steps[skipped:], strict=True), strict=True
    ):
        np.testing.assert_array_equal(column, expected)
    assert history.episodes["score"].to_pylist() == witness.scores and history.task.arguments == {
        "sutton_barto_reward": "True"
    }
    assert_cartpole_can_make(steps)
    assert bool(history.manifest.snapshots) == has_snapshots
    if has_snapshots:
        seen = model.get_vec_normalize_env().normalize_obs(steps.obs) if model.get_vec_normalize_env() else steps.obs
        np.testing.assert_allclose(
            tutelage.load_agent("recorded").q_values(steps.obs), model.q_net(torch.tensor(seen)).detach(), atol=1e-4
        )


@pytest.mark.parametrize("kind", ["image", "dict"])
def test_the_callback_keeps_channels_where_the_environment_has_them(kind):
    env = gym.make("Cue-v0", kind=kind)
    model = DQN("CnnPolicy" if kind == "image" else "MultiInputPolicy", env, buffer_size=20, seed=0)
    model.learn(20, callback=RecorderCallback("recorded"))
    steps = open_history("recorded").transitions()
    lit = np.where(steps.reward, steps.action, 1 - steps.action)
    np.testing.assert_array_equal(
        steps.obs.reshape(20, -1), [gym.spaces.flatten(env.observation_space, env.unwrapped.show(one)) for one in lit]
    )


def test_environments_in_other_processes_are_recorded_unless_a_wrapper_hides_their_steps():
    def learn(path, **options):
        envs = make_vec_env(
            "CartPole-v1", 2, seed=0, vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": "fork"}, **options
        )
        try:
            A2C("MlpPolicy", envs, seed=0).learn(200, callback=RecorderCallback(path, "CartPole-v1"))
        finally:
            envs.close()

    learn("plain")
    assert_cartpole_can_make(open_history("plain").transitions())
    with pytest.raises(TutelageError, match="beneath Scaled cannot be seen"):
        learn("scaled", wrapper_class=toys.Scaled)


def test_ctrl_c_keeps_every_step_and_learning_again_adds_to_them():
    class Keyboard(Witness):
        def step(self, action):
            if len(self.steps) == 130 and not Path("pressed").exists():
                Path("pressed").touch()
                signal.raise_signal(signal.SIGINT)
            return super().step(action)

    witness = Keyboard(gym.make("CartPole-v1"))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    model = DQN("MlpPolicy", witness, seed=0)
    callback = RecorderCallback("recorded", "CartPole-v1")
    with pytest.raises(KeyboardInterrupt):
        model.learn(1000, callback=callback)
    assert (open_history("recorded").steps, open_history("recorded").manifest.finished) == (130, False)
    for _ in range(2):
        model.learn(100, callback=callback, reset_num_timesteps=False)
    history = open_history("recorded")
    assert history.manifest.finished and history.transitions().action.tolist() == [step[1] for step in witness.steps]
    assert len(witness.scores) - 2 <= len(history.episodes) and set(history.episodes["score"].to_pylist()) <= set(
        witness.scores
    )
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


def test_an_sb3_run_goes_through_score_and_train_student():
    model = DQN("MlpPolicy", make_vec_env("CartPole-v1", 2, seed=0), learning_starts=100, seed=0)
    model.learn(1200, callback=RecorderCallback("runs/cartpole-v1/teachers/sb3", "CartPole-v1", snapshot_every=300))
    scored = cli("score")
    assert scored["labels"] and scored["scores"] > 0 and scored["windows"] == 4
    batch = open_curriculum(scored["paths"][0]).sampler().sample(20)
    np.testing.assert_allclose(batch.teacher_q, model.q_net(torch.tensor(batch.obs)).detach(), atol=1e-5)
    assert cli("train-student", "--method", "progress", "--steps", 1200)["rows"][0]["updates"] > 0


def play_into(recorder, env, steps):
    obs, _ = env.reset(seed=0)
    env.action_space.seed(0)
    for _ in range(steps):
        action = env.action_space.sample()
        next_obs, reward, terminated, truncated, _ = env.step(action)
        recorder.add(obs, action, reward, next_obs, terminated, truncated)
        obs = env.reset()[0] if isinstance(env, gym.Env) and (terminated or truncated) else next_obs


def test_an_agent_with_no_network_is_matched_and_sampled_uniformly():
    with Recorder("runs/cartpole-v1/teachers/mine", env := gym.make("CartPole-v1")) as recorder:
        play_into(recorder, env, 600)
    scored = cli("score", "--set", "snapshot_every=200")
    assert (scored["labels"], scored["scores"], scored["windows"]) == (False, 0, 3)
    assert set(open_curriculum(scored["paths"][0]).sampler(beta=1).sample(50).weight) == {1}
    (run,) = cli("train-student", "--steps", 64, "--set", "offline_updates=5")["paths"]
    assert open_history(run).manifest.settings["imitate"] == "actions"


def test_a_crash_keeps_its_steps_but_is_no_finished_teacher_until_its_owner_says_so():
    path = "runs/cartpole-v1/teachers/mine"
    env = gym.make("CartPole-v1")
    with pytest.raises(FloatingPointError), Recorder(path, env) as recorder:
        play_into(recorder, env, 90)
        raise FloatingPointError
    assert open_history(path).steps == 90 and "mine is unfinished" in refusal("score")
    Recorder(path, env, resume=True).close()
    assert cli("score")["teachers"] == 1


def test_the_recorder_keeps_arguments_flattens_observations_and_counts_actions_from_0():
    with Recorder("runs/any/teachers/mine", env := gym.make("Jackpot-v0", scale=3)) as recorder:
        play_into(recorder, env, 60)
    steps = open_history("runs/any/teachers/mine").transitions()
    np.testing.assert_array_equal(steps.reward == 150, (steps.obs[:, 0] == 1) & (steps.action == 0))
    (student,) = tutelage.train_student(tutelage.score(), steps=0, offline_updates=2)
    assert 30 <= student.evaluation <= 150 and student.task.arguments == {"scale": "3"}


def test_of_a_frame_stack_the_recorder_keeps_the_newest_frame_unless_the_wrapper_is_named():
    stacking = "gymnasium.wrappers:FrameStackObservation(stack_size=2)"
    for path, wrappers in (("own", None), ("stacked", [stacking])):
        env = gym.wrappers.FrameStackObservation(gym.make("CartPole-v1"), 2)
        with Recorder(path, env, wrappers=wrappers) as recorder:
            play_into(recorder, env, 50)
    assert_cartpole_can_make(open_history("own").transitions())
    assert open_history("stacked").transitions().obs.shape == (50, 2, 4)
    with pytest.raises(TutelageError, match="the wrapper NormalizeObservation changes"):
        Recorder("other", gym.wrappers.NormalizeObservation(gym.make("CartPole-v1")))
    with pytest.raises(TutelageError, match="Scaled changes the rewards"):
        play_into(Recorder("other", env := toys.Scaled(gym.make("CartPole-v1"))), env, 1)


def test_a_snapshot_of_nan_is_refused_and_a_compiled_stock_network_is_known():
    model = DQN("MlpPolicy", env := gym.make("CartPole-v1"))
    with Recorder("mine", env) as recorder:
        play_into(recorder, env, 30)
        recorder.snapshot(torch.compile(model.q_net).state_dict())
        with pytest.raises(TutelageError, match="holds NaN"):
            recorder.snapshot({"weight": torch.tensor([np.nan])})
    obs = open_history("mine").transitions().obs
    np.testing.assert_allclose(
        tutelage.load_agent("mine").q_values(obs), model.q_net(torch.tensor(obs)).detach(), atol=1e-6
    )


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
    assert scored["scores"] > 0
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
        ({"next_obs": np.full((4, 3), np.nan)}, "next_obs at step 1 is not finite"),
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
    own = Path("checkpoints/model-100.parquet")
    leftover = Path("checkpoints/state-0123456789ab.zarr.zip")
    own.parent.mkdir(), own.touch(), leftover.touch()
    with Recorder(".", SPELL) as recorder:
        recorder.add(np.zeros((4, 3)), 0, 0, np.zeros((4, 3)), True, False)
    assert own.exists() and not leftover.exists()


@pytest.mark.parametrize("mode", ["sync", "vector_entry_point"])
def test_next_step_autoresets_rows_are_left_out_or_else_named(mode):
    envs = gym.make_vec("CartPole-v1", 3, vectorization_mode=mode)
    with Recorder("mine", envs) as recorder:
        play_into(recorder, envs, 200)
    history = open_history("mine")
    assert_cartpole_can_make(history.transitions())
    assert history.steps > 540 and history.episodes["score"].to_pylist() == history.episodes["length"].to_pylist()
    with pytest.raises(TutelageError, match="next-step autoreset"):
        play_into(Recorder("named", "CartPole-v1", lanes=3), envs, 200)


def test_minari_datasets_carry_their_environment_both_ways():
    (teacher,) = tutelage.record(
        "CartPole-v1", env_kwargs={"sutton_barto_reward": True}, teachers=1, steps=640, final_games=0
    )
    tutelage.export(teacher, "exported")
    spec = minari.MinariDataset("exported/data").recover_environment().spec
    assert (spec.id, spec.kwargs, spec.max_episode_steps) == ("CartPole-v1", {"sutton_barto_reward": True}, 500)
    metadata = json.loads(Path("exported/data/metadata.json").read_text())
    for root, own in (("ours", {}), ("theirs", {"tutelage_task": None})):
        Path("exported/data/metadata.json").write_text(
            json.dumps({k: v for k, v in (metadata | own).items() if v is not None})
        )
        assert not open_history(tutelage.import_agent("exported", root=root)).task.difference(teacher.task)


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
    assert "was made for Catch-v0, not pong" in refusal("import", "exported", "--env", "pong")
    cli("import", "exported", "--env", CATCH, "--root", "other")
    assert cli("score", *small("other"))["windows"] == 6
    assert cli("train-student", "--method", "zpd", *small("other"))["rows"][0]["evaluation"] > 0.5
