"""The connector task's physics and outcomes, judged by the simulation's ground truth."""

import math
from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose

from twincell.envs.connector.parts import flange_from_tool, grip
from twincell.envs.connector.spec import CATALOGUE
from twincell.envs.control import Setpoint
from twincell.envs.errors import ForceFault, InputError
from twincell.envs.geometry import displacement, invert, make_pose
from twincell.envs.robots.arms import ARMS
from twincell.envs.task import SimulatedCell

CLEARANCE, DEPTH = 0.0003, 0.008


def make(**keywords):
    return closing(gym.make("twincell.envs:ConnectorSearch-v0", **keywords))


@pytest.fixture
def env():
    with make() as env:
        yield env


@pytest.fixture(params=["compiled", "pybullet"])
def either(request):
    with make(physics=request.param) as env:
        yield env


def scene_of(env):
    return env.unwrapped._scene


def plug_place(env):
    """Where the plug's tip truly is, from the middle of the socket's face, with z into the hole."""
    return displacement(scene_of(env).variation.base_from_socket, scene_of(env).plug_pose())[:3]


def play(env, seed, policy, steps=50, **options):
    """Runs an episode of a policy of `info["offset"]`, and returns each step's info."""
    infos = [env.reset(seed=seed, options=options)[1]]
    for _ in range(steps):
        *_, terminated, truncated, info = env.step(policy(infos[-1]["offset"]))
        infos.append(info)
        if terminated or truncated:
            break
    return infos[1:]


def towards(goal):
    return lambda offset: (goal - offset) / 0.001


@pytest.mark.parametrize("axis", [0, 1], ids=["x", "y"])
@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize(("margin", "enters"), [(-0.00003, True), (0.00003, False)], ids=["inside", "outside"])
@pytest.mark.parametrize("physics", ["compiled", "pybullet"])
def test_a_sliding_plug_enters_only_within_the_clearance(physics, axis, side, margin, enters):
    goal = np.eye(2)[axis] * side * (CLEARANCE + margin)
    with make(physics=physics) as env:
        for seed in range(3):
            infos = play(env, seed, towards(goal), steps=10, offset=goal + 0.003 * np.eye(2)[1 - axis])
            assert infos[-1]["is_success"] == enters
            assert plug_place(env)[2] == pytest.approx(DEPTH * enters, abs=1e-4)


def test_the_plug_presses_with_about_5_newtons(either):
    env = either
    for seed in range(6):
        env.reset(seed=seed, options={"offset": (0.001, 0.002)})
        pressing = [-env.step(np.array([0.5, 0.1]))[0]["wrench"][:, 2].mean() for _ in range(6)]
        assert_allclose(pressing, 5.0, atol=0.75)


def test_steady_sliding_meets_coulomb_friction(either):
    env = either
    for seed in range(12):
        env.reset(seed=seed, options={"offset": (0.001, 0.002)})
        scene = scene_of(env)
        goal = scene.robot.controller.read().pose @ make_pose((0.005, 0.0, 0.003))
        scene.robot.controller.run(Setpoint(pose=goal, speed=0.005, press=5.0), 60)
        fx, _, fz = scene.robot.arm.load[:3]
        assert fx / fz == pytest.approx(scene.variation.friction, rel=0.05)


@pytest.mark.parametrize("signs", [(1, 1), (1, -1), (-1, 1), (-1, -1)])
@pytest.mark.parametrize("offset", [(2, 0), (0, 2), (2, 1)], ids=["one wall", "the other", "both"])
def test_the_torque_says_where_the_plug_is_held_up(offset, signs):
    """By statics: on one wall, the load acts at that wall's edge; on two, under the plug's middle."""
    offset = 0.001 * np.multiply(offset, signs)
    with make(randomize=False) as env:
        env.reset(options={"offset": offset})
        _, _, fz, tx, ty, _ = [env.step(np.zeros(2)) for _ in range(5)][-1][0]["wrench"].mean(0)
    edge = np.sign(offset) * (np.array([0.02265, 0.01565]) / 2 + CLEARANCE) - offset
    assert_allclose([-ty / fz, tx / fz], 0 * edge if offset.all() else edge, atol=0.0015)


