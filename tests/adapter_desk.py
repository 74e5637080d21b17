"""A serial CAN adapter by itself: emulated in virtual time, or played by a test behind a pty."""

import contextlib
import os
import select
import tty

from reflexarc.firmware_bridge.transports.adapter_link import AdapterLink
from reflexarc.firmware_bridge.transports.links import framing_of
from reflexarc.hil.faults.active import ActiveFaults
from reflexarc.hil.wire.can_wire import CanFrame, CanWire
from reflexarc.hil.wire.devices import adapter_firmware
from reflexarc.hil.wire.virtual_ports import VirtualSerialPort
from reflexarc.runtime.clock import VirtualClock, to_ns
from reflexarc.runtime.files.robot import Bus
from reflexarc.runtime.guardian.process import send_stop
from reflexarc.runtime.statistics import Tally

ADAPTERS = {
    "canable": {"interface": "slcan", "channel": "/dev/ttyACM0"},
    "lawicel": {"interface": "slcan", "channel": "/dev/ttyUSB0@1000000"},
    "robstride": {"interface": "robstride", "port": "/dev/ttyUSB0"},
    "damiao": {"interface": "damiao", "port": "/dev/ttyACM0"},
}


class AdapterDesk:
    """An adapter with one node on its bus, which notes all that it hears."""

    name, powered = "node", True

    def __init__(self, firmware=None, **keys):
        self.bus, self.clock = Bus(**keys), VirtualClock()
        self.framing, faults = framing_of("legs", self.bus), ActiveFaults(self.clock, None)
        self.wire = CanWire("legs", self.bus.bitrate, self.clock, faults, self.bus.data_bitrate)
        self.wire.nodes.append(self)
        firmware = firmware or adapter_firmware(self.bus.interface, self.framing)
        self.adapter = firmware("legs", self.framing, self.wire, self.clock, faults)
        self.heard, self.tally, self.replies = [], Tally(), False

    def is_for(self, frame):
        return True

    def receive(self, frame):
        self.heard.append(frame.packed())
        if self.replies:
            self.wire.node_send(CanFrame(0, bytes(8)))

    def open_port(self, name, line):
        return VirtualSerialPort(self.adapter.line, self.clock, line.baud)

    def link(self):
        return AdapterLink("legs", self.bus, self.framing, self.open_port, self.clock, self.tally)

    def wait(self, seconds=1):
        self.clock.sleep_until(self.clock.now_ns() + to_ns(seconds))

    def as_guardian(self, link, frames):
        words = 0, [], [(0, written) for written in link.as_written(frames)]
        for wait_s in send_stop(words, lambda _, data: link.write(data)):
            self.wait(wait_s)
        self.wait()


@contextlib.contextmanager
def open_pty():
    master, slave = os.openpty()
    tty.setraw(slave)
    path = os.ttyname(slave)
    os.close(slave)
    try:
        yield master, path
    finally:
        os.close(master)


def read_all(descriptor):
    data = b""
    with contextlib.suppress(OSError):  # the other end has closed
        while select.select([descriptor], [], [], 0.2)[0]:
            data += os.read(descriptor, 65536)
    return data
