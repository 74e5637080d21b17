import os
import socket
import struct

import can
import pytest

from reflexarc.firmware_bridge.transports.can_frame import EXTENDED, frame_time_ns, packed
from reflexarc.firmware_bridge.transports.can_link import CanLink, CanPort, open_can
from reflexarc.firmware_bridge.transports.serial_link import SerialLink, open_serial
from reflexarc.hil.faults.active import ActiveFaults
from reflexarc.hil.wire.can_wire import CanFrame, CanWire
from reflexarc.hil.wire.virtual_ports import VirtualCanBus
from reflexarc.runtime.clock import RealClock, VirtualClock
from reflexarc.runtime.errors import DeviceError
from reflexarc.runtime.files.robot import Bus
from reflexarc.runtime.statistics import Tally

from support import eventually


class Node:
    def __init__(self, clock):
        self.powered, self.heard, self._clock = True, [], clock

    name = "node"

    def is_for(self, frame):
        return True

    def receive(self, frame):
        self.heard.append((self._clock.now_ns(), frame.can_id - EXTENDED))


@pytest.fixture
def virtual():
    clock, tally = VirtualClock(), Tally()
    wire = CanWire("bus", 1_000_000, clock, ActiveFaults(clock, None))
    wire.nodes.append(Node(clock))
    with VirtualCanBus(wire, clock) as bus:
        yield (
            CanLink("bus", Bus(channel="x"), CanPort(bus, bus.socket), clock, tally),
            wire,
            clock,
            tally,
        )


def test_frame_times_are_the_worst_cases():
    assert (frame_time_ns(8, True, 1_000_000), frame_time_ns(8, False, 500_000)) == (
        160_000,
        270_000,
    )


def test_a_burst_beyond_the_queue_is_paced_and_its_arrival_is_predicted(virtual):
    link, wire, clock, tally = virtual
    predicted = [(link.send(packed(EXTENDED | i, bytes(8))), i) for i in range(30)]
    clock.sleep_until(10**9)
    assert (wire.nodes[0].heard, tally.as_dict()) == (predicted, {})


def test_a_bus_where_nothing_acknowledges_keeps_no_backlog_and_takes_no_time(virtual):
    link, wire, clock, tally = virtual
    wire.nodes[0].powered = False
    for i in range(100):
        link.send(packed(EXTENDED | i, bytes(8)))
    assert clock.now_ns() < 3_000_000
    assert tally.as_dict() == {"unsent_frames": {"bus": 90}}


def test_the_lowest_identifier_wins_the_bus(virtual):
    link, wire, clock, _ = virtual
    link.send(packed(EXTENDED | 9, bytes(8)))
    link.send(packed(EXTENDED | 5, bytes(8)))
    for can_id in (7, 3):
        wire.node_send(CanFrame(EXTENDED | can_id, bytes(8)))
    clock.sleep_until(10**9)
    assert wire.nodes[0].heard == [(160_000, 9), (480_000, 5)]
    assert [frame[0] - EXTENDED for frame in link.read()] == [3, 7]


def test_the_unix_interface_carries_the_kernels_can_frame(socket_path):
    settings, tally = Bus(channel=str(socket_path), interface="reflexarc_unix"), Tally()
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(str(socket_path))
        listener.listen()
        link = CanLink("bus", settings, open_can("bus", settings), RealClock(), tally)
        with listener.accept()[0] as peer:
            link.send(packed(EXTENDED | 0x0300FD01, b"\x01\x02"))
            assert peer.recv(99) == struct.pack("=I", 0x8300FD01) + b"\x02\0\0\0\x01\x02" + bytes(6)
            for can_id in (0x20000004, 0xC0000001, 0x123):  # an error, a remote frame, and data
                peer.send(struct.pack("=IB3x8s", can_id, 1, b"\x07"))
            assert list(link.read()) == [(0x123, b"\x07")]
            assert tally.as_dict() == {"bus_errors": {"bus": 1}}
        link.send(packed(EXTENDED | 1, b""))
        assert (list(link.read()), tally.as_dict()["unsent_frames"]) == ([], {"bus": 1})
        link.close()


def test_any_python_can_interface_works():
    settings = Bus(channel="reflexarc-test", interface="virtual")
    with can.Bus("reflexarc-test", "virtual", ignore_config=True) as peer:
        link = CanLink("bus", settings, open_can("bus", settings), RealClock(), Tally())
        link.send(packed(EXTENDED | 0x1234, b"ab"))
        heard = peer.recv(1)
        assert (heard.arbitration_id, heard.data, heard.is_extended_id) == (0x1234, b"ab", True)
        peer.send(can.Message(arbitration_id=5, data=b"c", is_extended_id=False))
        assert list(link.read()) == [(5, b"c")]
        link.close()


def test_a_missing_bus_or_port_is_a_clear_error(tmp_path):
    with pytest.raises(DeviceError, match="cannot open CAN bus 'legs'"):
        open_can("legs", Bus(channel=str(tmp_path / "none"), interface="reflexarc_unix"))
    with pytest.raises(DeviceError, match="there is no such port"):
        open_serial("imu", Bus(port=str(tmp_path / "none"), baud=115200))


def test_a_serial_port_is_exclusive_and_comes_back_after_an_unplug(tmp_path):
    def plug():
        master, slave = os.openpty()
        path.unlink(missing_ok=True)
        path.symlink_to(os.ttyname(slave))
        os.close(slave)
        return master

    path, clock = tmp_path / "by-id", VirtualClock()
    settings, master = Bus(port=str(path), baud=921600), plug()
    link = SerialLink("imu", settings, lambda: open_serial("imu", settings), clock, Tally())
    with pytest.raises(DeviceError, match="another program is using it"):
        open_serial("imu", settings)
    os.close(master)
    path.unlink()
    assert (link.read(), link.read(), link.fileno()) == (b"", b"", -1)
    master = plug()
    clock.sleep_until(10**9)
    link.read()
    os.write(master, b"back")
    assert eventually(link.read) == b"back"
    link.close()
    os.close(master)
