"""Small tasks beside Stable-Baselines3 and SBX, each on one core, on equal work; and the calls of a notebook.

python benchmarks/vectors.py
"""

import os
import subprocess
import sys
import tempfile
import time

import timing

import tutelage

STEPS = 48_000
LANES = 16
# Two layers of 128, and one update on 128 steps for every 8 that are played. Ours is Double DQN, and records.
EQUAL_WORK = {
    "lanes": LANES,
    "batch_size": 128,
    "update_every": 8,
    "warmup_steps": 128,
    "epsilon": 0.01,
    "final_games": 0,
    "layer_norm": False,
    "standardise": False,
}


def peer_model(library, env):
    from stable_baselines3.common.env_util import make_vec_env

    schedule = {"train_freq": 1, "gradient_steps": LANES // 8, "learning_starts": 128, "batch_size": 128}
    greedy = {"exploration_initial_eps": 0.01, "exploration_final_eps": 0.01}
    network = {"net_arch": [128, 128]}
    return __import__(library).DQN(
        "MlpPolicy", make_vec_env(env, LANES, seed=0), policy_kwargs=network, seed=0, **schedule, **greedy
    )


def peer_rate(library, env):
    """In a process of its own, after a warm-up that holds JAX's compilation."""
    return STEPS / float(subprocess.check_output([sys.executable, __file__, library, env]).split()[-1])


def training():
    for env in ("CartPole-v1", "Acrobot-v1"):
        words = "record", "--env", env, "--teachers", 1, "--device", "cpu"
        ours = timing.training_rate(*words, steps=STEPS, **EQUAL_WORK)
        for name, library in (("SB3", "stable_baselines3"), ("SBX", "sbx")):
            timing.row(f"{env}, steps/s", ours, (name, peer_rate(library, env)))


def small_calls():
    with tempfile.TemporaryDirectory() as root:
        words = "record", "--env", "CartPole-v1", "--teachers", 1, "--root", root, "--device", "cpu"
        made, first = timing.tutelage(*words, steps=16, final_games=0)
        again = min(timing.tutelage(*words, steps=16, final_games=0)[1] for _ in range(3))
        agent = tutelage.load_agent(made["paths"][0])
    model = peer_model("stable_baselines3", "CartPole-v1")
    obs = agent.make_env().reset(seed=0)[0]
    predict = timing.calls_per_second(lambda: model.predict(obs, deterministic=True))
    timing.row("`agent.act`, calls/s", timing.calls_per_second(lambda: agent.act(obs)), ("SB3's `predict`", predict))
    print(f"\n`record` of 16 steps: {first:.2f} s; with nothing left to do: {again:.2f} s")


if __name__ == "__main__":
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    os.environ |= {"OMP_NUM_THREADS": "1", "JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": ""}
    if sys.argv[1:]:
        model = peer_model(*sys.argv[1:]).learn(1600)
        started = time.perf_counter()
        model.learn(STEPS, reset_num_timesteps=False)
        print(time.perf_counter() - started)
    else:
        timing.heading("Small tasks")
        training()
        small_calls()
