"""A Universal Robots arm, through ur_rtde.

That library can hang, crash or abort when its link fails, so only the control process uses this module. Each motion
is a stream of servo targets: ur_rtde's own moves block, and its speed mode outlives its sender.
"""

import math
import re
import time
from typing import Any

import numpy as np

from twincell.envs.control import PERIOD, RATE
from twincell.envs.controller import BRAKING
from twincell.envs.devices import ArmState
from twincell.envs.errors import ArmFault, CellFault, EmergencyStop, LinkFault, MotionFault, ProtectiveStop
from twincell.envs.geometry import Array, Pose, displacement, from_vector, to_vector
from twincell.real_robot.drivers import vendor
from twincell.real_robot.drivers.timing import Silence
from twincell.real_robot.settings import ArmSettings, ToolSettings

WATCHDOG = 10.0  # Hz: the controller ends the program when commands come more slowly
_SILENCE, _PARKED_SILENCE = 0.1, 0.8  # s without a new state. With no program running, there is nothing to stop
_LOOKAHEAD, _GAIN = 0.03, 1000  # the least smoothing that servoL allows, since lag unsettles the admittance
# servoL goes to its target as fast as it can. These bound that jump, and are twice the lag at the top speed.
_FURTHEST, _FURTHEST_TURN = 0.06, 0.2  # m, rad
_JOINT_SPEED = 2.0  # rad/s: passed only near a singularity, where a slow tool needs fast joints
_MODEL_TOLERANCE = 0.01  # m: five times what a factory calibration moves the flange
_OLDEST_MINOR = 4  # of PolyScope 3 and 5: below it, ur_rtde reconnects for ever

_FIELDS = [
    *("timestamp", "robot_mode", "runtime_state", "safety_status_bits", "target_speed_fraction"),
    *("actual_q", "actual_qd", "actual_TCP_pose", "actual_TCP_speed", "actual_TCP_force"),
    "actual_digital_output_bits",
]
_PLAYING, _STOPPED, _POWERED = 2, 1, 7  # two runtime states, and the robot mode with the brakes released
_EMERGENCY_BITS, _PROTECTIVE_BITS = 0b000_1110_0000, 0b111_0001_1100


