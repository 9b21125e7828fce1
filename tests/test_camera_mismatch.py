"""A connector policy without memory is refused on a cell whose camera is elsewhere. Nothing connects."""

import gymnasium as gym
import numpy as np
import pytest

from twincell.agents import load_policy, train
from twincell.agents.connector.actor import Actor
from twincell.agents.connector.recipes import METHODS
from twincell.agents.connector.sac import Learner
from twincell.agents.run import open_run
from twincell.agents.shipped import shipped_file
from twincell.encoders import storage
from twincell.envs import InputError
from twincell.envs.connector.projection import USUAL_MOUNT
from twincell.envs.geometry import make_pose
from twincell.real_robot.cell import Cell

ID = "ConnectorSearch-v0"
SEATED, TOOL = (0, -0.5, 0.02), (0, 0, 0.18)


def cell(bearing=0.0, elevation=0.0, mount="wrist", calibrated=True, aim=0.0):
    """Its camera is turned from the usual place about the plug's tip, and aimed aside, by so many degrees."""
    across = np.radians(elevation) * np.array([1, -1, 0]) / 2**0.5
    turn = make_pose(rotation=(0, 0, np.radians(bearing))) @ make_pose(rotation=across)
    tool = make_pose(TOOL) if mount == "wrist" else make_pose(SEATED, (np.pi, 0, 0))
    pose = tool @ turn @ USUAL_MOUNT @ make_pose((0, 0, -0.03), (np.radians(aim), 0, 0))
    return Cell.model_validate(
        {
            "format": 1,
            "arm": {"model": "UR5e", "address": "127.0.9.1"},
            "tool": {"center_point": [*TOOL, 0, 0, 0], "payload": 1.2, "center_of_mass": [0, 0, 0.06]},
            "force_sensor": {"kind": "builtin", "force_range": 100, "torque_range": 10},
            "gripper": {"kind": "none"},
            "camera": {"mount": mount, "pose": pose.tolist() if calibrated else None},
            "connector": {"seated": [*SEATED, np.pi, 0, 0]},
        }
    )


def saved(folder, own=None):
    """A run folder with an untrained policy, as training in simulation or on a cell leaves it."""
    with open_run(folder, {"on_a_robot": bool(own)}) as run:
        Learner(gym.make(ID, cell=own), METHODS["end-to-end"], None, 0).actor.save_in(run)
    return folder


@pytest.mark.parametrize("mount", ["wrist", "fixed"])
def test_a_policy_from_simulation_needs_the_usual_view(mount, tmp_path):
    run = saved(tmp_path)
    for near in (cell(4, 0, mount), cell(0, -4, mount, aim=9)):
        load_policy(gym.make(ID, cell=near), run)
    with pytest.raises(InputError, match=r"camera\.pose turns that view by 45\.0°.*with this --cell"):
        load_policy(env := gym.make(ID, cell=cell(45, 0, mount)), run)
    load_policy(env, run, transfer=True)
    load_policy(env)


def test_only_a_policy_from_a_cell_runs_without_a_calibration(tmp_path):
    env = gym.make(ID, cell=(own := cell(45, calibrated=False)))
    for source in None, saved(tmp_path / "simulated"):
        with pytest.raises(InputError, match=r"where this cell's camera is.*cell calibrate"):
            load_policy(env, source)
        load_policy(env, source, transfer=True)
    load_policy(env, saved(tmp_path / "own", own))


def test_a_policy_from_a_cell_needs_that_cells_view_if_its_file_has_it(tmp_path):
    run = saved(tmp_path, own := cell(90))
    load_policy(gym.make(ID, cell=own), run)
    with pytest.raises(InputError, match=r"by 90\.0°"):
        load_policy(gym.make(ID, cell=cell()), run)
    # As 0.3.0 wrote it.
    arrays, description = storage.load(path := run / "policy.safetensors", f"{ID} policy")
    del description["mount"], description["trained_on"]
    storage.save(path, f"{ID} policy", arrays, description)
    assert Actor.load(path).mount is None
    load_policy(gym.make(ID, cell=own), run)


def test_the_shipped_policy_for_yaw_allows_less_round_the_tool_and_is_not_fine_tuned_there(tmp_path):
    assert load_policy(gym.make(ID, cell=cell(1, 3), yaw=True)).file == shipped_file(f"{ID}-yaw")
    with pytest.raises(InputError, match=r"by 2\.5° about the tool's z"):
        load_policy(gym.make(ID, cell=cell(2.5), yaw=True))
    with pytest.raises(InputError, match="--method from-scratch"):
        train(ID, tmp_path, method="fine-tune", cell=cell(2.5), yaw=True, progress=False)
