"""A copy or a pickle of an env is independent of it, and goes on as an env that was never copied does."""

import copy
import pickle
import subprocess
import sys
from contextlib import ExitStack
from types import SimpleNamespace
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence

from twincell.agents import load_policy
from twincell.envs import InputError
from twincell.envs.geometry import make_pose
from twincell.envs.sim.arm import SimArm
from twincell.envs.sim.bullet import pybullet
from twincell.envs.sim.world import Box, World
from twincell.envs.task import TaskEnv

CASES = {
    "compiled": ("ConnectorSearch-v0", {"connector": "random", "yaw": True}),
    "pybullet": ("ConnectorSearch-v0", {"physics": "pybullet"}),
    "sweep": ("ToolSweep-v0", {}),
    "hammer": ("ToolHammer-v0", {}),
    "fruit": ("FruitGrasp-v0", {"image_size": 48}),
}
CUBE = [Box((0.1, 0.1, 0.1), (0.0, 0.0, 0.0))]


def pickled(env):
    return pickle.loads(pickle.dumps(env))


@pytest.fixture
def closed():
    """Closes an env when the test ends."""
    with ExitStack() as stack:
        yield stack.enter_context


def make(case, **keywords):
    env_id, own = CASES[case]
    return gym.make(env_id, max_episode_steps=3, **own, **keywords)


def calls(env):
    """Two unseeded episodes' worth of resets (None) and actions, near the middle so that they touch things."""
    actions = np.random.default_rng(0).uniform(-1, 1, (6, *env.action_space.shape))
    actions[:, :2] *= 0.15 if actions.shape[1] == 4 else 1.0
    return [None, *actions[:3], None, *actions[3:]]


def result(env, call):
    try:
        return env.reset() if call is None else env.step(call)
    except gym.error.ResetNeeded:
        return "ended"


def same(a, b):
    return data_equivalence(a, b, exact=True)


@pytest.mark.parametrize("case", CASES)
def test_a_copy_at_any_moment_goes_on_alike_and_leaves_the_original_alone(closed, case):
    alone, original = closed(make(case)), closed(make(case))
    for env in (alone, original):
        env.reset(seed=5)
    # Over the two episodes, each moment meets both ways to copy.
    ways = [copy.deepcopy, pickled] * 2 + [pickled, copy.deepcopy] * 2
    for call, duplicate in zip(calls(alone), ways, strict=True):
        # The copy is next to be copied. It has only replayed this episode, so earlier ones must have left no trace.
        twin, expected = closed(duplicate(original)), result(alone, call)
        assert same(result(twin, call), expected) and same(result(original, call), expected)
        original.close()
        original = twin


@pytest.mark.parametrize("case", ["sweep", "hammer"])
def test_a_copy_made_with_the_tool_in_the_fingers_makes_the_same_stroke(closed, case):
    env = closed(make(case, render_mode="rgb_array"))
    policy = load_policy(env)
    assert any(env.step(policy.predict(env.reset(seed=seed)[0])[0])[4]["grasp_success"] for seed in range(3))
    twin = closed(copy.deepcopy(env))
    assert same(twin.step(np.zeros(4)), env.step(np.zeros(4))) and same(twin.render(), env.render())


def test_a_pickle_goes_on_alike_in_another_process(closed):
    envs = [closed(make(case)) for case in CASES]
    for env in envs:
        env.reset(seed=1, options={"count": 2} if env is envs[-1] else None)
        env.reset()
    jobs = [(env, calls(env)[1]) for env in envs]
    script = """
import pickle, sys
results = [(env.step(action), env.reset()) for env, action in pickle.load(sys.stdin.buffer)]
pickle.dump(results, sys.stdout.buffer)
"""
    run = subprocess.run([sys.executable, "-c", script], input=pickle.dumps(jobs), stdout=subprocess.PIPE, check=True)
    for (env, action), found in zip(jobs, pickle.loads(run.stdout), strict=True):
        assert same(found, (env.step(action), env.reset()))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, pickled])
