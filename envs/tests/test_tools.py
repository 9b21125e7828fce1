"""The tool tasks' physics and outcomes, with tools whose answers can be worked out by hand."""

import itertools
import math
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import gymnasium as gym
import numpy as np
import pybullet
import pytest

from twincell.envs import InputError
from twincell.envs.control import WORST_PLANT, Limits
from twincell.envs.geometry import invert, make_pose, moved, pointing_down
from twincell.envs.sim.world import Box
from twincell.envs.skills import routes
from twincell.envs.task import SimulatedCell
from twincell.envs.tools import depth_map, simulation, spec
from twincell.envs.tools.shapes import Part, Tool

CORNERS = np.array(list(itertools.product((-0.5, 0.5), repeat=3)))
FORWARD = -math.pi / 2  # the yaw at which a tool's head leads
stays_inside = partial(routes.stays_inside, radius=spec.GRIPPER_RADIUS)


def mallet(mass=0.6, friction=0.8, head=0.18, density=1.0):
    """A T whose handle runs from x = -0.15 to the middle of its head at 0.15."""
    parts = [
        Part.around(CORNERS * (0.04, head, 0.04) + (0.15, 0, 0), head=True, density=density),
        Part.around(CORNERS * (0.3, 0.03, 0.04), head=False),
    ]
    return Tool(parts=parts, mass=mass, friction=friction, layout="T")


@pytest.fixture
def make():
    with ExitStack() as stack:

        def make(variant, tool=None, seed=0, shortcuts=False, **keywords):
            cell = SimulatedCell(shortcuts=shortcuts)
            env = stack.enter_context(gym.make(f"twincell.envs:Tool{variant}-v0", cell=cell, **keywords))
            env.unwrapped.tools = (tool or mallet(),)
            env.reset(seed=seed)
            return env

        yield make


def grasp(env, reach, aside=0.0, turn=0.0):
    """Grasps the handle `reach` metres from the middle of the head, which ends up on the gripper's +y side."""
    scene = env.unwrapped.scene
    pose = invert(scene.base_from_map) @ scene.shape_pose()
    x, y, *_ = pose @ (0.15 - reach, aside, 0, 1)
    return env.step(spec.GRASPS.action((x, y, 0.008, spec.xyz_yaw_of(pose)[3] + FORWARD + turn)))


def stroke(env, *place):
    return env.step(env.unwrapped.strokes.action(place))


def test_dropped_tools_lie_at_rest_inside_the_map_and_show_where_they_are():
    with gym.make("twincell.envs:ToolSweep-v0") as env:
        for seed in range(25):
            depth = env.reset(seed=seed)[0]["depth"]
            scene = env.unwrapped.scene
            pose = scene.shape_pose()
            points = np.column_stack([scene.tool.vertices, np.ones(len(scene.tool.vertices))])
            points = points @ (invert(scene.base_from_map) @ pose).T
            assert abs(points[:, 2].min()) < 0.002 and np.abs(points[:, :2]).max() < spec.MAP_SPAN / 2
            seen = depth_map.cell_centers(*np.nonzero(depth_map.silhouette(depth)), len(depth))
            np.testing.assert_allclose(seen.min(axis=0), points[:, :2].min(axis=0), atol=0.015)
            np.testing.assert_allclose(seen.max(axis=0), points[:, :2].max(axis=0), atol=0.015)
            for _ in range(30):
                scene.world.wait()
            np.testing.assert_allclose(scene.shape_pose()[:3, 3], pose[:3, 3], atol=0.002)


def test_a_grasp_squeezes_as_told_and_the_wrist_carries_the_weight(make):
    env = make("Sweep")
    observation, reward, terminated, _, info = grasp(env, 0.1)
    scene = env.unwrapped.scene
    assert (reward, terminated, info["grasp_success"], observation["stage"]) == (0.1, False, True, 1)
    assert observation["grasp"][2] == pytest.approx(0.008, abs=5e-4)
    for finger in (0, 1):
        contacts = pybullet.getContactPoints(scene.gripper.body, -1, finger, physicsClientId=scene.world.client)
        assert sum(contact[9] for contact in contacts) == pytest.approx(spec.GRIP_FORCE, rel=0.05)
    assert scene.gripper.state().width == pytest.approx(0.032, abs=0.001)
    assert scene.gripper.arm.load[2] == pytest.approx(0.6 * 9.81, rel=0.1)


