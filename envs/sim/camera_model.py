"""What a RealSense D435 and its wrist bracket look like."""

from twincell.envs.geometry import Pose
from twincell.envs.render import mesh
from twincell.envs.render.mesh import Mesh
from twincell.envs.sim.gripper_model import SENSOR_LENGTH

_SHELL, _GLASS, _LENS, _BRACKET = (0.8, 0.82, 0.85), (0.07, 0.07, 0.09), (0.25, 0.33, 0.5), (0.27, 0.28, 0.3)

# The case is 90 × 25 × 25 mm with round ends, and the colour lens is at the centre of one of them.
_SPAN, _RADIUS, _DEPTH = 0.065, 0.0125, 0.025


def body() -> Mesh:
    """The camera, in the frame of its colour lens."""
    parts = []
    for radius, back, front, color in ((_RADIUS, -_DEPTH, 0.0, _SHELL), (_RADIUS - 0.002, 0.0, 0.0005, _GLASS)):
        parts += [mesh.rod((x, 0, back), (x, 0, front), radius, color, 12) for x in (0.0, _SPAN)]
        parts.append(mesh.box((_SPAN, 2 * radius, front - back), (_SPAN / 2, 0.0, (front + back) / 2), color))
    parts += [mesh.rod((x, 0, 0), (x, 0, 0.001), 0.0045, _LENS, 8) for x in (0.0, 0.015, 0.044, _SPAN)]
    return mesh.merge(parts)


def bracket(flange_from_camera: Pose) -> Mesh:
    """An arm from the far side of the force sensor to the back of the camera, in the flange frame."""
    x, y, z, _ = flange_from_camera @ (_SPAN / 2, 0.0, -_DEPTH, 1.0)
    plate = mesh.box((0.04, 0.022, 0.008), (_SPAN / 2, 0.0, -_DEPTH), _BRACKET).placed(flange_from_camera)
    corner = (0.85 * x, 0.85 * y, SENSOR_LENGTH)
    return mesh.merge(
        [
            mesh.rod((0.0, 0.0, SENSOR_LENGTH), corner, 0.007, _BRACKET, 8),
            mesh.box((0.016, 0.016, 0.016), corner, _BRACKET),
            mesh.rod(corner, (x, y, z), 0.007, _BRACKET, 8),
            plate,
        ]
    )
