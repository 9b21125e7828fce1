"""Chamfers, tilt, springs, latches and further sections, against statics and plane geometry."""

import math

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose

from twincell.envs.connector import dynamics, parts
from twincell.envs.connector.contact import Fit
from twincell.envs.connector.outlines import ellipse, rectangle
from twincell.envs.connector.plug import Plug
from twincell.envs.connector.section import Section
from twincell.envs.connector.simulation import LIMITS
from twincell.envs.connector.spec import parse_connector
from twincell.envs.control import BEST_PLANT, PERIOD, WORST_PLANT, Plant, Setpoint
from twincell.envs.errors import InputError
from twincell.envs.geometry import displacement, make_pose, pointing_down
from twincell.envs.sim.arm import MASS
from twincell.envs.sim.robot import SimRobot

TIGHT = {"clearance": 0.00003, "chamfer": 0.0006, "sliding_force": 10.0, "click_force": 12.0}
FACE = pointing_down((0.0, -0.5, 0.05))


class Rig:
    """A plug just above a socket that may be tilted, with a noisy sensor if it has a seed."""

    def __init__(
        self, spec, offset, friction=0.35, plant=None, tilt=(0, 0), substeps=1, seed=None, hover=0.0005, **sections
    ):
        self.connector = connector = parse_connector(spec)
        self.socket = dynamics.Socket(Fit.of(connector, **sections), FACE @ make_pose(rotation=(*tilt, 0)), friction)
        self.arm = dynamics.PlugArm(FACE @ make_pose((*offset, -hover)), self.socket, substeps, plant or Plant())
        noise = None if seed is None else np.random.default_rng(seed)
        self.robot = SimRobot(self.arm, self.arm, LIMITS, noise=noise, loop=dynamics.PlugLoop)
        seated = FACE @ make_pose((0, 0, connector.depth))
        self.plug = Plug(self.robot, seated, connector.depth, connector.insertion_force, False, connector.chamfer)
        self.offset = np.array(offset, float)

    @property
    def tip(self):
        return displacement(self.socket.pose, self.arm.tool_pose())[:3]

    def run(self, move, ticks, **how):
        """Follows a move from here, and returns the tip's position and the force on it at each tick."""
        setpoint, rows = Setpoint(pose=self.robot.controller.read().pose @ make_pose(move), **how), []
        self.robot.controller.follow(setpoint)
        for _ in range(ticks):
            self.robot.controller.tick()
            rows.append([*self.tip, *self.arm.load[:3]])
        return np.array(rows)

    def rest(self, ticks=60):
        return self.run((0, 0, 0.03), ticks, speed=0.0, press=5.0)[-1, 2]

    def tries(self):
        """Whether a touch and a slide on the spot end in a drop."""
        self.plug.touch(self.offset)
        self.plug.slide(self.offset, 0.0)
        assert not self.plug.reading.overloaded
        return self.plug.has_dropped()


@pytest.mark.parametrize("friction", [0.2, 0.5])
@pytest.mark.parametrize("shape", ["power", "round"])
def test_a_chamfer_is_a_wedge_with_friction(shape, friction):
    spec = {"shape": shape, "chamfer": 0.002}
    for start, move, ratio in [
        (0.0019, -1, (1 - friction) / (1 + friction)),
        (0.0007, 1, (1 + friction) / (1 - friction)),
    ]:
        rig = Rig(spec, (start, 0), friction)
        rig.rest()
        x, _, z, fx, _, fz = rig.run((move * 0.002, 0, 0.01), 160, speed=0.001, press=3.0)[-40:].T
        assert_allclose(x + z, 0.0003 + 0.002, atol=1.5e-5)
        assert fx.mean() / fz.mean() == pytest.approx(ratio, rel=0.03)


@pytest.mark.parametrize("friction", [0.2, 0.5])
def test_a_free_body_gathers_speed_down_a_chamfer_as_on_a_slope(friction):
    socket = dynamics.Socket(Fit.of(parse_connector({"shape": "power", "chamfer": 0.002})), np.eye(4), friction)
    body, timestep = ((0.002, 0.0, 0.0003), (0.0, 0.0, 0.0, 1.0), (0.0, 0.0, 0.0), (0.0, 0.0, 0.0)), PERIOD / 8
    for _ in range(10):
        position, orientation, (vx, vy, vz), angular = body
        body = dynamics.step((position, orientation, (vx, vy, vz + timestep * 5 / MASS), angular), socket, timestep)[0]
    assert body[2][2] == pytest.approx((1 - friction) / 2 * 5 / MASS * 10 * timestep, rel=0.02)