def test_a_sliding_plug_never_feels_more_torque_than_its_edge_could_give():
    with make(randomize=False) as env:
        env.reset(options={"offset": (0.002, 0.001)})
        wrench = np.concatenate([env.step(np.array([0.9, 0.5]))[0]["wrench"] for _ in range(5)])
    assert (np.abs(wrench[:, 3:5] / wrench[:, 2:3]) < np.array([0.01565, 0.02265]) / 2 + 0.001).all()


def test_a_plug_that_slides_on_two_walls_is_held_up_under_its_middle():
    with make(randomize=False) as env:
        env.reset(options={"offset": (0.002, 0.001)})
        wrench = np.concatenate([env.step(np.array([0.2, 0.9]))[0]["wrench"] for _ in range(4)])
    # Until it breaks loose, friction can also twist it about its axis.
    assert np.abs(wrench[:, 3:5]).max() < 0.003 and np.abs(wrench[12:, 5]).max() < 0.003


def test_a_step_moves_a_millimetre_an_axis_at_most(env):
    rng, longest = np.random.default_rng(0), 0.0
    for seed in range(6):
        infos = play(env, seed, lambda offset: rng.choice([-5.0, -1.0, 1.0, 5.0], 2), steps=25)
        longest = max(longest, np.abs(np.diff([info["offset"] for info in infos], axis=0)).max(initial=0))
    # Yielding to a snag can add a hundredth of a millimetre to what was commanded.
    assert longest == pytest.approx(0.001, abs=2e-5)


def test_the_reported_offset_is_the_plugs_true_one(env):
    for seed in range(5):
        _, info = env.reset(seed=seed)
        assert_allclose(info["offset"], plug_place(env)[:2], atol=5e-5)


@pytest.mark.parametrize(("force", "fails"), [(26.0, False), (34.0, True)])
def test_passing_30_newtons_ends_the_episode(env, force, fails):
    env.reset(seed=0, options={"offset": (0.004, 0.003)})
    scene = scene_of(env)
    # One sample: the arm would yield to a lasting load before it grew that large.
    scene.robot.sensor.next_errors()[3] = np.array([0, 0, -force, 0, 0, 0]) - scene.robot.arm.load
    _, reward, terminated, _, info = env.step(np.zeros(2))
    assert (terminated, info["is_success"], info["failure"]) == (fails, False, "excess_force" if fails else "")
    assert (reward < -9) == fails


def test_a_blow_to_the_tool_fails_as_excess_force(env):
    env.reset(seed=0, options={"offset": (0.004, 0.003)})
    arm = scene_of(env).robot.arm
    arm.body = (*arm.body[:2], (0.25, 0.0, 0.0), (0.0, 0.0, 0.0))
    *_, terminated, _, info = env.step(np.zeros(2))
    assert terminated and info["failure"] == "excess_force"


@pytest.mark.parametrize(
    "connector", ["power", {"width": 0.008, "height": 0.005, "clearance": 0.0002, "depth": 0.005}], ids=["power", "own"]
)
def test_a_scripted_expert_seats_the_plug(connector):
    with make(connector=connector) as env:
        for seed in range(30):
            infos = play(env, seed, towards(0.0))
            assert infos[-1]["is_success"] and len(infos) <= 7
            assert plug_place(env)[2] == pytest.approx(env.unwrapped.connector.depth, abs=1e-4)


def test_random_actions_mostly_fail(env):
    rng = np.random.default_rng(0)
    successes = sum(play(env, seed, lambda offset: rng.uniform(-1, 1, 2))[-1]["is_success"] for seed in range(50))
    assert successes <= 20


def test_outcomes_agree_with_a_four_times_finer_simulation(env):
    goals = np.random.default_rng(0).uniform(-0.0005, 0.0005, (80, 2))
    with make(cell=SimulatedCell(substeps=4)) as finer:
        coarse, fine = (
            np.array([play(each, seed, towards(goal), steps=8)[-1]["is_success"] for seed, goal in enumerate(goals)])
            for each in (env, finer)
        )
    assert 0.35 < fine.mean() < 0.65
    # They differ only at the edge of the clearance. Friction can leave the wrist bent by 2.5 N, or 0.125 mm.
    assert (coarse & fine)[np.abs(goals).max(axis=1) < CLEARANCE - 0.000125].all()
    assert (coarse == fine).mean() >= 0.93


