"""Agents in and out, each against its own library's outputs on the same observations."""

import itertools
import json
import pickle
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
import toys
from helpers import CATCH, TESTS, cli, maker_of, output_of, python, refusal
from sb3_contrib import QRDQN
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn

import tutelage
from tutelage import TutelageError
from tutelage.pipeline.exchange.sb3_normalising import was_normalised

BRIEF = {"steps": 32, "lanes": 2, "final_games": 1, "eval_games": 1, "precision": "float32"}


def outputs_of(model, obs):
    tensor = model.policy.obs_to_tensor(obs)[0]
    with torch.no_grad():
        if isinstance(model, QRDQN):
            return model.quantile_net(tensor).mean(1)
        return (
            model.q_net(tensor) if isinstance(model, DQN) else model.policy.get_distribution(tensor).distribution.logits
        )


def assert_labels_are(curriculum, function, gives="values"):
    batch = curriculum.sampler().sample(16)
    labels = torch.tensor(batch.teacher_q)
    assert curriculum.labeller.gives == gives
    torch.testing.assert_close(
        labels.log_softmax(1) if gives == "logits" else labels, function(batch.obs), atol=2e-5, rtol=1e-3
    )


def made(algorithm, policy, env, **policy_kwargs):
    """With weights large enough for an activation's shape to show."""
    options = {"buffer_size": 10} if algorithm in (DQN, QRDQN) else {}
    model = algorithm(policy, env, seed=0, policy_kwargs=policy_kwargs, device="cpu", **options)
    for weight in model.policy.parameters():
        weight.data += 0.03 * torch.randn(weight.shape)
    return model


@pytest.mark.parametrize(
    ("algorithm", "policy", "kind", "options"),
    [
        (DQN, "MlpPolicy", "vector", {"net_arch": [7, 9, 5], "activation_fn": nn.Tanh}),
        (DQN, "MlpPolicy", "vector", {"net_arch": []}),
        (DQN, "CnnPolicy", "image", {}),
        (DQN, "CnnPolicy", "image", {"normalize_images": False, "net_arch": [8], "activation_fn": nn.ELU}),
        (DQN, "MlpPolicy", "image", {}),
        (QRDQN, "MlpPolicy", "vector", {"n_quantiles": 5}),
        (PPO, "MlpPolicy", "vector", {"net_arch": {"pi": [6], "vf": [4, 4]}}),
        (PPO, "CnnPolicy", "image", {"share_features_extractor": False}),
        (A2C, "MlpPolicy", "grid", {"activation_fn": nn.LeakyReLU}),
    ],
)
def test_an_sb3_file_and_its_live_model_import_as_the_function_that_was_saved(algorithm, policy, kind, options):
    model = made(algorithm, policy, gym.make("Cue-v0", kind=kind), **options)
    model.save("agent.zip")
    for source in ("agent.zip", model):
        curriculum = tutelage.import_agent(source, "Cue-v0", env_kwargs={"kind": kind}, **BRIEF)
        assert_labels_are(
            curriculum, lambda obs: outputs_of(model, obs), "logits" if algorithm in (PPO, A2C) else "values"
        )
        assert curriculum.manifest.weights


@pytest.mark.parametrize(("kind", "policy"), [("discrete", "MlpPolicy"), ("dict", "MultiInputPolicy")])
def test_an_sb3_model_of_flattened_observations_imports(kind, policy):
    env = gym.make("FrozenLake-v1") if kind == "discrete" else gym.make("Cue-v0", kind=kind)
    model = made(DQN, policy, env)
    curriculum = tutelage.import_agent(
        model, env.spec.id, env_kwargs={} if kind == "discrete" else {"kind": kind}, **BRIEF
    )
    assert_labels_are(
        curriculum,
        lambda obs: torch.cat([outputs_of(model, gym.spaces.unflatten(env.observation_space, row)) for row in obs]),
    )


def test_shared_layers_of_version_1_come_before_the_policys_own():
    model = made(PPO, "MlpPolicy", "CartPole-v1", net_arch=[6, 5])
    model.save("new.zip")
    renamed = {"policy_net.0": "shared_net.0", "policy_net.2": "policy_net.0"}
    state = {
        next((name.replace(new, old) for new, old in renamed.items() if new in name), name): weight
        for name, weight in model.policy.state_dict().items()
    }
    torch.save(state, "policy.pth")
    with zipfile.ZipFile("old.zip", "w") as old:
        old.writestr("data", zipfile.ZipFile("new.zip").read("data").replace(b'"_shape"', b'"shape"'))
        old.write("policy.pth")
    assert_labels_are(
        tutelage.import_agent("old.zip", "CartPole-v1", **BRIEF), lambda obs: outputs_of(model, obs), "logits"
    )


