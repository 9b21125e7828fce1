"""One connection's log, as the user's process sees it. Nothing here touches the disk, or waits for it."""

import contextlib
import json
import secrets
import socket
import subprocess
import sys
import time
from importlib.metadata import version
from typing import Any, Self

import platformdirs

from twincell.envs.errors import CellFault
from twincell.envs.geometry import Array
from twincell.real_robot.log import writer
from twincell.real_robot.log.images import arrays_in, compress, is_image
from twincell.real_robot.settings import Settings

_CLOSE_TIMEOUT = 3.0  # s, after which the writer is left to finish by itself


def send(link: socket.socket | None, packet: bytes) -> None:
    """Gives the writer a packet, or drops it if the writer is behind or has gone."""
    if link and len(packet) <= writer.LARGEST_PACKET:
        with contextlib.suppress(OSError):
            link.send(packet, socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)


class FlightLog:
    """Starts the writer, unless the cell file switches it off, and tells it all but the ticks.

    Attributes:
        path: The folder of this connection's MCAP files.
        link: The socket to the writer, which the control process shares. None if there is no log.
    """

    def __init__(self, settings: Settings) -> None:
        folder = settings.log.folder or platformdirs.user_state_path("twincell") / "logs"
        self.path = folder.absolute() / f"twincell-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"
        self.link: socket.socket | None = None
        self._in_episode = False
        if settings.log.enabled:
            self.link, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            self.link.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 20 * writer.LARGEST_PACKET)
            cell = json.dumps(settings.model_dump(include=set(Settings.model_fields)), default=str)
            about = json.dumps({"version": version("twincell"), "cell": cell})
            arguments = theirs.fileno(), self.path, round(settings.log.megabytes * 1e6), about
            with theirs:
                # In its own session, so that Ctrl-C leaves it to log the stop.
                self._writer = subprocess.Popen(
                    [sys.executable, "-P", writer.__file__, *map(str, arguments)],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,
                )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """Closes. A fault that ends the block is logged, and then names the log."""
        if isinstance(error, CellFault):
            self.fault(error)
        self.close()
        if isinstance(error, CellFault):
            self.name_in(error)

    def event(self, kind: str, text: str) -> None:
        """Marks this moment."""
        self._send("/event", kind=kind, text=text)

    def fault(self, fault: CellFault) -> None:
        """Logs a fault."""
        self._in_episode = False
        self.event("fault", f"{type(fault).__name__}: {fault}")

    def name_in(self, fault: CellFault) -> None:
        """After `close`, adds the log's path to a fault's message, if the log was written."""
        if self.link and not self._writer.poll():
            fault.args = (f"{fault} (log: {self.path})",)

    def resetting(self, text: str) -> None:
        """Marks the start of a reset."""
        self._end("stopped, at its time limit or before")
        self.event("reset", text)

    def started(self, observation: Any) -> None:
        """Marks the start of an episode, with the images of its first observation."""
        self._in_episode = True
        self._show(observation)
        self.event("start", "")

    def stepped(self, action: Array, observation: Any, reward: float, outcome: str | None) -> None:
        """Logs a step. `outcome` is None unless it ended the episode."""
        self._send("/step", action=action.tolist(), reward=float(reward))
        self._show(observation)
        if outcome is not None:
            self._end(outcome)

    def close(self) -> None:
        """After the control process has ended, has the writer finish."""
        if self.link:
            self._end("stopped, at its time limit or before")
            # Closing alone would not tell it, if a fork of this process holds the socket.
            with self.link, contextlib.suppress(OSError, subprocess.TimeoutExpired):
                self.link.shutdown(socket.SHUT_WR)
                self._writer.wait(_CLOSE_TIMEOUT)

    def _end(self, outcome: str) -> None:
        if self._in_episode:
            self._in_episode = False
            self.event("end", outcome)

    def _show(self, observation: Any) -> None:
        for name, array in arrays_in(observation):
            if self.link and is_image(array.shape):
                kind, data = compress(array)
                self._send(f"/image/{name}", frame_id=name, format=kind, data=data)

    def _send(self, topic: str, **fields: object) -> None:
        send(self.link, json.dumps({"topic": topic, "time": time.time_ns(), **fields}).encode())
