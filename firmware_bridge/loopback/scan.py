"""Finding a closed e-stop switch. A servo adapter that echoes looks the same."""

from reflexarc.firmware_bridge.scan.found import Found
from reflexarc.firmware_bridge.scan.serial_line import REPLY_S, SerialLine

BAUDS = (115_200,)  # any will do
_COUNTS = bytes(range(1, 5))


def find(line: SerialLine) -> list[Found]:
    line.write(_COUNTS)
    heard = line.listen(REPLY_S + line.seconds(len(_COUNTS)), lambda heard: _COUNTS in heard)
    return [Found("loopback", baud=line.baud)] if _COUNTS in heard else []
