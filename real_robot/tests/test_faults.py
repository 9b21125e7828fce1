"""Whatever goes wrong while the arm moves, it stops. The `stops` benchmark suite times that."""

import re
import signal

import pytest

from twincell.envs.control import RATE
from twincell.envs.errors import ComputerStall
from twincell.real_robot.virtual.drill import drill

ENDINGS = {
    "protective_stop": (1, "ProtectiveStop"),
    "emergency_stop": (1, "EmergencyStop"),
    "dropped_link": (1, "LinkFault"),
    "silent_link": (1, "LinkFault"),
    "stalled_camera": (1, "CameraFault"),
    "silent_sensor": (1, "SensorFault"),
    "saturated_sensor": (1, "SensorFault: .*saturated"),
    "excess_force": (1, "ForceFault"),
    "exception": (1, "ZeroDivisionError"),
    "ctrl_c": (-signal.SIGINT, "KeyboardInterrupt"),
    "killed": (-signal.SIGKILL, ""),
}
SEEN_BY_THE_USERS_PROCESS = ("stalled_camera", "exception", "ctrl_c", "killed")


def assert_ends_safely(rig, name):
    status, error, truth = drill(rig.path, name)
    record, (expected_status, expected_error) = truth["record"], ENDINGS[name]
    if "ComputerStall" in error:
        raise ComputerStall(error)
    assert status == expected_status
    assert re.search(expected_error, error)
    # An exception comes between two motions, when the arm may have stopped already.
    assert record["first_speed"] > 0.01 or name == "exception", "the arm was not moving when the fault came"
    assert record["stopped_after"] < 1, "the arm went on towards a goal that is two seconds away"
    if name not in SEEN_BY_THE_USERS_PROCESS:
        # Counted in control periods, which a busy computer does not stretch.
        assert record["targets"] <= 0.15 * RATE and record["stopped_after"] < 0.2
    assert truth["holding"] and not truth["program_running"]
    # Neither a blocking stop nor a slow one has tripped the watchdog, unless the link had gone.
    assert "program ended: watchdog" not in record["events"] or name.endswith("link")
    assert not [
        event for event in record["events"] if "unlock" in event or event in ("program started", "program resumed")
    ]


@pytest.mark.parametrize("name", [name for name in ENDINGS if name not in SEEN_BY_THE_USERS_PROCESS])
def test_a_cb3_stops(cb3, name):
    assert_ends_safely(cb3, name)


@pytest.mark.parametrize("name", SEEN_BY_THE_USERS_PROCESS)
def test_a_cb3_stops_for_what_the_users_process_sees_in_real_time(real_time, name):
    assert_ends_safely(real_time, name)


@pytest.mark.parametrize("name", ["dropped_link", "silent_sensor", "saturated_sensor"])
def test_an_e_series_with_digital_outputs_stops(e_series, name):
    assert_ends_safely(e_series, name)
