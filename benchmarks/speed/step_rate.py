"""Prints how often an env does something in a second of CPU time.

It runs as a script, `python step_rate.py PACKAGE:ID UNIT SECONDS`, so that a peer's own Python can run the very same
loop. The units are `steps` and `episodes`, of random actions with small images and resets, and 640×480 RGB-D `frames`.
Options follow the id, as in `ID:batch:state`. They are `state` for no images, and for ours `batch`, `wide`,
`continuous` and the name of one of the encoders' wrappers. A batch runs on one thread.
"""

import ctypes
import sys
import time
from collections.abc import Callable, Sized
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

Subject = tuple[Any, Callable[[], object]]  # an env, and what draws its image if its observation has none

BATCH = 64  # envs
_CALLS = 51  # a batch is timed over multiples of so many, which hold one reset of an env with the usual time limit
# Of our envs, by option.
KEYWORDS = {"state": {"observation": "state"}, "wide": {"randomize": "wide"}, "continuous": {"control": "continuous"}}


def _ours(name: str, frames: bool) -> Subject:
    gym, (env_id, *options) = import_module("gymnasium"), name.split(":")
    keywords = {key: value for option in options for key, value in KEYWORDS.get(option, {}).items()}
    make = partial(gym.make_vec, num_envs=BATCH, threads=1) if "batch" in options else gym.make
    env = make(f"twincell.envs:{env_id}", **keywords)
    for wrapper in set(options) - {"batch", *KEYWORDS}:
        env = getattr(import_module("twincell.encoders"), wrapper)(env)
    return env, lambda: None


def _envpool(name: str, frames: bool) -> Subject:
    """It has no setting for shadows. With pixels a small batch is as fast as a large one, and starts sooner."""
    env_id, _, state = name.partition(":")
    pixels = {} if state else {"from_pixels": True, "render_width": 64, "render_height": 64}
    if pixels:
        # MuJoCo looks for the system's library, and not for the copy that EnvPool loads.
        ctypes.CDLL("libEGL.so.1", ctypes.RTLD_GLOBAL)
    count = BATCH if state else 2
    return import_module("envpool").make_gymnasium(env_id, num_envs=count, num_threads=1, **pixels), lambda: None


def _gymnasium_robotics(env_id: str, frames: bool) -> Subject:
    """At its fastest on a CPU: no shadows, reflections, multisampling, sky or haze."""
    mode, width, height = ("rgbd_tuple", 640, 480) if frames else ("rgb_array", 64, 64)
    env = import_module("gymnasium").make(f"gymnasium_robotics:{env_id}", width=width, height=height)
    model = env.unwrapped.model
    model.vis.quality.shadowsize = model.vis.quality.offsamples = 0
    model.light_castshadow[:] = model.mat_reflectance[:] = 0
    renderer = env.unwrapped.mujoco_renderer
    renderer.render(mode)
    # Of MuJoCo's rendering flags, only the last, which culls back faces, saves time.
    renderer.viewer.scn.flags[:-1] = 0
    return env, lambda: renderer.render(mode)


def _panda_gym(env_id: str, frames: bool) -> Subject:
    """Through PyBullet itself, since its `render` always draws shadows."""
    env = import_module("gymnasium").make(f"panda_gym:{env_id}")
    client, (width, height) = env.unwrapped.sim.physics_client, (640, 480) if frames else (64, 64)
    view = client.computeViewMatrixFromYawPitchRoll((0, 0, 0), 1.4, 45, -30, 0, 2)
    projection = client.computeProjectionMatrixFOV(60, width / height, 0.1, 100)
    return env, lambda: client.getCameraImage(width, height, view, projection, shadow=0)


def _pybullet_envs(env_id: str, frames: bool) -> Subject:
    """An episode is one grasp attempt, with 48×48 images."""
    return getattr(import_module("pybullet_envs.bullet"), env_id)(), lambda: None


_MAKERS = {
    "twincell": _ours,
    "envpool": _envpool,
    "gymnasium_robotics": _gymnasium_robotics,
    "panda_gym": _panda_gym,
    "pybullet_envs": _pybullet_envs,
}


def per_second(call: Callable[[], object], seconds: float, clock: Callable[[], float] = time.process_time) -> float:
    """Calls a second, by default of CPU time."""
    calls, start = 0, clock()
    while not calls or clock() - start < seconds:
        call()
        calls += 1
    return calls / (clock() - start)


def batch_rate(envs: Any, seconds: float, clock: Callable[[], float] = time.process_time) -> float:
    """Random steps a second of a vector env's envs. A call in which an env resets is no step of that env's."""
    count, calls = len(envs) if isinstance(envs, Sized) else envs.num_envs, _CALLS if seconds else 1
    rng, steps = np.random.default_rng(0), []

    def run() -> None:
        for actions in rng.uniform(-1, 1, (calls, count, envs.action_space.shape[-1])):
            _, _, terminated, truncated, _ = envs.step(actions)
            steps.append(count - np.count_nonzero(terminated | truncated))

    return per_second(run, seconds, clock) * calls * float(np.mean(steps))


def rate(name: str, unit: str, seconds: float) -> float:
    """Units a CPU second, after an episode that leaves out compiling and loading."""
    package, _, env_id = name.partition(":")
    env, draw = _MAKERS[package](env_id, unit == "frames")
    if package == "envpool" or hasattr(env, "num_envs"):
        env.reset(**({} if package == "envpool" else {"seed": 0}))
        batch_rate(env, 0.0)
        return batch_rate(env, seconds)
    env.action_space.seed(0)
    env.reset(**({} if package == "pybullet_envs" else {"seed": 0}))

    def step() -> bool:
        # The old gym returns one flag for the end, and Gymnasium two.
        if ended := any(env.step(env.action_space.sample())[2:-1]):
            env.reset()
        draw()
        return ended

    def episode() -> None:
        while not step():
            pass

    draw() if unit == "frames" else episode()
    return per_second(
        {"steps": step, "episodes": episode, "frames": draw}[unit], seconds * (6 if unit == "episodes" else 1)
    )


if __name__ == "__main__":
    print(rate(sys.argv[1], sys.argv[2], float(sys.argv[3])))
