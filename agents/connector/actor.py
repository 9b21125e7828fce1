"""The paper's policy, which has no memory: its encoders and SAC's actor."""

import math
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

from twincell.agents.policy import Policy, State
from twincell.agents.run import POLICY_FILE, Run, policy_trained_on, trained_on
from twincell.agents.shipped import shipped_file
from twincell.encoders import storage
from twincell.encoders.features import AssemblyEncoder
from twincell.encoders.image import LEAST_SIZE, WIDTH, ImageEncoder
from twincell.encoders.series import SeriesEncoder
from twincell.encoders.threads import one_thread
from twincell.envs.connector.projection import USUAL_MOUNT
from twincell.envs.connector.task import CONNECTOR_SEARCH
from twincell.envs.geometry import Pose
from twincell.envs.ranges import preset_of
from twincell.envs.task import Observation

_KIND = f"{CONNECTOR_SEARCH} policy"
_CIRCLE_STEPS = 6
_CIRCLE_RADIUS = 0.28  # latent units: 0.7 mm


def make_encoder(image_latents: int, series_latents: int, image_width: int = WIDTH) -> AssemblyEncoder:
    """Untrained encoders. One with no latents is left out."""
    return AssemblyEncoder(
        ImageEncoder(image_latents, channels=3, rigid=True, width=image_width) if image_latents else None,
        SeriesEncoder(series_latents) if series_latents else None,
    )


class Actor(nn.Module):
    """Takes raw observations to the mean and log standard deviation of an action, before its tanh.

    Attributes:
        circle_every: If given, it circles once round where it sees the hole after every so many steps. The network has
            no memory, so it could otherwise press on the same wrong spot until time ran out.
        mount: The `tool_from_camera` that it was trained with, if that is known. It is told of no other.
    """

    circle_every: int | None = None
    mount: Pose | None = None

    def __init__(self, encoder: AssemblyEncoder, hidden: nn.Sequential, mean: nn.Module, log_std: nn.Module) -> None:
        super().__init__()
        self.encoder, self.hidden, self.mean, self.log_std = encoder, hidden, mean, log_std

    def forward(self, observations: dict[str, Tensor], deterministic: bool, steps: np.ndarray) -> Tensor:
        """`steps` is how many each episode has taken."""
        features = self.encoder(observations)
        if self.circle_every is not None:
            since = steps % self.circle_every
            circling = (steps >= self.circle_every) & (since < _CIRCLE_STEPS)
            aside = circling * _CIRCLE_RADIUS * np.exp(1j * math.tau * steps / _CIRCLE_STEPS)
            features[:, :2] += torch.from_numpy(np.column_stack([aside.real, aside.imag]))
        hidden = self.hidden(features)
        action: Tensor = self.mean(hidden)
        if not deterministic:
            action = action + torch.randn_like(action) * self.log_std(hidden).clamp(-20, 2).exp()
        return action.tanh()

    def save(self, path: Path, trained_on: dict[str, Any] | None = None) -> None:
        """Writes one file that holds the encoders too, and what `twincell.agents.run.trained_on` returned."""
        image, series = self.encoder.image, self.encoder.series
        description = {
            "image_latents": image.latents if image else 0,
            "image_width": image.width if image else WIDTH,
            "series_latents": series.latents if series else 0,
            "circle_every": self.circle_every,
            "mount": None if self.mount is None else self.mount.tolist(),
            "widths": [layer.out_features for layer in self.hidden if isinstance(layer, nn.Linear)],
            "trained_on": trained_on,
        }
        storage.save(path, _KIND, storage.weights_of(self), description)

    def save_in(self, run: Run) -> None:
        """Makes it a run's policy."""
        self.save(run.folder / POLICY_FILE, trained_on(run.folder))

    @classmethod
    def load(cls, path: Path) -> Self:
        """The inverse of `save`."""
        arrays, description = storage.load(path, _KIND)
        with torch.random.fork_rng([]):
            latents = description["image_latents"], description["series_latents"]
            encoder, actions = make_encoder(*latents, description.get("image_width", WIDTH)), len(arrays["mean.bias"])
            widths = [encoder.size, *description["widths"]]
            hidden = nn.Sequential(*(layer for sizes in pairwise(widths) for layer in (nn.Linear(*sizes), nn.ReLU())))
            actor = cls(encoder, hidden, nn.Linear(widths[-1], actions), nn.Linear(widths[-1], actions))
        storage.set_weights(actor, arrays)
        actor.circle_every = description.get("circle_every")
        actor.mount = np.array(description["mount"]) if description.get("mount") else _simulated_mount(path)
        return actor.eval()


def _simulated_mount(path: Path) -> Pose | None:
    """The camera's usual mount, if the policy in a file was trained in the usual scene."""
    if (trained := policy_trained_on(path)) is None:
        return USUAL_MOUNT if path == shipped_file(f"{CONNECTOR_SEARCH}-yaw") else None
    return None if trained["on_a_robot"] or preset_of(trained["keywords"].get("randomize")) == "wide" else USUAL_MOUNT


class LearnedPolicy(Policy):
    """Runs an `Actor`."""

    least_image_size = LEAST_SIZE

    def __init__(self, env: gym.Env[Any, Any], actor: Actor) -> None:
        super().__init__(env.unwrapped)
        self.actor = actor

    def _act(
        self, batch: Observation, state: State, starts: np.ndarray, deterministic: bool
    ) -> tuple[np.ndarray, State]:
        steps = np.where(starts, 0, 0 if state is None else state[0])
        with torch.inference_mode(), one_thread():
            actions = self.actor({key: torch.from_numpy(value) for key, value in batch.items()}, deterministic, steps)
        return actions.numpy(), None if self.actor.circle_every is None else (steps + 1,)
