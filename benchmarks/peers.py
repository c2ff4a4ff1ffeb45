"""The peers' side of `speed.py`. Run alone, it trains Stable-Baselines3's DQN: peers.py GAME LANES STEPS THREADS"""

import sys
import time
from pathlib import Path

import torch
from torch.func import functional_call, grad, jvp, vmap

sys.path.append(str(Path(__file__).parent.parent / "tests"))
import oracles


def sb3_seconds(game, lanes, steps, threads):
    """For `steps` steps after the warm-up: the Nature network, batch 128, one update per 4 steps."""
    import ale_py  # noqa: F401
    from stable_baselines3 import DQN
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack

    torch.set_num_threads(threads)
    kind = SubprocVecEnv if 1 < lanes <= threads else DummyVecEnv
    env = VecFrameStack(make_atari_env(f"ale_py:{game.title()}NoFrameskip-v4", lanes, seed=0, vec_env_cls=kind), 4)
    schedule = {"train_freq": max(1, 4 // lanes), "gradient_steps": max(1, lanes // 4), "learning_starts": 128}
    greedy = {"exploration_initial_eps": 0.01, "exploration_final_eps": 0.01}
    model = DQN("CnnPolicy", env, buffer_size=4 * steps, batch_size=128, seed=0, **schedule, **greedy)
    model.learn(192)
    started = time.perf_counter()
    model.learn(steps, reset_num_timesteps=False)
    return time.perf_counter() - started


class Plain(torch.nn.Module):
    """A network with its layers run as written, in float32."""

    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, obs):
        return oracles.plain_forward(self.network, obs)


def _setup(network, final, batch):
    plain = Plain(network)
    params = {name: parameter.detach() for name, parameter in plain.named_parameters()}
    length = oracles.distance(network, final).norm()
    away = {name: (p - f.detach()) / length for (name, p), f in zip(params.items(), final.parameters(), strict=True)}
    return plain, params, away, batch["n_step_return"] + batch["discount"] * plain(batch["bootstrap_obs"]).amax(1)


@torch.no_grad()
def jvp_scores(network, final, batch):
    plain, params, away, target = _setup(network, final, batch)

    def losses(at):
        return (functional_call(plain, at, batch["obs"]).gather(1, batch["action"][:, None])[:, 0] - target) ** 2

    return jvp(losses, (params,), (away,))[1]


@torch.no_grad()
def vmap_scores(network, final, batch):
    plain, params, away, target = _setup(network, final, batch)

    def loss(at, obs, action, goal):
        return (functional_call(plain, at, obs[None])[0].gather(0, action[None])[0] - goal) ** 2

    gradients = vmap(grad(loss), in_dims=(None, 0, 0, 0))(params, batch["obs"], batch["action"], target)
    return sum(gradients[name].flatten(1) @ away[name].flatten() for name in params)


SCORERS = {"plain jvp": jvp_scores, "vmap(grad)": vmap_scores, "two towers": oracles.two_tower_scores}

if __name__ == "__main__":
    print(sb3_seconds(sys.argv[1], *map(int, sys.argv[2:])))
