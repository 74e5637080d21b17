"""Frames that begin together on one identifier, and runs that must have none."""

import pytest

from reflexarc.cli.summary import print_summary
from reflexarc.firmware_bridge.transports import can_frame
from reflexarc.hil.faults.active import ActiveFaults
from reflexarc.hil.run import summarize
from reflexarc.hil.wire.can_wire import HOST, CanFrame, CanWire
from reflexarc.runtime.clock import NS_PER_MS, VirtualClock

from families import CAN_FAMILIES, each, light_arm
from support import counts, motors, until_holding, until_running

LOW, HIGH = b"\x00\x01", b"\x00\x02"


class Bus:
    """A wire with one listener. A first frame keeps it busy, so that the next begin together."""

    name, powered = "listener", True

    def __init__(self):
        self.clock, self.at_host, self.at_node, self.errors = VirtualClock(), [], [], []
        self.wire = CanWire("bus", 1_000_000, self.clock, ActiveFaults(self.clock, None))
        self.wire.nodes.append(self)
        self.wire.to_host = self._to_host

    def is_for(self, frame):
        return True

    def receive(self, frame):
        self.at_node.append(frame.data)

    def _to_host(self, frame):
        can_id, data, _ = can_frame.split(frame)
        if can_id & can_frame.ERROR:
            self.errors.append(can_id & can_frame.ID_MASK)
        elif data:
            self.at_host.append(data)

    def together(self, can_id=5, **frames):
        self.wire.node_send(CanFrame(0x700, b"", sender="other"))
        for sender, data in frames.items():
            if sender == "host":
                self.wire.host_send(can_frame.packed(can_id, data))
            else:
                self.wire.node_send(CanFrame(5, data, sender=sender))
        self.clock.sleep_until(self.clock.now_ns() + 4 * NS_PER_MS)


def test_frames_destroy_each_other_until_their_senders_are_error_passive():
    bus = Bus()
    bus.together(a=HIGH, b=LOW)
    assert bus.errors == [can_frame.BUS_ERROR] * 16
    assert (bus.at_host, bus.wire.collisions) == ([LOW, HIGH], 17)
    assert bus.wire.errors.counts == {"b": 127, "a": 135}


def test_an_error_passive_loser_leaves_the_other_frame_whole_and_ends_bus_off():
    bus = Bus()
    for _ in range(19):
        bus.together(a=HIGH, b=LOW)
    assert len(bus.errors) == 16
    assert (bus.at_host.count(LOW), bus.at_host.count(HIGH)) == (19, 18)
    assert bus.wire.errors.counts["a"] == 0  # it has come back


def test_a_host_that_goes_bus_off_is_down_until_it_is_restarted():
    bus = Bus()
    while can_frame.BUS_OFF not in bus.errors:
        bus.together(host=HIGH, a=LOW)
    with pytest.raises(OSError, match="down"):
        bus.wire.host_send(can_frame.packed(5, HIGH))
    bus.clock.sleep_until(bus.clock.now_ns() + 100 * NS_PER_MS)
    assert (bus.errors[-1], bus.wire.errors.counts[HOST]) == (can_frame.RESTARTED, 0)


def test_equal_frames_merge_and_a_remote_frame_only_waits():
    bus = Bus()
    bus.together(a=LOW, b=LOW)
    bus.together(5 | can_frame.REMOTE, host=b"", a=HIGH)
    assert (bus.at_host, bus.at_node, bus.wire.collisions) == ([LOW, HIGH], [b""], 0)


def six_motors(arm, family):
    """Replies wait for each other only on a crowded bus. The ids are in no order."""
    scene, more = arm.robot.with_name("scene.xml"), {"c": 9, "d": 4, "e": 7, "f": 3}
    files = light_arm(arm, family)
    bodies = "".join(
        f'<body pos="0 {id} 0"><joint name="{name}" armature="0.02" damping="0.1"/>'
        '<geom type="sphere" size="0.02" contype="0" conaffinity="0"/></body>'
        for name, id in more.items()
    )
    scene.write_text(scene.read_text().replace("</worldbody>", f"{bodies}</worldbody>"))
    joints = {
        f"joints.{name}": {"id": id, "range_rad": [-1, 1], "rest_rad": 0}
        for name, id in more.items()
    }
    return files.edit(joints | {"safety.ramp_rad_s": 5}, {"other_joints": "hold"})


@each(*CAN_FAMILIES)
@pytest.mark.parametrize(("delay_ms", "stop"), [(0, "damp"), (2, "damp"), (2, "release")])
def test_a_healthy_robot_and_its_stops_have_no_collisions(arm, family, delay_ms, stop):
    with six_motors(arm, family).edit({"safety.stop": stop}).session() as session:
        session.inject(f"delay,ms={delay_ms}")
        until_running(session)
        session.run(0.2)
        session.order("stop")
        session.run(0.1)
        session.order("clear")
        until_holding(session)
        session.inject("kill")
        session.run(2.5)
        assert session.loop.faults[-1]["code"] == "loop_ended"
        outcome = session.rig.outcome()
        assert [drive["law"] for drive in session.rig.drives().values()] == [None] * 6
        assert not any(motor.running for motor in motors(session))
    assert (outcome["collisions"], outcome["violations"]) == ({}, [])


def test_the_summary_shows_collisions(arm, capsys):
    with (
        six_motors(arm, "damiao")
        .edit({"defaults.*.emulator.stored.master_id": 0x7F0})
        .session() as session
    ):
        session.run(0.3)
        session.wind_down()
        timing = {"duration_s": 0, "realtime_factor": None}
        summary = summarize(session, session.rig.outcome() | timing)
    print_summary(summary)
    assert f"{summary['collisions']['can']} on bus 'can'" in capsys.readouterr().out


def test_the_backlog_of_a_stalled_adapter_does_not_put_a_cubemars_bus_off(running, arm):
    session = running(six_motors(arm, "cubemars").edit({"timing.bus_rate_hz": 200}))
    for phase_ms in range(5):
        session.inject(f"adapter_stall@{phase_ms / 1000}+0.05")
        session.run(0.3)
    assert (session.mode, "bus_off" in counts(session)) == ("running", False)
