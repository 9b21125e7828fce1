"""The paper's data collection for the assembly encoders. It uses only the env's interface, so a robot can run it."""

from typing import Any

import gymnasium as gym
import numpy as np

from twincell.envs.connector.env import STEP
from twincell.envs.task import Info, Observation

Samples = dict[str, np.ndarray]

GRID = 20  # cells a side: 400 in all, as in the paper
_MARGIN = 1.2  # the grid is wider than the start area, since a learning policy strays outside it


def image_visit(env: gym.Env[Any, Any], visit: int, *, seed: int, images: int) -> Samples:
    """Takes up to `images` pictures at random places within one cell of the search area.

    Any 400 visits in a row cover every cell. A visit is cut short if the plug drops into the hole.

    Returns:
        `image` and `offset` (m, from the seated pose, as the arm measures it), and `steps`, the env calls spent.
    """
    rng = np.random.default_rng([seed, 0, visit])
    # A stride that shares no factor with 400 spreads even a few visits over the whole area.
    cell = np.array(divmod(visit * 151 % GRID**2, GRID))
    reach = _MARGIN * env.get_wrapper_attr("connector").start_range
    places = ((cell + rng.random((images, 2))) * 2 / GRID - 1) * reach
    observation, info = env.reset(seed=int(rng.integers(1 << 63)), options={"offset": places[0]})
    taken, steps = [(observation["image"], info["offset"])], 1
    for place in places[1:]:
        observation, _, terminated, truncated, info = env.step((place - info["offset"]) / STEP)
        steps += 1
        if terminated or truncated:
            break
        taken.append((observation["image"], info["offset"]))
    pictures, offsets = zip(*taken, strict=True)
    return {"image": np.stack(pictures), "offset": np.array(offsets, np.float32), "steps": np.array([steps])}


def assembly(env: gym.Env[Any, Any], index: int, *, seed: int) -> Samples:
    """Records one assembly that wanders towards the seated pose.

    Returns:
        `series`, the `contact_series` of every observation, and `steps`, the env calls spent.
    """
    rng = np.random.default_rng([seed, 1, index])
    info: Info
    observation, info = env.reset(seed=int(rng.integers(1 << 63)))
    series, done = [contact_series(observation)], False
    while not done:
        action = (-0.25 * info["offset"] / STEP).clip(-0.3, 0.3) + rng.uniform(-1, 1, 2)
        observation, _, terminated, truncated, info = env.step(action)
        series.append(contact_series(observation))
        done = terminated or truncated
    return {"series": np.stack(series), "steps": np.array([len(series)])}


def contact_series(observation: Observation) -> np.ndarray:
    """The wrench and velocity histories side by side: ... × time × 12."""
    return np.concatenate([observation["wrench"], observation["velocity"]], axis=-1)
