"""stable-baselines3's SAC, driven an episode at a time.

Gradient steps come between episodes, so a real plug never waits on the socket for one, and everything that a
checkpoint needs is plain arrays.
"""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.wrappers import TransformObservation
from stable_baselines3 import SAC
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor

from twincell.agents.connector.actor import Actor, make_encoder
from twincell.agents.connector.recipes import Recipe
from twincell.encoders import storage
from twincell.encoders.features import AssemblyEncoder
from twincell.encoders.storage import Arrays

_EPISODE_STEPS = 50


class AssemblyExtractor(BaseFeaturesExtractor):
    """The paper's two encoders as an SB3 features extractor, to be trained end to end.

    Use it with `normalize_images=False`: it takes the image as bytes, with channels first, as SB3 stores it.
    """

    def __init__(self, observation_space: gym.spaces.Dict, image_latents: int = 6, series_latents: int = 4) -> None:
        super().__init__(observation_space, image_latents + series_latents)
        self.encoder = make_encoder(image_latents, series_latents)
        if self.encoder.image:
            # Undoes the small start that suits a VAE, which would hide the image from the critic.
            self.encoder.image.output.reset_parameters()

    def forward(self, observations: dict[str, Tensor]) -> Tensor:
        features: Tensor = self.encoder({**observations, "image": observations["image"].permute(0, 2, 3, 1).byte()})
        return features


class Learner:
    """SAC with the paper's 4-layer actor and 5-layer critics.

    Args:
        env: The connector task, with raw observations.
        recipe: The settings.
        encoder: Frozen encoders, or None to learn them end to end.
        seed: For the initial weights.
    """

    def __init__(self, env: gym.Env[Any, Any], recipe: Recipe, encoder: AssemblyEncoder | None, seed: int) -> None:
        self._recipe, self._encoder = recipe, encoder
        options: dict[str, Any] = {
            "net_arch": {"pi": [recipe.width] * 3, "qf": [recipe.width] * 4},
            "optimizer_kwargs": {"fused": True},
        }
        if encoder:
            self._env = TransformObservation(env, encoder.encode, encoder.space())
        else:
            self._env = _channels_first(env)
            options |= {
                "features_extractor_class": AssemblyExtractor,
                "features_extractor_kwargs": recipe.model_dump(include={"image_latents", "series_latents"}),
                "share_features_extractor": recipe.shared_encoder,
                "normalize_images": False,
            }
        self._sac = SAC(
            "MlpPolicy" if encoder else "MultiInputPolicy",
            self._env,
            learning_rate=lambda remaining: recipe.learning_rate * (0.1 + 0.9 * remaining),
            buffer_size=recipe.episodes * _EPISODE_STEPS,
            gamma=recipe.gamma,
            tau=0.02,
            ent_coef=recipe.entropy,
            policy_kwargs=options,
            seed=seed,
            device="cpu",
        )
        self._sac.set_logger(Logger(None, []))
        actor = self._sac.actor
        learned: Any = actor.features_extractor
        self.actor = Actor(encoder or learned.encoder, actor.latent_pi, actor.mu, actor.log_std)

    def explore(self, seed: int, random: bool) -> Arrays:
        """Plays an episode with random or sampled actions."""
        self._sac.set_random_seed(seed)
        observations, steps, done = [self._env.reset(seed=seed)[0]], [], False
        while not done:
            action = self._sac.action_space.sample() if random else self._sac.predict(observations[-1])[0]
            observation, reward, terminated, truncated, info = self._env.step(action)
            observations.append(observation)
            steps.append({"action": action, "reward": reward, "terminated": terminated, "success": info["is_success"]})
            done = terminated or truncated
        named = [{"features": each} for each in observations] if self._encoder else observations
        return {key: np.array([row[key] for row in rows]) for rows in (named, steps) for key in rows[0]}

    def remember(self, episode: Arrays) -> None:
        """Adds what `explore` returned to the replay buffer."""

        def observation(step: int) -> Any:
            if self._encoder:
                return episode["features"][step]
            return {key: episode[key][step] for key in ("image", "wrench", "velocity")}

        assert self._sac.replay_buffer is not None
        for step, action in enumerate(episode["action"]):
            outcome = episode["reward"][step], episode["terminated"][step]
            self._sac.replay_buffer.add(observation(step), observation(step + 1), action, *outcome, [{}])

    def update(self, episode: int, seed: int) -> dict[str, float]:
        """Takes the gradient steps that follow an episode (counted from 1), and returns the losses."""
        self._sac.set_random_seed(seed)
        self._sac._update_current_progress_remaining(episode - 1, self._recipe.episodes)
        self._sac.train(self._recipe.updates, self._recipe.batch)
        return {name: float(self._sac.logger.name_to_value[f"train/{name}"]) for name in ("actor_loss", "critic_loss")}

    def state(self) -> Arrays:
        """The networks and their optimisers."""
        arrays = {f"policy/{name}": array for name, array in storage.weights_of(self._sac.policy).items()}
        for owner, optimizer in self._optimizers().items():
            for index, moments in optimizer.state_dict()["state"].items():
                arrays |= {f"{owner}/{index}/{name}": tensor.numpy() for name, tensor in moments.items()}
        return arrays

    def restore(self, arrays: Arrays) -> None:
        """The inverse of `state`."""
        storage.set_weights(self._sac.policy, _under("policy", arrays))
        for owner, optimizer in self._optimizers().items():
            whole = optimizer.state_dict()
            for key, array in _under(owner, arrays).items():
                index, name = key.split("/")
                whole["state"].setdefault(int(index), {})[name] = torch.tensor(array)
            optimizer.load_state_dict(whole)

    def _optimizers(self) -> dict[str, torch.optim.Optimizer]:
        return {"actor": self._sac.actor.optimizer, "critic": self._sac.critic.optimizer}


def _under(prefix: str, arrays: Mapping[str, np.ndarray]) -> Arrays:
    return {key.removeprefix(f"{prefix}/"): array for key, array in arrays.items() if key.startswith(f"{prefix}/")}


def _channels_first(env: gym.Env[Any, Any]) -> TransformObservation[Any, Any, Any]:
    spaces: Any = env.observation_space
    height, width, channels = spaces["image"].shape
    space = gym.spaces.Dict({**spaces, "image": gym.spaces.Box(0, 255, (channels, height, width), np.uint8)})
    return TransformObservation(env, lambda raw: {**raw, "image": raw["image"].transpose(2, 0, 1)}, space)
