"""Contact at both ends of the range of stiffness and latency, through the real drivers."""

import os
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from twincell.cli.cell import app
from twincell.envs.control import BEST_PLANT, WORST_PLANT, Plant
from twincell.envs.geometry import pointing_down
from twincell.envs.skills import moves
from twincell.real_robot import load_cell
from twincell.real_robot.cell import update_cell
from twincell.real_robot.commissioning.plant import fit_response, fit_stiffness
from twincell.real_robot.virtual.launch import temporary_cell
from twincell.real_robot.virtual.options import VirtualCellOptions

RECORDED = Path(os.environ["TWINCELL_TEST_DATA"], "force_torque")


@pytest.mark.parametrize("plant", [BEST_PLANT, WORST_PLANT], ids=str)
def test_taps_measure_the_plant_and_a_descent_then_stays_below_the_cells_limit(plant):
    with temporary_cell(VirtualCellOptions(lock_step=True, **plant._asdict())) as (path, client):
        update_cell(path, {"contact": Plant()._asdict()})
        assert CliRunner().invoke(app, ["teach", "--contact", str(path)]).exit_code == 0
        measured = load_cell(path).control_limits().plant
        assert measured == pytest.approx(plant, rel=0.2) and client.truth()["record"]["top_force"] < 20
        floor = {"table": -0.01, "low": [-0.3, -0.75, -0.01]}
        update_cell(path, {"workspace": floor})
        with load_cell(path).connect() as station:
            assert moves.descend(station, pointing_down((0.15, -0.5, -0.008)))
        assert 45 / 2 < client.truth()["record"]["top_force"] < 45


def test_a_file_without_a_plant_is_as_gentle_as_the_worst_needs(filled_in, tmp_path):
    (path := tmp_path / "cell.toml").write_text(filled_in)
    assert load_cell(path).control_limits().plant == WORST_PLANT


def test_a_delay_and_a_gain_are_found_through_noise():
    rng = np.random.default_rng(0)
    times = np.arange(400)
    effect = 3.0 * np.sin((times - 4.3) / 9) + 7 + rng.normal(0, 0.1, 400)
    assert fit_response(np.sin(times / 9), effect) == pytest.approx((3.0, 4.3), rel=0.03)


def test_a_real_arms_position_noise_does_not_soften_the_stiffest_contact():
    rng = np.random.default_rng(0)
    push = 8 + 4 * np.sign(np.sin(np.arange(192) * np.pi / 24))
    depth = push / WORST_PLANT.stiffness + rng.normal(0, 1.5e-5, 192)
    assert fit_stiffness(depth, push + rng.normal(0, 0.16, 192)) == pytest.approx(WORST_PLANT.stiffness, rel=0.1)


@pytest.mark.skipif(not RECORDED.exists(), reason="needs the recordings of a real UR5e")
@pytest.mark.parametrize("name", ["ep1.csv", "ep4.csv"])
def test_a_real_ur5e_lies_in_the_tested_range(name):
    height, push = np.loadtxt(RECORDED / name, delimiter=",", skiprows=1, usecols=(4, 13)).T
    # In its first two seconds, the peg bounces on the part.
    assert BEST_PLANT.stiffness < fit_stiffness(-height[:250], push[:250]) < WORST_PLANT.stiffness
