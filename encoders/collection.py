"""Data for the assembly encoders. The paper's two ways use only the env's interface, so a robot can run them."""

from typing import Any

import gymnasium as gym
import numpy as np
from torch import Tensor

from twincell.encoders.storage import Arrays
from twincell.envs.connector.env import YAW_ERROR
from twincell.envs.connector.generator import random_connector
from twincell.envs.connector.spec import Connector
from twincell.envs.connector.view import ConnectorView
from twincell.envs.task import Info, Observation

OFFSET_UNITS = np.array([0.0025, 0.0025, 0.1], np.float32)  # m, m and rad: about the spread of each
GRID = 20  # cells a side: 400 in all, as in the paper
_MARGIN = 1.2  # the grid is wider than the start area, since a learning policy strays outside it
_NEAR = (0.0007, 0.0007, 0.02)  # m, m and rad: the spread of offsets at the end of a search


def image_visit(env: gym.Env[Any, Any], visit: int, *, seed: int, images: int) -> Arrays:
    """Takes up to `images` pictures at random places within one cell of the search area.

    Any 400 visits in a row cover every cell. A visit is cut short if the plug drops into the hole.

    Returns:
        `image` and `offset` (from the seated pose, as the arm measures it), and `steps`, the env calls spent.
    """
    rng = np.random.default_rng([seed, 0, visit])
    # A stride that shares no factor with 400 spreads even a few visits over the whole area.
    cell = np.array(divmod(visit * 151 % GRID**2, GRID))
    reach, full_step = _MARGIN * env.get_wrapper_attr("start_range"), env.get_wrapper_attr("full_step")
    places = ((cell + rng.random((images, 2))) * 2 / GRID - 1) * reach[:2]
    if len(reach) > 2:
        yaws = rng.uniform(-reach[2], reach[2]) + rng.uniform(-0.5, 0.5, images) * full_step[2]
        places = np.column_stack([places, yaws])
    observation, info = env.reset(seed=int(rng.integers(1 << 63)), options={"offset": places[0]})
    taken, steps = [(observation["image"], info["offset"])], 1
    for place in places[1:]:
        observation, _, terminated, truncated, info = env.step((place - info["offset"]) / full_step)
        steps += 1
        if terminated or truncated:
            break
        taken.append((observation["image"], info["offset"]))
    pictures, offsets = zip(*taken, strict=True)
    return {"image": np.stack(pictures), "offset": np.array(offsets, np.float32), "steps": np.array([steps])}


def posed_visit(env: gym.Env[Any, Any], visit: int, *, seed: int, images: int) -> Arrays:
    """`image_visit` for random connectors, which need ten times the pictures, and so get them without physics.

    A visit is to one connector, and each picture has a scene of its own. Half are near the hole, where errors count.
    """
    (connector, rng), axes = posed_connector(visit, seed), len(env.get_wrapper_attr("full_step"))
    view = ConnectorView(connector, env.unwrapped.observation_space["image"].shape[0])  # type: ignore[index]
    far = rng.uniform(-_MARGIN, _MARGIN, (images, 3)) * (*connector.start_range, YAW_ERROR)
    near = (rng.random((images, 2)) < 0.5)[:, [0, 0, 1]]
    offsets = np.where(near, rng.normal(0, _NEAR, (images, 3)), far)[:, :axes]
    pictures = [view.pose(rng, offset) for offset in offsets]
    return {"image": np.stack(pictures), "offset": offsets.astype(np.float32), "steps": np.array([images])}


def posed_connector(visit: int, seed: int) -> tuple[Connector, np.random.Generator]:
    """The connector of a `posed_visit`, and the generator of the rest of it."""
    rng = np.random.default_rng([seed, 2, visit])
    return random_connector(rng), rng


def offset_labels(offsets: np.ndarray) -> np.ndarray:
    """Offsets as the image's latents give them, of about unit size like any others."""
    labels: np.ndarray = offsets.astype(np.float32) / OFFSET_UNITS[: offsets.shape[-1]]
    return labels


def mirror_posed(images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The simulated camera looks along the diagonal, so a flipped picture is of a connector with x and y swapped."""
    swapped = labels[:, [1, 0, 2][: labels.shape[1]]]
    swapped[:, 2:] *= -1
    return images.flip(2), swapped


def assembly(env: gym.Env[Any, Any], index: int, *, seed: int) -> Arrays:
    """Records one assembly that wanders towards the seated pose.

    Returns:
        `series`, the `contact_series` of every observation, and `steps`, the env calls spent.
    """
    rng = np.random.default_rng([seed, 1, index])
    full_step = env.get_wrapper_attr("full_step")
    info: Info
    observation, info = env.reset(seed=int(rng.integers(1 << 63)))
    series, done = [contact_series(observation)], False
    while not done:
        action = (-0.25 * info["offset"] / full_step).clip(-0.3, 0.3) + rng.uniform(-1, 1, len(full_step))
        observation, _, terminated, truncated, info = env.step(action)
        series.append(contact_series(observation))
        done = terminated or truncated
    return {"series": np.stack(series), "steps": np.array([len(series)])}


def contact_series(observation: Observation) -> np.ndarray:
    """The wrench and velocity histories side by side: ... × time × 12."""
    return np.concatenate([observation["wrench"], observation["velocity"]], axis=-1)