@pytest.mark.parametrize("shape", ["usb-a", "usb-c", "rj45", "keyed"])
def test_the_capture_range_is_the_clearance_and_the_chamfer(shape):
    for direction in np.array([(1, 0), (0, 1), (-1, 0), (0, -1)]):
        inside, outside = (Rig({"shape": shape, **TIGHT}, direction * (0.00063 + by), 0.2) for by in (-8e-5, 3e-5))
        assert inside.tries() and inside.tip[2] == pytest.approx(0.008, abs=2e-5)
        assert not outside.tries() and abs(outside.tip[2]) < 1e-5


@pytest.mark.parametrize("plant", [BEST_PLANT, Plant(), WORST_PLANT])
@pytest.mark.parametrize("friction", [0.2, 0.5])
def test_a_plug_that_comes_down_on_its_chamfer_is_seated(plant, friction):
    """A corner of the chamfer is the worst: its groove is only 35° steep."""
    for seed, (shape, offset) in enumerate([("power", (4.5, -4.5)), ("hdmi", (-4.5, 0)), ("barrel", (3, 3))]):
        rig = Rig({"shape": shape, **TIGHT}, np.array(offset) / 1e4, friction, plant, (0.003, -0.002), seed=seed)
        assert rig.tries() and rig.tip[2] == pytest.approx(0.008, abs=1e-4)


@pytest.mark.parametrize("substeps", [1, 4])
def test_springs_resist_both_ways_and_a_latch_gives_way_before_the_seat(substeps):
    rig = Rig({"shape": "usb-a", **TIGHT}, (0, 0), plant=WORST_PLANT, substeps=substeps)
    z, force = rig.run((0, 0, 0.0085), 1000, speed=0.0011)[:, [2, 5]].T
    assert_allclose(force[(z > 0) & (z < 0.0015)], 0, atol=0.1)
    assert_allclose(force[(z > 0.0025) & (z < 0.0065)], -10, atol=0.1)
    assert force.min() == pytest.approx(-22, abs=0.5) and 0.007 < z[force.argmin()] < 0.0077
    assert force[-1] > -11
    z, force = rig.run((0, 0, -0.0085), 1000, speed=0.0011)[:, [2, 5]].T
    assert force.max() == pytest.approx(22, abs=1) and z[-1] < 0
    assert_allclose(force[(z > 0.0025) & (z < 0.0065)], 10, atol=0.1)


def test_a_tilted_plug_dips_its_low_edge_which_then_meets_the_wall():
    rig = Rig({"width": 0.03, "height": 0.01}, (0.002, 0), tilt=(0, -math.radians(1)))
    # Its edge at -x is low, and over the hole. The rim, 13.3 mm to the other side of its middle, bears it.
    assert rig.rest() == pytest.approx(0.0133 * math.radians(1), abs=1e-5)
    _, y, z, _, fy, _ = rig.run((0, 0.002, 0.01), 100, speed=0.005, press=5.0, yield_force=10.0)[-1]
    assert y == pytest.approx(0.0003, abs=2e-5) and z > 0.0001 and fy < -9


@pytest.mark.parametrize("plant", [BEST_PLANT, WORST_PLANT])
@pytest.mark.parametrize("chamfer", [0.0, 0.0005])
def test_a_plug_that_only_dips_an_edge_searches_on(plant, chamfer):
    spec = {"width": 0.035, "height": 0.035, "chamfer": chamfer, "sliding_force": 20.0}
    rig = Rig(spec, (-0.0015, 0), plant=plant, tilt=(0, -math.radians(1)), seed=0)
    rig.plug.touch(rig.offset)
    # It touched on its low edge. Round the hole to the other side, that edge hangs 0.6 mm lower.
    for goal in [(-1.5, 1), (-0.5, 1), (0.5, 1), (1.5, 1), (1.5, 0), (1.5, 0), (1.5, 0)]:
        rig.plug.slide(np.array(goal) / 1000, 0.001)
        assert not rig.plug.has_dropped() and not rig.plug.reading.overloaded
    assert rig.tip[2] > 0.00025
    for _ in range(3):
        if not rig.plug.has_dropped():
            rig.plug.slide(np.zeros(2), 0.001)
    assert rig.plug.has_dropped() and rig.tip[2] > 0.0076


