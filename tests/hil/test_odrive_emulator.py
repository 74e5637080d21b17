"""The emulator under odrive-can (0.6) and the DBC files of both lines, and the real traps."""

import asyncio
import math
import queue
import struct
from functools import cache

import pytest
from odrive_can.odrive import ODriveCAN
from odrive_can.utils import get_dbc

from reflexarc.runtime.clock import NS_PER_S

from witnesses import ELBOW, CanDesk, can_vectors

LINES = {"0.5": "0.5.6", "0.6": "0.6.10"}
both_lines = pytest.mark.parametrize("line", LINES)
dbc_of = cache(lambda line: get_dbc(f"odrive-cansimple-{LINES[line]}"))


class LockstepBus:
    """For a client with a reading thread, which must deal with each frame before time goes on."""

    channel_info = "lockstep"

    def __init__(self, desk):
        self.send, self.shutdown = desk.bus.send, desk.bus.shutdown
        self.frames, self._has_taken = queue.Queue(), False

    def recv(self, timeout):
        if self._has_taken:
            self.frames.task_done()
        try:
            message = self.frames.get(timeout=0.02)
        except queue.Empty:
            message = None
        self._has_taken = message is not None
        return message


def run_client(desk, story):
    class VirtualLoop(asyncio.SelectorEventLoop):
        def time(self):
            return desk.clock.now_ns() / NS_PER_S

    async def pump(bus):
        while True:
            for message in desk.heard(0.002):
                bus.frames.put(message)
            bus.frames.join()
            await asyncio.sleep(0)

    async def main():
        drive = ODriveCAN(ELBOW, bus := LockstepBus(desk))  # without a bus it would open its own
        starting, pumping = asyncio.create_task(drive.start()), asyncio.create_task(pump(bus))
        try:
            await asyncio.wait_for(starting, 1)
            await story(drive)
        finally:
            pumping.cancel()
            drive.stop()

    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        runner.run(main())


def test_the_client_enables_moves_and_reads_the_drive(arm):
    async def story(drive):
        drive.check_errors()
        drive.set_controller_mode("POSITION_CONTROL", "PASSTHROUGH")
        drive.set_pos_gain(20)
        drive.set_vel_gains(0.5 * math.tau, 0)
        drive.set_limits(10, 20)
        await drive.set_axis_state("CLOSED_LOOP_CONTROL")
        drive.set_input_pos(0.125, torque_ff=-0.3)
        desk.load(1)
        await asyncio.sleep(1.5)
        assert desk.truth() == pytest.approx((math.tau / 8 + 0.7 / 10, 0, -1), abs=0.02)
        assert (await drive.get_iq())["Iq_Measured"] * 0.3 == pytest.approx(-1, abs=0.05)
        assert (await drive.get_bus_voltage_current())["Bus_Voltage"] == 48
        # Last, since the client would take a periodic estimate for its next answer too.
        turns = (await drive.get_encoder_estimates())["Pos_Estimate"]
        assert turns * math.tau == pytest.approx(desk.angle, abs=0.002)
        await drive.set_axis_state("IDLE")
        assert desk.truth()[2] == 0

    run_client(desk := CanDesk(arm, "odrive_0.6"), story)


class Axis(CanDesk):
    """Speaks to the elbow's drive in the words of its firmware's DBC file."""

    def __init__(self, arm, line, emulator=(), **options):
        changes = {f"defaults.*.options.{key}": value for key, value in options.items()}
        changes["joints.elbow.emulator"] = dict(emulator)
        changes["safety.motor_timeout_s"] = options.get("watchdog_s", 0.2)
        super().__init__(arm, f"odrive_{line}", changes | {"safety.stop": "damp"})
        self._dbc = dbc_of(line)

    def _message(self, name):
        return self._dbc.get_message_by_name(f"Axis{ELBOW}_{name}")

    def tell(self, name, *values):
        """Returns the commands that the drive then sends unasked."""
        message = self._message(name)
        fields = {signal.name: 0 for signal in message.signals}
        data = message.encode(fields | dict(zip(fields, values, strict=False)))
        return {m.arbitration_id & 0x1F for m in self.send(message.frame_id, data)}

    def last(self, name, heard):
        message = self._message(name)
        frames = [m.data for m in heard if m.arbitration_id == message.frame_id]
        return list(message.decode(frames[-1]).values()) if frames else None

    def ask(self, name):
        return self.last(name, self.send(self._message(name).frame_id, b"", is_remote_frame=True))

    def heartbeat(self):
        return self.last("Heartbeat", self.heard(0.102))

    def start(self, velocity_limit=10):
        self.tell("Set_Vel_Gains", 0.5 * math.tau, 0)
        self.tell("Set_Limits", velocity_limit, 20)
        self.tell("Set_Axis_State", "CLOSED_LOOP_CONTROL")
        return self


