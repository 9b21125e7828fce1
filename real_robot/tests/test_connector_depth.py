"""How a real cell learns how far its plug goes in."""

from types import SimpleNamespace

import gymnasium as gym
import pytest

from twincell.envs import InputError
from twincell.envs.geometry import make_pose
from twincell.real_robot import Cell, load_cell
from twincell.real_robot.cell import edited
from twincell.real_robot.connector.teaching import _measure_depth

SEATED = make_pose((0.1, -0.5, 0.05), (2.9, 0.6, 0.3))  # a socket that does not point straight down
ON_FACE = make_pose((0.004, -0.002, -0.0125), (0.0, 0.0, 0.4))
SLIPS = [
    (make_pose((0.004, 0, -0.012), (0.1, 0, 0)), "leans by 6°"),
    (make_pose((0.1, 0, -0.012)), "from its hole"),
    (make_pose((0.001, 0.001, -0.004)), "from its hole"),  # lifted part of the way out
    (make_pose((0.004, 0, -0.03)), "short of its seat"),
]


def taught(places):
    poses = ([SEATED @ place] for place in places)
    return _measure_depth(SimpleNamespace(guide=lambda request: next(poses)), SEATED)


@pytest.mark.parametrize(("slip", "cause"), SLIPS)
def test_a_plug_that_is_not_on_the_face_is_asked_for_again(slip, cause, capsys):
    depth, (said,) = taught([slip, ON_FACE]), capsys.readouterr().out.splitlines()
    assert depth == 0.0125 and cause in said


def test_no_depth_comes_of_three_slips():
    assert taught([slip for slip, _ in SLIPS[:3]]) is None


@pytest.mark.parametrize(
    ("in_file", "connector", "expected"),
    [
        (0.0125, "rj45", 0.0125),
        (0.0125, "power", 0.0125),
        (0.0125, {"shape": "rj45", "depth": 0.012}, 0.012),
        (None, {"shape": "rj45", "depth": 0.012}, 0.012),
        (None, "power", "no connector.depth"),
        (None, "rj45", "no connector.depth"),
        (0.0125, {"shape": "rj45", "depth": 0.008}, "given as 0.008.*is 0.0125"),
    ],
)
def test_a_real_cell_takes_the_taught_depth_and_guesses_none(
    tmp_path, filled_in, monkeypatch, in_file, connector, expected
):
    monkeypatch.setattr(Cell, "connect", lambda cell: SimpleNamespace(log=None, gripper=SimpleNamespace(stroke=0.085)))
    (path := tmp_path / "cell.toml").write_text(edited(filled_in, {"connector": {"depth": in_file}}), "utf-8")
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            load_cell(path).open(gym.make("ConnectorSearch-v0", connector=connector).unwrapped)
    else:
        assert load_cell(path).open(gym.make("ConnectorSearch-v0", connector=connector).unwrapped).depth == expected
