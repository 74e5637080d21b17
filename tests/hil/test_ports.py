"""The emulated wires behind ports. A pty and a socket of the test's own play the real ones."""

import contextlib
import fcntl
import os
import random
import select
import socket
import termios
import time
import tty

import can
import pytest

from reflexarc.firmware_bridge.transports import can_frame
from reflexarc.hil.faults.active import ActiveFaults
from reflexarc.hil.wire.can_wire import CanFrame, CanWire
from reflexarc.hil.wire.outside_ports import CanChannel, SerialPort
from reflexarc.hil.wire.real_ports import CanSocket, SerialPty
from reflexarc.hil.wire.serial_wire import SerialWire
from reflexarc.runtime.clock import NS_PER_MS, NS_PER_S, VirtualClock
from reflexarc.runtime.errors import DeviceError
from reflexarc.runtime.files.robot import Bus

TIOCGEXCL = 0x80045440
FRAMES = [can_frame.packed(0x12, b"classic"), can_frame.packed(0x13, bytes(range(48)), fd=True)]


class Parrot:
    """A device that says back what it hears, on a wire of its own."""

    name, powered = "parrot", True

    def __init__(self):
        self.clock = clock = VirtualClock()
        self.wire = CanWire("bus", 1_000_000, clock, ActiveFaults(clock, None), 5_000_000)
        self.wire.nodes.append(self)

    def is_for(self, frame):
        return True

    def receive(self, frame):
        self.wire.node_send(CanFrame(frame.can_id, frame.data, sender=self.name, fd=frame.fd))

    def on_channel(self, interface, channel):
        settings = Bus(interface=interface, channel=str(channel), data_bitrate=5_000_000)
        return contextlib.closing(CanChannel("bus", self.wire, settings, self.clock))


def serve(port, clock, for_ns=0):
    """Take what is waiting, and let so much time pass after each read."""
    while readable := select.select(handlers := port.handlers(), (), (), 0.02)[0]:
        for descriptor in readable:
            handlers[descriptor]()
        clock.sleep_until(clock.now_ns() + for_ns)


def waiting_frames(end):
    frames = []
    while select.select([end], (), (), 0)[0]:
        frames.append(end.recv(100))
    return frames


@pytest.fixture
def channel(socket_path):
    """The parrot, its port, and the other computer's end of the channel."""
    parrot = Parrot()
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(str(socket_path))
        listener.listen()
        with parrot.on_channel("reflexarc_unix", socket_path) as port, listener.accept()[0] as end:
            yield parrot, port, end


def test_the_emulators_own_socket_carries_classic_and_fd_frames_in_their_wire_time(socket_path):
    parrot = Parrot()
    with (
        contextlib.closing(CanSocket(parrot.wire, socket_path)) as port,
        socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as end,
    ):
        end.connect(str(socket_path))
        for frame in FRAMES:
            end.send(frame)
        serve(port, parrot.clock)
        assert waiting_frames(end) == []
        parrot.clock.sleep_until(NS_PER_MS)
        assert waiting_frames(end) == FRAMES


def test_a_real_channel_carries_both_and_adds_no_wire_time(channel):
    parrot, port, end = channel
    for frame in (can_frame.packed(can_frame.ERROR | 4, bytes(8)), *FRAMES):
        end.send(frame)
    serve(port, parrot.clock)
    assert (waiting_frames(end), parrot.clock.now_ns()) == (FRAMES, 0)


def test_a_burst_longer_than_the_adapters_queue_is_answered_whole(channel):
    parrot, port, end = channel
    burst, answers = [can_frame.packed(i, b"go") for i in range(40)], []
    for frame in burst:
        end.send(frame)
    serve(port, parrot.clock)
    for _ in burst:
        answers += waiting_frames(end)
        parrot.clock.sleep_until(parrot.clock.now_ns() + NS_PER_MS)
    assert answers == burst


def test_frames_do_not_pile_up_behind_devices_without_power(channel):
    parrot, port, end = channel
    parrot.powered = False
    for _ in range(40):
        end.send(FRAMES[0])
    port.handlers().popitem()[1]()
    port.handlers().popitem()[1]()
    assert not select.select(port.handlers(), (), (), 0)[0]


def test_an_emulated_error_frame_is_never_sent_as_data(channel):
    parrot, _, end = channel
    parrot.wire.to_host(can_frame.packed(can_frame.ERROR | can_frame.BUS_OFF, bytes(8)))
    assert waiting_frames(end) == []


def test_a_channel_that_goes_down_is_an_error(channel):
    parrot, port, end = channel
    end.close()
    with pytest.raises(DeviceError, match="lost CAN bus 'bus'"):
        serve(port, parrot.clock)


def test_an_interface_with_no_descriptor_is_polled():
    parrot = Parrot()
    with parrot.on_channel("virtual", "polled"), can.Bus("polled", "virtual") as host:
        host.send(can.Message(arbitration_id=7, data=b"hello"))
        parrot.clock.sleep_until(NS_PER_MS)
        assert host.recv(0).data == b"hello"


def test_a_client_that_was_killed_does_not_keep_the_next_out_of_a_pty(tmp_path):
    clock, path = VirtualClock(), tmp_path / "tty"
    wire = SerialWire("line", 9600, clock, ActiveFaults(clock, None), None)
    with contextlib.closing(SerialPty(wire, path)) as port:
        client = os.open(path, os.O_RDWR | os.O_NOCTTY)
        fcntl.ioctl(client, termios.TIOCEXCL)
        os.close(client)
        port.handlers()
        client = os.open(path, os.O_RDWR | os.O_NOCTTY)  # root gets in anyway
        assert fcntl.ioctl(client, TIOCGEXCL, bytes(4)) == bytes(4)
        os.close(client)


def test_a_real_serial_port_adds_no_wire_time_and_is_opened_again_after_an_unplug(tmp_path):
    def plug():
        master, slave = os.openpty()
        tty.setraw(slave)
        path.unlink(missing_ok=True)
        path.symlink_to(os.ttyname(slave))
        os.close(slave)
        return master

    def echoed(master):
        os.write(master, b"hello")
        heard, deadline = b"", time.monotonic() + 10
        while len(heard) < 5 and time.monotonic() < deadline:
            serve(port, clock)
            heard += os.read(master, 100) if select.select([master], (), (), 0)[0] else b""
        os.close(master)
        return heard

    path, clock = tmp_path / "adapter", VirtualClock()
    wire = SerialWire("line", 9600, clock, ActiveFaults(clock, None), random.Random(0))
    wire.to_device = lambda data: wire.device_send("parrot", data.upper())
    master, settings = plug(), Bus(port=str(path), baud=9600)
    with contextlib.closing(SerialPort("line", wire, settings, clock)) as port:
        assert (echoed(master), clock.now_ns()) == (b"HELLO", 0)
        serve(port, clock)
        assert port.handlers() == {}
        master = plug()
        clock.sleep_until(NS_PER_S)
        assert port.handlers()
        assert echoed(master) == b"HELLO"
