import copy
import pickle
import re
import subprocess
import sys
import tomllib

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from twincell.envs import InputError
from twincell.envs.geometry import make_pose
from twincell.envs.task import AnyCell
from twincell.real_robot import load_cell
from twincell.real_robot.cell import edited, template, update_cell
from twincell.real_robot.drivers import vendor


def load(folder, text):
    path = folder / "cell.toml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_cell(path)


def test_a_cell_is_plain_data(tmp_path, filled_in):
    cell = load(tmp_path, filled_in)
    assert isinstance(cell, AnyCell)
    assert cell == copy.deepcopy(cell) == pickle.loads(pickle.dumps(cell))


def test_making_an_env_loads_no_vendor_library_and_opens_no_socket(tmp_path, filled_in):
    load(tmp_path, filled_in)
    program = f"""
import sys
sys.addaudithook(lambda event, _: sys.exit(event) if event in ("socket.connect", "subprocess.Popen") else None)
import gymnasium, twincell.envs, twincell.real_robot
gymnasium.make("ConnectorSearch-v0", cell=twincell.real_robot.load_cell({str(tmp_path / "cell.toml")!r})).close()
assert not [name for name in sys.modules if name.startswith(("rtde", "pyrealsense2", "pynetft"))]
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_another_system_can_read_a_cell_file_and_is_told_why_it_cannot_connect(tmp_path, filled_in):
    load(tmp_path, filled_in)
    program = f"""
