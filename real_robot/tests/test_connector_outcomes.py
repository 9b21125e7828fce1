"""The connector task on a cell that is not as it was taught. The simulator's geometry is the truth."""

import gymnasium as gym
import numpy as np
import pytest

import twincell.envs  # noqa: F401
from twincell.envs.connector.spec import CATALOGUE
from twincell.envs.control import WORST_PLANT
from twincell.envs.errors import GripperFault, InputError, MotionFault
from twincell.envs.geometry import from_vector, make_pose, to_vector
from twincell.envs.task import SimulatedCell
from twincell.real_robot import OperatorRequest, load_cell
from twincell.real_robot.cell import edited
from twincell.real_robot.connector.scene import BRING_NEAR
from twincell.real_robot.virtual.launch import temporary_cell
from twincell.real_robot.virtual.options import VirtualCellOptions

CLEARANCE = CATALOGUE["power"].clearance  # a seat is measured no closer than the plug fits


@pytest.fixture
def rig(running_in_lock_step):
    do(running_in_lock_step, "restore")
    return running_in_lock_step


def do(rig, *requests):
    for request in requests:
        rig.client.request(OperatorRequest(request, ""))


def make(rig, **changes):
    return gym.make("ConnectorSearch-v0", cell=rig.cell(**changes))


def slide_to(env, info, hole=(0, 0)):
    while True:
        _, _, terminated, truncated, info = env.step((hole - info["offset"]) / 0.001)
        if terminated or truncated:
            return info


def start(env):
    return env.reset(options={"offset": (0.002, -0.002)})[1]


@pytest.mark.parametrize(("offset", "seated"), [((0.0002, 0), True), ((0.045, 0), False), ((0, -0.026), False)])
def test_the_simulation_calls_no_plug_seated_that_is_beside_its_socket(offset, seated):
    scene = SimulatedCell().open(gym.make("ConnectorSearch-v0").unwrapped)
    scene.lay_out(np.random.default_rng(0), np.array(offset), hover=-scene.depth)
    assert scene.is_seated() is seated


def test_a_small_shift_is_measured_before_the_first_label_and_at_each_seating(rig):
    do(rig, "move_socket 0.0015 -0.001 -0.001")
    hole = from_vector(np.array(rig.cell().connector.seated)) @ make_pose((0.0015, -0.001, -0.001))

    def true_offset():
        return (np.linalg.inv(hole) @ rig.client.truth()["pose"])[:2, 3]

    with make(rig) as env:
        info = start(env)
        assert info["offset"] == pytest.approx(true_offset(), abs=CLEARANCE)
        assert slide_to(env, info)["is_success"] and rig.client.truth()["seated"]

        do(rig, "move_socket -0.003 0 0.002")
        hole = hole @ make_pose((-0.003, 0, 0.002))
        info = start(env)  # finds the face low, and so measures again
        assert info["offset"] == pytest.approx(true_offset(), abs=CLEARANCE)

        do(rig, "slip_plug 0 0.003 -0.0004")
        hole = hole @ make_pose((0, -0.003, 0.0004))
        assert slide_to(env, info, (0, -0.003))["is_success"] and rig.client.truth()["seated"]
        assert env.unwrapped.seat_shift == pytest.approx((0, -0.003), abs=CLEARANCE)
        info = start(env)
        assert info["offset"] == pytest.approx(true_offset(), abs=CLEARANCE)

        # The episode is truly solved, and the run goes no further.
        do(rig, "move_socket 0 -0.002 0")
        assert slide_to(env, info, (0, -0.002))["is_success"] and rig.client.truth()["seated"]
        with pytest.raises(MotionFault, match=r"seat is 6\.\d mm from connector\.seated"):
            env.reset()


@pytest.mark.parametrize(
    ("mishap", "cause"),
    [
        ("move_socket 0.045 0 0", "found no socket within 5 mm"),
        ("move_socket 0 0 0.008", "found no socket within 5 mm"),
        ("move_socket 0 0 -0.006", r"seat is (5\.9|6\.\d) mm from"),
        ("block_hole 0.001", r"went (6\.9|7\.\d) mm into its socket"),
    ],
)
def test_no_episode_begins_without_a_socket_to_seat_the_plug_in(rig, mishap, cause):
    do(rig, mishap)
    with make(rig) as env, pytest.raises(MotionFault, match=cause):
        env.reset()
    assert not rig.client.truth()["seated"]


