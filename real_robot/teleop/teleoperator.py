"""A person at the window: an env's input device and, on a cell, its enabling device and its operator."""

import math
import time
from contextlib import ExitStack, suppress
from typing import Any, Self

import gymnasium as gym
import numpy as np
import pygame

from twincell.envs import checks
from twincell.envs.continuous import ContinuousControl
from twincell.envs.jog import STEP_TIME
from twincell.envs.task import TaskEnv
from twincell.envs.teleoperation import Command, Request
from twincell.real_robot.cell import Cell
from twincell.real_robot.log.images import arrays_in, is_image
from twincell.real_robot.operators import OperatorRequest
from twincell.real_robot.station import Station
from twincell.real_robot.teleop.actions import ActionMap
from twincell.real_robot.teleop.controls import DEVICES
from twincell.real_robot.teleop.window import AMBER, GREEN, GREY, RED, Status, Window

_IDLE = 0.01  # s between two looks at the controls while nothing goes on
_TIMEOUT = 0.064  # s: with the 0.11 s that the arm takes to come to rest, within 0.2 s
_MOVES = {
    "slide": "Move",
    "lift": "Up / down",
    "turn": "Turn",
    "tilt": "Tilt",
    "grip": "Open / close",
    "slow": "Slowly",
}


class Teleoperator:
    """An `InputDevice` with a window. Use it in a `with` block, or `close` it.

    The button counts as held only while the device is plugged in and the window has the focus. After either is lost, it
    must be pressed anew.

    Args:
        device: `"keyboard"`, `"gamepad"` or `"spacemouse"`.
        hold_to_run: Whether a cell's arm moves only while the button is held, as for demonstrations. If not, a policy
            moves it for as long as the person could take over.

    Attributes:
        count: Words for the episode count. By default it is that of the episodes shown.
        timeout: As an `EnablingDevice`.
    """

    def __init__(self, device: str, *, hold_to_run: bool = True) -> None:
        checks.choice("the input device", device, DEVICES)
        with ExitStack() as cleanup:
            self._window = Window()
            cleanup.callback(self._window.close)
            self._controls = DEVICES[device]()
            cleanup.callback(self._controls.close)
            self.close = cleanup.pop_all().close
        self.count, self._device, self._hold_to_run = "", device, hold_to_run
        self._station: Station | None = None
        self._request: Request = ""
        self._title = self._limit = self._outcome = self._prompt = self._answer = ""
        self._episodes = self._steps = 0
        self._shown = 0.0
        self._focused, self._armed, self.timeout = pygame.key.get_focused(), True, math.inf
        self._awaiting_step = False  # from a `show` until the next `poll`
        self._resetting, self._closed = True, False

    def attach(self, env: gym.Env[Any, Any]) -> None:
        self._env, self._map = env, ActionMap(env)
        self._title = env.spec.id if env.spec else type(env.unwrapped).__name__
        if isinstance(task := env.unwrapped, TaskEnv) and isinstance(task.cell, Cell):
            self._title += f"  ·  {task.cell.kind} cell"
            task.cell = task.cell.calling_on_connect(self._attend)
            with suppress(gym.error.ResetNeeded):
                self._attend(task.scene.robot)
        keys = self._controls.legend
        ends = (
            {"keep": "Keep", "discard": "Discard", "redo": "Redo"} if self._hold_to_run else {"discard": "End episode"}
        )
        self._window.legend = [
            ("Hold to run" if self._hold_to_run else "Hold to take over", keys["hold"]),
            ("", ""),
            *((words, keys[name]) for name, words in _MOVES.items() if name in keys and name not in self._map.locked),
            ("", ""),
            *((words, keys[name]) for name, words in {**ends, "quit": "Quit"}.items()),
        ]
        self._update()

    def show(self, observation: Any, steps: int, outcome: str) -> None:
        self._tell_the_arm()
        arrays, task = dict(arrays_in(observation)), self._env.unwrapped
        images = {name: array for name, array in arrays.items() if is_image(array.shape)}
        if not images and isinstance(task, TaskEnv):
            images = {"scene": task.scene.render()}
        elif not images and task.render_mode == "rgb_array":
            images = {"scene": np.asarray(self._env.render())}
        if not steps:
            self._update()  # so that what was pressed during the reset is not taken for this episode's
            self._request = "quit" if self._request == "quit" else ""
            self._controls.axes(False)
            self._map.reset()
            self._limit = f" of {spec.max_episode_steps}" if (spec := self._env.spec) and spec.max_episode_steps else ""
            self._episodes, self._closed = self._episodes + 1, False
            self._window.force_limit = task.scene.robot.limits.force if isinstance(task, TaskEnv) else None
        if not steps or outcome:
            self._disarm()
        wrench = arrays.get("wrench", np.zeros(0))
        force = wrench.ravel()[-6:-3] if wrench.shape[-1:] == (6,) else None
        self._window.tool = self._map.tool_in_view()
        self._window.observe(dict(sorted(images.items(), key=lambda item: item[1].dtype != np.uint8)), force, not steps)
        self._window.readings = _readings(task.continuous) if isinstance(task, TaskEnv) and task.continuous else []
        self._steps, self._outcome, self._resetting, self._awaiting_step = steps, outcome, False, True
        self._update()
        # A cell in real time sets its own pace.
        if not self._station or self._station.settings.lock_step:
            time.sleep(max(0.0, self._shown + STEP_TIME - time.monotonic()))
        self._shown = time.monotonic()

    def poll(self) -> Command:
        if not (self._awaiting_step or self._is_held):
            time.sleep(_IDLE)
        self._awaiting_step = False
        self._update()
        if self._station and not self._hold_to_run:
            self._station.wait_until_enabled()
        request, self._request = self._request, ""
        if request and self._hold_to_run:
            self._resetting = True
            self._disarm()
            self._update()
        self._tell_the_arm()
        episode = getattr(self._env.unwrapped, "continuous", None)
        axes = self._controls.axes(episode.closed if episode else self._closed)
        self._closed = axes[6] > 0 if axes[6] and self._is_held else self._closed
        return Command(self._map.action(axes), self._is_held, request)

    def is_enabled(self) -> bool:
        """Whether the arm may move."""
        self._update()
        return self._request != "quit" and (self._is_held if self._hold_to_run else self._is_ready)

    def wait_until_enabled(self) -> None:
        """Returns once the arm may move, or raises `KeyboardInterrupt` if the person quits."""
        if self._hold_to_run and not self._resetting:
            self._prompt = f"Hold {self._controls.legend['hold']} to let the arm finish its move"
        while not self.is_enabled():
            self._idle()
        self._prompt = ""

    def confirm(self, question: str) -> bool:
        return self._ask(f"{question} Press Y or N.", "yn") == "y"

    def request(self, request: OperatorRequest) -> None:
        self._ask(f"{request.text} Then press Y.", "y")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    @property
    def _is_ready(self) -> bool:
        return self._focused and self._controls.plugged and not self._needs_cable

    @property
    def _needs_cable(self) -> bool:
        return bool(self._station) and self._controls.wireless

    @property
    def _is_held(self) -> bool:
        return self._armed and self._controls.held

    def _attend(self, station: Any) -> None:
        self._station, station.enabling_device = station, self
        # A policy may take its time over an action, and in lock step the arm's time runs ahead of this process's.
        self.timeout = _TIMEOUT if self._hold_to_run and not station.settings.lock_step else math.inf
        # At the terminal, a question would leave this window frozen and without the focus.
        if not station.settings.virtual:
            station.operator = self

    def _tell_the_arm(self) -> None:
        """Between two steps the arm goes on as the last one left it, and nothing else asks whether it may."""
        if self._station:
            self._station.is_enabled()

    def _disarm(self) -> None:
        """A button that is still down from one motion does not start the next."""
        self._armed = self._armed and not (self._hold_to_run and self._controls.held)

    def _ask(self, prompt: str, answers: str) -> str:
        self._update()  # keys pressed before a question was asked are no answer to it
        self._prompt, self._answer = prompt, ""
        while not (self._answer and self._answer in answers):
            self._idle()
            self._update()
        self._prompt = ""
        self._disarm()
        return self._answer

    def _idle(self) -> None:
        if self._request == "quit":
            raise KeyboardInterrupt
        time.sleep(_IDLE)

    def _update(self) -> None:
        """Takes in all that has happened at the controls and the window, and redraws."""
        events = pygame.event.get()
        requests = self._controls.update(events)
        for event in events:
            if event.type in (pygame.WINDOWFOCUSGAINED, pygame.WINDOWFOCUSLOST):
                self._focused = event.type == pygame.WINDOWFOCUSGAINED
                self._armed = self._armed and self._focused
            elif event.type == pygame.KEYDOWN:
                self._answer = {pygame.K_y: "y", pygame.K_n: "n"}.get(event.key, self._answer)
            elif event.type == pygame.WINDOWEXPOSED:
                pygame.display.flip()
            elif event.type == pygame.QUIT:
                requests.append("quit")
        self._armed = self._is_ready and (self._armed or not self._controls.held)
        self._request = "quit" if "quit" in requests else self._request or next(iter(requests), "")
        count = f"{self.count or f'Episode {self._episodes}'}  ·  step {self._steps}{self._limit}"
        self._window.draw(Status(self._title, count, *self._banner()))

    def _banner(self) -> tuple[str, str]:
        keys = self._controls.legend
        hold = f"{'Let go, then hold' if self._controls.held else 'Hold'} {keys['hold']}"
        if not self._controls.plugged:
            return f"The {self._device} is unplugged. Plug it in again", RED
        if self._needs_cable:
            return f"A wireless {self._device} cannot stop the arm once it is out of range. Use its cable", RED
        if self._prompt and self._focused:
            return self._prompt, AMBER
        if not self._focused:
            return "Click on this window to use the controls", RED
        if self._resetting and self._station and self._hold_to_run:
            return ("The arm is moving to its start", GREEN) if self._is_held else (f"{hold} to reset the arm", AMBER)
        if self._resetting:
            return "Resetting", GREY
        if self._outcome:
            ended = self._outcome.replace("_", " ").capitalize()
            choices = f".  Keep: {keys['keep']}   Discard: {keys['discard']}   Redo: {keys['redo']}"
            return ended + choices * self._hold_to_run, GREEN if self._outcome == "success" else AMBER
        if self._hold_to_run:
            return ("Recording", GREEN) if self._is_held else (f"Paused. {hold} to move", GREY)
        return (
            ("You are in control", GREEN) if self._is_held else (f"The policy is in control. {hold} to take over", GREY)
        )


def _readings(episode: ContinuousControl) -> list[tuple[str, str]]:
    """What a camera that looks down shows badly."""
    rows = [("Below the start", f"{1000 * episode.position[2]:z.1f} mm")]
    return [*rows, ("Gripper", "closed" if episode.closed else "open")] if episode.full_move[6] else rows
