"""The Robotiq URCap's socket, in front of the simulated gripper."""

import asyncio
from collections import deque

import numpy as np

from twincell.envs.sim.hand import SimHand
from twincell.real_robot.virtual.world import VirtualWorld

_LATENCY = 0.03  # s before the gripper, at the end of a serial line, hears of a request
_SPEEDS = (0.02, 0.15)  # m/s: a 2F-85's slowest and fastest, by its manual


class VirtualRobotiq:
    """A Robotiq gripper. It starts activated, and closed on the part if it has one.

    Attributes:
        activations: How many times it has run through its stroke to activate.
    """

    def __init__(self, world: VirtualWorld) -> None:
        self._world, self.activations = world, 0
        self._stroke, self._forces, self._counts = world.options.gripper_model
        self._active, self._request = True, 255 if world.gripper.state().holding else self._counts[0]
        self._sent: deque[tuple[float, dict[str, int]]] = deque()

    def tick(self) -> None:
        """Obeys the requests that have come down the line."""
        while self._sent and self._sent[0][0] <= self._world.time:
            self._set(self._sent.popleft()[1])

    def reset(self) -> None:
        """Forgets its activation, as after a loss of power."""
        self._active = False

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Serves one connection."""
        async for line in reader:
            verb, *words = line.decode().split()
            if "silent_link" in self._world.faults:
                continue
            if verb == "SET":
                values = dict(zip(words[::2], map(int, words[1::2]), strict=True))
                self._sent.append((self._world.time + _LATENCY, values))
                writer.write(b"ack")
            else:
                value = "?" if "emergency_stop" in self._world.faults else self._registers()[words[0]]
                writer.write(f"{words[0]} {value}\n".encode())

    def _set(self, values: dict[str, int]) -> None:
        if "ACT" in values:
            if values["ACT"] and not self._active:
                self.activations += 1
                if self._world.gripper.state().holding:
                    self._world.lose_part()
            self._active = bool(values["ACT"])
            if not self._active:
                self._world.faults.discard("gripper_fault")
        if self._active and values.get("GTO"):
            self._request = values["POS"]
            width, force = (
                np.interp(self._request, self._counts, (self._stroke, 0.0)),
                np.interp(values.get("FOR", 0), (0, 255), self._forces),
            )
            if isinstance(self._world.gripper, SimHand):
                self._world.gripper.speed = float(np.interp(values.get("SPE", 255), (0, 255), _SPEEDS))
            self._world.gripper.command(float(width), float(force))

    def _registers(self) -> dict[str, int]:
        width, holding, moving = self._world.gripper.state()
        detected = holding and "undetected_grip" not in self._world.faults
        return {
            "STA": 3 if self._active else 0,
            "POS": round(np.interp(width, (0.0, self._stroke), self._counts[::-1])),
            "PRE": self._request,
            "OBJ": 0 if moving or not self._active else 2 if detected else 3,
            "FLT": 14 if "gripper_fault" in self._world.faults else 0 if self._active else 7,
        }