@pytest.fixture(scope="module")
def episodes():
    """The variation and start offset of each of many episodes, and those of the nominal cell."""
    with make() as env, make(randomize=False) as fixed:
        fixed.reset(seed=0)
        starts = [(env.reset(seed=seed)[1]["offset"], scene_of(env).variation) for seed in range(200)]
        return np.array([start for start, _ in starts]), [each for _, each in starts], scene_of(fixed).variation


def assert_fills(values, low, high):
    low, high = np.asarray(low), np.asarray(high)
    shares = (np.array(values) - low) / (high - low)
    assert (np.abs(shares.min(axis=0) - 0.025) < 0.026).all() and (np.abs(shares.max(axis=0) - 0.975) < 0.026).all()


def test_randomisation_fills_its_ranges(episodes):
    starts, variations, nominal = episodes
    mount = np.repeat([0.002, math.radians(1)], 3)
    sockets = np.array([displacement(nominal.base_from_socket, each.base_from_socket) for each in variations])
    assert_fills(starts, (-0.00453, -0.00313), (0.00453, 0.00313))
    assert_fills([each.tool_from_plug[:3, 3] for each in variations], -0.001, 0.001)
    assert_fills([displacement(nominal.tool_from_camera, each.tool_from_camera) for each in variations], -mount, mount)
    assert_fills([each.friction for each in variations], 0.2, 0.5)
    assert_fills(sockets[:, [0, 1, 5]], (-0.05, -0.05, -math.pi / 6), (0.05, 0.05, math.pi / 6))
    assert np.ptp([each.colors for each in variations], axis=0).min() > 0.3
    assert np.ptp([(v.light.direction, v.light.color, v.light.ambient) for v in variations], axis=0).min() > 0.15


def test_a_ur5_reaches_every_scene_clear_of_the_table_and_of_singularities(episodes):
    for variation in episodes[1]:
        joints = ARMS["UR5"].kinematics.inverse(
            variation.base_from_socket @ invert(flange_from_tool(grip(CATALOGUE["power"])) @ variation.tool_from_plug)
        )
        assert ARMS["UR5"].kinematics.link_frames(joints)[2:, 2, 3].min() > 0.2
        assert np.abs(np.sin(joints[[2, 4]])).min() > 0.5


def test_without_randomisation_only_the_start_varies():
    with make(randomize=False) as env:
        first, second = (env.reset(seed=seed, options={"offset": (0.002, 0.002)})[0] for seed in (0, 1))
        assert all(np.array_equal(first[key], second[key]) for key in first)
        assert (env.reset(seed=0)[1]["offset"] != env.reset(seed=1)[1]["offset"]).all()


@pytest.mark.parametrize(
    ("connector", "cause"),
    [
        ("usb-z", "power.*usb-z"),
        ({"width": 0.02}, "height"),
        ({"width": 22.65, "height": 0.015}, "width.*metres"),
        ({"width": 0.02, "height": 0.015, "clearence": 0.001}, "clearence"),
    ],
)
def test_a_bad_connector_is_named(connector, cause):
    with pytest.raises(InputError, match=cause):
        make(connector=connector)


@pytest.mark.parametrize("options", [{"offset": (3, 2)}, {"offset": (0, math.nan)}, {"ofset": (0, 0)}])
def test_a_bad_reset_option_is_named(env, options):
    with pytest.raises(InputError, match=next(iter(options))):
        env.reset(options=options)


def test_after_a_fault_step_raises_it_again(env):
    env.reset(seed=0)
    fault = scene_of(env).robot.controller.halt(ForceFault("too hard"))
    for _ in range(2):
        with pytest.raises(ForceFault) as raised:
            env.step(np.zeros(2))
        assert raised.value is fault
