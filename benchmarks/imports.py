"""How close a default student comes to each kind of imported teacher, on one core.

python benchmarks/imports.py [FOLDER]

The teachers are Stable-Baselines3 PPO agents, which are trained into FOLDER if they are not there: 5 minutes.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

import tutelage

GAMES = 100
# Each task's steps and PPO settings.
TEACHERS = {
    "CartPole-v1": (
        40_000,
        {"n_steps": 32, "batch_size": 256, "gamma": 0.98, "gae_lambda": 0.8, "n_epochs": 20, "learning_rate": 1e-3},
    ),
    "LunarLander-v3": (800_000, {"n_steps": 1024, "n_epochs": 4, "gamma": 0.999, "gae_lambda": 0.98, "ent_coef": 0.01}),
}


def teacher_of(env, folder):
    path = Path(folder, f"{env}.zip")
    if not path.exists():
        steps, settings = TEACHERS[env]
        PPO("MlpPolicy", make_vec_env(env, 16, seed=0), seed=0, device="cpu", **settings).learn(steps).save(path)
    return path


def kinds(path):
    """One agent as each kind of teacher. Its values are its critic's, plus its logits as advantages."""
    model = PPO.load(path, device="cpu")

    def values(obs):
        tensor = torch.as_tensor(obs)
        return model.policy.predict_values(tensor) + model.policy.get_distribution(tensor).distribution.logits

    return {"logits": path, "values": values, "actions": lambda obs: model.predict(obs, deterministic=True)[0]}


if __name__ == "__main__":
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    torch.set_num_threads(1)
    print("| task | labels | teacher | student | share | core-seconds: import, student |\n|---|---|---|---|---|---|")
    for env in TEACHERS:
        for gives, source in kinds(teacher_of(env, sys.argv[1] if sys.argv[1:] else ".")).items():
            with tempfile.TemporaryDirectory() as root:
                started = time.process_time()
                curriculum = tutelage.import_agent(source, env, gives=gives, root=root, final_games=GAMES)
                imported = time.process_time()
                (student,) = tutelage.train_student(curriculum, final_games=GAMES)
                seconds = f"{imported - started:.0f}, {time.process_time() - imported:.0f}"
                scores = f"{curriculum.strength:.1f} | {student.evaluation:.1f}"
                share = student.evaluation / curriculum.strength
                print(f"| {env} | {gives} | {scores} | {share:.0%} | {seconds} |", flush=True)
