"""Real time: the control loop's deadline, and noticing that a stream has stopped."""

import time

from twincell.envs.control import PERIOD

_LONGEST_GAP = 2 * PERIOD  # s


class RealClock:
    """A `Clock` that keeps to the control rate."""

    def __init__(self) -> None:
        self._deadline = time.monotonic()

    def wait(self) -> None:
        # A late tick is not made up for: a burst of targets would move the arm faster than its limit.
        now = time.monotonic()
        self._deadline = max(self._deadline + PERIOD, now + PERIOD / 4)
        time.sleep(self._deadline - now)


class Silence:
    """Times how long a stream has shown the same value. Vendor libraries repeat their last sample for ever.

    Only time spent watching counts. After the whole process has been held up, the library's thread has not had its
    turn either, and an old sample then says nothing about the device.
    """

    def __init__(self) -> None:
        self._value: object = None
        self._looked, self._seconds = time.monotonic(), 0.0

    def seconds(self, value: object) -> float:
        """Takes the stream's newest sequence number or timestamp, and returns for how long it has been that."""
        now = time.monotonic()
        self._seconds = self._seconds + min(now - self._looked, _LONGEST_GAP) if value == self._value else 0.0
        self._value, self._looked = value, now
        return self._seconds
