"""Stock SB3 SAC on the shipped encoders' latents. About a minute: `python examples/sac_on_features.py [STEPS]`."""

import sys

import gymnasium as gym
import torch
from stable_baselines3 import SAC

import twincell.envs  # noqa: F401
from twincell.encoders import AssemblyFeatures

torch.set_num_threads(1)  # networks this small are faster on one thread
steps = int(sys.argv[1]) if sys.argv[1:] else 3000

env = AssemblyFeatures(gym.make("ConnectorSearch-v0"))
model = SAC(
    "MlpPolicy", env, learning_rate=2e-3, gamma=0.9, ent_coef=0.05, policy_kwargs={"net_arch": [64, 64]}, seed=0
)
model.learn(steps)

test = AssemblyFeatures(gym.make("ConnectorSearch-v0", split="test"))
solved = 0
for seed in range(20):
    observation, done = test.reset(seed=seed)[0], False
    while not done:
        observation, _, terminated, truncated, info = test.step(model.predict(observation, deterministic=True)[0])
        done = terminated or truncated
    solved += info["is_success"]
print(f"Solved {solved} of 20 test episodes.")
