"""Prints how many random steps, with resets and 64×64 images, an env takes in a second of CPU time.

It runs as a script, `python step_rate.py ID SECONDS`, so that a peer's own Python can run the very same loop.
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import gymnasium as gym

Env = gym.Env[Any, Any]


def _ours(env_id: str) -> tuple[Env, Callable[[], object]]:
    # The image is part of each observation.
    return gym.make(f"twincell.envs:{env_id}"), lambda: None


def _gymnasium_robotics(env_id: str) -> tuple[Env, Callable[[], object]]:
    """At its fastest on a CPU: no shadows, reflections or multisampling."""
    env = gym.make(f"gymnasium_robotics:{env_id}", render_mode="rgb_array", width=64, height=64)
    simulation: Any = env.unwrapped
    simulation.model.vis.quality.shadowsize = simulation.model.vis.quality.offsamples = 0
    simulation.model.light_castshadow[:] = simulation.model.mat_reflectance[:] = 0
    return env, env.render


def step_rate(env: Env, draw: Callable[[], object], seconds: float) -> float:
    """Steps a second, after a warm-up that leaves out compiling and loading."""
    env.action_space.seed(0)
    env.reset(seed=0)
    for duration in (0.0, seconds):
        steps, start = 0, time.process_time()
        while steps < 100 or time.process_time() - start < duration:
            if any(env.step(env.action_space.sample())[2:4]):
                env.reset()
            draw()
            steps += 1
    return steps / (time.process_time() - start)


if __name__ == "__main__":
    _, name, budget = sys.argv
    package, _, name = name.partition(":")
    print(step_rate(*{"twincell": _ours, "gymnasium_robotics": _gymnasium_robotics}[package](name), float(budget)))
