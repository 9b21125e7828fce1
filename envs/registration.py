"""The tasks' Gymnasium ids."""

from collections.abc import Callable
from typing import Any, SupportsFloat

import gymnasium as gym
from gymnasium.envs.registration import WrapperSpec

CONNECTOR_SEARCH = "ConnectorSearch-v0"
TOOL_SWEEP, TOOL_HAMMER = "ToolSweep-v0", "ToolHammer-v0"
FRUIT_GRASP = "FruitGrasp-v0"

# Entry point and step limit. The entry points are strings so that registering loads no simulator.
_TASKS = {
    CONNECTOR_SEARCH: ("twincell.envs.connector.env:ConnectorSearchEnv", 50),
    TOOL_SWEEP: ("twincell.envs.tools.env:ToolSweepEnv", 2),
    TOOL_HAMMER: ("twincell.envs.tools.env:ToolHammerEnv", 2),
    FRUIT_GRASP: ("twincell.envs.fruit.env:FruitGraspEnv", 24),
}
ENV_IDS = tuple(_TASKS)


class NameTimeout(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Names the time limit in `info["failure"]`, as tasks name every other failure."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        super().__init__(env)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        timed_out = truncated and not terminated
        if timed_out:
            info["failure"] = "timeout"
        return observation, reward, terminated, timed_out, info


def register_task(env_id: str, entry_point: str | Callable[..., gym.Env[Any, Any]], steps: int) -> None:
    """Registers a task with its step limit, unless Gymnasium knows it already."""
    if env_id not in gym.registry:
        wrapper = WrapperSpec(NameTimeout.__name__, f"{__name__}:{NameTimeout.__name__}", {})
        # After a first reset that failed, as at a cell's fault, Gymnasium's passive checker crashes in the next step.
        gym.register(
            env_id, entry_point, max_episode_steps=steps, disable_env_checker=True, additional_wrappers=(wrapper,)
        )


def register() -> None:
    """Registers the package's own tasks."""
    for env_id, (entry_point, steps) in _TASKS.items():
        register_task(env_id, entry_point, steps)
