"""The fruit task's real scene: what the sensors make of an attempt, and what the cell file must hold."""

import tomllib

import gymnasium as gym
import numpy as np
import pytest
import tomlkit
from typer.testing import CliRunner

from twincell.cli.cell import app
from twincell.envs import InputError
from twincell.envs.controller import HISTORY
from twincell.envs.fruit.bin import BIN
from twincell.envs.fruit.produce import Fruit
from twincell.envs.fruit.scene import Weights
from twincell.envs.fruit.simulation import AREA, MIDDLE
from twincell.envs.fruit.spec import Grasp
from twincell.envs.geometry import invert, make_pose
from twincell.envs.noise import FORCE_NOISE
from twincell.envs.render import mesh
from twincell.envs.robots.cameras import D435
from twincell.real_robot import Cell, load_cell
from twincell.real_robot.cell import edited
from twincell.real_robot.fruit.outcome import BIN_COUNT, Removal, Tally, readings_for
from twincell.real_robot.fruit.survey import Survey, Unusable
from twincell.real_robot.virtual.launch import temporary_cell
from twincell.real_robot.virtual.options import VirtualCellOptions
from twincell.real_robot.virtual.world import open_world


def survey(world, change=lambda depth: depth, area=AREA, bin_position=BIN[:2], by_outline=False):
    frame = world.scene.snapshot()
    frame = frame._replace(depth=change(frame.depth))
    return Survey(frame, D435, world.camera_pose(), area, np.array(bin_position), by_outline)


def at(world, body):
    point = invert(world.camera_pose()) @ world.scene.layout.pose(body)[:, 3]
    return Grasp(*D435.project(point[:3]), 0.0, 0.0)


def move(layout, body, x, y=MIDDLE[1]):
    pose = layout.pose(body)
    layout.put(body, make_pose((x - pose[0, 3], y - pose[1, 3], 0.0)) @ pose)


@pytest.mark.parametrize("seed", range(2))
def test_the_camera_counts_what_has_gone_from_among_fruit_that_touch(seed):
    world = open_world(VirtualCellOptions(env="FruitGrasp-v0", seed=seed))
    world.lay_out(12)
    layout, before = world.scene.layout, survey(world)
    grasp = at(world, layout.present[0])
    assert before.count == 12 and before.removal(grasp, survey(world)).number == 0
    move(layout, layout.present[0], 0.27)
    assert before.removal(grasp, survey(world)).number == 0
    for gone, body in enumerate(list(layout.present), 1):
        layout.remove(body)
        after = survey(world)
        assert (after.count, before.removal(grasp, after).number) == (12 - gone, gone)


def test_a_fruit_beside_the_area_is_seen_there_unless_it_is_in_the_bin():
    world = open_world(VirtualCellOptions(env="FruitGrasp-v0", seed=2))
    world.lay_out(1)
    layout, area = world.scene.layout, AREA._replace(high=(0.2, AREA.high[1]))
    (body,) = layout.present
    move(layout, body, 0.0)
    grasp, bins = at(world, body), [(-0.6, MIDDLE[1]), (0.34, MIDDLE[1])]
    before = [survey(world, area=area, bin_position=each) for each in bins]
    move(layout, body, 0.28)
    beside, binned = (
        first.removal(grasp, survey(world, area=area, bin_position=each))
        for first, each in zip(before, bins, strict=True)
    )
    assert beside.number == binned.number == 1
    assert beside.beside > 0.6 * beside.volume and binned.beside < 0.2 * binned.volume


def tally_of(in_bin):
    """A tally whose operator sees so many in the bin. `asked` counts the questions."""

    def confirm(question):
        tally.asked += 1
        return question == BIN_COUNT.format(in_bin)

    tally = Tally(confirm)
    tally.asked = 0
    return tally


def verdict(world, before, *bodies, by_outline=False):
    """Takes these objects, of which the first was aimed at, and judges that by the camera and their true weight."""
    layout, grasp, tally = world.scene.layout, at(world, bodies[0]), tally_of(len(bodies))
    weight = 9.81 * sum(layout.fruit[body].mass for body in bodies)
    for body in bodies:
        layout.remove(body)
    after = survey(world, by_outline=by_outline)
    readings = readings_for(before.volume_at(grasp))
    return (tally.check_success(before.removal(grasp, after), Weights(weight, weight), readings), tally.lost), after


def test_each_heap_of_peel_is_one_delivery_however_light_and_humped():
    world = open_world(VirtualCellOptions(env="FruitGrasp-v0", keywords={"kinds": ["peel"]}, seed=1))
    world.lay_out(8)
    layout = world.scene.layout
    assert survey(world).count > 12 and min(each.mass for each in layout.fruit.values()) < 0.015
    world.requests()["move_apart"]()
    last = survey(world, by_outline=True)
    assert last.count == 8
    for body in list(layout.present):
        found, last = verdict(world, last, body, by_outline=True)
        assert found == (None, 0)


