"""A Universal Robots arm, through ur_rtde.

That library can hang, crash or abort when its link fails, so only the control process uses this module. Each motion
is a stream of servo targets: ur_rtde's own moves block, and its speed mode outlives its sender.
"""

import contextlib
import math
from functools import cached_property
from typing import Any

import numpy as np

from twincell.envs.control import BRAKING, PERIOD, RATE, Setpoint
from twincell.envs.devices import ToolState
from twincell.envs.errors import (
    ArmFault,
    CellFault,
    ComputerStall,
    EmergencyStop,
    LinkFault,
    MotionFault,
    ProtectiveStop,
)
from twincell.envs.geometry import Array, Pose, displacement, from_vector, invert, to_vector
from twincell.envs.kinematics import check_joint_limits
from twincell.envs.route_check import RouteCheck
from twincell.real_robot.drivers import vendor
from twincell.real_robot.drivers.polyscope import PolyScope
from twincell.real_robot.drivers.timing import Silence, Time
from twincell.real_robot.settings import Settings

# Hz: the controller makes a protective stop when commands come more slowly. Leaving teach mode sends none.
WATCHDOG, _GUIDED_WATCHDOG = 10.0, 1.0
_STALL = 0.08  # s between commands that, with the network's delay, can trip it
_POLL = 0.0004  # s between looks for a new state
_HALTED, _HALTED_TURN, _LONGEST_BRAKING = 0.02, 0.1, 0.3  # m/s and rad/s at which the program may end; and s
_SLOWED, _SLOWED_TICKS = 0.9, 5  # of speed_scaling, and for how long
_SILENCE, _PARKED_SILENCE = 0.1, 0.8  # s without a new state. With no program running, there is nothing to stop
_LOOKAHEAD, _GAIN = 0.03, 1000  # the least smoothing that servoL allows, since lag unsettles the admittance
# servoL goes to its target as fast as it can. These bound that jump, and are twice the lag at the top speed.
_FURTHEST, _FURTHEST_TURN = 0.06, 0.2  # m, rad
_MODEL_TOLERANCE = 0.01  # m: five times what a factory calibration moves the flange

_FIELDS = [
    *("robot_mode", "runtime_state", "safety_status_bits", "target_speed_fraction", "speed_scaling"),
    *("actual_q", "actual_TCP_pose", "actual_TCP_speed", "actual_TCP_force"),
    "actual_digital_output_bits",
    "timestamp",  # last, so that a new one means that the rest is new
]
_PLAYING, _STOPPED, _POWERED = 2, 1, 7  # two runtime states, and the robot mode with the brakes released
_EMERGENCY_BITS, _PROTECTIVE_BITS = 0b000_1110_0000, 0b111_0001_1100


