"""Whether a real cell's camera shows the plug as a policy has learnt to see it."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from twincell.agents.connector.actor import LearnedPolicy
from twincell.agents.connector.wide.policy import MemoryPolicy
from twincell.agents.environments import Env
from twincell.agents.policy import Policy
from twincell.envs.connector.projection import USUAL_MOUNT, turn_between_views
from twincell.envs.connector.quantities import CAMERA_DISTANCES, CAMERA_ELEVATIONS
from twincell.envs.geometry import Pose
from twincell.envs.ranges import overrides_of, preset_of
from twincell.envs.task import SimulatedCell

_MOST_TURN = 5.0  # degrees of the camera's view from training's. At 10° policies without memory begin to fail
_MOST_TURN_ABOUT_Z = 1.5  # degrees, with a yaw action, which takes that turn for the plug's. Training has up to 1.3°
_DISTANCE_SLACK = 1.25  # the factor by which a camera may be nearer or further than in training

_UNCALIBRATED = "to know where its camera is, and this cell's file does not say", "run `twincell cell calibrate`"
_MOVE = "move the camera there and calibrate it, or train a policy with this --cell"


def mismatches(env: Env, policy: Policy, trained: Mapping[str, Any] | None) -> Iterator[tuple[str, str]]:
    """How a policy was trained unlike the camera of the env's cell, and the remedy."""
    if env.get_wrapper_attr("cell").kind == SimulatedCell.kind:
        return
    trained = trained or {"keywords": {"randomize": "wide"}, "on_a_robot": False}
    randomize, in_simulation = trained["keywords"].get("randomize"), not trained["on_a_robot"]
    if isinstance(policy, MemoryPolicy):
        own, needs_calibration = None, not policy.networks.uncalibrated
    elif isinstance(policy, LearnedPolicy):
        own, needs_calibration = policy.actor.mount, in_simulation or policy.actor.mount is not None
    else:
        # Demonstrations may have been recorded with any camera.
        needs_calibration = in_simulation and not trained.get("from_demonstrations")
        own = USUAL_MOUNT if needs_calibration and preset_of(randomize) != "wide" else None

    if (found := env.get_wrapper_attr("calibrated_mount")) is None:
        if needs_calibration:
            adapts = ", or adapt it to the camera with `twincell train --cell`" * isinstance(policy, MemoryPolicy)
            yield _UNCALIBRATED[0], _UNCALIBRATED[1] + adapts
    elif own is not None:
        if difference := _from_one_mount(own, found, env.get_wrapper_attr("yaw")):
            yield difference, _MOVE
    elif needs_calibration and in_simulation and (difference := _from_any_side(overrides_of(randomize), found)):
        yield difference, _MOVE


def _from_one_mount(own: Pose, found: Pose, yaw: bool) -> str | None:
    """How a policy was trained, if that was with a `tool_from_camera` that sees the plug from elsewhere."""
    turn = np.degrees(turn_between_views(own, found))
    angle, most, way = math.hypot(*turn), _MOST_TURN, ""
    if angle <= most and yaw:
        angle, most, way = abs(turn[2]), _MOST_TURN_ABOUT_Z, " about the tool's z"
    if angle <= most:
        return None
    return (
        f"with the camera at {own[:3, 3].round(3).tolist()} m in the tool frame, and this cell's camera.pose turns "
        f"that view by {angle:.1f}°{way}, where {most:g}° is the most"
    )


def _from_any_side(ranges: Mapping[str, Any], found: Pose) -> str | None:
    """How a policy was trained in wide scenes with these `ranges`, if they hold no such `tool_from_camera`."""
    distance = float(np.linalg.norm(found[:3, 3]))
    elevation = math.degrees(math.asin(-found[2, 3] / distance))
    elevations = np.degrees(ranges.get("camera_elevation", CAMERA_ELEVATIONS))
    distances = np.array(ranges.get("camera_distance", CAMERA_DISTANCES))
    if (
        elevations.min() - _MOST_TURN <= elevation <= elevations.max() + _MOST_TURN
        and distances.min() / _DISTANCE_SLACK <= distance <= distances.max() * _DISTANCE_SLACK
    ):
        return None
    return (
        f"with the camera {distances.min():g} to {distances.max():g} m from the plug's tip and {elevations.min():.0f}° "
        f"to {elevations.max():.0f}° above the socket's face, and this cell's camera.pose gives {distance:.2f} m and "
        f"{elevation:.0f}°"
    )
