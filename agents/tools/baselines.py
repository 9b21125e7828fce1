"""The tool tasks' baselines, by the names that `load_policy` takes."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym

from twincell.agents.policy import Policy, RandomPolicy
from twincell.agents.shipped import shipped_file
from twincell.agents.tools.planner import GraspChoice, TogPolicy
from twincell.agents.tools.privileged import FixedRule, Search

Maker = Callable[[gym.Env[Any, Any]], Policy]


def _ablation(grasp: GraspChoice, random_stroke: bool = False) -> Maker:
    def make(env: gym.Env[Any, Any]) -> Policy:
        assert env.unwrapped.spec is not None
        return TogPolicy.load(env, shipped_file(env.unwrapped.spec.id), grasp, random_stroke)

    return make


BASELINES: dict[str, Maker] = {
    "random": RandomPolicy,
    "no-critic": _ablation("task"),
    "task-agnostic": _ablation("stable"),
    "task-oriented-random": _ablation("checked", random_stroke=True),
    "task-agnostic-random": _ablation("stable", random_stroke=True),
    "antipodal-random": _ablation("antipodal", random_stroke=True),
    "fixed-rule": FixedRule,
    "search": Search,
}
