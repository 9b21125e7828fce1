"""Runs a policy on seeded episodes and sums up how it did."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from statistics import NormalDist
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from twincell.agents.rollout import Predictor, follow, rollout
from twincell.envs.files import as_json
from twincell.envs.registration import TASKS, resolve, task_of
from twincell.envs.task import Info

_SEEDS_SHOWN = 20


class Episode(NamedTuple):
    """How an episode went.

    Attributes:
        steps: How many it took.
        reward: Their sum.
        first: The reset's info.
        last: The last step's info.
        seed: The reset's.
        task: The id of its task.
        infos: Every step's, if its task has `metrics`.
        max_steps: The time limit, if the policy had its own in place of the task's.
    """

    steps: int
    reward: float
    first: Info
    last: Info
    seed: int | None = None
    task: str = ""
    infos: tuple[Info, ...] = ()
    max_steps: int | None = None

    @property
    def success(self) -> bool:
        """Whether the last info has a true `is_success`."""
        return bool(self.last.get("is_success"))


def play(
    env: gym.Env[Any, Any],
    policy: Predictor,
    seeds: Iterable[int],
    watch: Callable[[], object] = lambda: None,
    options: Info | None = None,
) -> Iterator[Episode]:
    """Runs one episode a seed with the deterministic policy, calling `watch` after each reset and step.

    `options` are for each reset.
    """
    task = task_of(env)
    for seed in seeds:
        infos, total = [], 0.0
        for step in rollout(env, follow(policy, seed), seed, options):
            watch()
            infos.append(dict(step.info))
            total += step.reward
        yield Episode(
            len(infos) - 1, total, infos[0], infos[-1], seed, task.id, tuple(infos[1:] if task.metrics else ())
        )


def rate(successes: int, count: int) -> dict[str, Any]:
    """A success rate, with its 95% Wilson interval."""
    # SciPy has it too, in a module that takes a fifth of a short evaluation's time to import.
    z = NormalDist().inv_cdf(0.975)
    middle, half = successes + z**2 / 2, z * math.sqrt(successes * (count - successes) / count + z**2 / 4)
    low, high = (middle - half) / (count + z**2), (middle + half) / (count + z**2)
    interval = [low if successes else 0.0, high if successes < count else 1.0]
    return {"successes": successes, "success_rate": successes / count, "ci95": interval}


def summarize(episodes: Sequence[Episode]) -> dict[str, Any]:
    """The success rate with its interval, the steps and rewards, the causes of failure, and the task's own `metrics`.

    If no episode ends with `is_success` in its info, the rate and its interval are None, and nothing has failed.
    """
    steps, rewards = [episode.steps for episode in episodes], [episode.reward for episode in episodes]
    scored = any("is_success" in episode.last for episode in episodes)
    failed = [episode for episode in episodes if scored and not episode.success]
    solved = rate(len(episodes) - len(failed), len(episodes))
    summary = {
        "episodes": len(episodes),
        **(solved if scored else dict.fromkeys(solved)),
        "mean_steps": float(np.mean(steps)),
        "median_steps": float(np.median(steps)),
        "std_steps": float(np.std(steps)),
        "mean_reward": float(np.mean(rewards)),
        "std_reward": float(np.std(rewards)),
        "failures": dict(Counter(episode.last.get("failure") or "unnamed" for episode in failed)),
        "failed_seeds": [episode.seed for episode in failed],
        **({"max_steps": episodes[0].max_steps} if episodes[0].max_steps else {}),
    }
    task = TASKS.get(episodes[0].task)
    return summary | (as_json(resolve(task.metrics)(episodes)) if task and task.metrics else {})


def report(episodes: Sequence[Episode], asked: int, cause: str | None = None) -> dict[str, Any]:
    """The result of an evaluation of `asked` episodes, which `cause` may have cut short.

    Only a complete one has `summarize`'s keys at its top. The episode that a fault ends is not counted, so the rate of
    those before it flatters the policy; it goes under `partial`.
    """
    counts = {"complete": len(episodes) == asked, "episodes_asked": asked, "episodes": len(episodes)}
    if counts["complete"]:
        return counts | summarize(episodes)
    return counts | {"cause": cause, "partial": summarize(episodes) if episodes else None}


def describe(summary: Mapping[str, Any]) -> str:
    """What `summarize` or `report` returned, in words."""
    if "cause" in summary:
        text = f"CUT SHORT after {summary['episodes']} of {summary['episodes_asked']} episodes, by {summary['cause']}"
        return text + (f"\nOf the finished ones alone, {describe(summary['partial'])}" if summary["partial"] else "")
    count, steps = summary["episodes"], f"in {summary['mean_steps']:.1f} steps on average"
    if "max_steps" in summary:
        steps += f", with the policy's own time limit of {summary['max_steps']} steps"
    if summary["success_rate"] is None:
        return f"{count} episodes had a reward of {summary['mean_reward']:.4g} ± {summary['std_reward']:.3g}, {steps}"
    low, high = summary["ci95"]
    failures = ", ".join(f"{number} {cause}" for cause, number in summary["failures"].items())
    share = f"({summary['success_rate']:.1%}; 95% interval {low:.1%} to {high:.1%})"
    text = f"{summary['successes']} of {count} episodes solved {share}, {steps}"
    if {"attempts", "cleared"} <= summary.keys():  # a task's metrics have made the rate one for each attempt
        text = f"{summary['successes']} of {summary['attempts']} attempts succeeded {share}"
        text += f", and {summary['cleared']} of {count} tables were cleared"
        text += f", with {summary['lost']} lost" if summary.get("lost") else ""
    seeds = summary["failed_seeds"]
    text += f"; failures: {failures}" if failures else ""
    text += f"; failed seeds: {', '.join(map(str, seeds[:_SEEDS_SHOWN]))}" if seeds else ""
    text += f" and {len(seeds) - _SEEDS_SHOWN} more" if len(seeds) > _SEEDS_SHOWN else ""
    return text