@pytest.mark.parametrize(("share", "held"), [(1.5, True), (0.7, False)])
def test_friction_alone_holds_a_tool(make, share, held):
    # Gripped at its centre of mass, it slips once its weight passes the friction of two pads.
    tool = mallet(mass=1.2, friction=share * 1.2 * 9.81 / (2 * spec.GRIP_FORCE))
    info = grasp(make("Sweep", tool), 0.15 - tool.inertia.shape_from_body[0, 3])[4]
    assert (info["grasp_success"], info["failure"]) == (held, "" if held else "dropped")


def test_a_heavy_head_twists_out_of_a_far_grasp_and_not_a_near_one(make):
    tool = mallet(mass=1.2, friction=0.3, density=3.0)
    assert grasp(make("Sweep", tool), 0.06)[4]["grasp_success"]
    assert grasp(make("Sweep", tool), 0.28)[4]["failure"] == "dropped"


@pytest.mark.parametrize(
    ("place", "failure"), [({"aside": 0.12}, "missed"), ({"turn": math.pi / 2}, "gripper_collision")]
)
def test_a_bad_grasp_ends_the_episode_by_name(make, place, failure):
    _, reward, terminated, _, info = grasp(make("Hammer"), 0.15, **place)
    assert (reward, terminated, info["failure"]) == (0, True, failure)
    assert not info["grasp_success"] and not info["is_success"]


def test_the_tool_does_not_shift_when_the_carry_is_skipped(make):
    env = make("Hammer", shortcuts=True)
    grasp(env, 0.2)
    scene = env.unwrapped.scene

    def corners():
        return moved(scene.tool.vertices, invert(scene.gripper.arm.state().pose) @ scene.shape_pose())

    before = corners()
    assert scene.skip_carry(pointing_down((0.0, -0.5, 0.2), 2.0))
    for _ in range(30):
        scene.world.wait()
    np.testing.assert_allclose(corners(), before, atol=0.001)


@pytest.mark.parametrize(
    ("tool", "reach", "start", "failure"),
    [
        (mallet(), 0.16, (-0.3, 0.0, 0.02, FORWARD), None),
        (mallet(), 0.06, (-0.3, 0.0, 0.02, FORWARD), "can_left"),  # too short to reach the edge
        (mallet(), 0.16, (-0.3, 0.11, 0.02, FORWARD), "can_left"),  # sweeps one can
        (mallet(), 0.2, (-0.2, 0.0, 0.02, FORWARD), "early_touch"),  # comes down on the cans
    ],
)
@pytest.mark.parametrize("shortcuts", [False, True])
def test_sweeps(make, tool, reach, start, failure, shortcuts):
    env = make("Sweep", tool, shortcuts=shortcuts)
    grasp(env, reach)
    _, reward, terminated, truncated, info = stroke(env, *start)
    assert (reward, terminated, truncated) == (failure is None, True, False)
    assert (info["is_success"], info["failure"]) == (failure is None, failure or "")
    on_table = [pose[2, 3] > 0.02 for pose in env.unwrapped.scene.target.poses()]
    assert any(on_table) == (failure is not None)


@pytest.mark.parametrize("speed", [0.0, 0.1, 0.3])
@pytest.mark.parametrize("heading", [0.0, 0.9])
def test_a_can_that_lies_down_never_gains_speed(speed, heading):
    with gym.make("ToolSweep-v0") as env:
        env.reset(seed=0)
        scene = env.unwrapped.scene
        world, can = scene.world, scene.target.bodies[0]
        scene.remove_tool()
        pose = make_pose((0.0, -0.6, spec.CAN_RADIUS), (0, 0, heading)) @ make_pose(rotation=(math.pi / 2, 0, 0))
        world.set_pose(can, pose)
        velocity = speed * pose[:3, 0]
        pybullet.resetBaseVelocity(can, velocity, np.cross((0, 0, 1), velocity) / spec.CAN_RADIUS, world.client)
        for _ in range(125):
            world.wait()
        assert math.hypot(*pybullet.getBaseVelocity(can, world.client)[0]) < max(speed, 0.001)


