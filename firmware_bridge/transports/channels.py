"""A CAN channel as it is written on the command line: [INTERFACE:]CHANNEL."""

from pathlib import Path

import can

from reflexarc.runtime.errors import InputError, suggest
from reflexarc.runtime.files.robot import MAKERS_ADAPTERS


def parse_channel(place: str, key: str) -> dict[str, str]:
    interface, channel = place.split(":", 1) if ":" in place else ("socketcan", place)
    if interface in MAKERS_ADAPTERS.values():
        raise InputError(f"{key}: this adapter cannot be used here. Use SocketCAN or slcan.")
    if interface not in can.VALID_INTERFACES:
        hint = suggest(interface, sorted(can.VALID_INTERFACES))
        raise InputError(f"{key}: python-can has no interface '{interface}'. {hint}")
    if not channel or (interface == "socketcan" and "/" in channel):
        raise InputError(f"{key}: this is a CAN bus. Give a channel, as can0 or slcan:/dev/ttyACM0")
    if interface == "reflexarc_unix":
        channel = str(Path(channel).absolute())
    return {"interface": interface, "channel": channel}
