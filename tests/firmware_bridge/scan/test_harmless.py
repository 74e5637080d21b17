"""Every probe against every family, on and off."""

from contextlib import closing

import pytest

from reflexarc.firmware_bridge.damiao import scan as damiao
from reflexarc.firmware_bridge.scan import serial_search
from reflexarc.firmware_bridge.scan.can_line import CanLine
from reflexarc.firmware_bridge.scan.found import Search
from reflexarc.firmware_bridge.scan.serial_line import SerialLine
from reflexarc.firmware_bridge.scan.survey import survey
from reflexarc.firmware_bridge.transports import can_frame
from reflexarc.firmware_bridge.witmotion import protocol as witmotion
from reflexarc.runtime.clock import VirtualClock, to_ns
from reflexarc.runtime.files.robot import Bus

from families import CAN_FAMILIES, FAMILIES, each, light_arm
from scanning import Workshop, access_to
from support import until_holding

SETTINGS = (
    *("id", "powered", "running", "mode", "error", "fault", "flags", "parameters", "registers"),
    *("stored", "stored_id", "stored_writes", "saved", "logging", "period_ns", "_locks_ns"),
    *("_target", "_law", "_input", "_pending", "_power_cuts", "_timeout_ns"),
)
WITMOTION = {"sensors.imu.device": "witmotion", "buses.imu.baud": 115200, "sensors.imu.rate_hz": 50}


def state_of(rig):
    """Each drive as the monitor has it, and whatever an emulator can be set to."""
    state = {"drives": {name: repr(drive.get("law")) for name, drive in rig.drives().items()}}
    for name, device in rig.devices.emulators.items():
        state[name] = {key: repr(getattr(device, key, None)) for key in SETTINGS}
        state[name]["table"] = bytes(getattr(device, "table", b""))[:120][: _written(device)]
        state[name]["console"] = repr(vars(device.console)) if hasattr(device, "console") else None
        state[name]["zero"] = getattr(getattr(device, "shaft", None), "_zero_rad", None)
        state[name]["joints"] = [j.running for j in getattr(device, "joints", {}).values()]
    return state


def _written(servo):
    """A Feetech's readings begin earlier in its table."""
    return 56 if type(servo).__name__ == "FeetechEmulator" else None


def left(arm, family, is_on):
    """As a runtime leaves an arm that holds, or as it is after power-up."""
    if not is_on:
        return Workshop(arm, family).rig
    untimed = {"safety.motor_timeout_s": 0, "safety.accept_no_motor_timeout": True}
    session = light_arm(arm, family).edit(untimed | {"safety.ramp_rad_s": 20}).session()
    until_holding(session)
    session.stop_motors()
    session.rig.clock.sleep_until(session.rig.clock.now_ns() + to_ns(0.05))
    session.rig.twin.sync = lambda: None
    assert all(drive["law"]["kp"] for drive in session.rig.drives().values())
    return session.rig


class Recorder:
    """A port on which nothing answers."""

    def __init__(self):
        self.sent, self.baudrate = b"", 0

    def write(self, data):
        self.sent += data

    def read(self, size):
        return b""

    def fileno(self):
        return -1

    def close(self):
        pass


@pytest.fixture(scope="module")
def serial_probes():
    """All that a scan can send on a line where it has found nothing yet."""
    port, bus = Recorder(), Bus(port="unused", baud=115_200)
    line = SerialLine("line", bus, port, VirtualClock())
    for family in serial_search.BAUDS:
        serial_search._ask(line, Search(bus, thorough=True), family, is_first=True)
        port.sent += b"|pause|"
    return port.sent.split(b"|pause|")


@pytest.mark.parametrize("is_on", [False, True], ids=["off", "holding"])
@each()
def test_no_probe_changes_any_motor(arm, family, is_on, serial_probes):
    rig = left(arm, family, is_on)
    before, bus = state_of(rig), rig.robot.buses["can"]
    if family not in CAN_FAMILIES:
        for probes in serial_probes:
            rig.devices.wires["can"].host_send(probes)
            rig.clock.sleep_until(rig.clock.now_ns() + to_ns(0.06))
    named = "damiao", "cubemars", FAMILIES[family][1].partition("/")[0]
    findings = survey({"can": Search(bus, families=named)}, access_to(rig))["can"]
    assert state_of(rig) == before
    assert findings.error is None
    assert len(findings.found) == {"cubemars": 0, "bridge": 1}.get(family, 2)
    silent_on_it = "robstride", "cybergear", "bridge"
    assert {one.is_on for one in findings.found} <= {None if family in silent_on_it else is_on}


