"""Stock SB3 PPO on a vector env, given the latents or, with --raw, learning its own encoders from pixels and touch.

python examples/ppo_on_vector_env.py [--steps N] [--raw]
"""

import argparse

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

from twincell.agents import AssemblyExtractor
from twincell.encoders import AssemblyFeatures

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=15_000)
parser.add_argument("--raw", action="store_true")
arguments = parser.parse_args()
torch.set_num_threads(1)  # networks this small are faster on one thread

# With its module in front, the id also works in a SubprocVecEnv's workers.
env = make_vec_env(
    "twincell.envs:ConnectorSearch-v0", 4, seed=0, wrapper_class=None if arguments.raw else AssemblyFeatures
)
policy, options = "MlpPolicy", {}
if arguments.raw:
    policy, options = "MultiInputPolicy", {"features_extractor_class": AssemblyExtractor}
model = PPO(policy, env, learning_rate=1e-3, n_steps=128, gamma=0.9, policy_kwargs=options, seed=0)
model.learn(arguments.steps)
print(f"Solved {sum(model.ep_success_buffer)} of the last {len(model.ep_success_buffer)} training episodes.")
