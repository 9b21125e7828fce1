"""The drawn cell shows what is simulated."""

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from twincell.envs.sim import gripper_model


@pytest.mark.parametrize("pads", [(0.0, 0.0), (-0.0103, 0.0123), (-0.0425, 0.0425)], ids=["closed", "plug", "open"])
def test_the_fingers_touch_what_they_hold(pads):
    poses = gripper_model.poses(np.eye(4), pads)
    placed = [part.placed(pose) for part, pose in zip(gripper_model.meshes(), poses, strict=True)]
    left, right = placed[3].vertices, placed[6].vertices
    assert_allclose((left[:, 0].max(), right[:, 0].min()), pads, atol=1e-12)
    # A 2F-85's fingertips draw back by about 14 mm as it opens fully.
    drawn_back = gripper_model.FINGERTIP_DISTANCE - right[:, 2].max()
    assert drawn_back == pytest.approx(0.014 if pads[1] > 0.04 else 0.0, abs=0.001)


def test_an_inset_shows_the_policys_pixels():
    with gym.make("twincell.envs:ConnectorSearch-v0", render_mode="rgb_array", randomize=False) as env:
        env.reset(seed=0)
        observation = env.step(np.ones(2))[0]
        assert_array_equal(env.render()[272:464, 432:624], observation["image"].repeat(3, 0).repeat(3, 1))
