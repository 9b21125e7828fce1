"""The outcome of an attempt on a cell, from what the wrist weighed and what the camera saw leave the area."""

import math
from collections.abc import Callable
from typing import NamedTuple

from twincell.envs.fruit.scene import Weights
from twincell.envs.fruit.spec import WEIGHING

LIGHTEST = 0.12  # N: five standard deviations of the difference between two weighings of the usual length
UNSURE = 40e-6  # m³ by which fruit may seem to grow or shrink as they are pushed about

BIN_COUNT = "Does the bin hold exactly {} fruit? Count them without reaching in."

_LONGEST_WEIGHING = 6 * WEIGHING
_SURE_VOLUME = 75e-6  # m³ at which even peel weighs nearly twice `LIGHTEST`


class Removal(NamedTuple):
    """What left the area between two frames.

    Attributes:
        number: How many objects; negative if some came back.
        volume: Of them all (m³).
        aimed_at: The volume of the object under the grasp (m³).
        others: That of the rest of what left (m³).
        smallest: That of the smallest object in the first frame (m³).
        beside: How much more now lies just outside the area (m³).
    """

    number: int
    volume: float
    aimed_at: float
    others: float
    smallest: float
    beside: float


def readings_for(volume: float) -> int:
    """How long to weigh an object of a volume (m³), so that the sensor's noise cannot hide it."""
    return min(_LONGEST_WEIGHING, max(WEIGHING, math.ceil(WEIGHING * (_SURE_VOLUME / max(volume, 1e-6)) ** 2)))


def lightest(readings: int) -> float:
    """The least weight that a weighing of so many readings can tell from none (N)."""
    return LIGHTEST * math.sqrt(WEIGHING / readings)


class Tally:
    """Checks the attempts on one table. Where the sensors leave doubt, `confirm` puts a question to the operator.

    Attributes:
        binned: How many fruit have surely reached the bin.
        lost: How many fruit have left the area without reaching the bin.
        stuck: Whether the last attempt left one in the open fingers.
    """

    def __init__(self, confirm: Callable[[str], bool]) -> None:
        self._confirm, self.binned, self.lost, self.stuck = confirm, 0, 0, False
        self._counted = 0  # `binned`, when the operator last counted

    def doubts(self, removal: Removal, weights: Weights, readings: int = WEIGHING) -> bool:
        """Whether the volume or the weight belies the camera's count, as when two objects come to look like one."""
        if removal.number <= 0:
            return removal.number < 0 or removal.volume > 1.5 * UNSURE or min(weights) > lightest(readings)
        if removal.number == 1:
            return removal.volume < min(UNSURE, 0.4 * removal.smallest) or removal.others > 2 * UNSURE
        return removal.others < (removal.number - 1) * max(UNSURE, 0.4 * removal.smallest)

    def check_success(self, removal: Removal, weights: Weights, readings: int = WEIGHING) -> str | None:
        """Counts an attempt, weighed for so many readings, and names its failure unless one fruit reached the bin."""
        noise = lightest(readings)
        # Drift adds to one of the weights what it takes from the other, so it cannot feign both.
        weighed, heavier = min(weights) > noise and removal.number > 0, weights.carried - weights.released > noise
        # What lies beside the area, or weighs on the open fingers, is not in the bin.
        other = max(removal.others, removal.smallest) if removal.number == 2 else removal.smallest
        most = max(weighed, removal.number - max(heavier, removal.beside > 0.5 * other))
        least, most = self._in_bin(int(weighed), int(most))
        self.lost = max(0, self.lost + removal.number - least)
        self.stuck = removal.number > least and heavier
        if not least:
            return "dropped" if removal.number > 0 else "missed"
        return "several" if most > 1 else None

    def count_at_the_end(self) -> None:
        """Has the operator confirm `binned`, since no sensor sees a fruit bounce out of the bin."""
        if self.binned != self._counted and not self._confirm(BIN_COUNT.format(self.binned)):
            self.binned -= 1
        self._counted = self.binned

    def _in_bin(self, least: int, most: int) -> tuple[int, int]:
        """Narrows how many objects have just reached the bin, and counts the least.

        No weight tells a light object from none, or two light ones from one heavy one, so the operator counts.
        """
        if least < most:
            # Last, whether what was weighed has bounced out.
            for number in [*range(1, most + 1), *range(least)]:
                if self._confirm(BIN_COUNT.format(self.binned + number)):
                    least = most = number
                    self._counted = self.binned + number
                    break
        self.binned += least
        return least, most