def test_the_walls_of_a_tilted_socket_bear_on_the_tip_and_at_the_mouth():
    rig = Rig({"shape": "usb-a", "depth": 0.02}, (0, 0), tilt=(0, math.radians(1)))
    rig.rest(ticks=330)
    for sign in (1, -1):
        x, _, z = rig.run((sign * 0.002, 0, 0), 80, speed=0.005, yield_force=1.0)[-1, :3]
        assert x == pytest.approx(0.0003 - z * math.radians(1) if sign > 0 else -0.0003, abs=1e-5)


def test_a_housing_rests_on_a_panel_and_leans_on_its_recess():
    housing = Section(rectangle(0.02, 0.012), -0.006)
    recess = Section(rectangle(0.1, 0.1).difference(rectangle(0.022, 0.03)), -0.009)
    for x, z in [(0.0011, -0.003), (0.0009, 0.0), (0.0, 0.006)]:
        rig = Rig("usb-a", (x, 0), hover=0.004, housings=[housing], panels=[recess])
        assert rig.rest(ticks=260) == pytest.approx(z, abs=1e-5)
    rig = Rig("usb-a", (0.0006, 0), housings=[housing], panels=[recess])
    rig.rest()
    assert rig.run((0.003, 0, 0.01), 100, speed=0.005, press=5.0, yield_force=8.0)[-1, 0] == pytest.approx(
        0.001, abs=1e-5
    )


def test_a_shell_goes_over_a_pin_only_when_the_pin_is_under_its_bore():
    shell = Section(ellipse(0.01, 0.01).difference(ellipse(0.0034, 0.0034)), 0.002)
    pin = Section(ellipse(0.003, 0.003), 0.003)
    for x, z in [(0.00017, 0.003), (0.00023, 0.001)]:
        rig = Rig({"diameter": 0.012, "clearance": 0.001}, (x, 0), housings=[shell], panels=[pin])
        assert rig.rest(ticks=200) == pytest.approx(z, abs=1e-5)


@pytest.mark.parametrize("chamfer", [0.0, 0.001])
def test_a_plug_slides_over_the_seam_of_a_flush_panel(chamfer):
    spec = {"shape": "usb-a", "chamfer": chamfer}
    panel = Section(rectangle(0.1, 0.1).difference(parts.socket_block(parse_connector(spec))), 0.0)
    rig = Rig(spec, (0.003, 0), panels=[panel])
    rig.rest()
    _, _, z, fx, _, fz = rig.run((0.006, 0, 0.01), 130, speed=0.005, press=5.0)[30:].T
    assert_allclose(fx / fz, 0.35, rtol=0.08)
    assert np.abs(z).max() < 1e-5


@pytest.mark.parametrize("physics", ["compiled", "pybullet"])
def test_the_env_seats_a_tight_plug_with_a_latch(physics):
    with gym.make("twincell.envs:ConnectorSearch-v0", connector={"shape": "usb-a", **TIGHT}, physics=physics) as env:
        for seed in range(3):
            info, done = env.reset(seed=seed)[1], False
            while not done:
                *_, terminated, truncated, info = env.step(((0.0004, -0.0003) - info["offset"]) / 0.001)
                done = terminated or truncated
            assert info["is_success"]


@pytest.mark.parametrize("shape", ["power", "usb-c", "rj45"])
def test_the_meshes_show_the_chamfer(shape):
    connector = parse_connector({"shape": shape, "chamfer": 0.0012})
    for mesh, width, wall in [(parts.plug_mesh, 0.0004, connector.plug), (parts.socket_mesh, 0.0008, connector.hole)]:
        drawn = mesh(connector)
        sloping = np.abs(np.abs(drawn.normals[:, 2]) - math.sqrt(0.5)) < 0.03
        area = np.linalg.norm(
            np.cross(*np.diff(drawn.vertices[sloping].reshape(-1, 3, 3), axis=1).swapaxes(0, 1)), axis=1
        )
        assert area.sum() / 2 == pytest.approx(math.sqrt(2) * width * wall.length, rel=0.2)


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"clearance": 0.00005}, "unless it has a chamfer"),
        ({"clearance": 0.00002, "chamfer": 0.001}, "clearance must be from"),
        ({"chamfer": 0.002, "depth": 0.003}, "less than its depth"),
        ({"sliding_force": 20, "click_force": 20}, "add up"),
        ({"click_force": -1}, "newtons"),
    ],
)
def test_a_bad_spec_is_refused(spec, cause):
    with pytest.raises(InputError, match=cause):
        parse_connector({"shape": "usb-c", **spec})