class Squares(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 4)

    def forward(self, obs):
        return obs.square()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"features_extractor_class": Squares}, "its features come from"),
        ({"activation_fn": lambda: nn.LeakyReLU(0.5)}, "its activation is"),
        ({}, "VecNormalize"),
    ],
)
def test_a_file_that_does_not_say_enough_is_refused_and_its_live_model_is_exact(options, cause):
    envs = make_vec_env("CartPole-v1", seed=0)
    envs = envs if options else VecNormalize(envs)
    model = made(PPO, "MlpPolicy", envs, **options)
    model._setup_learn(10)
    model.save("agent.zip")
    with pytest.raises(TutelageError, match=f"(?s){cause}.*model = PPO.load.*tutelage.import_agent"):
        tutelage.import_agent("agent.zip", "CartPole-v1")
    seen = (lambda obs: obs) if options else envs.normalize_obs
    assert_labels_are(
        tutelage.import_agent(model, "CartPole-v1", **BRIEF), lambda obs: outputs_of(model, seen(obs)), "logits"
    )


@pytest.mark.parametrize("env", ["CartPole-v1", "LunarLander-v3", "MountainCar-v0"])
def test_a_bare_dqn_file_is_refused_if_and_only_if_its_observations_were_normalised(env):
    for steps in (96, 200, 412):
        for norm_obs in (None, False, True):
            envs = make_vec_env(env, seed=steps)
            DQN(
                "MlpPolicy",
                envs if norm_obs is None else VecNormalize(envs, norm_obs=norm_obs),
                learning_starts=999,
                seed=steps,
            ).learn(steps).save("agent.zip")
            about = json.loads(zipfile.ZipFile("agent.zip").read("data"))
            assert was_normalised(about, maker_of(env), None) == bool(norm_obs)


def test_a_zoo_folder_names_its_environment_and_what_was_done_to_it():
    def write(name, pairs):
        lines = "".join(f"  - - {key}\n    - {value}\n" for key, value in pairs.items())
        Path(f"zoo/CartPole-v1/{name}.yml").write_text(f"!!python/object/apply:collections.OrderedDict\n-{lines[1:]}")

    model = made(DQN, "MlpPolicy", "CartPole-v1")
    Path("zoo/CartPole-v1").mkdir(parents=True)
    model.save("zoo/CartPole-v1.zip")
    Path("zoo/best_model.zip").touch()
    write("args", {"env": "CartPole-v1", "env_kwargs": "null"})
    write("config", {"normalize": "\"{'norm_obs': False}\""})
    assert_labels_are(tutelage.import_agent("zoo", **BRIEF), lambda obs: outputs_of(model, obs))
    for pairs, cause in (({"normalize": "true"}, "VecNormalize"), ({"env_wrapper": "my.Wrapper"}, "under my.Wrapper")):
        write("config", pairs)
        assert cause in refusal("import", "zoo")


def test_cleanrls_dqn_and_c51_import_and_other_bare_weights_do_not():
    def dense(*sizes):
        layers = [part for pair in itertools.pairwise(sizes) for part in (nn.Linear(*pair), nn.ReLU())]
        return nn.Sequential(*layers[:-1])

    def state_of(network):
        return nn.ModuleDict({"network": network}).state_dict()

    c51 = dense(4, 120, 84, 2 * 11)
    atoms = torch.linspace(-5, 20, 11)
    torch.save({"model_weights": state_of(c51) | {"atoms": atoms}, "args": {"n_atoms": 11}}, "c51.cleanrl_model")
    curriculum = tutelage.import_agent("c51.cleanrl_model", "CartPole-v1", **BRIEF)
    assert_labels_are(
        curriculum, lambda obs: (c51(torch.tensor(obs)).view(-1, 2, 11).softmax(2) * atoms).sum(2).detach()
    )

    layers = [nn.Conv2d(4, 32, 8, 4), nn.ReLU(), nn.Conv2d(32, 64, 4, 2), nn.ReLU(), nn.Conv2d(64, 64, 3), nn.ReLU()]
    dqn = nn.Sequential(*layers, nn.Flatten(), *dense(3136, 512, 4))
    torch.save(state_of(dqn), "dqn.cleanrl_model")
    curriculum = tutelage.import_agent("dqn.cleanrl_model", "breakout", **BRIEF)
    assert_labels_are(curriculum, lambda obs: dqn(torch.tensor(obs) / 255).detach())
    assert curriculum.task.preprocessing["fire_after_life"]

    torch.save(state_of(dense(4, 64, 64, 2)), "mine.pt")
    assert "do not say what lies between their layers" in refusal("import", "mine.pt", "--env", "CartPole-v1")


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


def test_importing_runs_no_code_from_the_file():
    torch.save({"network.0.weight": Trap()}, "torch.pt")
    Path("plain.pkl").write_bytes(pickle.dumps(Trap()))
    with zipfile.ZipFile("sb3.zip", "w") as archive:
        archive.writestr("data", "{}")
        archive.write("torch.pt", "policy.pth")
    for name in ("torch.pt", "plain.pkl", "sb3.zip"):
        assert name in refusal("import", name, "--env", "CartPole-v1")
    assert not Path("sprung").exists()


