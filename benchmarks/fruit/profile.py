"""The fruit task's part in the shared suites."""

import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from twincell.benchmarks.baselines.case import Baseline
from twincell.benchmarks.demonstrations.case import FROM_PIXELS, Case
from twincell.benchmarks.fruit.description import FRUIT
from twincell.benchmarks.profile import Profile
from twincell.benchmarks.speed.probes import COMMAND, Seconds, Sizes, each_call, env_calls, make, wall_time
from twincell.envs.fruit.generator import random_fruit
from twincell.envs.fruit.spec import FRUITS
from twincell.envs.fruit.task import FRUIT_GRASP
from twincell.envs.registration import resolve
from twincell.envs.render.mesh import Mesh, box
from twincell.envs.render.renderer import Renderer


def _probes(sizes: Sizes) -> dict[str, Any]:
    by_count = [partial(env_calls, FRUIT_GRASP, {}, {"count": count}, sizes.seconds) for count in (1, 10)]
    return {
        "calls": {f"{FRUIT_GRASP}, 1 or 10 fruit": by_count},
        "frames": {FRUIT_GRASP: [partial(_frames, sizes.seconds)]},
        "commands": {f"twincell detect {FRUIT_GRASP}": [_detect_command]},
    }


def _detect_command() -> Seconds:
    """On the depth of a table of twelve fruit."""
    with closing(make(FRUIT_GRASP)) as env, tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder, "depth.npy"), env.reset(seed=0, options={"count": 12})[0]["depth"])
        lens = env.get_wrapper_attr("lens")
        intrinsics = f"--intrinsics={lens.fx},{lens.fy},{lens.cx},{lens.cy}"
        return wall_time([*COMMAND, "detect", FRUIT_GRASP, f"--depth={path}", intrinsics], 2)


def _frames(seconds: float) -> Seconds:
    """A 640×480 RGB-D frame of twelve fruit, before sensor noise. The env itself draws its table once an episode."""
    from twincell.envs.fruit.simulation import TABLE
    from twincell.envs.sim.bullet_camera import BulletCamera

    with closing(make(FRUIT_GRASP)) as env:
        env.reset(seed=0, options={"count": 12})
        camera, intrinsics = env.get_wrapper_attr("scene").camera, env.get_wrapper_attr("lens")
        whole = Renderer([*camera.renderer.meshes, box(*TABLE)])
        whole.poses[:-1] = camera.renderer.poses
        return {
            "env": each_call(camera.perfect, seconds),
            "whole": each_call(partial(whole.render, intrinsics, camera.pose, antialias=False), seconds),
            "pybullet": each_call(partial(BulletCamera(whole).draw, intrinsics, camera.pose), seconds),
        }


def _narrow_fruit(rng: np.random.Generator) -> Mesh:
    """One that every task's gripper can span, as it would lie."""
    while True:
        fruit = random_fruit(rng, FRUITS[rng.integers(len(FRUITS))])
        # Its axes run from the thinnest to the longest.
        if np.ptp(fruit.mesh.vertices[:, 1]) < 0.07:
            return fruit.mesh.placed(fruit.lying(rng))


PROFILE = Profile(
    image_size=480,
    description=FRUIT,
    cases={"Fruit": {}, "Fruit, crate": {"container": "crate"}, "Fruit, bowl": {"container": "bowl"}},
    rates={"fruit": f"twincell:{FRUIT_GRASP}:continuous"},
    attempts=8,
    expert_episodes=7,
    demonstrations={
        "fruit": Case(FRUIT_GRASP, "bc, one fruit", "bc", 150, 0.8, FROM_PIXELS, options={"count": 1}, by_expert=True)
    },
    baselines={"fruit": Baseline("Fruit, from RGB-D", "ppo", 30, 0.9, episodes=12)},
    probes=_probes,
    load_objects="twincell.envs.fruit.scanned:load_fruit",
    random_objects={"fruit": _narrow_fruit},
    outcomes="twincell.benchmarks.fruit.outcomes:MISHAPS",
    parity=lambda env_id, count, seed: resolve("twincell.benchmarks.fruit.parity:trials")(count, seed),
)