class URArm:
    """An `Arm`. It only listens until `start`, and again after `stop`.

    While it only listens, its pose comes from nominal kinematics, and may be 2 mm out.
    """

    def __init__(self, arm: ArmSettings, tool: ToolSettings) -> None:
        self._arm, self._tool = arm, tool
        self._control: Any = None
        self._stopped: Any = None
        self._outputs: Any = None
        self._guided = self._servoing = self._lost = False
        self._silence = Silence()
        try:
            self._receive = vendor.load("rtde_receive").RTDEReceiveInterface(arm.address, RATE, _FIELDS)
        except RuntimeError as error:
            raise LinkFault(
                f"cannot reach the arm at {arm.address} ({str(error).strip()}); check arm.address, the cable, and "
                "that RTDE is enabled on the pendant"
            ) from None

    @property
    def started(self) -> bool:
        """Whether the control program is meant to be running."""
        return self._control is not None

    def start(self, guided: bool = False) -> None:
        """Runs the control program. From then on, call `servo` or `keep_alive` once in every control period.

        Args:
            guided: Lets a person push the arm around, in place of `servo`.
        """
        self._check_ready()
        self._check_software()
        try:
            control = self._control = vendor.load("rtde_control").RTDEControlInterface(self._arm.address, RATE)
        except (RuntimeError, ValueError) as error:
            raise ArmFault(
                f"the arm refused the control program ({' '.join(str(error).split())}); an e-Series must be in Remote "
                "Control, and EtherNet/IP, PROFINET and other RTDE clients must be off"
            ) from None
        self._guided = guided
        self._expect(control.setTcp(list(self._tool.center_point)))
        self._expect(control.setPayload(self._tool.payload, list(self._tool.center_of_mass)))
        if self._arm.model == "UR5e":
            self._expect(control.zeroFtSensor())
        self._check_model()
        if guided:
            self._expect(control.teachMode())
        # Last, since the commands above take several cycles each. It does not outlive the program.
        self._expect(control.setWatchdog(WATCHDOG))

    def state(self) -> ArmState:
        self._check_link()
        if self.started:
            self.check_safety()
            if self._receive.getRuntimeState() != _PLAYING:
                raise self._ended()
            pose = from_vector(np.array(self._receive.getActualTCPPose()))
        else:
            # The controller's pose is then that of whatever tool centre point the pendant has.
            pose = self._nominal_pose()
        return ArmState(pose, (np.reshape(self._receive.getActualTCPSpeed(), (2, 3)) @ pose[:3, :3]).ravel())

    def servo(self, base_from_tool: Pose) -> None:
        # ur_rtde checks none of this, and would send NaN.
        if base_from_tool.shape != (4, 4) or not np.isfinite(base_from_tool).all():
            raise MotionFault("refused to send the arm a target that is not a finite pose")
        gap = displacement(self.state().pose, base_from_tool)
        if not (math.hypot(*gap[:3]) <= _FURTHEST and math.hypot(*gap[3:]) <= _FURTHEST_TURN):
            raise MotionFault("the arm is too far from its target to follow it; check the pendant's speed limits")
        if max(map(abs, self._receive.getActualQd())) > _JOINT_SPEED:
            raise MotionFault("a joint turned too fast, as happens near a singularity; move the workspace away from it")
        self._check_slider()
        self._servoing = True
        self._expect(self._control.servoL(to_vector(base_from_tool).tolist(), 0.0, 0.0, PERIOD, _LOOKAHEAD, _GAIN))

    def keep_alive(self) -> None:
        """Feeds the watchdog in a period with no `servo`. In the same period, it would erase the target."""
        self.state()
        if self.started:
            self._expect(self._control.kickWatchdog())

    def stop(self) -> None:
        """Brakes and ends the control program. Over a lost link, the watchdog does both, and a call would hang."""
        control = self._control
        if control is None or self._lost:
            return
        self._control, self._stopped = None, control
        if self._servoing:
            control.servoStop(BRAKING)
        if self._guided:
            control.endTeachMode()
        control.stopScript()
        self._servoing = False

    def release(self) -> None:
        """After `stop`, frees the controller's registers for the next `start`. It takes half a second."""
        if self._stopped is not None:
            self._stopped.disconnect()
            self._stopped = None

    def flange_wrench(self) -> Array:
        """An e-Series' own reading: the load less the payload's weight, about the flange, along the base's axes."""
        return np.array(self._receive.getActualTCPForce())

    def claim_outputs(self) -> None:
        """Takes over the digital outputs. Call it before `start`: it takes long enough to starve the watchdog."""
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
        """The level of a standard digital output."""
        return bool(self._receive.getDigitalOutState(pin))

    def check_safety(self) -> None:
        """Raises for a safety stop. `state` does so only after `start`: a person who enters may cause one."""
        if not self.started:
            self._await_news()  # a parked arm's last state may be old
        bits = self._receive.getSafetyStatusBits()
        if bits & _EMERGENCY_BITS:
            raise EmergencyStop("an emergency stop is pressed; release it and power the arm on at the pendant")
        if bits & _PROTECTIVE_BITS:
            raise ProtectiveStop(
                "the arm is in a protective or safeguard stop; find out why, and clear it at the pendant"
            )

    def _nominal_pose(self) -> Pose:
        return self._arm.kinematics.forward(self._receive.getActualQ()) @ self._tool.flange_from_tool

    def _check_link(self) -> None:
        # After a failure the getters go on returning their last values, and servoL returns True.
        connected = self._receive.isConnected() and (self._control is None or self._control.isConnected())
        patience = _SILENCE if self.started else _PARKED_SILENCE
        if not connected or self._silence.seconds(self._receive.getTimestamp()) > patience:
            self._lost = True
            raise LinkFault(f"lost the link to the arm at {self._arm.address}; check its cable and its power")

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
            raise ArmFault("the arm is running another program; stop it at the pendant")

    def _check_software(self) -> None:
        dashboard = vendor.load("dashboard_client").DashboardClient(self._arm.address)
        try:
            dashboard.connect()
            reply = dashboard.polyscopeVersion()
            dashboard.disconnect()
        except RuntimeError as error:
            raise ArmFault(
                f"the arm's dashboard server does not answer ({str(error).strip()}); enable it on the pendant"
            ) from None
        version = re.search(r"(\d+)\.(\d+)", reply)
        if version and int(version[2]) < _OLDEST_MINOR:
            raise ArmFault(
                f"ur_rtde cannot drive PolyScope {version[0]}; update the arm to {version[1]}.{_OLDEST_MINOR} or later"
            )

    def _check_model(self) -> None:
        self._await_news()
        error = math.dist(self._nominal_pose()[:3, 3], self.state().pose[:3, 3])
        if not error <= _MODEL_TOLERANCE:
            raise ArmFault(
                f"the tool is {error * 1000:.0f} mm from where a {self._arm.model}'s joints would put it; "
                "correct arm.model"
            )

    def _expect(self, accepted: bool) -> None:
        """ur_rtde reports a failure by returning False."""
        if not accepted:
            raise self._ended()

    def _await_news(self) -> None:
        """Waits for a state that shows what has just happened. States come on a connection of their own."""
        until = self._receive.getTimestamp() + 2.5 * PERIOD
        while self._receive.getTimestamp() < until:
            time.sleep(PERIOD)
            self._check_link()

    def _ended(self) -> CellFault:
        """The fault for a program that has ended, unless a lost link or a safety stop is found to be the cause."""
        self._await_news()
        self.check_safety()
        return ArmFault(
            "the arm ended its control program: it was stopped at the pendant, a target was out of reach, or this "
            f"computer sent nothing for {1 / WATCHDOG:g} s; see the pendant's log"
        )
