"""The part of an env that shows it: in a window, in a video, and within its long steps."""

import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from gymnasium.wrappers import RecordVideo

from twincell.envs.control import RATE
from twincell.envs.devices import Image
from twincell.envs.robot import Robot


class Viewed(ABC):
    """Gives frames to whatever watches an env.

    Attributes:
        on_frame: A task whose steps are long calls this within them, `render_fps` times a simulated second.
    """

    OWN = ("on_frame", "_window", "_video")  # the attributes that a copy of the env must not share

    metadata: dict[str, Any]
    render_mode: str | None

    def __init__(self) -> None:
        self._window: Any = None
        self._video: Any = None
        self.on_frame: Callable[[], object] = self._show

    @abstractmethod
    def _render_frame(self) -> Image:
        """The cell as it is now."""

    def _record_motion(self, robot: Robot) -> None:
        """Has `on_frame` called within the steps of the episode that has just begun."""
        if self.render_mode:
            self._video = _resetting_recorder()
            robot.observe_every(RATE // self.metadata["render_fps"], self._add_frame)

    def _add_frame(self) -> None:
        self.on_frame()
        if self._video and self._video.recording:
            self._video.recorded_frames.append(self._render_frame())

    def _is_recording(self) -> bool:
        """Whether a window or a video takes the frames within a step."""
        is_filmed = self.on_frame != self._show or bool(self._video and self._video.recording)
        return self.render_mode == "human" or (self.render_mode is not None and is_filmed)

    def _show(self) -> None:
        if self.render_mode == "human":
            from twincell.envs.render.window import Window

            self._window = self._window or Window(self.metadata["render_fps"])
            self._window.show(self._render_frame())

    def _close_window(self) -> None:
        if self._window is not None:
            self._window.close()
            self._window = None


def _resetting_recorder() -> Any:
    """The Gymnasium `RecordVideo` whose `reset` is under way, if any.

    It keeps one frame a step, even of a list, and an env has no other way to find a wrapper and give it more.
    """
    frames = (frame for frame, _ in traceback.walk_stack(None))
    return next((each.f_locals["self"] for each in frames if each.f_code is RecordVideo.reset.__code__), None)