@pytest.mark.parametrize("physics", ["compiled", "pybullet"])
def test_a_copy_keeps_its_options_and_its_encoders(closed, physics, duplicate):
    from twincell.encoders.wrappers import AssemblyFeatures

    env, offset = closed(AssemblyFeatures(gym.make("ConnectorSearch-v0", physics=physics))), np.array([0.003, 0.0])
    env.reset(seed=0, options={"offset": offset})
    offset[:] = 0.0
    assert same(closed(duplicate(env)).step(np.ones(2)), env.step(np.ones(2)))


def test_an_env_without_an_episode_is_copied_as_one(closed):
    env = closed(make("pybullet").unwrapped)
    assert same(closed(pickled(env)).reset(seed=0), env.reset(seed=0))
    with pytest.raises(InputError):
        env.reset(options={"misspelt": 1})
    twin = closed(pickled(env))
    assert result(twin, np.zeros(2)) == "ended" and same(twin.reset(), env.reset())


class Bare(NamedTuple):
    """A cell whose scene is nothing but the env's own world."""

    kind: str = "simulated"

    def open(self, env):
        return SimpleNamespace(close=env.world.close)


class Throw(TaskEnv):
    """A user's task that holds its world itself, counts its episodes, and draws random numbers in its steps."""

    def __init__(self, kind="simulated"):
        super().__init__(Bare(kind))
        self.action_space = gym.spaces.Box(-1.0, 1.0, (1,))
        self.world, self.episodes, self.bonus, self.score = World(2), 0, 0.0, lambda height: 2 * height
        self.throws = []

    def _begin(self, scene, rng, options):
        self.world.clear()
        self.episodes, self.rng = self.episodes + 1, rng
        self.ball = self.world.add_body(CUBE, make_pose((0, 0, self.episodes)), friction=1.0, mass=1.0, inertia=1.0)
        return {}, {"episode": np.array([self.episodes])}

    def _act(self, scene, action):
        velocity = action[0], self.np_random.normal(), self.rng.normal()
        pybullet.resetBaseVelocity(self.ball, velocity, (0, 0, 0), self.world.client)
        self.world.wait()
        self.throws.append(velocity)
        pose = self.world.pose_of(self.ball)
        return {"pose": pose}, self.score(pose[2, 3]) + self.bonus, False, {"failure": None}


@pytest.fixture
def throw(closed):
    env = closed(Throw())
    for _ in range(2):
        env.reset()
        env.step([0.5])
    return env


def test_a_users_task_is_copied_and_gets_whole_infos(closed, throw):
    throw.bonus = 3.0
    twin = closed(copy.deepcopy(throw))
    assert twin.throws == throw.throws and twin.throws is not throw.throws
    found = twin.step([1.0]), twin.reset()
    assert same(found, (throw.step([1.0]), throw.reset()))
    assert same(found[0][4], {"is_success": False, "failure": "", "episode": np.array([2])})


@pytest.mark.parametrize(
    "change",
    [
        lambda env: env.world.add_body(CUBE, np.eye(4), friction=1.0),
        lambda env: env.world.actuators.append(lambda: None),
        lambda env: pybullet.changeDynamics(env.ball, -1, mass=2.0, physicsClientId=env.world.client),
        lambda env: env.world.wait(),
        lambda env: env.rng.normal(),
    ],
)
def test_a_scene_that_was_changed_from_outside_is_refused(throw, change):
    change(throw)
    with pytest.raises(InputError, match="Throw cannot be copied"):
        copy.deepcopy(throw)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, pickle.dumps])
def test_an_env_that_is_connected_to_a_cell_is_refused(closed, duplicate):
    told = closed(Throw("physical"))
    assert copy.deepcopy(told).episodes == 0
    told.reset()
    with pytest.raises(InputError, match="Throw is connected to a cell"):
        duplicate(told)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickle.dumps])
def test_a_world_is_never_shared(throw, duplicate):
    arm = SimArm(throw.world, CUBE, np.eye(4))
    for each in [throw.world] if duplicate is copy.copy else [throw.world, arm]:
        with pytest.raises(InputError, match="World cannot be copied"):
            duplicate(each)
