"""Trains stock stable-baselines3 on a tool task: `python examples/tools_with_sb3.py [ENV] [STEPS]`.

Random actions almost never solve these tasks, so expect grasps long before strokes. `twincell train` is far quicker.
"""

import sys

import gymnasium as gym
from stable_baselines3 import PPO

from twincell.agents import ToolExtractor

env_id = sys.argv[1] if len(sys.argv) > 1 else "ToolSweep-v0"
steps = int(sys.argv[2]) if len(sys.argv) > 2 else 20_000

with gym.make(f"twincell.envs:{env_id}", image_size=48) as env:
    # Tools lie near the middle of the map, so exploration starts narrow.
    options = {"features_extractor_class": ToolExtractor, "log_std_init": -1.5}
    model = PPO("MultiInputPolicy", env, n_steps=min(steps, 512), policy_kwargs=options, seed=0, verbose=1)
    model.learn(steps)
