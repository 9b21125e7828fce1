"""The policy with memory: an image VAE, a filter over where the hole is, and SAC's actor on the filter's belief."""

from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from torch import nn

from twincell.agents.connector.wide import belief, readings
from twincell.agents.connector.wide.belief import Memory
from twincell.agents.connector.wide.memory import Filter, FrozenFilter
from twincell.agents.policy import Policy, State
from twincell.encoders import storage
from twincell.encoders.image import LEAST_SIZE
from twincell.encoders.offset import OffsetVAE
from twincell.encoders.single import Affine, SingleOffset
from twincell.envs.connector.projection import PROJECTION_SPACE, USUAL_PROJECTION
from twincell.envs.connector.task import CONNECTOR_SEARCH
from twincell.envs.task import Observation

KIND = f"{CONNECTOR_SEARCH} policy with memory"
ACTOR_LAYERS = 3


class Networks(nn.Module):
    """All of the policy's weights. `width` is that of the actor's hidden layers.

    Attributes:
        uncalibrated: Whether the VAE was adapted to a camera with no calibration. It has then learned that camera's
            true mount as if it were the usual one, and a later calibration must not be applied on top.
    """

    uncalibrated = False

    def __init__(self, vae: OffsetVAE, width: int) -> None:
        super().__init__()
        self.vae, self.filter = vae, Filter()
        sizes = pairwise([belief.FEATURES, *[width] * ACTOR_LAYERS])
        self.hidden = nn.Sequential(*(layer for each in sizes for layer in (nn.Linear(*each), nn.ReLU())))
        self.mean, self.log_std = nn.Linear(width, 2), nn.Linear(width, 2)

    def save(self, path: Path, trained_on: dict[str, Any] | None = None) -> None:
        """Writes one file, with what `twincell.agents.run.trained_on` returned."""
        description = {"vae": self.vae.settings, "width": self.mean.in_features, "trained_on": trained_on}
        storage.save(path, KIND, storage.weights_of(self), description | {"uncalibrated": self.uncalibrated})

    @classmethod
    def load(cls, path: Path) -> Self:
        """The inverse of `save`."""
        arrays, description = storage.load(path, KIND)
        with torch.random.fork_rng([]):
            networks = cls(OffsetVAE(**description["vae"]), description["width"])
        storage.set_weights(networks, arrays)
        networks.uncalibrated = description["uncalibrated"]
        return networks.eval().requires_grad_(False)


class FrozenNetworks:
    """A copy of `Networks` in NumPy, which is what makes decisions."""

    def __init__(self, networks: Networks) -> None:
        self.encoder, self.filter = SingleOffset(networks.vae.encoder), FrozenFilter(networks.filter)
        self._hidden = [Affine(each) for each in networks.hidden if isinstance(each, nn.Linear)]
        self._mean, self._log_std = Affine(networks.mean), Affine(networks.log_std)

    def act(self, features: np.ndarray, noise: np.random.Generator | None = None) -> np.ndarray:
        """The actions for a batch of features; sampled if there is a source of noise."""
        for layer in self._hidden:
            features = np.maximum(layer(features), 0)
        actions = self._mean(features)
        if noise:
            actions += noise.normal(size=actions.shape) * np.exp(self._log_std(features).clip(-20, 2))
        result: np.ndarray = np.tanh(actions)
        return result


class MemoryPolicy(Policy):
    """Runs `Networks`. Its memory is `predict`'s `state`, which must be passed on.

    An observation with no `projection` takes the env's.
    """

    least_image_size = LEAST_SIZE

    def __init__(self, env: gym.Env[Any, Any], networks: Networks) -> None:
        super().__init__(env.unwrapped)
        self.networks, self._frozen, self._env = networks, FrozenNetworks(networks), env.unwrapped
        assert isinstance(self.observation_space, spaces.Dict)
        self.observation_space = spaces.Dict({**self.observation_space, "projection": PROJECTION_SPACE})

    def predict(
        self, observation: Any, state: State = None, episode_start: np.ndarray | None = None, deterministic: bool = True
    ) -> tuple[np.ndarray, State]:
        if isinstance(observation, dict) and "projection" not in observation:
            count = np.shape(observation.get("image", ()))[:-3]
            own = USUAL_PROJECTION if self.networks.uncalibrated else self._env.get_wrapper_attr("projection")
            observation = {**observation, "projection": np.broadcast_to(own, (*count, 2, 3))}
        return super().predict(observation, state, episode_start, deterministic)

    def _act(
        self, batch: Observation, state: State, starts: np.ndarray, deterministic: bool
    ) -> tuple[np.ndarray, State]:
        memory = Memory.empty(len(batch["image"])) if state is None else Memory(*state)
        if starts.any():
            memory = Memory(*((each.T * ~starts).T for each in memory))
        rows = [
            readings.read(self._frozen.encoder, {key: value[index] for key, value in batch.items()}, action)
            for index, action in enumerate(memory.action)
        ]
        memory, features = belief.update(self._frozen.filter, memory, np.array(rows))
        actions = self._frozen.act(features, None if deterministic else self._rng)
        return actions, memory._replace(action=actions)
