"""The policy that `ppo` and `sac` leave."""

from copy import copy
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from stable_baselines3 import ppo, sac
from stable_baselines3.common.policies import BasePolicy

from twincell.agents.environments import Env
from twincell.agents.methods.inputs import Inputs, input_space
from twincell.agents.methods.tuning import tuning_of
from twincell.agents.policy import Policy, State
from twincell.encoders import storage
from twincell.encoders.threads import one_thread
from twincell.envs.errors import InputError

KIND = "stable-baselines3 policy"
NETWORKS: dict[str, Any] = {"PPO": ppo.MultiInputPolicy, "SAC": sac.MultiInputPolicy}


def describe_spaces(env: Env) -> str:
    """What a network's shape depends on, in words."""
    shapes = {key: space.shape for key, space in input_space(env.observation_space).items()}
    return f"the inputs {shapes} and the actions {env.action_space}"


def load_for(env: Env, path: Path, kind: str) -> storage.Stored:
    """Reads a policy file, which must have been trained on the env's spaces."""
    _, description = stored = storage.load(path, kind)
    if description["spaces"] != (found := describe_spaces(env)):
        raise InputError(
            f"{path} was trained on {description['env']} with {description['spaces']}, and this env has {found}; "
            "give it the same keywords and wrappers"
        )
    return stored


class StockPolicy(Policy):
    """Runs one of stable-baselines3's networks on an env's observations."""

    def __init__(self, wrapped: Inputs, network: BasePolicy) -> None:
        super().__init__(wrapped.env)
        self._wrapped, self.network = wrapped, network

    @classmethod
    def load(cls, env: Env, path: Path) -> Self:
        """Builds the network that the file describes, and gives it the file's weights. Nothing is unpickled."""
        arrays, description = load_for(env, path, KIND)
        tuning = tuning_of(description["algorithm"], env)
        wrapped, networks = tuning.wrapper(env), tuning.policy or NETWORKS[description["algorithm"]]
        with torch.random.fork_rng([]):
            options = tuning.architecture(description["width"])
            network = networks(wrapped.observation_space, wrapped.action_space, lambda _: 0.0, **options)
        storage.set_weights(network, arrays)
        policy = cls(wrapped, network)
        policy.file = path
        return policy

    @one_thread()
    def _act(self, batch: Any, state: State, starts: np.ndarray, deterministic: bool) -> tuple[np.ndarray, State]:
        # A wrapper's action may depend on the observation that it last saw, so each observation gets its own.
        pairs = [(copy(self._wrapped), each) for each in unbatch(batch)]
        inputs = [wrapped.observation(each) for wrapped, each in pairs]
        stacked = {key: np.stack([each[key] for each in inputs]) for key in inputs[0]}
        actions = self.network.predict(stacked, deterministic=deterministic)[0]
        return np.array([wrapped.action(each) for (wrapped, _), each in zip(pairs, actions, strict=True)]), None


def unbatch(batch: Any) -> list[Any]:
    """The observations in a batch."""
    if isinstance(batch, dict):
        return [dict(zip(batch, row, strict=True)) for row in unbatch(tuple(batch.values()))]
    return list(zip(*map(unbatch, batch), strict=True) if isinstance(batch, tuple) else batch)