@pytest.mark.parametrize("kind", ["kiwi", "cucumber"])
def test_12_cubic_centimetres_taken_with_a_fruit_are_noticed(kind):
    world, cube = open_world(VirtualCellOptions(env="FruitGrasp-v0")), mesh.box((0.025, 0.025, 0.02))
    world.env.stock = (kind, Fruit.solid("cube", cube, [cube.vertices * 0.93], 700.0, 0.7))
    while True:
        world.lay_out(2)
        layout = world.scene.layout
        if len({each.kind for each in layout.fruit.values()}) == 2 and world.scene.world.are_near(*layout.fruit, 0.002):
            break
    fruit, small = sorted(layout.fruit, key=lambda body: -layout.fruit[body].mass)
    assert verdict(world, survey(world), fruit, small)[0][0] == "several"


def gone(*volumes, beside=0.0):
    """Fruit of these volumes (cm³) have left the area. The first was aimed at."""
    aimed_at = 1e-6 * (*volumes, 200)[0]
    return Removal(len(volumes), 1e-6 * sum(volumes), aimed_at, 1e-6 * sum(volumes) - aimed_at, 70e-6, 1e-6 * beside)


@pytest.mark.parametrize(
    ("removal", "weights", "in_bin", "asks", "failure", "lost", "stuck"),
    [
        pytest.param(gone(200), (1.6, 1.6), 1, False, None, 0, False, id="delivered"),
        pytest.param(gone(25), (0.2, 0.2), 1, False, None, 0, False, id="20 g delivered"),
        pytest.param(gone(25), (0.02, 0.02), 1, True, None, 0, False, id="2 g delivered"),
        pytest.param(gone(), (0.0, 0.0), 0, False, "missed", 0, False, id="missed, or dropped inside"),
        pytest.param(gone(), (1.6, 1.6), 0, False, "missed", 0, False, id="a weight alone"),
        pytest.param(gone(200), (0.0, 0.0), 0, True, "dropped", 1, False, id="dropped out of view"),
        pytest.param(gone(200, beside=150), (0.0, 0.0), 0, False, "dropped", 1, False, id="pushed outside"),
        pytest.param(gone(200), (0.2, -0.2), 0, False, "dropped", 1, True, id="drift up"),
        pytest.param(gone(200), (-0.5, 0.5), 0, True, "dropped", 1, False, id="drift down"),
        pytest.param(gone(70), (0.5, 0.0), 0, False, "dropped", 1, True, id="stuck"),
        pytest.param(gone(200, 150), (2.8, 2.8), 2, True, "several", 0, False, id="two taken"),
        pytest.param(gone(200, 150), (1.6, 1.6), 2, True, "several", 0, False, id="two light ones taken"),
        pytest.param(gone(200, 150), (2.8, 1.6), 1, False, None, 1, True, id="two taken, one stuck"),
        pytest.param(gone(200, 150), (1.6, 1.6), 1, True, None, 1, False, id="another pushed out of view"),
        pytest.param(gone(380, 70, beside=60), (3.0, 3.0), 1, False, None, 1, False, id="another pushed out, in view"),
        pytest.param(gone(380, 70), (3.0, 3.0), None, True, "several", 1, False, id="the operator never says yes"),
        pytest.param(gone(200, 70, 300), (2.2, 2.2), 2, True, "several", 1, False, id="two taken, a third pushed out"),
    ],
)
def test_an_outcome_needs_a_gap_on_the_table_and_a_weight_or_a_count(
    removal, weights, in_bin, asks, failure, lost, stuck
):
    tally = tally_of(in_bin)
    assert (tally.check_success(removal, Weights(*weights)), tally.lost, tally.stuck) == (failure, lost, stuck)
    assert bool(tally.asked) == asks


def test_a_fruit_that_comes_back_is_no_longer_lost():
    tally = tally_of(0)
    tally.check_success(gone(200), Weights())
    assert (tally.check_success(gone(200)._replace(number=-1), Weights()), tally.lost) == ("missed", 0)


@pytest.mark.parametrize(("grams", "volume"), [(30, 200), (24, 80), (15, 50), (10, 30)])
def test_the_sensors_noise_neither_feigns_nor_hides_a_light_object(grams, volume):
    rng, readings = np.random.default_rng(0), readings_for(1e-6 * volume)
    for empty, loaded, after in rng.normal(0, FORCE_NOISE, (300, 3, readings * HISTORY)).mean(axis=2):
        for held, failure in (0.0, "dropped"), (0.00981 * grams, None):
            weights = Weights(held + loaded - empty, held + loaded - after)
            assert tally_of(0).check_success(gone(volume), weights, readings) == failure


@pytest.mark.parametrize("seed", range(6))
def test_a_fruit_on_the_border_counts_only_if_its_middle_is_inside(seed):
    world = open_world(VirtualCellOptions(env="FruitGrasp-v0", seed=seed))
    world.lay_out(1)
    layout = world.scene.layout
    (body,) = layout.present
    for beyond, count in (-0.06, 1), (0.015, 0):
        move(layout, body, AREA.high[0] + beyond)
        assert survey(world).count == count