def test_a_socket_far_too_high_is_met_within_the_limit_of_the_stiffest_cell():
    with temporary_cell(VirtualCellOptions(lock_step=True, **WORST_PLANT._asdict())) as (path, client):
        with load_cell(path).connect() as station:
            station.guide(BRING_NEAR)
        client.request(OperatorRequest("move_socket 0 0 -0.028", ""))
        with gym.make("ConnectorSearch-v0", cell=load_cell(path)) as env, pytest.raises(MotionFault, match="raised"):
            env.reset()
        assert 15 < client.truth()["record"]["top_force"] < 45


def test_a_tight_plug_with_a_latch_is_seated_confirmed_and_pulled_out():
    plug = {"shape": "usb-a", "clearance": 0.00003, "chamfer": 0.0008, "sliding_force": 12.0, "click_force": 15.0}
    with temporary_cell(VirtualCellOptions(lock_step=True, keywords={"connector": plug})) as (path, client):
        with gym.make("ConnectorSearch-v0", cell=load_cell(path), connector=plug) as env:
            info = env.reset(options={"offset": (0.002, 0.001)})[1]
            assert slide_to(env, info, hole=(0.0005, 0.0))["is_success"] and client.truth()["seated"]
            # This one starts on the chamfer, which is not the face.
            info = env.reset(options={"offset": (0.0, 0.0004)})[1]
            assert not client.truth()["seated"]
            assert env.step(np.zeros(2))[-1]["is_success"] and client.truth()["seated"]
        with pytest.raises(InputError, match="resists with 35 N"):
            gym.make("ConnectorSearch-v0", cell=load_cell(path), connector=plug | {"click_force": 23.0}).reset()


def test_a_plug_that_is_not_seated_is_no_success(rig):
    with make(rig, connector={"depth": 0.005}) as env:
        info = start(env)
        assert env.unwrapped.scene.depth == pytest.approx(0.008, abs=1e-4)
        do(rig, "block_hole 0.0006")
        assert slide_to(env, info)["failure"] == "jammed" and not rig.client.truth()["seated"]

        # It drops by the right depth, and rests on something, with the block's side for a wall.
        info = start(env)
        do(rig, "add_surface", "move_socket -0.0295 0 0")
        assert slide_to(env, info)["failure"] == "jammed" and not rig.client.truth()["seated"]
        assert rig.client.truth()["pose"][2][3] == pytest.approx(rig.cell().connector.seated[2], abs=5e-4)


def test_a_plug_that_falls_out_in_an_episode_is_a_fault(rig):
    with make(rig) as env:
        info = start(env)
        do(rig, "drop_plug")
        with pytest.raises(GripperFault, match="holds no plug"):
            slide_to(env, info)


def test_excess_force_in_a_reset_is_named(rig):
    with make(rig) as env:
        start(env)
        rig.client.push((42, 0, 0), 1.0)
        with pytest.raises(MotionFault, match="pushes on the tool") as raised:
            env.reset()
    rig.client.push((0, 0, 0), 0)
    assert "teach" not in str(raised.value)


def test_a_seat_that_the_plug_cannot_be_brought_to_is_asked_for_three_times(rig):
    turned = to_vector(from_vector(np.array(rig.cell().connector.seated)) @ make_pose(rotation=(0, 0, 1.5)))
    with make(rig, connector={"seated": turned.tolist()}) as env, pytest.raises(MotionFault, match=r"3 tries.* 86°"):
        env.reset()


@pytest.mark.parametrize(
    "seated",
    [
        [0.26, -0.5, 0.02, 3.14159, 0, 0],  # room for the plug alone
        [0.2, -0.5, 0.2, 0, -1.5708, 0],  # level, with the gripper out through the side
        [0, -0.5, 0.04, 0, 1.5708, 0],  # level, with the gripper in the table
    ],
)
def test_the_workspace_must_hold_the_grippers_body(tmp_path, filled_in, seated):
    taught = {"connector": {"seated": seated, "depth": 0.008}}
    (path := tmp_path / "cell.toml").write_text(edited(filled_in, taught), "utf-8")
    with pytest.raises(InputError, match="gripper's body"):
        gym.make("ConnectorSearch-v0", cell=load_cell(path)).reset()