def test_a_live_module_imports_compiled_or_not_and_again_once_it_has_changed():
    module = nn.Sequential(nn.Linear(4, 2), nn.Dropout())
    for source in (module, torch.compile(module, backend="eager")):
        module[0].weight.data += 1
        assert_labels_are(
            tutelage.import_agent(source, "CartPole-v1", **BRIEF), lambda obs: module[0](torch.tensor(obs)).detach()
        )
    assert module.training


@pytest.mark.parametrize("gives", ["actions", "logits", "values"])
def test_tutor_learns_from_each_kind_of_function_recorded_with_noise(gives):
    def rows(obs):
        return np.eye(3)[toys.follow_the_ball(obs)] * (5 if gives == "logits" else 0.01) - 40

    source = "toys:follow_the_ball" if gives == "actions" else rows
    curriculum = tutelage.import_agent(source, CATCH, gives=None if gives == "actions" else gives, steps=1600)
    steps = tutelage.open_history(curriculum.outcome.paths[0]).transitions()
    assert curriculum.labeller.gives == gives and curriculum.strength == 1 and 0.1 < steps.explored.mean() < 0.4
    (student,) = tutelage.train_student(curriculum, steps=400, offline_updates=200, batch_size=32, warmup_steps=100)
    assert student.evaluation > 0.9


def test_an_onnx_file_as_torch_writes_it_imports_with_its_fixed_batch_and_its_second_file():
    module = nn.Sequential(nn.Linear(4, 300), nn.Tanh(), nn.Linear(300, 2)).eval()
    torch.onnx.export(module, (torch.zeros(1, 4),), "mine.onnx", external_data=True)
    curriculum = tutelage.import_agent("mine.onnx", "CartPole-v1", gives="logits", **BRIEF)
    assert_labels_are(curriculum, lambda obs: module(torch.tensor(obs)).log_softmax(1).detach(), "logits")


def test_a_function_that_gives_nonsense_is_named():
    for function, cause in (
        (lambda obs: np.full(len(obs), 7), "one of the 3 actions"),
        (lambda obs: 1 / 0, "fails on a batch"),
    ):
        with pytest.raises(TutelageError, match=cause):
            tutelage.import_agent(function, CATCH)


@pytest.mark.parametrize(
    ("env", "own"),
    [
        ("Cue-v0", {"env_kwargs": {"kind": "vector"}, "dueling": True}),
        ("Cue-v0", {"env_kwargs": {"kind": "dict"}, "network": "small"}),
        ("Cue-v0", {"env_kwargs": {"kind": "image"}, "preset": "thesis", "network": "small"}),
        (CATCH, {}),
        ("pong", {"network": "small", "env_kwargs": {"max_episode_steps": 20}}),
    ],
)
def test_every_built_in_network_exports_both_ways_with_its_own_q_values(env, own):
    (teacher,) = tutelage.record(
        env, teachers=1, steps=80, lanes=2, warmup_steps=40, batch_size=8, final_games=0, **own
    )
    obs = teacher.transitions(30, 37).obs
    expected = tutelage.load_agent(teacher).q_values(obs)
    session = onnxruntime.InferenceSession(tutelage.export(teacher, "agent.onnx").path)
    for rows in (1, 7):
        np.testing.assert_allclose(session.run(None, {"obs": obs[:rows]})[0], expected[:rows], atol=1e-4)
    assert str(TESTS.parent).encode() not in Path("agent.onnx").read_bytes()
    model = DQN.load(
        tutelage.export(teacher, "agent.zip").path, env=tutelage.load_agent(teacher).make_env(), buffer_size=10
    )
    np.testing.assert_allclose(outputs_of(model, obs), expected, atol=1e-5)


def test_an_exported_dqn_opens_and_trains_with_no_tutelage_and_an_onnx_file_comes_back(shared_root):
    teacher = shared_root / "catch-v0/teachers/teacher-0"
    obs = tutelage.open_history(teacher).transitions(0, 40).obs
    np.save("obs.npy", obs)
    cli("export", teacher, "agent.zip")
    code = (
        "import sys, json, numpy; sys.modules['tutelage'] = None; from stable_baselines3 import DQN; "
        "DQN.load('agent.zip').save('again.zip'); model = DQN.load('again.zip'); "
        "print(model.predict(numpy.load('obs.npy'), deterministic=True)[0].tolist())"
    )
    agent = tutelage.load_agent(teacher)
    assert json.loads(output_of(python("-c", code))) == agent.act(obs).tolist()
    cli("export", teacher, "agent.onnx")
    assert "already exists" in refusal("export", teacher, "agent.onnx")
    for source in ("agent.onnx", teacher):
        curriculum = tutelage.import_agent(source, CATCH, **BRIEF)
        assert_labels_are(curriculum, lambda obs: torch.tensor(agent.q_values(obs)))
        assert tutelage.evaluate(curriculum.outcome.paths[0]).mean > 0.8
