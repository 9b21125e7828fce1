"""`load_policy` and `evaluate`, which take any env and look its task up in the registry."""

import os
from collections.abc import Generator, Mapping
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import joblib

from twincell.agents.compatibility import refuse_mismatch
from twincell.agents.environments import Env, make_env
from twincell.agents.evaluation import Episode, play
from twincell.agents.parallel import Parcel, in_order, is_on_ray, received, worker_count
from twincell.agents.policy import Policy, RandomPolicy
from twincell.agents.run import policy_trained_on
from twincell.agents.shipped import policy_file, shipped_file
from twincell.encoders import storage
from twincell.envs import checks
from twincell.envs.errors import InputError
from twincell.envs.registration import (
    CONTINUOUS,
    STATE,
    Reference,
    Task,
    control_of,
    find_task,
    observes_state,
    portable_name,
    resolve,
    task_of,
)
from twincell.envs.render.video import record_video
from twincell.envs.task import kind_of

Source = str | os.PathLike[str] | None

# What loads each kind of policy file that a method for any env writes.
_LOADERS: dict[str, Reference] = {
    "stable-baselines3 policy": "twincell.agents.methods.policy:StockPolicy.load",
    "policy from demonstrations": "twincell.agents.methods.actor:ActorPolicy.load",
}
_CHUNK, _WORTH_A_WORKER = 10, 100  # episodes


def baselines(task: Task) -> dict[str, Reference]:
    """What makes each of the policies that `load_policy` takes by name."""
    return {"random": RandomPolicy, **task.baselines, **({"expert": task.expert} if task.expert else {})}


def load_policy(env: Env, source: Source = None, *, transfer: bool = False) -> Policy | Any:
    """A policy for an env. The shipped ones take its raw observations, whatever its wrappers.

    Args:
        env: From `gym.make`. It is not reset, so a robot does not move.
        source: None for the shipped weights; a baseline's name; a run folder or a policy file; or `file.py:NAME` or
            `module:NAME`, which is called with the env and gives anything with stable-baselines3's `predict`.
        transfer: Whether to allow weights that were trained for other parts, another image size or another look.
    """
    if isinstance(env, gym.vector.VectorEnv):
        raise InputError("load_policy needs one env from gym.make, not a vector env; its policy then takes batches too")
    found = locate(task := task_of(env), source)
    name = "the shipped policy" if source is None else str(source)
    _refuse_other_observation(env, found, name)
    _refuse_other_control(env, found, name)
    if isinstance(found, Path):
        loader = _LOADERS.get(storage.read_header(found)["kind"]) if found.is_file() else None
        if not (loader := loader or task.load_policy):
            raise InputError(f"{found} is missing, or is no policy for {task.id}; name a folder from `twincell train`")
        policy = resolve(loader)(env, found)
    elif callable(make := resolve(baselines(task).get(found, found))):
        policy = make(env)
    else:
        raise InputError(f"{source} must be a class or a function that takes the env and gives a policy")
    if not callable(getattr(policy, "predict", None)):
        raise InputError(f"{source} gave a {type(policy).__name__}, which has no predict(observation, state)")
    if isinstance(policy, Policy) and policy.file and not transfer:
        refuse_mismatch(env, policy, policy.file)
    return policy


def _refuse_other_observation(env: Env, found: Path | str, name: str) -> None:
    """Refuses a policy that is known to be for the env's other `observation`."""
    task, takes_state = task_of(env), None
    if isinstance(found, Path) and found.is_file():
        if storage.read_header(found)["kind"] not in _LOADERS:
            takes_state = False
        elif trained := policy_trained_on(found):
            takes_state = trained["keywords"].get("observation") == STATE
    elif observes_state(env) and found in task.baselines:
        takes_state = None if getattr(resolve(task.baselines[str(found)]), "is_blind", False) else False
    if takes_state is False and observes_state(env):
        raise InputError(
            f'{name} acts on the sensors, not on observation="state"; leave that out, '
            "or train a policy with it: twincell train --method ppo --env observation=state"
        )
    if takes_state and not observes_state(env):
        raise InputError(f'{name} is for observation="state"; add that keyword, or --env observation=state')


def _refuse_other_control(env: Env, found: Path | str, name: str) -> None:
    """Refuses a policy that is known to be for the env's other `control`."""
    task, own = task_of(env), None
    if isinstance(found, Path) and found.is_file():
        trained = policy_trained_on(found)
        is_general = storage.read_header(found)["kind"] in _LOADERS
        own = trained["keywords"].get("control", "default") if trained else None if is_general else "default"
    elif found in task.baselines:
        own = "default"
    elif found == "expert":
        own = CONTINUOUS
    if own == CONTINUOUS != control_of(env):
        raise InputError(f'{name} is for control="continuous"; add that keyword, or --env control=continuous')
    if own not in (None, control_of(env)):
        expert = "use --policy expert, " if task.expert else ""
        raise InputError(f'{name} is not for control="continuous"; {expert}train one with it, or leave it out')


