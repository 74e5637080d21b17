"""The USB adapters that RobStride and Damiao sell. Their firmware is closed, so these follow the
makers' descriptions, and take the harsher reading where those are silent.
"""

import re
from functools import partial

from reflexarc.firmware_bridge.transports.can_frame import EXTENDED, ID_MASK, REMOTE
from reflexarc.hil.faults.active import ActiveFault
from reflexarc.hil.wire.adapter import SerialAdapter
from reflexarc.hil.wire.can_wire import CanFrame


class RobstrideAdapter(SerialAdapter):
    """It is slow to answer, and loses a frame that follows another closely, as was measured with
    an EL05 behind one.
    """

    queue_frames = 3  # the mailboxes of its microcontroller
    least_gap_ns, delay_ns = 500_000, 2_000_000
    _ENDINGS = b"|".join(b"%c.{%d}" % (length, length) for length in range(9))
    _PACKET = re.compile(rb"AT\+AT\r\n|AT(.{4})(%b)\r\n" % _ENDINGS, re.DOTALL)

    def _boot(self) -> None:
        self._unfinished, self._last_ns = b"", -self.least_gap_ns

    def _is_on_bus(self, fd: bool) -> bool:
        return not fd

    def hear(self, data: bytes) -> None:
        stream, end = self._unfinished + data, 0
        for packet in self._PACKET.finditer(stream):
            end = packet.end()
            if packet[1]:
                self._obey_frame(int.from_bytes(packet[1], "big"), packet[2][1:])
            else:
                self.line.device_send("", b"OK\r\n")
        self._unfinished = stream[end:][-16:]

    def _obey_frame(self, word: int, data: bytes) -> None:
        if self.knows_write_times and self.line.sent_ns - self._last_ns < self.least_gap_ns:
            return
        self._last_ns = self.line.sent_ns
        can_id = EXTENDED | word >> 3 if word & 4 else word >> 21
        self._transmit(REMOTE | can_id if word & 2 else can_id, data)

    def _tell_host(self, frame: CanFrame) -> None:
        tell = partial(super()._tell_host, frame)
        self._clock.call_at(self._clock.now_ns() + self.delay_ns, tell)

    def _wrap(self, frame: CanFrame) -> bytes:
        number = frame.can_id & ID_MASK
        word = number * 8 + 4 if frame.can_id & EXTENDED else number * 2**21
        word += 2 if frame.can_id & REMOTE else 0
        return b"AT%b%c%b\r\n" % (word.to_bytes(4, "big"), len(frame.data), frame.data)


class DamiaoAdapter(SerialAdapter):
    """It checks no sum, and passes on to its UART whatever is none of its packets. After a bus-off
    it asks for a reset, and stays off until its rate is set.
    """

    queue_frames = 8
    _KBITS = 1000, 800, 666, 500, 400, 250, 200, 125, 100, 80, 50, 40, 20, 10, 5
    _PACKET = re.compile(rb"\x55(?:\xaa\x1e[\x01\x03].{26}|(?:\x05.|\x04|\x03)\xaa\x55)", re.DOTALL)
    _BEGINNING = re.compile(rb"\x55(?:\xaa(?:\x1e.{0,26})?|\x05.{0,2}|[\x03\x04].?)?\Z", re.DOTALL)

    def _boot(self) -> None:
        self.to_uart = b""
        self.rate_code, self._is_off, self._unfinished = 0, False, b""

    def _is_on_bus(self, fd: bool) -> bool:
        return (
            not (fd or self._is_off) and self._KBITS[self.rate_code] * 1000 == self.framing.bitrate
        )

    def _on_fault(self, active: ActiveFault, started: bool) -> None:
        super()._on_fault(active, started)
        if started and active.fault.kind == "bus_off" and self._name in active.fault.buses:
            self._is_off = True
            self._report(0xEE, 1)

    def hear(self, data: bytes) -> None:
        stream = self._unfinished + data
        while stream:
            if packet := self._PACKET.match(stream):
                self._obey(packet[0])
                stream = stream[packet.end() :]
            elif self._BEGINNING.match(stream):
                break
            else:
                self.to_uart, stream = self.to_uart[-4096:] + stream[:1], stream[1:]
        self._unfinished = stream

    def _obey(self, packet: bytes) -> None:
        if packet[1] == 0x04:
            self._report(0x00)
        elif packet[1] == 0x05 and packet[2] < len(self._KBITS):
            self.rate_code, self._is_off = packet[2], self._faults.on_bus(self._name, "bus_off")
            self._report(0x13)
        elif packet[1] == 0x05:
            self._report(0x03)
        elif packet[1] == 0xAA:
            self._obey_frame(packet)

    def _obey_frame(self, packet: bytes) -> None:
        number = int.from_bytes(packet[13:17], "little")
        can_id = EXTENDED | number & ID_MASK if packet[12] else number & 0x7FF
        data = packet[21 : 21 + min(packet[18], 8)]
        is_sent = self._transmit(REMOTE | can_id if packet[17] else can_id, data)
        if self._is_off:
            self._report(0xEE, 1)
        elif packet[3] == 0x01:
            self._report(0x12 if is_sent else 0x02)

    def _report(self, kind: int, form: int = 0) -> None:
        self.line.device_send("", bytes([0xAA, kind, form, *bytes(12), 0x55]))

    def _wrap(self, frame: CanFrame) -> bytes:
        form = len(frame.data) + (64 if frame.can_id & EXTENDED else 0)
        form += 128 if frame.can_id & REMOTE else 0
        number = (frame.can_id & ID_MASK).to_bytes(4, "little")
        return b"\xaa\x11%c%b%b\x55" % (form, number, frame.data.ljust(8, b"\0"))
