"""A connector policy is refused on a cell whose camera is elsewhere. Nothing connects."""

import contextlib

import gymnasium as gym
import numpy as np
import pytest

from twincell.agents import load_policy, train
from twincell.agents.connector.actor import Actor
from twincell.agents.connector.recipes import METHODS
from twincell.agents.connector.sac import Learner
from twincell.agents.connector.wide.policy import Networks
from twincell.agents.run import open_run, trained_on
from twincell.agents.shipped import shipped_file
from twincell.encoders import storage
from twincell.envs import InputError
from twincell.envs.connector.projection import USUAL_MOUNT
from twincell.envs.geometry import make_pose
from twincell.envs.task import SimulatedCell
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
        with pytest.raises(InputError, match=r"where its camera is.*cell calibrate"):
            load_policy(env, source)
        load_policy(env, source, transfer=True)
    load_policy(env, saved(tmp_path / "own", own))
    with pytest.raises(InputError, match="cell calibrate"):
        load_policy(env, saved(tmp_path / "calibrated", cell(90)))
    with pytest.raises(InputError, match="fine-tuning cannot mend"):
        train(ID, tmp_path / "yaw", method="fine-tune", cell=own, yaw=True, progress=False)


@pytest.mark.parametrize("uncalibrated", [False, True])
def test_a_policy_with_memory_runs_without_a_calibration_only_if_it_was_adapted_without(tmp_path, uncalibrated):
    with open_run(tmp_path, {"on_a_robot": True, "fine_tune": "shipped"}):
        (networks := Networks.load(shipped_file(ID))).uncalibrated = uncalibrated
        networks.save(tmp_path / "policy.safetensors", trained_on(tmp_path))
    with contextlib.nullcontext() if uncalibrated else pytest.raises(InputError, match="cell calibrate"):
        load_policy(gym.make(ID, cell=cell(calibrated=False)), tmp_path)


def test_the_shipped_policy_needs_a_view_like_one_of_its_training():
    for bearing, elevation in (180, 0), (70, 12), (-100, -12):
        load_policy(gym.make(ID, cell=cell(bearing, elevation)))
    for elevation in 40, -40:
        with pytest.raises(InputError, match=r"25° to 60° above the socket's face.* gives 0\.2\d m and 8?\d°"):
            load_policy(gym.make(ID, cell=cell(0, elevation)))


def test_stable_baselines3s_policy_needs_the_view_of_its_simulation_which_is_no_robot(tmp_path):
    settings = {"steps": 16, "n_steps": 8, "batch_size": 8, "envs": 1}
    train(ID, tmp_path, method="ppo", settings=settings, cell=SimulatedCell(stiffness=30_000), progress=False)
    assert not trained_on(tmp_path)["on_a_robot"]
    for suited in None, cell(3):
        load_policy(gym.make(ID, cell=suited), tmp_path)
    for other, message in (cell(90), r"by 90\.0°"), (cell(calibrated=False), "cell calibrate"):
        with pytest.raises(InputError, match=message):
            load_policy(gym.make(ID, cell=other), tmp_path)
    with pytest.raises(InputError, match="simulator"):
        train(ID, tmp_path, method="ppo", settings=settings, cell=SimulatedCell(stiffness=90_000), progress=False)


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