@pytest.mark.parametrize("changes", [{}, WITMOTION], ids=["hipnuc", "witmotion"])
def test_no_probe_changes_an_imu_even_if_it_is_unlocked(balancer, changes, serial_probes):
    rig = Workshop(balancer.edit(changes)).rig
    wire = rig.devices.wires["imu"]
    for probes in witmotion.UNLOCK, *serial_probes:
        before = state_of(rig)
        wire.to_device(probes)
        assert state_of(rig) == before or probes is witmotion.UNLOCK


def test_the_only_witmotion_command_in_any_probe_is_a_read(serial_probes):
    registers = {part[0] for part in b"".join(serial_probes).split(witmotion.COMMAND_START)[1:]}
    assert registers == {witmotion.Register.READ}


def test_a_line_that_streams_is_sent_nothing(balancer):
    shop = Workshop(balancer, built={"buses.imu.baud": 460_800})
    shop.rig.devices.wires["imu"].host_send = lambda data: pytest.fail(f"sent {data}")
    search = Search(Bus(port="unused", baud=115_200))
    assert survey({"imu": search}, shop.access)["imu"].found[0].baud == 460_800
    shop.rig.devices.wires["imu"].baud = 3_500_000
    assert "nothing was sent" in survey({"imu": search}, shop.access)["imu"].notes[0]


@pytest.mark.parametrize("node", [2, 63], ids=["addressed", "silent"])
def test_an_odrive_is_spared_the_frames_that_would_harm_it(arm, node):
    shop = Workshop(arm, "odrive_0.6", {"joints.shoulder.id": 5})
    for drive in shop.emulators.values():
        drive.id = node
    findings = shop.survey_blind(families=["damiao", "cubemars"], release=True)["can"]
    assert all("would harm the ODrive" in findings.unasked[f] for f in ("damiao", "cubemars"))
    assert shop.emulators["elbow"].powered
    bus = shop.robot.buses["can"]
    access = shop.access
    with closing(CanLine("can", bus, access.open_bus, access.open_port, access.clock)) as line:
        line.ask(damiao._request(1, damiao.Operation.READ), bool, tries=1)
    assert not shop.emulators["elbow"].powered


def test_unless_a_family_is_named_only_extended_and_remote_classic_frames_are_sent(arm):
    shop, sent = Workshop(arm, "damiao_fd"), []
    shop.rig.devices.wires["can"].host_send = lambda frame: sent.append(can_frame.split(frame))
    assert set(shop.survey_blind(release=True)["can"].unasked) == {"damiao", "cubemars"}
    assert len(sent) > 500
    assert all(i & (can_frame.EXTENDED | can_frame.REMOTE) and not fd for i, _, fd in sent)


def test_a_cubemars_is_asked_only_with_leave_and_is_left_limp(arm):
    rig = left(arm, "cubemars", is_on=True)
    search = Search(rig.robot.buses["can"], families=["cubemars"], release=True)
    assert [one.id for one in survey({"can": search}, access_to(rig))["can"].found] == [1, 2]
    motor = rig.devices.emulators["elbow"]
    assert (motor.running, motor._target[0].kp) == (False, 0)


@each("robstride", "damiao", "odrive_0.6")
def test_a_bus_that_another_program_commands_is_sent_nothing(arm, family):
    shop = Workshop(arm, family)
    shop.inject("foreign:can@0")
    shop.rig.devices.wires["can"].host_send = lambda frame: pytest.fail("it has sent a frame")
    assert "another program is commanding" in shop.survey()["can"].error


def test_a_bus_without_power_is_left_with_only_harmless_frames_in_its_queue(arm):
    shop = Workshop(arm, "damiao")
    shop.inject("power:*@0")
    assert "nothing acknowledges" in shop.survey()["can"].error
    queue = list(shop.rig.devices.wires["can"]._from_host)
    assert {frame.can_id >> 8 for frame in queue} == {can_frame.EXTENDED >> 8 | 0x80}