class URArm:
    """An `ArmDriver`.

    While it only listens, its pose comes from nominal kinematics, and may be 2 mm out.
    """

    def __init__(self, settings: Settings, time: Time) -> None:
        arm, tool = settings.arm, settings.tool
        self._arm, self._tool, self._time = arm, tool, time
        self._settings, self._model, self._tool_from_flange = settings, arm.data, invert(tool.flange_from_tool)
        self._control: Any = None
        self._stopped: Any = None
        self._outputs: Any = None
        self._guided = self._lost = False
        self._left_paused: ArmFault | None = None
        self._target_joints: Array | None = None
        self._silence, self._slowed = Silence(time), 0
        self._stamp, self._state_at = 0.0, -math.inf
        self._fed_at, self._stalled_at = math.inf, -math.inf
        try:
            self._receive = vendor.load("rtde_receive").RTDEReceiveInterface(arm.address, RATE, _FIELDS)
        except RuntimeError as error:
            raise LinkFault(
                f"cannot reach the arm at {arm.address} ({str(error).strip()}); check arm.address, the cable, and "
                "that RTDE is enabled on the pendant"
            ) from None
        # Now, since it takes long enough to starve the watchdog.
        if settings.gripper.close_output is not None:
            self._claim_outputs()

    @property
    def started(self) -> bool:
        return self._control is not None

    @property
    def is_moving_itself(self) -> bool:
        """Whether the running program has been sent a target."""
        return self._target_joints is not None

    def start(self, guided: bool = False) -> None:
        self._check_ready()
        self._software = PolyScope(self._arm.address)
        try:
            control = self._control = vendor.load("rtde_control").RTDEControlInterface(self._arm.address, RATE)
        except (RuntimeError, ValueError) as error:
            raise ArmFault(
                f"the arm refused the control program ({' '.join(str(error).split())}); an e-Series must be in Remote "
                "Control, and EtherNet/IP, PROFINET and other RTDE clients must be off"
            ) from None
        self._guided, self._fed_at = guided, math.inf
        self._expect(control.setTcp(list(self._tool.center_point)))
        # Given all zeros, an e-Series would keep its previous centre of mass.
        self._expect(control.setPayload(self._tool.payload, [x or 1e-9 for x in self._tool.center_of_mass]))
        self._check_model()
        if guided:
            self._expect(control.teachMode())
        # Last, since the commands above take several cycles each. It does not outlive the program.
        self._expect(control.setWatchdog(_GUIDED_WATCHDOG if guided else WATCHDOG))
        self._fed_at = self._time.monotonic()

    def state(self) -> ToolState:
        self._check_link()
        if self.started:
            self.check_safety()
            if self._receive.getRuntimeState() != _PLAYING:
                raise self._ended()
            pose = from_vector(np.array(self._receive.getActualTCPPose()))
        else:
            # The controller's pose is then that of whatever tool centre point the pendant has.
            pose = self._nominal_pose()
        return ToolState(pose, (np.reshape(self._receive.getActualTCPSpeed(), (2, 3)) @ pose[:3, :3]).ravel())

    def servo(self, base_from_tool: Pose) -> None:
        # ur_rtde checks none of this, and would send NaN.
        if base_from_tool.shape != (4, 4) or not np.isfinite(base_from_tool).all():
            raise MotionFault("refused to send the arm a target that is not a finite pose")
        gap = displacement(self.state().pose, base_from_tool)
        if not (math.hypot(*gap[:3]) <= _FURTHEST and math.hypot(*gap[3:]) <= _FURTHEST_TURN):
            raise MotionFault("the arm is too far from its target to follow it; check the pendant's speed limits")
        self._check_joints(base_from_tool @ self._tool_from_flange)
        self._check_slider()
        self._check_scaling()
        self._feed(self._servo(base_from_tool))

    def wait(self) -> None:
        """Waits for the controller's next state.

        On this computer's own clock, targets would bunch up whenever the controller or the network fell behind, and
        the arm would jump to the last of them.
        """
        self._time.sleep(max(0.0, self._state_at + 0.8 * PERIOD - self._time.monotonic()))
        while (stamp := self.timestamp()) == self._stamp:
            self._check_link()
            self._time.sleep(_POLL)
        self._stamp, self._state_at = stamp, self._time.monotonic()

    def timestamp(self) -> float:
        return float(self._receive.getTimestamp())

    def joints(self) -> Array:
        return np.array(self._receive.getActualQ())

    def check_route(self, setpoint: Setpoint) -> None:
        self._routes.check(self.joints(), self.state().pose, setpoint)

    def zero_sensor(self) -> None:
        """Has an e-Series take its sensor's present reading for zero. The controller keeps that between programs."""
        self._feed(self._control.zeroFtSensor())

    def keep_alive(self) -> None:
        """Feeds the watchdog in a period with no `servo`. In the same period, it would erase the target."""
        self.state()
        if self.started:
            self._feed(self._control.kickWatchdog())

    def stop(self) -> None:
        """Brakes and ends the control program. Over a lost link, the watchdog does both, and a call would hang."""
        if self._left_paused:
            raise self._left_paused
        control = self._control
        if control is None or self._lost:
            return
        with contextlib.suppress(LinkFault):
            if self._target_joints is not None:
                self._brake()
            self._control, self._stopped, self._target_joints = None, control, None
            if self._guided:
                control.endTeachMode()
            control.stopScript()
            self._await_news()
            # A safety stop only pauses the program, and ur_rtde sends a paused one nothing. Play would resume it, and
            # drive the arm to its last target.
            if self._receive.getRuntimeState() != _STOPPED:
                self._end_paused_program()

    def release(self) -> None:
        """After `stop`, frees the controller's registers for the next `start`. It takes half a second."""
        if self._stopped is not None:
            self._stopped.disconnect()
            self._stopped = None

    def flange_wrench(self) -> Array:
        """An e-Series' own reading: the load less the payload's weight, about the flange, along the base's axes."""
        return np.array(self._receive.getActualTCPForce())

    def _claim_outputs(self) -> None:
        try:
            # Kept until the process ends: its destructor aborts if the link has gone.
            self._outputs = vendor.load("rtde_io").RTDEIOInterface(self._arm.address)
        except RuntimeError as error:
            raise ArmFault(
                f"cannot use the arm's digital outputs ({str(error).strip()}); close other clients"
            ) from None

    def set_output(self, pin: int, level: bool) -> None:
        """Switches a standard digital output. The controller does not acknowledge it, so read it back."""
        self._check_link()
        try:
            self._outputs.setStandardDigitalOut(pin, level)
        except RuntimeError as error:
            raise LinkFault(f"cannot switch the arm's digital output {pin} ({str(error).strip()})") from None

    def output(self, pin: int) -> bool:
        return bool(self._receive.getDigitalOutState(pin))

    def check_safety(self) -> None:
        """Raises for a safety stop. `state` does so only after `start`: a person who enters may cause one."""
        if not self.started:
            self._await_news()  # a parked arm's last state may be old
        bits = self._receive.getSafetyStatusBits()
        if bits & _EMERGENCY_BITS:
            raise EmergencyStop("an emergency stop is pressed; release it and power the arm on at the pendant")
        if bits & _PROTECTIVE_BITS:
            raise self._stall() or ProtectiveStop(
                "the arm is in a protective or safeguard stop; find out why, and clear it at the pendant"
            )

    @cached_property
    def _routes(self) -> RouteCheck:
        settings = self._settings
        cameras = {
            f"camera {name!r}": np.array(camera.pose)
            for name, camera in settings.all_cameras.items()
            if camera.mount == "wrist" and camera.pose
        }
        table = settings.workspace.table if settings.workspace else 0.0
        return RouteCheck(self._model, self._tool.flange_from_tool, settings.control_limits(), table, cameras)

    def _end_paused_program(self) -> None:
        with contextlib.suppress(ArmFault), self._software.stopping():
            for _ in range(RATE):
                self.wait()
                if self._receive.getRuntimeState() == _STOPPED:
                    return
        self._left_paused = ArmFault("the arm's program is paused, and Play would resume it; stop it at the pendant")
        raise self._left_paused

    def _servo(self, base_from_tool: Pose) -> bool:
        return bool(self._control.servoL(to_vector(base_from_tool).tolist(), 0.0, 0.0, PERIOD, _LOOKAHEAD, _GAIN))

    def _brake(self) -> None:
        """Aims at where the tool can stop, until it nearly has. `servoStop` would block, and trip the watchdog."""
        target, first = None, None
        for _ in range(round(_LONGEST_BRAKING * RATE)):
            speeds = np.reshape(self._receive.getActualTCPSpeed(), (2, 3))
            linear, angular = np.linalg.norm(speeds, axis=1)
            first = speeds if first is None else first
            halted = (linear < _HALTED and angular < _HALTED_TURN) or np.vdot(first, speeds) < 0
            if halted or self._receive.getRuntimeState() != _PLAYING:
                return
            if target is None:
                target = from_vector(np.array(self._receive.getActualTCPPose()))
                target[:3, 3] += speeds[0] * linear / (2 * BRAKING)
            self._servo(target)
            self.wait()

    def _check_joints(self, base_from_flange: Pose) -> None:
        before = self.joints() if self._target_joints is None else self._target_joints
        joints = self._model.kinematics.follow(before, base_from_flange)
        # The first target is where the arm is, and differs from its joints only by the factory calibration.
        if self._target_joints is not None:
            check_joint_limits(before, joints)
            if np.abs(joints - before).max() > self._model.joint_speed * PERIOD:
                raise MotionFault(
                    "a joint would turn too fast, since the arm is near a singularity; move the work away"
                )
        self._target_joints = joints

    def _check_scaling(self) -> None:
        self._slowed = self._slowed + 1 if self._receive.getSpeedScaling() < _SLOWED else 0
        if self._slowed > _SLOWED_TICKS:
            raise ArmFault(
                "the arm's safety limits are slowing it, which delays its response to force; leave reduced mode, or "
                "lower [limits] in the cell file to within the pendant's"
            )

    def _nominal_pose(self) -> Pose:
        return self._model.kinematics.forward(self.joints()) @ self._tool.flange_from_tool

    def _check_link(self) -> None:
        # After a failure the getters go on returning their last values, and servoL returns True.
        connected = self._receive.isConnected() and (self._control is None or self._control.isConnected())
        timeout = _SILENCE if self.started else _PARKED_SILENCE
        if not connected or self._silence.seconds(self.timestamp()) > timeout:
            self._lost, paused = True, ", and press Stop at the pendant, since Play would resume" * self.started
            raise LinkFault(f"lost the link to the arm at {self._arm.address}; check its cable and its power{paused}")

    def _check_slider(self) -> None:
        if self._receive.getTargetSpeedFraction() < 0.99:
            raise ArmFault(
                "the pendant's speed slider is below 100%, which delays the arm's response to force; raise it, and "
                "slow the arm with [limits] in the cell file"
            )

    def _check_ready(self) -> None:
        self._check_link()
        self.check_safety()
        if self._receive.getRobotMode() != _POWERED:
            raise ArmFault("the arm is not powered on with its brakes released; start it at the pendant")
        self._check_slider()
        # ur_rtde would stop that program without a word.
        if self._receive.getRuntimeState() != _STOPPED:
            raise ArmFault("the arm is running another program, or has one paused; stop it at the pendant")

    def _check_model(self) -> None:
        self._await_news()
        error = math.dist(self._nominal_pose()[:3, 3], self.state().pose[:3, 3])
        if not error <= _MODEL_TOLERANCE:
            raise ArmFault(
                f"the tool is {error * 1000:.0f} mm from where a {self._arm.model}'s joints would put it; "
                "correct arm.model"
            )

    def _feed(self, accepted: bool) -> None:
        """Notes a command that feeds the watchdog."""
        self._expect(accepted)
        now = self._time.monotonic()
        if now - self._fed_at > _STALL:
            self._stalled_at = now
        self._fed_at = now

    def _expect(self, accepted: bool) -> None:
        """ur_rtde reports a failure by returning False."""
        if not accepted:
            raise self._ended()

    def _await_news(self) -> None:
        """Waits for a state that shows what has just happened. States come on a connection of their own."""
        until = self.timestamp() + 2.5 * PERIOD
        while self.timestamp() < until:
            self.wait()

    def _ended(self) -> CellFault:
        """The fault for a program that has ended, unless a lost link or a safety stop is found to be the cause."""
        # Before the wait, which would itself look like a stall.
        stall, self._fed_at = self._stall(), math.inf
        self._await_news()
        if stall:
            return stall
        self.check_safety()
        return ArmFault("the arm's control program was stopped or paused; see the pendant's log")

    def _stall(self) -> ComputerStall | None:
        """The fault for a watchdog that this computer has just failed to feed."""
        now = self._time.monotonic()
        if self.started and not self._guided and (now - self._fed_at > _STALL or now - self._stalled_at < 3 * _STALL):
            return ComputerStall(
                f"this computer stalled for about {1 / WATCHDOG:g} s, so the arm's watchdog stopped it; close other "
                "programs, and clear the protective stop at the pendant"
            )
        return None
