"""A plain DQN for games with small observations. The lines marked `# +` give it a curriculum.

python examples/dqn.py CartPole-v1 CURRICULUM [STEPS]
"""

import copy
import random
import sys
from collections import deque

import gymnasium as gym
import numpy as np
import torch
from torch import nn

import tutelage  # +

env_id, curriculum = sys.argv[1:3]
steps = int(sys.argv[3]) if len(sys.argv) > 3 else 20_000
random.seed(0)
torch.manual_seed(0)
torch.set_num_threads(1)

env = gym.make(env_id)
inputs = int(np.prod(env.observation_space.shape))
actions = int(env.action_space.n)
network = nn.Sequential(nn.Flatten(), nn.Linear(inputs, 128), nn.ReLU(), nn.Linear(128, actions))
target = copy.deepcopy(network)
adam = torch.optim.Adam(network.parameters(), 1e-3)
replay = deque(maxlen=20_000)
scores = []
sampler = tutelage.open_curriculum(curriculum).sampler(seed=0)  # +


def floats(array):
    return torch.as_tensor(np.asarray(array), dtype=torch.float32)


obs = env.reset(seed=0)[0]
score = 0.0
for step in range(steps):
    explore = random.random() < max(0.01, 1 - step / 500)
    action = random.randrange(actions) if explore else int(network(floats(obs[None])).argmax())
    next_obs, reward, terminated, truncated, _ = env.step(action)
    replay.append((obs, action, reward, next_obs, terminated))
    obs = next_obs
    score = score + reward
    if terminated or truncated:
        sampler.report(score)  # +
        scores.append(score)
        obs = env.reset()[0]
        score = 0.0

    s, a, r, s_next, over = map(floats, zip(*random.choices(replay, k=32), strict=True))
    goal = r + 0.99 * (1 - over) * target(s_next).amax(1).detach()
    loss = (network(s)[torch.arange(32), a.long()] - goal).square().mean()
    batch = sampler.sample(32, step=step)  # +
    loss += (network(floats(batch.obs)) - floats(batch.teacher_q)).square().mean()  # +
    adam.zero_grad()
    loss.backward()
    adam.step()
    if step % 250 == 0:
        target.load_state_dict(network.state_dict())

print(f"mean score of the last 20 games: {np.mean(scores[-20:]):.2f}")