import platform, sys
sys.modules.update(termios=None)
platform.system = lambda: "Windows"
from twincell.real_robot import load_cell
load_cell({str(tmp_path / "cell.toml")!r}).connect()
"""
    assert "only on Linux" in subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr


def test_a_copy_cannot_bring_the_virtual_operator_to_another_address(tmp_path, filled_in):
    here = {name: {"address": "127.0.9.1"} for name in ("force_sensor", "virtual")}
    cell = load(tmp_path, edited(filled_in, here))
    elsewhere = cell.model_copy(update={"arm": cell.arm.model_copy(update={"address": "127.0.9.3"})})
    with pytest.raises(ValueError, match="every address must be the virtual cell's own"):
        elsewhere.connect()


def test_a_builtin_sensor_may_leave_the_net_boxs_keys_blank(tmp_path, filled_in):
    text = filled_in.replace('"UR5"\n', '"UR5e"\n').replace("mount = [0, 0, 0, 0, 0, 0]", "mount = []")
    sensor = load(tmp_path, edited(text, {"force_sensor": {"kind": "builtin", "address": ""}})).force_sensor
    assert (sensor.address, sensor.mount) == (None, None)


def test_a_missing_vendor_library_names_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "pynetft", None)
    with pytest.raises(InputError, match=r'pynetft.*pip install "twincell\[real\]"'):
        vendor.load("pynetft")


def test_a_missing_system_library_names_its_package(monkeypatch, tmp_path):
    (tmp_path / "needs_usb.py").write_text("raise ImportError('libusb-1.0.so.0: cannot open shared object file')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InputError, match=r"apt install libusb-1\.0-0"):
        vendor.load("needs_usb")


def test_the_template_has_no_address_and_lists_what_to_fill_in(tmp_path):
    with pytest.raises(InputError) as error:
        load(tmp_path, template())
    for key in ("arm.address", "force_sensor.address", "tool.center_point", "tool.payload", "force_sensor.force_range"):
        assert f"{key} is not filled in" in str(error.value)


def test_a_new_cell_is_slow_until_its_file_says_otherwise(tmp_path, filled_in):
    for changes in ({}, {"limits": {"reduced_speed": None}}):
        limits = load(tmp_path, edited(filled_in, changes)).control_limits()
        assert (limits.speed, limits.angular_speed) == (0.04, 0.25)
    assert load(tmp_path, edited(filled_in, {"limits": {"reduced_speed": False}})).control_limits().speed == 0.15


def test_the_templates_limits_are_the_defaults(tmp_path, filled_in):
    cell = load(tmp_path, filled_in)
    assert cell.limits == type(cell.limits)()


def test_a_file_saved_on_windows_reads_the_same_and_can_be_updated(tmp_path, filled_in):
    plain = load(tmp_path, filled_in)
    assert load(tmp_path, filled_in.replace("\n", "\r\n").encode("utf-8-sig")) == plain
    update_cell(tmp_path / "cell.toml", {"tool": {"payload": 2.0}})
    assert load_cell(tmp_path / "cell.toml").tool.payload == 2.0
    assert "# The controller's IP address." in (tmp_path / "cell.toml").read_text()


def pose(x=(1, 0, 0), place=0.1, last=(0, 0, 0, 1)):
    return {"camera": {"pose": [[*x, place], [0, 1, 0, 0], [0, 0, 1, 0], list(last)]}}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"limits": {"sped": 0.05}}, r"limits.sped is not a known key \(did you mean speed\?\)"),
        ({"limit": {"speed": 0.05}}, "did you mean limits"),
        ({"workspace": {"tabel": 0.0}}, "did you mean table"),
        ({"tool": {"center_point": [0, 0, 180, 0, 0, 0]}}, "tool.center_point .* metres, not 180"),
        ({"tool": {"center_point": [0, 0, 0.18, 0, 0, 90]}}, "tool.center_point .* radians, not 90"),
        ({"tool": {"center_point": [0, 0, 0.18]}}, "tool.center_point has too few numbers"),
        ({"tool": {"payload": 1200}}, "tool.payload .* kilograms"),
        ({"tool": {"payload": "1,2"}}, "tool.payload should be a valid number"),
        ({"tool": {"payload": None}}, "tool.payload is missing"),
        ({"limits": {"speed": 150}}, "limits.speed .* metres a second"),
        ({"limits": {"force": float("inf")}}, "limits.force"),
        ({"limits": {"reduced_speed": "no"}}, "limits.reduced_speed"),
        ({"limits": {"force": 200}}, "limits.force, 200, must be below force_sensor.force_range"),
        ({"connector": {"insertion_force": 40}}, "limits.force, 45, must be above 55"),
        ({"connector": {"crop": [500, 100, 192]}}, "crop"),
        ({"workspace": {"low": [0.4, -0.7, 0.002]}}, "low corner"),
        ({"workspace": {"table": 0.01}}, "under the table"),
        ({"arm": {"model": "UR7"}}, "arm.model must be one of 'UR3', 'UR5', .*'UR20', or a model of your own"),
        ({"arm": {"model": "UR3e"}, "tool": {"payload": 4}}, "tool.payload .* 3 kilograms for a UR3e"),
        ({"workspace": {"low": [-0.3, -1.6, 0.002]}}, r"workspace.low must be from -1.5 to 1.5 metres for a UR5"),
        ({"gripper": {"model": "2F85"}}, "gripper.model must be one of '2f-85', '2f-140', 'hand-e'"),
        ({"gripper": {"model": "2f-140"}, "connector": {"grip_force": 200}}, "connector.grip_force .* 125 N"),
        ({"camera": {"kind": "kinect"}}, "camera.kind must be one of 'realsense', or a driver of your own"),
        ({"connector": {"dept": 0.008}}, r"connector.dept is not a known key \(did you mean depth"),
        ({"arm": {"address": "robot"}}, "arm.address must be the device's IP address"),
        ({"force_sensor": {"address": None}}, "force_sensor needs an address"),
        ({"force_sensor": {"kind": "builtin"}}, r"a UR5 \(CB3\) has no force sensor"),
        ({"gripper": {"kind": "pneumatic"}}, "needs a close_output"),
        ({"gripper": {"kind": "pneumatic", "close_output": 9}}, "gripper.close_output"),
        (pose(x=(-1, 0, 0)), "camera.pose is mirrored"),
        (pose(x=(2, 0, 0)), "camera.pose must hold a rotation"),
        (pose(place=100), "camera.pose must give the position in metres"),
        (pose(last=(0.1, 0, 0, 1)), "transposed"),
        ({"virtual": {"address": "127.0.9.1"}}, "every address must be the virtual cell's own"),
        (
            {name: {"address": "192.0.2.1"} for name in ("arm", "force_sensor", "virtual")},
            "every address must be the virtual cell's own, on loopback",
        ),
    ],
)
def test_a_mistake_is_named(tmp_path, filled_in, changes, message):
    with pytest.raises(InputError, match=message) as error:
        load(tmp_path, edited(filled_in, changes))
    assert "\n" not in str(error.value)


def test_a_larger_arm_takes_more_and_reaches_further(tmp_path, filled_in):
    changes = {"arm": {"model": "UR20"}, "tool": {"payload": 18}, "workspace": {"low": [-0.3, -2.0, 0.002]}}
    cell = load(tmp_path, edited(filled_in, changes | {"gripper": {"model": None}}))
    assert cell.reaches(make_pose((0, -1.6, 0.1), (np.pi, 0, 0))) and cell.gripper.opening == 0.085


def test_a_file_that_cannot_be_read_says_why(tmp_path, filled_in):
    for content, message in [
        (filled_in.replace("format = 1", "format = 2"), "has format = 2"),
        ("", "has no format line"),
        (filled_in.replace("payload = 1.2", "payload = 1,2"), "not valid TOML.*line.*'payload = 1,2'"),
        (filled_in.replace("speed = 0.15", "speed = 150 mm/s"), "'speed = 150 mm/s'"),
        (filled_in.replace("force = 45.0", "force = 45.0\nforce = 30"), "'force = 30'"),
        (filled_in + "edge = [0.4", r"'edge = \[0.4'"),
        (filled_in.encode("utf-16"), "save it as UTF-8"),
    ]:
        with pytest.raises(InputError, match=message):
            load(tmp_path, content)
    with pytest.raises(InputError, match="twincell cell init"):
        load_cell(tmp_path / "other.toml")


_SCALARS = st.booleans() | st.integers(-(2**40), 2**40) | st.floats() | st.text("ab 1.", max_size=4)


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(data=st.data(), value=_SCALARS | st.lists(_SCALARS, min_size=1, max_size=7))
def test_any_one_wrong_value_is_valid_or_names_its_table(tmp_path_factory, filled_in, data, value):
    tables = {name: table for name, table in tomllib.loads(filled_in).items() if name != "format"}
    name, key = data.draw(st.sampled_from([(name, key) for name in tables for key in tables[name]]))
    try:
        load(tmp_path_factory.getbasetemp(), edited(filled_in, {name: {key: value}})).control_limits()
    except InputError as error:
        assert name in str(error)


def test_new_keys_do_not_land_under_a_table_that_is_commented_out(tmp_path, filled_in):
    commented = (
        "\n# For the fruit task.\n# [fruit]\n# low = [-0.3, -0.7]\n# high = [0.3, -0.2]\n# bin = [0.5, -0.3, 0.06]\n"
    )
    load(tmp_path, filled_in[: filled_in.index("\n[workspace]")] + commented)
    update_cell(tmp_path / "cell.toml", {"connector": {"depth": 0.009}})
    text = (tmp_path / "cell.toml").read_text()
    cell = load(tmp_path, re.sub(r"(?m)^# (\[fruit\]|low =|high =|bin =)", r"\1", text))
    assert cell.connector.depth == 0.009 and cell.fruit.bin == (0.5, -0.3, 0.06)


def test_an_update_that_would_break_the_file_leaves_it_alone(tmp_path, filled_in):
    load(tmp_path, filled_in)
    with pytest.raises(InputError, match="under the table"):
        update_cell(tmp_path / "cell.toml", {"workspace": {"table": 0.1}})
    assert (tmp_path / "cell.toml").read_text() == filled_in
    assert [path.name for path in tmp_path.iterdir()] == ["cell.toml"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"connector": {"seated": None}}, "no connector.seated"),
        ({"connector": {"depth": None}}, "no connector.depth"),
        ({"connector": {"seated": [0, 0.5, 0.02, 3.14, 0, 0]}}, "room around connector.seated"),
        ({"workspace": {"high": [0.01, -0.3, 0.4]}}, "room around connector.seated"),
    ],
)
def test_a_cell_that_is_not_taught_is_refused_before_connecting(tmp_path, filled_in, changes, message):
    taught = edited(filled_in, {"connector": {"depth": 0.008}})
    with pytest.raises(InputError, match=f"{message}.*twincell cell teach"):
        gym.make("ConnectorSearch-v0", cell=load(tmp_path, edited(taught, changes))).reset()