@both_lines
def test_units_are_turns_at_the_motor_and_commands_get_no_reply(arm, line):
    axis = Axis(arm, line).start()
    assert axis.tell("Set_Input_Pos", -0.125) <= {0x01, 0x09}  # those are periodic
    axis.wait(0.03)
    turns_s = axis.ask("Get_Encoder_Estimates")[1]
    assert turns_s * math.tau == pytest.approx(axis.truth()[1], abs=0.3) and turns_s < -0.5
    axis.load(1)
    axis.wait(2)
    assert axis.truth() == pytest.approx((-math.tau / 8 + 1 / 10, 0, -1), abs=0.02)
    assert axis.ask("Get_Encoder_Estimates")[0] * math.tau == pytest.approx(axis.angle, abs=0.002)
    assert axis.ask("Get_Iq")[1] * 0.3 == pytest.approx(-1, abs=0.05)
    axis.heard(0)
    commands = [m.arbitration_id & 0x1F for m in axis.heard(1) if m.arbitration_id >> 5 == ELBOW]
    assert sorted(commands) == [0x01] * 10 + [0x09] * 100


@both_lines
def test_it_obeys_velocities_and_torques(arm, line):
    axis = Axis(arm, line).start()
    axis.tell("Set_Controller_Mode", "VELOCITY_CONTROL", "PASSTHROUGH")
    axis.tell("Set_Input_Vel", 0.25, 0.05 * math.tau / 4)  # and the joint's own damping
    axis.wait(0.5)
    assert axis.truth()[1] == pytest.approx(math.tau / 4, abs=0.05)
    axis.tell("Set_Controller_Mode", "TORQUE_CONTROL", "PASSTHROUGH")
    axis.tell("Set_Input_Torque", -0.2)
    axis.wait(0.004)
    assert axis.truth()[2] == pytest.approx(-0.2)


@both_lines
def test_one_far_target_is_reached_at_the_velocity_limit(arm, line):
    axis = Axis(arm, line).start(velocity_limit=0.5)
    axis.tell("Set_Input_Pos", 0.2)
    axis.wait(0.2)
    assert axis.truth()[1] == pytest.approx(math.pi, rel=0.15)
    axis.wait(2)
    assert axis.angle == pytest.approx(0.2 * math.tau, abs=0.01)


@both_lines
def test_every_reading_in_the_dbc_file_is_answered(arm, line):
    axis, prefix = Axis(arm, line), f"Axis{ELBOW}_"
    names = [m.name.removeprefix(prefix) for m in dbc_of(line).messages if f"{prefix}Get" in m.name]
    assert [name for name in names if axis.ask(name) is None] == ["Get_ADC_Voltage"] * (
        line < "0.6"
    )


@both_lines
def test_identifiers_and_errors_differ_between_the_lines(arm, line):
    axis, is_old = Axis(arm, line).start(), line == "0.5"
    version = axis.send(ELBOW << 5, b"", is_remote_frame=True)
    assert any(message.arbitration_id == ELBOW << 5 for message in version) != is_old
    if is_old:
        assert axis.ask("Get_Sensorless_Estimates") == [0, 0]
        axis.tell("Set_Linear_Count", -2048)
    else:
        assert axis.ask("Get_Version")[1:7] == [5, 2, 0, 0, 6, 11]
        assert axis.ask("Get_Temperature") == [30, 30]
        axis.tell("Set_Absolute_Position", -0.25)
    assert axis.ask("Get_Encoder_Estimates")[0] == pytest.approx(-0.25, abs=0.01)
    axis.send(ELBOW << 5 | 0x02, b"")
    assert axis.heartbeat()[:2] == ["ESTOP_REQUESTED", "IDLE"]
    axis.tell("Clear_Errors")
    assert axis.heartbeat()[:2] == ["NONE", "IDLE"]


