"""The firmware on an emulated Cortex-M3, behind a pty, with the real driver. Never deadlines."""

import os
import re
import socket
import subprocess
from collections import namedtuple

import pytest
from mcu.robots import BUTTON, arm_on_a_board
from mcu.toolchain import CORE, STRICT, output_of, require

from reflexarc.firmware_bridge.backend import DeviceBackend
from reflexarc.hil.emulators.bridge_firmware import SOURCES
from reflexarc.runtime import hal
from reflexarc.runtime.clock import RealClock, to_ns
from reflexarc.runtime.errors import DeviceError
from reflexarc.runtime.files.robot import load_robot
from reflexarc.runtime.guardian.process import send_stop
from reflexarc.runtime.hal import DriveOrder
from reflexarc.runtime.statistics import Tally

from support import PATIENT, REMOVE, eventually

CORTEX_M3 = ["-mcpu=cortex-m3", "-mthumb", "-Os", "-ffreestanding", "-nostdlib"]
IMU = {"type": "imu", "device": "bridge", "bus": "board", "mounting": ["forward", "left", "up"]}
FLYWHEELS = PATIENT | {
    "defaults.*.max_torque_nm": 2,
    "joints.shoulder": {"id": 0, "range_rad": [-3, 3], "rest_rad": 0},
    "joints.elbow": {"id": 1, "range_rad": [-3, 3], "rest_rad": 0, "sign": -1},
    "sensors.imu": IMU | {"rate_hz": 20, "options": {"orientation": "host"}},
    "sensors.button": BUTTON,
}
Qemu = namedtuple("Qemu", "pty monitor")


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    require("arm-none-eabi-gcc")
    path, port = tmp_path_factory.mktemp("cortex") / "bridge.elf", SOURCES / "ports/mps2_an385"
    sources = [*CORE, port.with_suffix(".c"), "-T", port.with_suffix(".ld")]
    output_of("arm-none-eabi-gcc", *STRICT, *CORTEX_M3, *sources, "-lgcc", "-o", path)
    return path


@pytest.fixture
def qemu(image):
    require("qemu-system-arm")
    ours, theirs = socket.socketpair()
    command = ["qemu-system-arm", "-M", "mps2-an385", "-display", "none", "-nic", "none"]
    command += ["-chardev", f"socket,id=monitor,fd={theirs.fileno()}", "-mon", "monitor"]
    command += ["-serial", "pty", "-kernel", image]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "pass_fds": [theirs.fileno()]}
    with ours, theirs, subprocess.Popen(command, text=True, **pipes) as process:
        try:
            names = (re.search(r"/dev/pts/\d+", line) for line in process.stdout)
            yield Qemu(next(filter(None, names))[0], ours)
        finally:
            process.kill()


class Host:
    """The drivers, with no safety layer above them."""

    def __init__(self, arm, qemu, changes=()):
        files = arm_on_a_board(arm, FLYWHEELS | {"buses.board.port": qemu.pty} | dict(changes))
        robot, self.clock = load_robot(files.robot), RealClock()
        self.state, self.command = hal.RobotState(robot), hal.JointCommand(2)
        self.backend = DeviceBackend(robot, self.state, self.clock, Tally())
        self.backend.open(robot.buses)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.backend.close()

    def until(self, condition, each_tick=lambda: None):
        def tick():
            self.backend.request()
            self.backend.receive(self.clock.now_ns() + to_ns(0.1))
            if not (is_met := condition()):
                each_tick()
            return is_met

        eventually(tick)

    def arm(self):
        self.until(lambda: not any(self.state.problems) and self.state.time_ns.min() > 0)
        self.until(self.state.enabled.all, lambda: self.backend.switch(DriveOrder.ENABLE))

    def move_to(self, *targets, until=None):
        self.command.position[:], self.command.kp[:], self.command.kd[:] = targets, 20, 0.6
        self.until(
            until or (lambda: abs(self.state.position - targets).max() < 0.005),
            lambda: self.backend.send(self.command),
        )


def test_the_core_needs_no_library_and_keeps_no_state_of_its_own(tmp_path):
    require("arm-none-eabi-gcc")
    core = tmp_path / "core.o"
    output_of("arm-none-eabi-gcc", *STRICT, *CORTEX_M3, "-r", *CORE, "-o", core)
    needed = set(output_of("arm-none-eabi-nm", "--undefined-only", core).split()) - {"U"}
    assert {name for name in needed if not name.startswith("__aeabi_")} <= {"memcpy", "memset"}
    code, data, zeroed = map(int, output_of("arm-none-eabi-size", core).split()[6:9])
    assert (code < 5000, data, zeroed) == (True, 0, 0)


def test_it_moves_is_left_holding_and_is_found_so_and_its_e_stop_cuts_the_torque(arm, qemu):
    with Host(arm, qemu) as host:
        host.arm()
        host.move_to(0.5, -1)
        host.until(lambda: host.state.sensor_time_ns["imu"] > 0)
        assert host.state.sensors["imu"] == pytest.approx([1, 0, 0, 0, 0, 0, 0, 0, 0, 9.81])
        assert set(host.backend.origins().values()) == {"emulated"}
        host.command.position[:] = 1, 0.25
        for _ in send_stop((0.1, *host.backend.ports[0].stop_frames(host.command, True)), os.write):
            pass
        host.until(lambda: abs(host.state.position - [1, 0.25]).max() < 0.005)
    with Host(arm, qemu) as host:
        state = host.state
        host.until(lambda: state.time_ns.min() > 0 and state.sensor_time_ns["button"] > 0)
        assert state.position == pytest.approx([1, 0.25], abs=0.05)
        assert (state.enabled.tolist(), state.sensors["button"][0]) == ([1, 1], 0)
        host.move_to(3, 0, until=lambda: state.sensors["button"][0] == 1 and any(state.problems))
        assert (state.enabled.tolist(), state.problems[0][:2]) == ([0, 0], ("estop", "button"))


def test_its_watchdog_and_a_restart_both_leave_the_joints_off(arm, qemu):
    with Host(arm, qemu, {"safety.motor_timeout_s": 1, "sensors": REMOVE}) as host:
        state = host.state
        host.arm()
        host.move_to(0.2, 0.2)
        host.until(lambda: all(state.problems))
        assert "heard no command in time" in state.problems[0].message
        host.backend.switch(DriveOrder.CLEAR_FAULTS)
        host.arm()
        host.move_to(0.4, 0.4)
        qemu.monitor.sendall(b"system_reset\n")
        host.move_to(0.4, 0.4, until=lambda: not state.position.any())
        assert (state.enabled.tolist(), state.problems[0].code) == ([0, 0], "drive_rebooted")


def test_a_board_that_is_too_weak_for_the_robot_file_is_refused(arm, qemu):
    with (
        Host(arm, qemu, {"defaults.*.max_torque_nm": 6}) as host,
        pytest.raises(DeviceError, match="needs 6 N m at the motor, and the board allows 5"),
    ):
        host.arm()
