"""Stock SB3 PPO on a tool task. Random strokes almost never succeed, so `twincell train` is far quicker.

python examples/tools_with_sb3.py [--env ID] [--steps N]
"""

import argparse

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

from twincell.agents import ToolExtractor

parser = argparse.ArgumentParser()
parser.add_argument("--env", choices=["ToolSweep-v0", "ToolHammer-v0"], default="ToolSweep-v0")
parser.add_argument("--steps", type=int, default=20_000)
arguments = parser.parse_args()
torch.set_num_threads(1)  # networks this small are faster on one thread

env = make_vec_env(f"twincell.envs:{arguments.env}", seed=0, env_kwargs={"image_size": 48})
# Tools lie near the middle of the map, so exploration starts narrow.
options = {"features_extractor_class": ToolExtractor, "log_std_init": -1.5}
model = PPO("MultiInputPolicy", env, n_steps=min(512, max(64, arguments.steps)), policy_kwargs=options, seed=0)
model.learn(arguments.steps)
solved, count = sum(model.ep_success_buffer), len(model.ep_info_buffer)
held = sum(episode["l"] == 2 for episode in model.ep_info_buffer)
print(f"Solved {solved} of the last {count} training episodes; {held} grasps held.")
