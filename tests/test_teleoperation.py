"""Teleoperation through SDL's own event queue and virtual joystick, and HID reports that pyspacemouse parses."""

import ctypes
import os
import signal
import struct
from collections import deque
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from typer.testing import CliRunner

from twincell.agents.dataset import read_episodes
from twincell.agents.teleoperation import record_demonstrations
from twincell.cli.main import app
from twincell.envs import InputError
from twincell.envs.control import Setpoint
from twincell.envs.errors import ProtectiveStop
from twincell.envs.geometry import from_vector, invert
from twincell.envs.teleoperation import Command, Intervention
from twincell.real_robot import OperatorRequest, load_cell
from twincell.real_robot.control_link import ControlLink
from twincell.real_robot.virtual.launch import temporary_cell
from twincell.real_robot.virtual.options import VirtualCellOptions

pygame = pytest.importorskip("pygame")
pyspacemouse = pytest.importorskip("pyspacemouse")
easyhid = pytest.importorskip("easyhid")
minari = pytest.importorskip("minari")
recording = pytest.importorskip("twincell.envs.recording")
teleoperator = pytest.importorskip("twincell.real_robot.teleop.teleoperator")
Teleoperator = teleoperator.Teleoperator

CONNECTOR, PUSH = "ConnectorSearch-v0", f"{Path(__file__).parents[1]}/examples/push_block.py:PushBlock-v0"