@pytest.mark.parametrize(
    ("line", "fault", "names"),
    [
        ("0.5", "drive_fault:elbow", ["v05_heartbeat_motor_error", "v05_motor_error"]),
        ("0.5", None, ["v05_heartbeat_watchdog"]),
        ("0.6", "sag:elbow,volts=5", ["v06_error"]),
        ("0.6", None, ["v06_heartbeat_watchdog"]),
    ],
)
def test_after_a_fault_it_says_what_the_golden_frames_do(arm, line, fault, names):
    axis = Axis(arm, line, **({} if fault else {"watchdog_s": 0.05})).start()
    if fault:
        axis.inject(fault)
    axis.wait(0.06)
    frames = {name: (can_id & 0x1F, data) for name, can_id, data, *_ in can_vectors("odrive", 36)}
    for command, data in map(frames.get, names):
        heard = axis.send(ELBOW << 5 | command, b"", is_remote_frame=True) + axis.heard(0.1)
        assert {bytes(m.data) for m in heard if m.arbitration_id == ELBOW << 5 | command} == {data}


@both_lines
def test_only_old_firmware_estimates_zero_until_it_has_been_in_closed_loop(arm, line):
    axis = Axis(arm, line)
    axis.load(0.05)
    axis.wait(0.5)
    axis.load(0)
    turns = pytest.approx(axis.angle / math.tau, abs=0.005)
    assert axis.angle > 0.1
    if line == "0.5":
        assert axis.ask("Get_Encoder_Estimates") == [0, 0]
        assert axis.ask("Get_Encoder_Count")[0] / 8192 == turns
        axis.start()
    assert axis.ask("Get_Encoder_Estimates")[0] == turns


@both_lines
def test_the_watchdog_is_off_unless_it_has_been_set(arm, line):
    axis = Axis(arm, line).start()
    axis.heard(3)
    assert axis.heartbeat()[:2] == ["NONE", "CLOSED_LOOP_CONTROL"]


@both_lines
def test_mere_polling_feeds_the_watchdog_of_old_firmware(arm, line):
    axis = Axis(arm, line, watchdog_s=0.15).start()
    for _ in range(5):
        axis.wait(0.1)
        axis.ask("Get_Iq")
    assert axis.elbow.running == (line == "0.5")
    axis.wait(0.15)
    assert axis.heartbeat()[:2] == ["WATCHDOG_TIMER_EXPIRED", "IDLE"]


def test_a_parameter_write_is_confirmed_and_lasts_only_if_saved(arm):
    def timeout_s():
        frames = axis.send(ELBOW << 5 | 0x04, struct.pack("<BHx", 0, 251))
        return axis.last("TxSdo", frames)[3]

    axis, (half,) = Axis(arm, "0.6"), struct.unpack("<I", struct.pack("<f", 0.5))
    for action, kept in (0, 0), (1, half):
        assert 0x05 in axis.tell("RxSdo", 1, 251, 0, half)
        assert timeout_s() == half
        axis.tell("Reboot", action)
        axis.wait(1)
        assert timeout_s() == kept


def loaded(arm, **emulator):
    """An axis of line 0.5 whose spring of 10 N m/rad carries 1 N m."""
    axis = Axis(arm, "0.5", emulator).start()
    axis.load(1)
    axis.wait(1.5)
    return axis


@pytest.mark.parametrize(("firmware", "sag_rad"), [("0.5.6", 0.2), ("0.5.5", 0.2), ("0.5.4", 0.1)])
def test_an_unchanged_mode_moves_the_target_to_where_the_motor_is(arm, firmware, sag_rad):
    axis = loaded(arm, firmware=firmware)
    axis.tell("Set_Controller_Mode", "POSITION_CONTROL", "PASSTHROUGH")
    axis.wait(1.5)
    assert axis.angle == pytest.approx(sag_rad, abs=0.01)


@pytest.mark.parametrize(
    ("firmware", "direction", "torques_nm"),
    [("0.5.6", 1, [-1, -1]), ("0.5.6", -1, [1, 1]), ("0.5.4", -1, [0, 1])],
)
def test_currents_have_the_sign_of_the_wiring(arm, firmware, direction, torques_nm):
    axis = loaded(arm, firmware=firmware, stored={"direction": direction})
    assert [0.3 * amps for amps in axis.ask("Get_Iq")] == pytest.approx(torques_nm, abs=0.05)


@both_lines
def test_an_axis_from_the_factory_does_not_enter_closed_loop(arm, line):
    beat = Axis(arm, line, {"factory": True}).start().heartbeat()
    assert beat[1] == "IDLE"
    assert beat[0] == "INVALID_STATE" if line == "0.5" else beat[2] == "NOT_CALIBRATED"
