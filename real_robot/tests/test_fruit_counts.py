"""The fruit task's real scene where the camera alone would miscount. Fruit is moved by hand, and weighed exactly."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import shapely

from twincell.envs import InputError
from twincell.envs.fruit.bin import BIN
from twincell.envs.fruit.continuous import FruitControl
from twincell.envs.fruit.env import FruitGraspEnv
from twincell.envs.fruit.produce import Fruit
from twincell.envs.fruit.scene import Mix, Weights, drop_off_at
from twincell.envs.fruit.simulation import AREA, LIMITS
from twincell.envs.fruit.spec import Grasp
from twincell.envs.geometry import invert, make_pose, pointing_down
from twincell.envs.render import mesh
from twincell.envs.robots.cameras import D435
from twincell.envs.top_view import TopViewControl
from twincell.real_robot.fruit.outcome import BIN_COUNT, Removal
from twincell.real_robot.fruit.pile import PileTally
from twincell.real_robot.fruit.scene import RealFruitScene
from twincell.real_robot.virtual.options import VirtualCellOptions
from twincell.real_robot.virtual.world import open_world

BOX = mesh.box((0.04, 0.04, 0.04))


class Cell:
    """A real scene whose arm is parked and whose operator is the virtual one, but for `change` to each layout."""

    def __init__(self, count, container=None, change=lambda cell: None, room=0.3, **keywords):
        self.world = world = open_world(VirtualCellOptions(env="FruitGrasp-v0", keywords=keywords))
        if not (container or keywords):
            world.env.stock = (Fruit.solid("box", BOX, [BOX.vertices * 0.95], 900.0, 0.7),)
        self.asked, self.change = [], change
        self.scene = scene = RealFruitScene.__new__(RealFruitScene)
        scene.area, scene.drop_off, scene.base_from_camera = AREA, drop_off_at(BIN, 0.0), world.camera_pose()
        scene._intrinsics, scene._started = D435, True
        scene.robot = SimpleNamespace(
            controller=SimpleNamespace(read=lambda: SimpleNamespace(pose=scene.drop_off.park)),
            camera=SimpleNamespace(intrinsics=D435, capture=lambda: world.scene.snapshot()),
            operator=SimpleNamespace(confirm=world.answer),
            send_in=self.send_in,
            limits=replace(LIMITS, low=(-0.6, -0.95, 0.0), high=(BIN[0] + room, 0.1, 0.4)),
            reaches=lambda pose: True,
        )
        scene.reset(np.random.default_rng(0), count, Mix(container))

    @property
    def layout(self):
        return self.world.scene.layout

    def send_in(self, request):
        verb, *numbers = request.name.split()
        self.asked.append(verb)
        {"lay_out": self.world.lay_out, **self.world.requests()}[verb](*map(float, numbers))
        if verb == "lay_out":
            self.change(self)

    def line_up(self, *xs):
        for body, x in zip(self.layout.present, xs, strict=False):
            self.layout.shift(body, make_pose((x, -0.45, 0.02)))

    def deliver(self, *bodies, lose=()):
        """The outcome when these fruit reach the bin, the first being aimed at, and others vanish."""
        point = invert(self.world.camera_pose()) @ self.layout.pose(bodies[0])[:, 3]
        self.scene.aim(Grasp(*D435.project(point[:3]), 0.0, 0.0), None)
        weight = 9.81 * sum(self.layout.fruit[body].mass for body in bodies)
        self.world.scene.bin.count += len(bodies)
        for body in (*bodies, *lose):
            self.layout.remove(body)
        failure = self.scene.check_success(Weights(weight, weight))
        self.scene.capture()
        return failure


def test_two_boxes_that_are_laid_flush_are_parted_and_count_as_two():
    cell = Cell(3, change=lambda cell: cell.line_up(0.0, 0.04, -0.2))
    assert cell.asked == ["lay_out", "move_apart"]
    assert cell.deliver(*cell.layout.present[:2]) == "several"


def test_two_that_come_to_look_like_one_during_a_delivery_are_not_lost_track_of():
    cell = Cell(3, change=lambda cell: cell.line_up(0.0, 0.1, -0.2))
    first, second, third = cell.layout.present
    cell.line_up(0.0, 0.04)
    assert (cell.deliver(third), cell.scene.lost, cell.asked) == (None, 0, ["lay_out", "move_apart"])
    cell.deliver(first, lose=[second])
    assert cell.scene.is_clear() and cell.scene.lost == 1


def test_a_table_is_not_cleared_if_a_fruit_bounced_out_of_the_bin():
    cell = Cell(2)
    first, second = cell.layout.present
    assert cell.deliver(first) is None
    cell.world.scene.bin.count -= 1
    cell.deliver(second)
    assert cell.scene.is_clear() and cell.scene.lost == 1


def test_a_fruit_that_neither_sensor_noticed_is_not_credited_to_a_later_push():
    tally, unseen = PileTally(lambda question: question == BIN_COUNT.format(1)), Removal(0, 2e-5, 2e-5, 0, 1e-5, 0)
    assert tally.check_success(unseen, Weights(0.03, 0.03)) is None
    assert tally.check_success(unseen._replace(number=1), Weights(0.01, -0.01)) == "missed"


def test_a_table_with_fewer_fruit_than_were_asked_for_is_refused():
    with pytest.raises(InputError, match="counts 1 fruit, not 2"):
        Cell(2, change=lambda cell: cell.layout.remove(cell.layout.present[0]))


def hide_the_second(cell):
    """Puts a kiwi where the camera cannot see it, as the bottom of a pile does."""
    cell.layout.put(cell.layout.present[1], make_pose((0.0, -0.45, -1.0)))


def test_a_hidden_fruit_that_comes_along_is_no_delivery():
    cell = Cell(3, "crate", hide_the_second, kinds=["kiwi"])
    first, hidden, last = cell.layout.present
    assert (cell.deliver(first, hidden), cell.deliver(last), cell.scene.lost) == ("several", None, 0)


def test_a_hidden_fruit_is_noticed_however_light():
    cell = Cell(3, "crate", hide_the_second, kinds=["kiwi"])
    first, hidden, _ = cell.layout.present
    cell.layout.fruit[hidden] = cell.layout.fruit[hidden].changed(1.0, 0.05, 0.7)
    assert cell.deliver(first, hidden) == "several"


@pytest.mark.parametrize("container", [None, "crate"])
def test_the_outline_bounds_a_long_fruit_and_the_bin_must_have_room_for_it(container):
    cell = Cell(4, container, kinds=["banana", "cucumber"])
    for body in cell.layout.present:
        outline = shapely.Polygon(cell.scene.outline(cell.layout.pose(body)[:2, 3]))
        assert outline.contains(shapely.multipoints(cell.layout.points(body)[:, :2]))
    with pytest.raises(InputError, match=r"reaches 0\.\d+ m from the gripper"):
        Cell(4, container, room=0.07, kinds=["banana", "cucumber"])


def lay_along_x(cell):
    (body,) = cell.layout.present
    along = np.linalg.svd((points := cell.layout.points(body)[:, :2]) - points.mean(axis=0))[2][0]
    turned = make_pose(rotation=(0, 0, -np.arctan2(*along[::-1]))) @ cell.layout.pose(body)
    turned[:2, 3] = (0.0, -0.45)
    cell.layout.shift(body, turned)


def test_fingers_that_are_moved_by_hand_hold_only_what_is_under_them_and_has_room_at_the_bin(monkeypatch):
    monkeypatch.setattr(TopViewControl, "grip", lambda self, close: setattr(self, "closed", close))
    cell = Cell(1, None, lay_along_x, room=0.14, kinds=["cucumber"])
    end = cell.layout.points(*cell.layout.present)[:, 0].min()
    for x, closes, holds in (0.0, True, True), (end - 0.15, True, False), (end + 0.01, False, False):
        control, robot = FruitControl.__new__(FruitControl), cell.scene.robot
        robot.held, control.closed = np.zeros((0, 3)), False
        control.env, control.scene = SimpleNamespace(lens=D435), cell.scene
        control.reading, cell.scene.top = SimpleNamespace(pose=pointing_down((x, -0.45, 0.01))), 0.04
        control.grip(True)
        assert (control.closed, len(robot.held) > 0) == (closes, holds)


def test_a_grasp_is_refused_if_the_far_end_of_its_fruit_would_leave_the_workspace():
    cell, env = Cell(1, None, lay_along_x, room=0.14, kinds=["cucumber"]), FruitGraspEnv()
    env._scene, env._depth = cell.scene, cell.scene.capture().depth
    xs = cell.layout.points(*cell.layout.present)[:, 0]
    for x, is_refused in (0.0, False), (xs.max() - 0.01, False), (xs.min() + 0.01, True):
        point = invert(cell.world.camera_pose()) @ (x, -0.45, 0.03, 1.0)
        assert isinstance(env.goal_of(Grasp(*D435.project(point[:3]), 0.0, 0.01)), str) == is_refused


def test_a_pile_is_not_cleared_until_each_fruit_is_accounted_for():
    cell = Cell(2, "crate", hide_the_second, kinds=["kiwi"])
    assert (cell.deliver(cell.layout.present[0]), cell.scene.is_clear(), cell.scene.lost) == (None, True, 1)


def test_a_fruit_that_stands_too_high_is_laid_flat_by_the_operator():
    cell = Cell(2, "crate", kinds=["kiwi"])
    first, second = cell.layout.present
    cell.layout.shift(second, make_pose((0.0, 0.0, 0.14)) @ cell.layout.pose(second))
    assert cell.deliver(first) is None and cell.asked[-1] == "lay_flat"