def test_a_frame_that_could_mislead_the_arm_is_refused():
    world = open_world(VirtualCellOptions(env="FruitGrasp-v0"))
    table = np.median(world.scene.snapshot().depth)
    hand = np.zeros((480, 640), bool)
    hand[200:240, 300:340] = True
    for change, area, message in [
        (lambda depth: 0 * depth, AREA, "no table"),
        (lambda depth: np.where(depth < table - 0.03, 0, depth), AREA, "no depth for part"),
        (lambda depth: np.where(hand, 0.55, depth).astype(np.float32), AREA, "over 15 cm tall"),
        (lambda depth: depth, AREA._replace(table=-0.01), "table 1. mm from"),
    ]:
        with pytest.raises(Unusable, match=message):
            survey(world, change, area)


def test_the_policy_is_shown_no_depth_outside_the_area():
    depth = survey(open_world(VirtualCellOptions(env="FruitGrasp-v0"))).frame.depth
    assert not depth[:, :20].any() and not depth[:, -20:].any() and (depth[150:330, 150:490] > 0).mean() > 0.9


READY = {
    "camera": {"mount": "fixed"},
    "gripper": {"kind": "pneumatic", "close_output": 0},
    "limits": {"force": 120.0, "acceleration": 2.0},
    "workspace": {"table": 0.0, "low": [-0.45, -0.8, 0.002], "high": [0.7, 0.5, 0.4]},
    "fruit": {"low": list(AREA.low), "high": list(AREA.high), "bin": list(BIN)},
}


@pytest.mark.parametrize(
    ("table", "changes", "message"),
    [
        ("fruit", None, r"no \[fruit\]"),
        ("camera", {"mount": "wrist"}, "camera.mount"),
        ("camera", {"pose": None}, "camera.pose"),
        ("gripper", {"kind": "robotiq"}, "gripper.kind"),
        ("limits", {"force": 60.0}, "limits.force, 60, must be at least 80"),
        ("limits", {"acceleration": 3.0}, "limits.acceleration, 3"),
        ("workspace", {"low": [-0.45, -0.8, 0.02]}, "from 5 mm above the table"),
        ("workspace", {"high": [0.7, -0.1, 0.2]}, "0.22 m above"),
        ("fruit", {"bin": [0.68, -0.3, 0.06]}, r"inside the \[workspace\]"),
        ("fruit", {"bin": [0.4, -0.3, 0.06]}, "outside the fruit area"),
        ("fruit", {"high": [0.33, -0.12]}, "from the arm's base"),
        ("fruit", {"bin": [0.58, 0.3, 0.06]}, "from the arm's base"),
    ],
)
def test_a_cell_that_cannot_do_the_task_is_refused_before_connecting(filled_in, table, changes, message):
    tables = {name: values for name, values in READY.items() if name != table}
    text = edited(filled_in, tables | ({table: READY[table] | changes} if changes else {}))
    with pytest.raises(InputError, match=message):
        gym.make("FruitGrasp-v0", cell=Cell.model_validate(tomllib.loads(text))).reset()


def test_teaching_gives_a_file_with_which_a_fruit_is_delivered():
    options = VirtualCellOptions(env="FruitGrasp-v0", keywords={"kinds": ["orange"]}, lock_step=True)
    with temporary_cell(options) as (path, client):
        tables, blank = tomllib.loads(path.read_text()), path.with_name("blank.toml")
        del tables["workspace"], tables["fruit"]
        blank.write_text(tomlkit.dumps(tables))
        assert "bin" not in tomllib.loads(blank.read_text()).get("fruit", {})
        CliRunner().invoke(app, ["teach", "FruitGrasp-v0", str(blank)], catch_exceptions=False)
        assert load_cell(blank).fruit == load_cell(path).fruit
        with gym.make("FruitGrasp-v0", cell=load_cell(blank)) as env:
            env.reset(seed=0, options={"count": 1})
            truth = client.truth()
            (pose,) = np.array([*truth["fruit"].values()])
            u, v = D435.project((invert(np.array(truth["camera_pose"])) @ (pose[:, 3] * (1, 1, 2, 1)))[:3])
            info = env.step(Grasp(u, v, 0.0, 1.6 * pose[2, 3]).action(D435))[4]
        assert (info["outcome"], info["is_success"], client.truth()["binned"]) == ("delivered", True, 1)


def test_a_virtual_cell_gets_the_gripper_that_its_task_needs():
    assert (VirtualCellOptions(env="FruitGrasp-v0").gripper, VirtualCellOptions().gripper) == ("pneumatic", "robotiq")
    with pytest.raises(InputError, match="--gripper pneumatic"):
        VirtualCellOptions(env="FruitGrasp-v0", gripper="robotiq")
