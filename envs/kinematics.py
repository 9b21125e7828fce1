"""Nominal kinematics of the UR5 and UR5e, in the controller's base frame.

Joint angles are in radians, from the base to the last wrist. The flange frame is the controller's: the tool centre
point when no offset is set, with z pointing out of the arm. A real arm's factory calibration moves it by up to 2 mm.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from twincell.envs.errors import MotionFault
from twincell.envs.geometry import Array, Pose, invert

JOINT_LIMIT = math.tau  # rad either way, on every joint

# Elbow up, with the flange pointing down over the table, which lies along the base's -y axis.
HOME = (math.pi / 2, -math.pi / 2, math.pi / 2, -math.pi / 2, -math.pi / 2, 0.0)

_TWISTS = (math.pi / 2, 0.0, 0.0, math.pi / 2, -math.pi / 2, 0.0)
_ROUNDING = 1e-9  # how far a cosine may pass 1, or a sine miss 0, at a singularity


@dataclass(frozen=True, kw_only=True)
class Kinematics:
    """An arm of Universal Robots' layout.

    Attributes:
        d: Denavit–Hartenberg offsets along each joint's axis (m).
        a: Denavit–Hartenberg lengths between each joint's axis and the next (m).
    """

    d: tuple[float, float, float, float, float, float]
    a: tuple[float, float, float, float, float, float]

    def link_frames(self, joints: ArrayLike) -> Array:
        """`base_from_link` (7 × 4 × 4) from the base to the flange. Joint i turns link i + 1 about link i's z axis."""
        frames = [np.eye(4)]
        for index, angle in enumerate(np.asarray(joints, float).reshape(6)):
            frames.append(frames[-1] @ self._link(index, angle))
        return np.array(frames)

    def forward(self, joints: ArrayLike) -> Pose:
        """`base_from_flange`."""
        base_from_flange: Pose = self.link_frames(joints)[-1]
        return base_from_flange

    def solutions(self, base_from_flange: Pose, seed: ArrayLike = HOME) -> Array:
        """Every posture (n × 6, n ≤ 8) that reaches a pose, nearest to `seed` first. Collisions are not considered.

        Each angle takes the whole turn that is nearest to the seed's within the joint limits. With the wrist straight,
        the last joint is redundant, and stays as near to the seed's as it can.
        """
        seed = np.asarray(seed, float).reshape(6)
        found = []
        if np.isfinite(base_from_flange).all():
            x, y, _ = base_from_flange[:3, 3] - self.d[5] * base_from_flange[:3, 2]
            for swing in _both_angles(self.d[3], math.hypot(x, y)):
                found += self._with_pan(base_from_flange, math.atan2(y, x) + math.pi / 2 + swing, seed[5])
        joints = seed + (np.reshape(found, (-1, 6)) - seed + math.pi) % math.tau - math.pi
        joints -= math.tau * np.sign(joints) * (np.abs(joints) > JOINT_LIMIT)
        ordered: Array = joints[np.argsort(np.linalg.norm(joints - seed, axis=1), kind="stable")]
        return ordered

    def inverse(self, base_from_flange: Pose, seed: ArrayLike = HOME) -> Array:
        """The posture nearest to `seed` that reaches a pose.

        Raises:
            MotionFault: There is none.
        """
        joints = self.solutions(base_from_flange, seed)
        if not len(joints):
            place = base_from_flange[:3, 3].round(3).tolist()
            raise MotionFault(f"the arm cannot put its flange at {place} m in that orientation; it is out of reach")
        nearest: Array = joints[0]
        return nearest

    def reaches(self, base_from_flange: Pose) -> bool:
        """Whether any posture reaches a pose."""
        return len(self.solutions(base_from_flange)) > 0

    def _link(self, index: int, angle: float) -> Pose:
        cos, sin = math.cos(angle), math.sin(angle)
        cos_twist, sin_twist = math.cos(_TWISTS[index]), math.sin(_TWISTS[index])
        return np.array(
            [
                [cos, -sin * cos_twist, sin * sin_twist, self.a[index] * cos],
                [sin, cos * cos_twist, -cos * sin_twist, self.a[index] * sin],
                [0.0, sin_twist, cos_twist, self.d[index]],
                [0.0, 0.0, 0.0, 1.0],
            ]
        )

    def _with_pan(self, base_from_flange: Pose, pan: float, spin: float) -> list[tuple[float, ...]]:
        """The postures with this first angle. `spin` is the last angle to prefer when the wrist is straight."""
        shoulder_from_flange = invert(self._link(0, pan)) @ base_from_flange
        # The three middle joints share one direction, so the last two angles alone decide how the flange sees it.
        x, y, z = shoulder_from_flange[2, :3]

        def postures(tilt: float, spin: float) -> list[tuple[float, ...]]:
            shoulder_from_wrist = shoulder_from_flange @ invert(self._link(4, tilt) @ self._link(5, spin))
            return [(pan, *middle, tilt, spin) for middle in self._middle_joints(shoulder_from_wrist)]

        tilt = math.atan2(math.hypot(x, y), z)
        if math.hypot(x, y) > _ROUNDING:
            return postures(tilt, math.atan2(-y, x)) + postures(-tilt, math.atan2(y, -x))
        for degrees in sorted(range(-180, 180), key=abs):
            if found := postures(tilt, spin + math.radians(degrees)):
                return found
        return []

    def _middle_joints(self, shoulder_from_wrist: Pose) -> list[tuple[float, float, float]]:
        """The angles of the shoulder, elbow and first wrist, which form a planar arm."""
        x, y = shoulder_from_wrist[:2, 3]
        total = math.atan2(shoulder_from_wrist[1, 0], shoulder_from_wrist[0, 0])
        upper, fore = self.a[1:3]
        found = []
        for elbow in _both_angles(x * x + y * y - upper * upper - fore * fore, 2 * upper * fore):
            lift = math.atan2(y, x) - math.atan2(fore * math.sin(elbow), upper + fore * math.cos(elbow))
            found.append((lift, elbow, total - lift - elbow))
        return found


def _both_angles(adjacent: float, hypotenuse: float) -> tuple[float, ...]:
    """The angles with this cosine, if there are any."""
    if abs(adjacent) > hypotenuse * (1 + _ROUNDING):
        return ()
    angle = math.acos(max(-1.0, min(1.0, adjacent / hypotenuse)))
    return (angle, -angle) if angle else (angle,)


# Universal Robots' published figures.
UR5 = Kinematics(d=(0.089159, 0.0, 0.0, 0.10915, 0.09465, 0.0823), a=(0.0, -0.425, -0.39225, 0.0, 0.0, 0.0))
UR5E = Kinematics(d=(0.1625, 0.0, 0.0, 0.1333, 0.0997, 0.0996), a=(0.0, -0.425, -0.3922, 0.0, 0.0, 0.0))