def test_a_gripper_that_hits_a_can_fails(make):
    env = make("Sweep")
    scene = env.unwrapped.scene
    scene.edge += 0.12  # so that the sweep goes on into the cans
    grasp(env, 0.16)
    assert stroke(env, -0.3, 0.0, 0.02, -FORWARD)[4]["failure"] == "gripper_collision"


@pytest.mark.parametrize(
    ("reach", "start", "failure"),
    [
        (0.15, (-0.07, -0.15, -0.012, 0.3), None),
        (0.15, (-0.07, -0.15, -0.012, 2.0), "peg_proud"),  # swings at nothing
        (0.24, (-0.04, -0.125, -0.012, 0.1), "handle_strike"),
        (0.15, (-0.05, -0.15, -0.012, 0.0), "early_touch"),
        (0.1, (-0.05, -0.1, -0.012, 0.3), "too_close"),
    ],
)
@pytest.mark.parametrize("shortcuts", [False, True])
def test_swings(make, reach, start, failure, shortcuts):
    env = make("Hammer", mallet(head=0.12), shortcuts=shortcuts)
    grasp(env, reach)
    info = stroke(env, *start)[4]
    assert (info["is_success"], info["failure"]) == (failure is None, failure or "")
    assert failure == "handle_strike" or (env.unwrapped.scene.target.travel() > 0.02) == (failure is None)


def test_tools_that_droop_in_the_carry_fail_unless_the_carry_is_skipped(make):
    def failure(reach, friction, shortcuts):
        env = make("Sweep", mallet(mass=1.2, friction=friction), shortcuts=shortcuts)
        return grasp(env, reach)[4]["failure"] or stroke(env, -0.36, 0.0, 0.015, FORWARD)[4]["failure"]

    # A grasp that only just holds is chaotic, so rounding decides which of these droop.
    cases = itertools.product((0.19, 0.185, 0.18), (0.2, 0.205, 0.21, 0.215, 0.22, 0.225))
    drooped = (
        case for case in cases if not failure(*case, True) and failure(*case, False) in ("dropped", "early_touch")
    )
    assert len(list(itertools.islice(drooped, 2))) == 2


def test_a_tool_that_snaps_straight_in_the_fingers_is_lifted_by_the_stiffest_arm_under_low_limits(monkeypatch):
    monkeypatch.setattr(simulation, "LIMITS", replace(simulation.LIMITS, force=45.0, torque=9.0))
    monkeypatch.setattr(simulation.SimHand, "speed", 0.053)
    with gym.make("twincell.envs:ToolSweep-v0", cell=SimulatedCell(**WORST_PLANT._asdict())) as env:
        # How hard it snaps is chaotic, so this looks for a jolt that passes the lift's guard and not the limit.
        for aside in np.arange(40) * 1e-5:
            env.reset(seed=543856856)
            env.unwrapped.scene.robot.keep_ticks(ticks := [])
            info = env.step(np.array([-0.19204 + aside, 0.05319, -0.97693, 0.19612]))[4]
            if jolted := 33 < np.linalg.norm(np.array(ticks)[:, 7:10], axis=1).max() < 45:
                break
    assert jolted and info["grasp_success"]


@pytest.mark.parametrize("recorded", [False, True])
def test_a_collision_that_would_stop_a_cell_costs_only_the_episode(make, recorded):
    env = make("Hammer", render_mode="rgb_array")
    scene = env.unwrapped.scene
    if recorded:
        env.unwrapped.on_frame = lambda: None
    grasp(env, 0.15)
    ceiling = make_pose(scene.gripper.arm.state().pose[:3, 3] + (0, 0, 0.2))
    scene.world.add_body([Box((0.3, 0.3, 0.04), (0, 0, 0))], ceiling, friction=1.0)
    _, reward, terminated, _, info = stroke(env, -0.07, -0.15, -0.012, 0.3)
    assert (reward, terminated, info["failure"]) == (0, True, "fault")
    env.reset(seed=0)
    assert grasp(env, 0.15)[4]["grasp_success"]