def locate(task: Task, source: Source) -> Path | str:
    """What a `source` means from any folder: a policy file's path, a baseline's name, or a reference to code."""
    names = ", ".join(baselines(task))
    if source is None:
        if not shipped_file(task.id).is_file():
            raise InputError(
                f"{task.id} has no shipped policy; give --policy a run folder from `twincell train`, file.py:NAME, "
                f"or one of the baselines: {names}"
            )
        return shipped_file(task.id)
    if isinstance(source, str) and source in baselines(task):
        return source
    if Path(source).exists():
        return policy_file(source)
    module, _, name = os.fspath(source).rpartition(":")
    if not module:
        raise InputError(f"{source} is neither a run folder, file.py:NAME nor one of the baselines: {names}")
    return f"{Path(module).expanduser().resolve() if module.endswith('.py') else module}:{name}"


def evaluate(
    env_id: str,
    source: Source = None,
    *,
    episodes: int = 100,
    seed: int = 0,
    video: Path | None = None,
    record: Path | None = None,
    workers: int | None = 1,
    transfer: bool = False,
    env_kwargs: Mapping[str, Any] | None = None,
    **keywords: Any,
) -> Generator[Episode, None, None]:
    """Runs `load_policy`'s policy for `source` on consecutive seeds, with the time limit that it needs.

    `env_id` is an id, `module:Id` or `file.py:Id`. `keywords`, such as `cell`, go to the env, as do any `env_kwargs`
    whose names clash with this function's. `split` is `"test"` unless it is given. The episodes are the same for any
    `workers`, and on Ray; None takes as many as repay their start. A cell, a video or a Minari dataset to `record` in
    keeps them in this process.
    """
    checks.whole_number("episodes", episodes, 1, 10**6)
    checks.whole_number("seed", seed, 0, 2**32 - 1)
    workers = min(joblib.cpu_count(), max(1, episodes // _WORTH_A_WORKER)) if workers is None else workers
    keywords |= env_kwargs or {}
    make = partial(make_env, env_id, keywords | ({"render_mode": "rgb_array"} if video else {}), split="test")
    policy, seeds = load_policy(env := make(), source, transfer=transfer), range(seed, seed + episodes)
    if (worker_count(workers) > 1 or is_on_ray()) and not (keywords.get("cell") or video or record):
        env.close()
        found = locate(task_of(env), source)
        sent = None if source is None else Parcel.of(found) if isinstance(found, Path) else found
        work = partial(_evaluate_apart, portable_name(find_task(env_id)), sent, keywords)
        for chunk in in_order([partial(work, seeds[i : i + _CHUNK]) for i in range(0, episodes, _CHUNK)], workers):
            yield from chunk
        return
    if limit := None if "max_episode_steps" in keywords else getattr(policy, "max_steps", None):
        env.close()
        # Loaded again, since a privileged policy reads the very env that it was loaded for.
        policy = load_policy(env := make(max_episode_steps=limit), source, transfer=transfer)
    if video and not ("rgb_array" in env.metadata.get("render_modes", ()) and env.metadata.get("render_fps")):
        raise InputError(f"{env_id} cannot record a video; its metadata needs render_fps and the render mode rgb_array")
    if record:
        from twincell.envs.recording import RecordEpisodes  # it needs an extra

        env = recorder = RecordEpisodes(env, record, policy=str(source or "shipped"))
    with env, record_video(env, video) if video else nullcontext(lambda: None) as add_frame:
        # In simulation a seed gives the same episode again, which would be in the dataset twice.
        if record and kind_of(keywords.get("cell")) == "simulated" and (held := recorder.recorded_seeds()) & set(seeds):
            raise InputError(f"{record} has this policy's episodes for these seeds; go on with --seed {max(held) + 1}")
        try:
            yield from (each._replace(max_steps=limit) for each in play(env, policy, seeds, add_frame))
        except gym.error.DependencyNotInstalled as error:
            raise InputError(f"{env_id} lacks a library: {error}") from None


def _evaluate_apart(env_id: str, sent: Parcel | str | None, keywords: Mapping[str, Any], seeds: range) -> list[Episode]:
    with received(sent) as source:
        return list(evaluate(env_id, source, episodes=len(seeds), seed=seeds[0], transfer=True, env_kwargs=keywords))
