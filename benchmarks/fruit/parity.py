"""Whether simulation and the virtual cell agree on an attempt, given the same table and the same action."""

import itertools
from collections.abc import Generator
from contextlib import closing
from typing import Any

import gymnasium as gym
import numpy as np

from twincell.agents import load_policy
from twincell.benchmarks.cell.trials import env_on_cell
from twincell.envs.devices import Frame
from twincell.envs.fruit.spec import MOST_ANGLE, Grasp
from twincell.envs.fruit.table_map import RESOLUTION, TableMap
from twincell.envs.fruit.task import FRUIT_GRASP
from twincell.envs.geometry import Array, Intrinsics
from twincell.envs.task import Observation
from twincell.real_robot.virtual.options import VirtualCellOptions

_PER_CELL = 25  # attempts, after which a new cell has its camera elsewhere
_SLOPPY = 0.019  # m, standard deviation: with a random angle, it makes over a third of the policy's grasps fail


def trials(count: int, seed: int) -> list[dict[str, Any]]:
    """So many of the shipped policy's grasps, spoilt, and tried in both worlds.

    Each has whether the env reported a success when `simulated` and on the `cell`, both `outcomes`, how many fruit
    the cell truly `binned`, and whether it reported the table `cleared`. Both worlds get the cell's frame, since an
    action's depth is measured from it.
    """
    results: list[dict[str, Any]] = []
    seeds = itertools.count(seed)
    while len(results) < count:
        with closing(_attempts(next(seeds))) as attempts:
            results += itertools.islice(attempts, min(_PER_CELL, count - len(results)))
    return results


def _attempts(seed: int) -> Generator[dict[str, Any], None, None]:
    options = VirtualCellOptions(env=FRUIT_GRASP, seed=seed, lock_step=True)
    with env_on_cell(options) as (real, client), gym.make(FRUIT_GRASP) as simulated:
        policy, rng = load_policy(real), np.random.default_rng(seed)
        while True:
            (observation, info), done = real.reset(seed=int(rng.integers(2**31))), False
            while not done:
                action = policy.predict(observation, deterministic=True)[0]
                action, truth = _spoilt(action, observation, real.get_wrapper_attr("lens"), rng), client.truth()
                _copy_table(simulated, truth, info["count"], observation)
                expected = simulated.step(action)[4]
                observation, _, terminated, truncated, info = real.step(action)
                done = terminated or truncated
                yield {
                    "simulated": expected["grasp_success"],
                    "cell": info["grasp_success"],
                    "outcomes": [expected["outcome"], info["outcome"]],
                    "binned": client.truth()["binned"] - truth["binned"],
                    "cleared": info["is_success"],
                }


def _spoilt(action: Array, observation: Observation, intrinsics: Intrinsics, rng: np.random.Generator) -> Array:
    table, grasp = TableMap(None, observation["depth"], intrinsics), Grasp.from_action(action, intrinsics)
    cell = table.locate(grasp.u, grasp.v)[0]
    shifted = cell + rng.normal(0, _SLOPPY / RESOLUTION, 2)
    depth = grasp.depth + float(table.height_at(shifted) - table.height_at(cell))
    return (table.grasp(shifted, rng.uniform(-MOST_ANGLE, MOST_ANGLE), depth) or grasp).action(intrinsics)


def _copy_table(env: gym.Env[Any, Any], truth: dict[str, Any], count: int, observation: Observation) -> None:
    """Starts an episode with the virtual cell's fruit, as they now lie, and with its observation of them."""
    env.reset(seed=truth["seed"], options={"count": count})
    scene, poses = env.get_wrapper_attr("scene"), {int(body): np.array(pose) for body, pose in truth["fruit"].items()}
    for body in scene.layout.fruit.keys() - poses:
        scene.layout.remove(body)
    scene.layout.restore(poses)
    scene.base_from_camera = np.array(truth["camera_pose"])
    scene.snapshot = lambda: Frame(observation["image"], observation["depth"])
    env.reset(options={"keep": True})
