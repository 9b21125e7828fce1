"""Reads either kind of learned connector policy."""

from pathlib import Path

from twincell.agents.connector.actor import Actor, LearnedPolicy
from twincell.agents.connector.wide.policy import KIND, MemoryPolicy, Networks
from twincell.agents.environments import Env
from twincell.agents.shipped import shipped_file
from twincell.encoders import storage
from twincell.envs.connector.task import CONNECTOR_SEARCH
from twincell.envs.errors import InputError


def load(env: Env, path: Path) -> LearnedPolicy | MemoryPolicy:
    """The policy in a file. In an env with yaw, the shipped file stands for the one that has a yaw action."""
    yaw = env.get_wrapper_attr("yaw")
    if yaw and path == shipped_file(CONNECTOR_SEARCH):
        path = shipped_file(f"{CONNECTOR_SEARCH}-yaw")
        if env.get_wrapper_attr("randomize") == "wide":
            raise InputError(
                'the shipped policy for yaw knows the usual scene alone; leave out yaw or randomize="wide"'
            )
    has_memory = path.is_file() and storage.read_header(path)["kind"] == KIND
    weights = Networks.load(path) if has_memory else Actor.load(path)
    if (weights.mean.out_features == 3) != yaw:
        trained, remedy = ("without", "leave out") if yaw else ("with", "add")
        raise InputError(f"{path} was trained {trained} a yaw action; {remedy} --yaw, or yaw=True in Python")
    policy = MemoryPolicy(env, weights) if isinstance(weights, Networks) else LearnedPolicy(env, weights)
    policy.file = path
    return policy
