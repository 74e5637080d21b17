"""The firmware of two slcan adapters."""

import re

from reflexarc.firmware_bridge.transports.can_frame import EXTENDED, ID_MASK, REMOTE
from reflexarc.hil.wire.adapter import SerialAdapter
from reflexarc.hil.wire.can_wire import CanFrame

_CR, _BELL = b"\r", b"\a"
_FD_LENGTHS = [*range(9), 12, 16, 20, 24, 32, 48, 64]
_KBITS = [{10}, {20}, {50}, {100}, {125}, {250}, {500}, {750, 800}, {1000}, {83}]  # S0 to S9


class SlcanAdapter(SerialAdapter):
    """What the firmwares share. Frames pass only while the channel is open at the bus's rate."""

    def _boot(self) -> None:
        self.is_open, self._rate_code, self._data_bitrate = False, 4, 2_000_000

    def _close(self) -> None:
        self.is_open = False
        self._wire.drop_host_queue()

    def _is_on_bus(self, fd: bool) -> bool:
        rates_agree = self.framing.bitrate // 1000 in _KBITS[self._rate_code]
        return (
            self.is_open
            and rates_agree
            and (not fd or self._data_bitrate == self._wire.data_bitrate)
        )

    def _wrap(self, frame: CanFrame) -> bytes:
        is_remote, number = frame.can_id & REMOTE, frame.can_id & ID_MASK
        letter = "r" if is_remote else "b" if frame.fd else "t"
        head = (
            f"{letter.upper()}{number:08X}" if frame.can_id & EXTENDED else f"{letter}{number:03X}"
        )
        code = next(code for code, length in enumerate(_FD_LENGTHS) if length >= len(frame.data))
        data = b"" if is_remote else frame.data.ljust(_FD_LENGTHS[code], b"\0")
        return f"{head}{code:X}{data.hex().upper()}\r".encode()


class Canable(SlcanAdapter):
    """As the source of the CANable 2's firmware has it, with the shorter queue of the first one.

    It acknowledges nothing, and checks neither a line's length nor its digits. The line is turned
    into nibbles in place, so a short one, or a bare CR, is filled up from the lines before it.
    """

    queue_frames = 27
    buffer_bytes = 155

    def _boot(self) -> None:
        super()._boot()
        self._buffer, self._length = bytearray(self.buffer_bytes), 0

    def hear(self, data: bytes) -> None:
        for byte in data:
            if byte == _CR[0]:
                self._obey()
                self._length = 0
            else:
                self._length %= self.buffer_bytes
                self._buffer[self._length] = byte
                self._length += 1

    def _obey(self) -> None:
        buffer = self._buffer
        for at in range(1, self._length):
            zero = 87 if buffer[at] >= ord("a") else 55 if buffer[at] >= ord("A") else 48
            buffer[at] = (buffer[at] - zero) % 256
        letter, argument = chr(buffer[0]), buffer[1]
        if letter in "tTrRdDbB":
            self._obey_frame(letter)
        elif letter == "O":
            self.is_open = True
        elif letter == "C":
            self._close()
        elif letter == "V":
            self.line.device_send("", b"b000000 emulated CANable\r")
        elif letter == "S" and not self.is_open and argument < len(_KBITS):
            self._rate_code = argument
        elif letter == "Y" and not self.is_open and argument in (2, 5):
            self._data_bitrate = argument * 1_000_000

    def _obey_frame(self, letter: str) -> None:
        buffer, fd, digits = self._buffer, letter in "dDbB", 8 if letter.isupper() else 3
        if (code := buffer[1 + digits]) > (15 if fd else 8):
            return
        number = sum(nibble << 4 * at for at, nibble in enumerate(buffer[digits:0:-1]))
        can_id = number & ID_MASK | EXTENDED if letter.isupper() else number & 0x7FF
        nibbles = buffer[2 + digits :][: 2 * _FD_LENGTHS[code]]
        pairs = zip(nibbles[::2], nibbles[1::2], strict=False)
        data = bytes((16 * high + low) % 256 for high, low in pairs)
        if letter in "rR":
            can_id, data = can_id | REMOTE, bytes(code)
        self._transmit(can_id, data, fd)


class Lawicel(SlcanAdapter):
    """Classic CAN behind a UART. It answers each command with a CR, or refuses it with a bell."""

    queue_frames = 8

    def _boot(self) -> None:
        super()._boot()
        self._unfinished, self._has_rate = b"", False

    def hear(self, data: bytes) -> None:
        *lines, self._unfinished = (self._unfinished + data).split(_CR)
        for line in lines:
            self.line.device_send("", self._obey(line.decode("latin-1")))

    def _obey(self, line: str) -> bytes:
        if line == "V":
            return b"V1013\r"
        if line == "O" and self._has_rate and not self.is_open:
            self.is_open = True
        elif line == "C" and self.is_open:
            self._close()
        elif re.fullmatch("S[0-9]", line) and not self.is_open:
            self._rate_code, self._has_rate = int(line[1]), True
        elif line:
            return self._obey_frame(line) if self.is_open else _BELL
        return _CR

    def _obey_frame(self, line: str) -> bytes:
        match = re.fullmatch(r"(?:[tr]([0-9A-F]{3})|[TR]([0-9A-F]{8}))([0-8])([0-9A-F]*)", line)
        is_remote = line[0] in "rR"
        if not match or len(match[4]) != (0 if is_remote else 2 * int(match[3])):
            return _BELL
        can_id = int(match[1], 16) if match[1] else int(match[2], 16) & ID_MASK | EXTENDED
        data = bytes(int(match[3])) if is_remote else bytes.fromhex(match[4])
        if not self._transmit(can_id | REMOTE if is_remote else can_id, data):
            return _BELL
        return b"z\r" if match[1] else b"Z\r"
