"""The depth's bias, its fit, and the cameras that a task refuses."""

import itertools
import tomllib
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest

from twincell.envs import InputError
from twincell.envs.devices import Frame
from twincell.envs.fruit.simulation import AREA, BIN
from twincell.envs.geometry import make_pose, pointing_down
from twincell.envs.render import mesh
from twincell.envs.render.renderer import Renderer
from twincell.envs.robots.cameras import D435
from twincell.envs.sim.depth_noise import DepthBias, add_depth_noise
from twincell.envs.tools.depth_map import silhouette, top_down
from twincell.envs.tools.spec import TABLE_DEPTH
from twincell.real_robot import Cell
from twincell.real_robot.cell import edited
from twincell.real_robot.depth_fit import Correction, combined, solve_table
from twincell.real_robot.fruit.survey import Survey, Unusable
from twincell.real_robot.settings import WorkspaceSettings
from twincell.real_robot.sight import WatchedArea

WORKSPACE = WorkspaceSettings(table=0.0, low=(-0.5, -0.9, 0.002), high=(0.5, -0.1, 0.4))
EXTREMES = [DepthBias(*each, 0.1, -0.1) for each in itertools.product((-0.02, 0.02), (-0.012, 0.012))]
EYE = pointing_down((0.0, -0.45, 0.8)) @ make_pose(rotation=(0.04, -0.03, 0.05))
WATCHED = WatchedArea(np.eye(4), AREA.low, AREA.high, 0.1, 0.006)


def view(eye=EYE):
    """A table with a thin board and a box on it."""
    things = [(2, 2, 0.1), (0, -0.5, -0.05)], [(0.2, 0.2, 0.012), (-0.15, -0.5, 0.006)], [(0.1,) * 3, (0.2, -0.4, 0)]
    return Renderer([mesh.box(*thing) for thing in things]).render(D435, eye, antialias=False)


def read(depth, bias):
    return add_depth_noise(bias.applied(depth, D435), np.random.default_rng(0))


@pytest.mark.parametrize("bias", EXTREMES)
def test_a_camera_at_the_limit_of_its_datasheet_is_refused_until_it_is_fitted(bias):
    color, truth = view()
    depth = read(truth, bias)
    with pytest.raises(Unusable, match=r"sees the table 1\d mm from .* `twincell cell teach"):
        Survey(Frame(color, depth), D435, EYE, AREA, np.array(BIN[:2]))
    correct = Correction(solve_table(depth, D435, EYE, WORKSPACE), D435)
    assert np.abs(correct(bias.applied(truth, D435)) - truth).max() < 0.0015
    assert Survey(Frame(color, correct(depth)), D435, EYE, AREA, np.array(BIN[:2])).top == pytest.approx(
        0.05, abs=0.003
    )


@pytest.mark.parametrize("bias", EXTREMES)
def test_the_tool_map_is_level_whatever_the_bias(bias):
    eye = pointing_down((0.0, -0.45, 1.08))
    depth = top_down(read(view(eye).depth, bias), D435, make_pose((0.0, 0.45, 0.0)) @ eye, 144)
    heights = TABLE_DEPTH - depth
    assert not silhouette(depth)[:20].any() and np.median(heights[heights > 0.03]) == pytest.approx(0.05, abs=0.003)


@pytest.mark.parametrize(("randomize", "least", "most"), [(True, 0.0, 0.0005), ("wide", 0.0005, 0.0025)])
def test_the_simulated_camera_has_a_calibrated_ones_bias_only_when_randomization_is_wide(randomize, least, most):
    errors = []
    with gym.make("FruitGrasp-v0", randomize=randomize) as env:
        for seed in range(3):
            depth = env.reset(seed=seed, options={"count": 1})[0]["depth"]
            errors.append(abs(np.median((depth / env.unwrapped.scene.camera.perfect().depth)[depth > 0]) - 1))
    assert least <= max(errors) < most


def test_a_second_fit_adds_to_the_first():
    truth, first = view().depth, [-0.01, 0.0, 0.0, 0.02, 0.01, -0.02]
    depth = DepthBias(0.02, 0.012).applied(truth, D435)
    both = combined(first, solve_table(Correction(first, D435)(depth), D435, EYE, WORKSPACE))
    assert np.abs(Correction(both, D435)(depth) - truth).max() < 0.0002


def test_a_sloping_table_stays_in_sight_and_a_misplaced_one_gives_no_fit():
    sloping = view(make_pose(rotation=(0.0, 0.02, 0.0)) @ EYE).depth
    assert np.abs(Correction(solve_table(sloping, D435, EYE, WORKSPACE), D435)(sloping) - sloping).max() < 0.001
    assert solve_table(view().depth + np.float32(0.05), D435, EYE, WORKSPACE) is None


@pytest.mark.parametrize(
    ("height", "changes", "message"),
    [
        (0.8, {"model": "D405"}, r'camera.model, "D405", measures from 0.07 to 0.5 m'),
        (0.5, {"model": "D415"}, r'camera.model, "D415", measures from 0.45 to 3 m, .* lie 0.40 to 0.50 m'),
        (0.5, {}, r"camera.pose the camera sees only \d\d% of the task's area"),
        (0.8, {}, r"table 16 mm from workspace.table, .* no camera.depth_fit; run `twincell cell teach"),
    ],
)
def test_a_camera_that_cannot_measure_a_tasks_area_is_named(filled_in, height, changes, message):
    eye = pointing_down((0.0, -0.45, height))
    table = {"mount": "fixed", "pose": eye.round(6).tolist(), **changes}
    cell = Cell.model_validate(tomllib.loads(edited(filled_in, {"camera": table})))
    camera = SimpleNamespace(intrinsics=D435, capture=lambda: Frame(None, read(view(eye).depth, DepthBias(0.02, 0))))
    with pytest.raises(InputError, match=message):
        WATCHED.check(camera, cell)
