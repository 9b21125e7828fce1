"""Adapts a trained policy to one connector in a few episodes.

What a policy gets wrong on a new connector is where it sees the hole, and the arm measures the true offset at each
step. The policy with memory adapts its whole image encoder: see `wide/adaptation.py`. The paper's has no generated
pictures to rehearse, without which ten scenes make it worse on new ones, so its output is shifted by its mean error.
"""

import time
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from twincell.agents.connector import camera
from twincell.agents.connector.actor import Actor, LearnedPolicy
from twincell.agents.connector.collection import offset_labels
from twincell.agents.connector.loading import load
from twincell.agents.connector.recipes import SHIPPED
from twincell.agents.connector.wide.adaptation import adapt
from twincell.agents.connector.wide.policy import MemoryPolicy, Networks
from twincell.agents.dataset import Trajectory
from twincell.agents.episodes import episode_seeds, explore, kept_episode, outcome
from twincell.agents.run import POLICY_FILE, Row, Run, policy_trained_on, read_config
from twincell.agents.shipped import shipped_file
from twincell.envs.connector.task import CONNECTOR_SEARCH
from twincell.envs.errors import InputError
from twincell.envs.geometry import Array

_START_FILE = "start.safetensors"
_PRIOR_EPISODES = 4.0  # how many episodes' worth of belief there is that the encoder has no steady error
_LARGE_ERROR = 0.2  # latent units, or 0.5 mm: a mean error well beyond this is no accident of the scenes
_NEAR = 0.6  # latent units from the hole, beyond which an image counts for less


def fine_tune(run: Run, env: gym.Env[Any, Any], source: str, episodes: int, seed: int) -> None:
    """Leaves the policy, every episode and `metrics.csv` in the run folder."""
    start = run.folder / _START_FILE
    if not start.exists():
        _load_source(env, source).save(start)
    policy = load(env, start)
    if isinstance(policy, MemoryPolicy):
        adapt(run, env, policy.networks, episodes, seed)
    else:
        _shift_output(run, env, policy, episodes, seed)


def _shift_output(run: Run, env: gym.Env[Any, Any], policy: LearnedPolicy, episodes: int, seed: int) -> None:
    encoder = policy.actor.encoder.image
    assert encoder is not None
    axes = len(env.get_wrapper_attr("full_step"))
    bias = encoder.output.bias.detach().numpy()[:axes]
    original = bias.copy()

    errors: list[Array] = []
    rows: list[Row] = []
    for number in run.track(range(1, episodes + 1), "Fine-tuning", episodes):
        began = time.process_time()
        episode_seed = episode_seeds(seed, number)[0]
        torch.manual_seed(episode_seed)
        episode = kept_episode(run, number, partial(_explore, env, policy, episode_seed))
        # The last image may be of a seated plug.
        images, labels = (
            torch.from_numpy(episode.observations["image"][:-1]),
            offset_labels(episode.infos["offset"][:-1]),
        )
        bias[:] = original
        with torch.inference_mode():
            seen = encoder(images)[:, :axes].numpy()
        # An episode's images share one scene, so each episode counts once.
        errors.append(np.average(labels - seen, 0, 1 / (1 + (labels[:, :2] ** 2).sum(1) / _NEAR**2)))
        mean = np.mean(errors, axis=0)
        doubt = _PRIOR_EPISODES / (1 + (mean / _LARGE_ERROR) ** 2)
        bias[:] = original + mean * number / (number + doubt)
        policy.actor.save_in(run)
        rows.append({**outcome(number, episode), "seconds": time.process_time() - began})
        run.record("metrics", rows)


def _explore(env: gym.Env[Any, Any], policy: LearnedPolicy, seed: int) -> Trajectory:
    episode = explore(env, policy, seed)
    # A cell's socket may have moved since the last seating. The last offset already allows for that.
    episode.infos["offset"][:-1] -= env.get_wrapper_attr("seat_shift")
    return episode


def _load_source(env: gym.Env[Any, Any], source: str) -> Actor | Networks:
    if source != SHIPPED and not Path(source).is_dir():
        raise InputError(f"fine_tune must be {SHIPPED!r} or a run folder, not {source!r}")
    if source != SHIPPED and not read_config(Path(source)).get("offset_loss", True):
        raise InputError(f"{source} was trained without offset_loss, which fine-tuning needs; use another run")
    path = shipped_file(CONNECTOR_SEARCH) if source == SHIPPED else Path(source, POLICY_FILE)
    if isinstance(policy := load(env, path), MemoryPolicy):
        return policy.networks
    if env.get_wrapper_attr("randomize") == "wide":
        raise InputError(f"{source} has no memory, and fine-tuning cannot teach it wide scenes; use another run")
    for difference, _ in camera.mismatches(env, policy, policy_trained_on(path)):
        raise InputError(
            f"{path} was trained {difference}; fine-tuning cannot mend that, so calibrate the camera where it was in "
            "training, or use --method from-scratch"
        )
    if policy.actor.encoder.image is None:
        raise InputError(f"{source} has no image encoder to fine-tune; use another run")
    return policy.actor
