"""The virtual cell's plug feels no torque that statics would not give."""

import gymnasium as gym
import numpy as np

from twincell.envs.connector import simulation
from twincell.real_robot.virtual.options import VirtualCellOptions
from twincell.real_robot.virtual.world import open_world


def test_a_sliding_plugs_torque_is_that_of_the_compiled_contact(monkeypatch):
    def torques(physics):
        with gym.make("ConnectorSearch-v0", physics=physics) as env:
            for seed in range(5):
                env.reset(seed=seed, options={"offset": (0.002, 0.0)})
                yield [env.step(np.array((0.2, 0.9)))[0]["wrench"][:, 3:].mean(0) for _ in range(2)][-1]

    expected, boxes = list(torques("compiled")), list(torques("pybullet"))
    scene = open_world(VirtualCellOptions()).scene
    monkeypatch.setattr(simulation, "BulletConnectorScene", lambda env, cell: type(scene)(env, cell, scene._boxes))
    assert np.abs(np.subtract(list(torques("pybullet")), expected)).max() < 0.004
    assert np.abs(np.subtract(boxes, expected)).max() > 0.01
