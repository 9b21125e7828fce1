"""The soak: each of its checks can fail, and a short one of a real task passes."""

import mmap

import gymnasium as gym
import numpy as np
import pytest

from twincell.benchmarks.soak import soak_case, soak_env


class Faulty(gym.Env):
    action_space = gym.spaces.Box(-1, 1, (2,))
    observation_space = gym.spaces.Dict(x=gym.spaces.Box(-1, 1, (2,)))

    def __init__(self, fault):
        self.fault, self.kept = fault, []

    def reset(self, *, seed=None, options=None):
        return {"x": np.zeros(2, np.float32)}, {"name": "text"}

    def step(self, action):
        extreme = np.abs(action).max() > 1e6
        if self.fault == "leak":
            # New pages, since the heap may have room left by earlier tests.
            self.kept.append(np.frombuffer(mmap.mmap(-1, 40_000_000)))
            self.kept[-1][:] = 1
        if self.fault == "raise" and extreme:
            raise OverflowError("too far")
        x = (action if self.fault == "unclipped" else action.clip(-1, 1)).astype(np.float32)
        values = {key: np.nan if key == self.fault and extreme else 1.0 for key in ("x", "reward", "force")}
        return {"x": x * values["x"]}, values["reward"], True, False, {"force": values["force"]}


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        (None, []),
        ("x", ["x is not finite", "x left its space"]),
        ("reward", ["reward is not finite"]),
        ("force", ["force is not finite"]),
        ("unclipped", ["x left its space"]),
        ("raise", ["OverflowError: too far"]),
        ("leak", ["memory grew by"]),
    ],
)
def test_each_fault_is_found(fault, expected):
    result = soak_env(Faulty(fault), lambda _: np.zeros(2), iter(range(5 if fault == "leak" else 24)))
    assert len(result["problems"]) == len(expected) and all(map(str.startswith, result["problems"], expected))


@pytest.mark.parametrize("name", ["Connector, batched", "Connector, continuous from state"])
def test_a_task_passes(name):
    result = soak_case(name, 0)
    assert result["steps"] and not result["problems"]