def test_the_tool_is_put_away_only_for_a_video_which_changes_no_result(make):
    results, frames = [], []
    for recorded in (False, True):
        env = make("Hammer", mallet(head=0.12), render_mode="rgb_array")
        scene = env.unwrapped.scene
        if recorded:
            env.unwrapped.on_frame = lambda scene=scene: frames.append(scene.gripper.arm.state().pose[:3, 3])
        results.append((grasp(env, 0.15), stroke(env, -0.07, -0.15, -0.012, 0.3)))
        assert scene.gripper.state().holding != recorded
    np.testing.assert_equal(*results)
    # From the parked pose and back to it, never further between frames than the arm can go.
    assert np.linalg.norm(np.diff([scene.park[:3, 3], *frames, scene.park[:3, 3]], axis=0), axis=1).max() < 0.03
    assert np.abs((invert(scene.base_from_map) @ scene.shape_pose())[:3, 3]).max() < 0.05


def test_a_swing_comes_to_rest_before_the_post(make):
    env = make("Hammer")
    grasp(env, 0.17)
    scene, forces = env.unwrapped.scene, []
    scene.world.observers.append(lambda: forces.append(np.linalg.norm(scene.gripper.arm.load[:2])))
    assert stroke(env, -0.1, -0.17, -0.015, 0.0)[4]["is_success"]
    assert 0.035 < scene.target.travel() < spec.PEG_PROUD and 20 < max(forces) < 40


@pytest.mark.parametrize(("force", "moves"), [(18.0, False), (22.0, True)])
def test_the_peg_resists_with_20_newtons(make, force, moves):
    scene = make("Hammer").unwrapped.scene
    push = (scene.target.bodies[0], 0, (force, 0, 0), (0, 0, 0), pybullet.LINK_FRAME, scene.world.client)
    scene.world.actuators.append(lambda: pybullet.applyExternalForce(*push))
    for _ in range(5):
        scene.world.wait()
    assert (scene.target.travel() > 0.001) == moves


def test_a_stroke_that_would_take_the_tool_out_of_bounds_is_not_made(make):
    env = make("Hammer")
    grasp(env, 0.28)
    pose = env.unwrapped.scene.gripper.arm.state().pose
    assert stroke(env, -0.1, -0.3, -0.012, math.pi)[4]["failure"] == "out_of_bounds"
    np.testing.assert_array_equal(env.unwrapped.scene.gripper.arm.state().pose, pose)


def test_the_middle_of_a_turn_must_stay_inside_too():
    limits, held = Limits(low=(-1, -1, 0), high=(0.28, 1, 1)), np.array([(0.3, 0.0, 0.0)])
    left, right, back = (pointing_down((0, 0, 0.5), yaw) for yaw in (0.6, -0.6, 2.0))
    assert stays_inside(limits, left, back, held) and stays_inside(limits, right, right, held)
    assert not stays_inside(limits, left, right, held)
    # The tip grazes the wall by a hair, between two of the angles that are checked.
    assert not stays_inside(Limits(low=(-1, -1, 0), high=(0.29999, 1, 1)), left, pointing_down((0, 0, 0.5), -0.5), held)


def test_the_open_gripper_itself_must_stay_inside():
    limits, nothing = Limits(low=(-1, -1, 0), high=(0.3, 1, 1)), np.zeros((0, 3))
    # An open 2F-85 reaches 74 mm from its axis. Its fingertips may still go right down to the floor.
    clear, grazing = (pointing_down((x, 0, 0.0001)) for x in (0.21, 0.23))
    assert stays_inside(limits, clear, clear, nothing) and not stays_inside(limits, clear, grazing, nothing)


def test_options_are_refused(make):
    with pytest.raises(InputError, match=r"one of 'count', not 'offset'"):
        make("Sweep").reset(options={"offset": 0})