@pytest.fixture(autouse=True)
def headless(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setattr(teleoperator, "STEP_TIME", 0.0)
    monkeypatch.setattr(teleoperator, "_IDLE", 0.0)


class Plane(gym.Env):
    """It observes its last action, and succeeds at the third step, unless it has a fault to raise."""

    fault = None

    def __init__(self, size=7):
        self.action_space = self.observation_space = gym.spaces.Box(-1, 1, (size,))

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.zeros_like(self.action_space.low), {}

    def step(self, action):
        if self.fault:
            raise self.fault
        self.steps += 1
        return action, 0.0, self.steps == 3, False, {"is_success": self.steps == 3}


def post(kind, **fields):
    pygame.event.post(pygame.Event(kind, fields))


def tap(key):
    post(pygame.KEYDOWN, key=key)
    post(pygame.KEYUP, key=key)


class Keys:
    name = "keyboard"

    def hold(self, down=True):
        post(pygame.KEYDOWN if down else pygame.KEYUP, key=pygame.K_SPACE)

    def push_right_and_down(self):
        post(pygame.KEYDOWN, key=pygame.K_RIGHT)
        post(pygame.KEYDOWN, key=pygame.K_s)

    def close_gripper(self):
        tap(pygame.K_c)


class Pad:
    """SDL's virtual joystick, in the copy of SDL that pygame has loaded."""

    name = "gamepad"

    def __init__(self):
        pygame.joystick.init()
        self.sdl = ctypes.CDLL(pygame.joystick.__file__)
        self.sdl.SDL_JoystickOpen.restype = ctypes.c_void_p
        self.plug()

    def plug(self):
        self.index = self.sdl.SDL_JoystickAttachVirtual(1, 6, 15, 0)
        self.joystick = ctypes.c_void_p(self.sdl.SDL_JoystickOpen(self.index))

    def unplug(self):
        self.sdl.SDL_JoystickDetachVirtual(self.index)

    def button(self, button, down=True):
        self.sdl.SDL_JoystickSetVirtualButton(self.joystick, button, down)

    def axis(self, axis, value):
        self.sdl.SDL_JoystickSetVirtualAxis(self.joystick, axis, int(32767 * value))

    def hold(self, down=True):
        self.button(pygame.CONTROLLER_BUTTON_RIGHTSHOULDER, down)

    def push_right_and_down(self):
        self.axis(pygame.CONTROLLER_AXIS_LEFTX, 1)
        self.axis(pygame.CONTROLLER_AXIS_LEFTY, 0.1)  # a worn stick
        self.axis(pygame.CONTROLLER_AXIS_RIGHTY, 1)

    def close_gripper(self):
        self.axis(pygame.CONTROLLER_AXIS_TRIGGERRIGHT, 1)


class Hid:
    """A SpaceMouse Compact as easyhid gives it, and the enumeration that finds it."""

    name, path, vendor_id, product_id = "spacemouse", "/dev/hidraw3", 0x256F, 0xC635
    product_string = manufacturer_string = release_number = serial_number = ""
    plugged = permitted = True

    def __init__(self):
        self.reports = deque()

    def find(self):
        return [self] * self.plugged

    def open(self):
        if not self.permitted:
            raise easyhid.HIDException("Failed to open device")

    def read(self, size):
        if not self.plugged:
            raise easyhid.HIDException("Failed to read from HID device: -1")
        return bytearray(self.reports.popleft().ljust(size, b"\0") if self.reports else b"")

    def close(self, *_):
        pass

    set_nonblocking = close

    def plug(self):
        self.plugged = True

    def unplug(self):
        self.plugged = False

    def hold(self, down=True):
        self.reports.extend([struct.pack("<B3h", 2, 0, 0, 0)] * 50 + [bytes([3, down])])

    def push_right_and_down(self):
        self.reports.append(struct.pack("<B3h", 1, 350, 5, 350))

    def close_gripper(self):
        self.reports.extend([bytes([3, 0b11]), bytes([3, 0b01])])


@pytest.fixture
def hid(monkeypatch):
    device = Hid()
    monkeypatch.setattr(pyspacemouse.api, "Enumeration", lambda: device)
    monkeypatch.setattr("twincell.real_robot.teleop.controls._SEARCH_EVERY", 0.0)
    monkeypatch.setattr("twincell.real_robot.teleop.controls._SILENCE", 1e3)
    return device


@pytest.fixture(params=["keyboard", "gamepad", "spacemouse"])
def hand(request, hid):
    return {"keyboard": Keys, "gamepad": Pad, "spacemouse": lambda: hid}[request.param]()


def test_each_device_takes_over_only_while_its_button_is_held(hand):
    own = np.full(7, 0.5, np.float32)
    with Teleoperator(hand.name, hold_to_run=False) as person:
        env = Intervention(Plane(), person)
        infos = [env.reset()[1]]
        for act in hand.push_right_and_down, lambda: (hand.hold(), hand.close_gripper()), lambda: hand.hold(False):
            act()
            observation, *_, info = env.step(own)
            assert np.array_equal(observation, info["executed_action"])
            infos.append(info)
    assert [info["is_intervention"] for info in infos] == [False, False, True, False]
    assert np.allclose([info["executed_action"] for info in infos], [0 * own, own, [1, 0, -1, 0, 0, 0, 1], own])


def test_after_a_lost_focus_or_device_the_button_must_be_pressed_anew(hand):
    interruptions = [(lambda: post(pygame.WINDOWFOCUSLOST), lambda: post(pygame.WINDOWFOCUSGAINED))]
    if hand.name != "keyboard":
        interruptions.append((hand.unplug, hand.plug))
    with Teleoperator(hand.name) as person:
        Intervention(Plane(), person).reset()
        for lose, regain in interruptions:
            held = []
            for act in hand.hold, lose, lambda: (regain(), hand.hold()), lambda: hand.hold(False), hand.hold:  # noqa: B023
                act()
                held.append(person.poll().held)
            assert held == [True, False, False, False, True]


@pytest.mark.parametrize(("guid", "power"), [("0500", "unknown"), ("0300", "medium"), ("0300", "wired")])
def test_only_a_wired_gamepad_enables_a_cell(guid, power):
    pad = Pad()
    with Teleoperator("gamepad") as person:
        Intervention(Plane(), person).reset()
        person._controls._joystick = SimpleNamespace(get_guid=lambda: guid + 28 * "0", get_power_level=lambda: power)
        pad.hold()
        assert person.is_enabled()
        person._attend(SimpleNamespace(settings=SimpleNamespace(lock_step=False, virtual=None)))
        assert person.is_enabled() == (power == "wired")


def test_a_spacemouse_that_falls_silent_moves_nothing(hid, monkeypatch):
    with Teleoperator("spacemouse") as person:
        Intervention(Plane(), person).reset()
        hid.push_right_and_down()
        assert person.poll().action.any()
        monkeypatch.setattr("twincell.real_robot.teleop.controls._SILENCE", 0.0)
        assert not person.poll().action.any()


def test_a_gamepads_buttons_make_requests():
    pad = Pad()
    with Teleoperator("gamepad") as person:
        Intervention(Plane(), person).reset()
        for button, request in ("A", "keep"), ("B", "discard"), ("Y", "redo"), ("BACK", "quit"):
            pad.button(getattr(pygame, f"CONTROLLER_BUTTON_{button}"))
            assert [person.poll().request, person.poll().request] == [request, ""]


def test_what_is_missing_gets_its_remedy(hid, monkeypatch):
    hid.permitted = False
    for device, remedy in ("gamepad", "plug one in"), ("spacemouse", "hidraw3.*udev"), ("mouse", "must be one of"):
        with pytest.raises(InputError, match=remedy):
            Teleoperator(device)
    hid.unplug()
    with pytest.raises(InputError, match="no SpaceMouse; plug"):
        Teleoperator("spacemouse")
    with Teleoperator("keyboard") as person:
        for env, remedy in (Plane(8), "at most 7"), (gym.make("CartPole-v1"), "Box"):
            with pytest.raises(InputError, match=remedy):
                Intervention(env, person)
    monkeypatch.setenv("SDL_VIDEODRIVER", "x11")
    monkeypatch.delenv("DISPLAY", raising=False)
    with pytest.raises(InputError, match="needs a display"):
        Teleoperator("keyboard")


def test_only_a_key_pressed_after_a_question_answers_it(monkeypatch):
    keys = [pygame.K_RETURN, pygame.K_n, pygame.K_y, pygame.K_n, pygame.K_y, pygame.K_ESCAPE]
    monkeypatch.setattr(teleoperator.time, "sleep", lambda _: tap(keys.pop(0)))
    with Teleoperator("keyboard") as person:
        tap(pygame.K_y)
        assert [person.confirm("Clear?"), person.confirm("Clear?")] == [False, True]
        person.request(OperatorRequest("free", "Free the tool."))
        assert len(keys) == 1
        with pytest.raises(KeyboardInterrupt):
            person.confirm("Clear?")


@pytest.mark.parametrize("keywords", [{"control": "continuous"}, {"control": "continuous", "socket_pose": "wall"}, {}])
def test_the_tool_goes_the_way_that_the_camera_shows(keywords):
    with (
        Teleoperator("keyboard", hold_to_run=False) as person,
        Intervention(gym.make(CONNECTOR, **keywords), person) as env,
    ):
        for key, wanted in (pygame.K_RIGHT, (1, 0)), (pygame.K_UP, (0, -1)):
            env.reset(seed=1)
            robot = env.unwrapped.scene.robot
            start = robot.state().pose
            Keys().hold()
            tap(key)
            env.step(env.action_space.sample())
            camera_from_base = invert(robot.camera.mount.base_from_camera(start))
            ends = np.array([(camera_from_base @ pose)[:3, 3] for pose in (start, robot.state().pose)])
            (moved,) = np.diff(robot.camera.intrinsics.project(ends), axis=0)
            assert moved @ wanted > 0.97 * np.linalg.norm(moved) > 0.5


class Script:
    """A device that gives commands from a list, and calls any function in it."""

    def __init__(self, *commands):
        self.commands = deque(commands)

    def poll(self):
        while callable(command := self.commands.popleft()):
            command()
        is_move = not isinstance(command, str)
        return Command(np.full(7, command if is_move else 0.0), is_move, "" if is_move else command)

    attach = show = lambda *_: None


def held(folder):
    dataset = minari.MinariDataset(folder / "data")
    about = dataset.storage.get_episode_metadata(range(len(dataset)))
    return [(each["seed"], episode.actions[:, 0].tolist()) for each, episode in zip(about, dataset, strict=True)]


def test_episodes_are_kept_discarded_and_redone_and_pauses_are_left_out(tmp_path):
    first = Script("", 1, "", "", 0.5, 9, 1, "", "keep", 1, 1, 1, "discard", 1, "redo", 0.25, "keep", "keep", 1, "quit")
    with pytest.raises(KeyboardInterrupt):
        list(record_demonstrations(gym.wrappers.TimeLimit(Plane(), 3), first, tmp_path))
    assert held(tmp_path) == [(0, [1, 0.5, 1]), (2, [0.25])]
    # A success that has not been judged yet is kept.
    with pytest.raises(KeyboardInterrupt):
        list(record_demonstrations(Plane(), Script(0, 0, 0, "quit"), tmp_path))
    env = Plane()
    faulty = Script(1, "keep", 1, lambda: setattr(env, "fault", ProtectiveStop("stopped")), 1)
    with pytest.raises(ProtectiveStop):
        list(record_demonstrations(env, faulty, tmp_path))
    assert held(tmp_path)[2:] == [(3, [0, 0, 0]), (4, [1])]


def test_ctrl_c_waits_for_an_episode_that_is_being_saved(tmp_path, monkeypatch):
    def interrupt_the_next_write():
        add = recording._Dataset.add
        monkeypatch.setattr(
            recording._Dataset, "add", lambda *given: (os.kill(os.getpid(), signal.SIGINT), add(*given))
        )

    with pytest.raises(KeyboardInterrupt):
        list(record_demonstrations(Plane(), Script(1, interrupt_the_next_write, "keep"), tmp_path))
    assert held(tmp_path) == [(0, [1])]


def test_the_command_records_under_continuous_control_and_adds_to_a_recording(tmp_path, monkeypatch):
    show = Teleoperator.show

    def watch(person, observation, steps, outcome):
        show(person, observation, steps, outcome)
        if steps == 0:
            Keys().hold()
            tap(pygame.K_LEFT)
        elif steps == 2:
            Keys().hold(False)
            next(ends)()

    ends = iter([lambda: tap(pygame.K_RETURN)] * 2 + [lambda: post(pygame.QUIT)])
    monkeypatch.setattr(Teleoperator, "show", watch)
    for more, total in (["--episodes", "1"], 1), ([], 2):
        result = CliRunner().invoke(app, ["record", CONNECTOR, "--out", str(tmp_path), *more], catch_exceptions=False)
        assert (result.exit_code, result.stdout) == (0, f"Episodes kept: 1, and {total} in all in {tmp_path}.\n")
    for episode in read_episodes(Path(tmp_path), gym.make(CONNECTOR, control="continuous")):
        assert episode.interventions.tolist() == [True, True]
        assert episode.actions[0].any() and not episode.actions[1].any()
        assert np.allclose(episode.infos["time"], [0, 0.096, 0.2])


def test_the_train_command_hands_the_persons_device_to_hil(tmp_path, monkeypatch):
    def train(*_, input_device, settings, **__):
        Keys().hold()
        env = Intervention(Plane(), input_device)
        env.reset()
        given.extend([settings, env.step(np.ones(7))[4]["is_intervention"]])

    given, words = [], ["train", CONNECTOR, "--out", str(tmp_path), "--demos", "mine", "--teleop", "keyboard"]
    monkeypatch.setattr("twincell.agents.train", train)
    CliRunner().invoke(app, [*words, "--method", "hil"], catch_exceptions=False)
    assert given == [{"demos": "mine"}, True]
    with pytest.raises(InputError, match="only under --method hil"):
        CliRunner().invoke(app, words, catch_exceptions=False)


@pytest.fixture(scope="module")
def virtual():
    with temporary_cell(VirtualCellOptions(env=PUSH, lock_step=True)) as running:
        yield running


def test_on_a_cell_the_arm_moves_only_while_the_button_is_held(virtual, monkeypatch, tmp_path):
    """Each stop is timed by the virtual controller's clock, from the instant at which a motion has just been sent."""
    (path, client), pad, send, on_send, stops = virtual, Pad(), ControlLink._send, deque(), {}

    def sending(link, name, *arguments):
        if name in ("run", "jog") and on_send and client.truth()["speed"] > 0.01:
            client.reset_record()
            on_send.popleft()()
            link.allow(teleoperator._TIMEOUT)  # as in real time, so that this computer's load does not count
        send(link, name, *arguments)

    def check_stop(name):
        env.unwrapped.scene.robot.controller.wait(60)
        record = client.truth()["record"]
        assert not on_send and record["first_speed"] > 0.01 and record["seconds"] > 0.4
        stops[name] = round(record["stopped_after"], 3)

    def press_anew():
        for down in False, True:
            pad.hold(down)
            person.is_enabled()

    def waiting(person):
        """The reset has asked for the button."""
        if on_send:
            assert client.truth()["record"]["top_speed"] < 1e-3
        else:
            check_stop("reset")
        press_anew()
        wait(person)

    wait = Teleoperator.wait_until_enabled
    monkeypatch.setattr(ControlLink, "_send", sending)
    monkeypatch.setattr(Teleoperator, "wait_until_enabled", waiting)
    task = gym.make("PushBlock-v0", control="continuous", cell=load_cell(path))
    with Teleoperator("gamepad") as person, recording.RecordEpisodes(Intervention(task, person), tmp_path) as env:
        on_send.append(lambda: pad.hold(False))
        env.reset()
        for side, (name, lose, regain) in enumerate(
            [
                ("let go", lambda: pad.hold(False), lambda: None),
                ("focus", lambda: post(pygame.WINDOWFOCUSLOST), lambda: post(pygame.WINDOWFOCUSGAINED)),
                ("unplugged", pad.unplug, pad.plug),
            ]
        ):
            pad.axis(pygame.CONTROLLER_AXIS_LEFTX, (-1) ** side)
            press_anew()
            on_send.append(lose)
            for _ in range(2):
                assert not env.env.wait()
                env.step(np.zeros(7))
            assert not person.poll().held
            check_stop(name)
            regain()
        # A process that stalls with the button held gives no more answers.
        robot = env.unwrapped.scene.robot
        goal = robot.state().pose @ from_vector(np.array([0.0, 0.0, -0.05, 0.0, 0.0, 0.0]))
        robot._link.allow(np.inf)
        robot._link.run(Setpoint(pose=goal, speed=0.04), 10, lambda: True)
        client.reset_record()
        robot._link.allow(teleoperator._TIMEOUT)
        assert robot._link.run(Setpoint(pose=goal, speed=0.04), 100, lambda: True)[1] > 90
        check_stop("stalled")
        # Nor does a caller's own action move it.
        client.reset_record()
        env.step(np.ones(7) * [1, 1, 1, 1, 1, 1, 0])
        truth = client.truth()
        assert truth["record"]["top_speed"] < 1e-3
    print("Seconds to stop:", stops)
    assert len(stops) == 5 and max(stops.values()) <= 0.2
    (episode,) = minari.MinariDataset(tmp_path / "data")
    assert np.allclose(episode.infos["joints"][-1], truth["joints"], atol=1e-3)
    assert np.allclose(from_vector(episode.infos["tool_pose"][-1]), truth["pose"], atol=2e-3)
    assert episode.infos["is_intervention"].tolist() == [False, *[True] * 6, False]
    assert (np.diff(episode.infos["time"]) > 0.03).all()
