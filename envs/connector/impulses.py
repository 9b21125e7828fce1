"""Rigid contact with Coulomb friction for the tool's body, by projected Gauss-Seidel."""

import math

import numpy as np

from twincell.envs.geometry import Array, Vector, cross
from twincell.envs.jit import jit
from twincell.envs.sim.arm import INERTIA, MASS

_GYRATION = math.sqrt(INERTIA / MASS)  # m. Turning rates times this, like speeds, all meet the same inertia
_RECOVERY = 0.2  # the share of an overlap that one step removes
_SOFTNESS = 1e-9  # keeps the equations solvable when more contacts touch than the body needs
_SWEEPS = 20
_SETTLED = 1e-6  # m/s: a sweep that changes less than this is the last


@jit
def _dot(rows: Array, contact: int, axis: int, velocity: Array) -> float:
    total = 0.0
    for k in range(6):
        total += rows[contact, axis, k] * velocity[k]
    return total


@jit
def _push(rows: Array, impulses: Array, contact: int, axis: int, change: float, velocity: Array) -> float:
    impulses[contact, axis] += change
    for k in range(6):
        velocity[k] += change * rows[contact, axis, k]
    return abs(change)


@jit
def solve(contacts: Array, free: Array, friction: float, resistance: float, timestep: float) -> Array:
    """The body's velocity once its contacts have acted.

    Args:
        contacts: Rows of a position from the body's origin (m), the unit normal along which it pushes, and the gap (m).
        free: The linear and angular velocity that the body would have without them.
        friction: The coefficient.
        resistance: A further friction (N), against any move of the body's origin along z.
        timestep: Seconds.
    """
    count = len(contacts)
    rows = np.empty((count, 3, 6))  # what a unit impulse along the normal and each tangent adds to the velocity
    slack = np.empty(count)
    for i in range(count):
        arm = contacts[i, 0] / _GYRATION, contacts[i, 1] / _GYRATION, contacts[i, 2] / _GYRATION
        normal: Vector = contacts[i, 3], contacts[i, 4], contacts[i, 5]
        level = math.sqrt(1 - normal[2] ** 2)
        tangent = (-normal[2] * normal[0] / level, -normal[2] * normal[1] / level, level) if level else (1.0, 0.0, 0.0)
        for axis, along in enumerate((normal, tangent, cross(normal, tangent))):
            rows[i, axis, 0], rows[i, axis, 1], rows[i, axis, 2] = along
            rows[i, axis, 3], rows[i, axis, 4], rows[i, axis, 5] = cross(arm, along)
        slack[i] = contacts[i, 6] / timestep * (1.0 if contacts[i, 6] > 0 else _RECOVERY)

    velocity, impulses, work = free.copy(), np.zeros((count, 3)), np.empty((count, count + 1))
    loaded = np.empty(count, np.int64)
    for k in range(3, 6):
        velocity[k] *= _GYRATION
    most, resisted = resistance * timestep / MASS, 0.0
    for _ in range(_SWEEPS):
        change = min(max(resisted - velocity[2], -most), most) - resisted
        velocity[2], resisted, moved = velocity[2] + change, resisted + change, abs(change)
        # Friction goes first, so that whatever the last sweep leaves unsettled is never an overlap.
        for i in range(count):
            if impulses[i, 0] or impulses[i, 1] or impulses[i, 2]:
                a, b = impulses[i, 1] - _dot(rows, i, 1, velocity), impulses[i, 2] - _dot(rows, i, 2, velocity)
                grip = min(1.0, friction * impulses[i, 0] / (math.sqrt(a * a + b * b) + 1e-30))
                moved += _push(rows, impulses, i, 1, grip * a - impulses[i, 1], velocity)
                moved += _push(rows, impulses, i, 2, grip * b - impulses[i, 2], velocity)
        for i in range(count):
            # The arms are short beside the radius of gyration, so every row is close to unit length.
            parting = _dot(rows, i, 0, velocity) + slack[i]
            moved += _push(rows, impulses, i, 0, max(-parting, -impulses[i, 0]), velocity)
        _share_load(rows, slack, impulses, velocity, work, loaded)
        if moved < _SETTLED:
            break
    for k in range(3, 6):
        velocity[k] /= _GYRATION
    return velocity


@jit
def _share_load(rows: Array, slack: Array, impulses: Array, velocity: Array, work: Array, loaded: np.ndarray) -> None:
    """Solves for all the loaded contacts at once, letting go of any that would have to pull.

    One at a time, contacts a few millimetres apart would take thousands of sweeps to settle which of them carries the
    load, and that is what the wrist feels as torque.
    """
    while True:
        count = 0
        for contact in range(len(slack)):
            loaded[count] = contact
            count += impulses[contact, 0] > 0
        for i in range(count):
            for j in range(i + 1):
                total = 0.0
                for k in range(6):
                    total += rows[loaded[i], 0, k] * rows[loaded[j], 0, k]
                work[i, j] = work[j, i] = total + (_SOFTNESS if i == j else 0.0)
            work[i, count] = -_dot(rows, loaded[i], 0, velocity) - slack[loaded[i]]
        # Gauss-Jordan elimination, as `np.linalg.solve` would load a LAPACK.
        for i in range(count):
            for j in range(count):
                factor = work[j, i] / work[i, i] if i != j else 0.0
                for k in range(i, count + 1):
                    work[j, k] -= factor * work[i, k]
        share, released = 1.0, -1
        for i in range(count):
            work[i, count] /= work[i, i]
            if impulses[loaded[i], 0] + share * work[i, count] < 0:
                share, released = -impulses[loaded[i], 0] / work[i, count], loaded[i]
        for i in range(count):
            _push(rows, impulses, loaded[i], 0, share * work[i, count], velocity)
        if released < 0:
            return
        impulses[released, 0] = 0.0
