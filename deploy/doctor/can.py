"""CAN interfaces."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from reflexarc.deploy.doctor.finding import Finding
from reflexarc.deploy.service.can_up import QUEUE_FRAMES, changes_for
from reflexarc.firmware_bridge.transports.links import why_unguarded
from reflexarc.runtime.files.robot import Bus

Link = dict[str, Any]  # from `ip -details -json link show`
_LONG_QUEUE = 5 * QUEUE_FRAMES
_WIRING = "Check the motors' power, their bit rate, and for 60 ohms between H and L. Then:"


def socketcan(name: str, bus: Bus | None, links: dict[str, Link]) -> list[Finding]:
    """Without a `bus`, any rate will do."""
    if name not in links:
        text = f"is not there. CAN interfaces that are: {', '.join(links) or 'none'}. See why:"
        return [Finding(name, "failed", text, "sudo dmesg | grep -i can")]
    link = links[name]
    timing = link.get("linkinfo", {}).get("info_data", {})
    rates = [timing.get(key, {}).get("bitrate") for key in ("bittiming", "data_bittiming")]
    bitrate, data_bitrate = (bus.bitrate, bus.data_bitrate) if bus else rates
    changes = changes_for(link, bitrate or 1_000_000, data_bitrate)
    speed = f" at {' and '.join(f'{rate / 1000:g}' for rate in rates if rate)} kbit/s"
    state = ("up" if "UP" in link["flags"] else "down") + (speed if any(rates) else "")
    found = list(_problems(name, link, timing, changes, state))
    return found or [Finding(name, "ok", f"{state}, with a queue of {link.get('txqlen', 0)}")]


def _problems(
    name: str, link: Link, timing: dict[str, Any], changes: list[list[str]], state: str
) -> Iterator[Finding]:
    if ["up"] in changes:
        text = f"is {state}" + (", which is not the robot file's" if "UP" in link["flags"] else "")
        yield Finding(name, "failed", text, _commands(name, changes))
        return
    if (errors := timing.get("state", "ERROR-ACTIVE")) != "ERROR-ACTIVE":
        text = f"is {errors}: its frames are not acknowledged, or arrive damaged. {_WIRING}"
        yield Finding(name, "failed", text, _commands(name, [["down"], ["up"]]))
    queue = link.get("txqlen", 0)
    if queue > _LONG_QUEUE or 0 < queue < QUEUE_FRAMES:
        why = (
            "would play old commands out when power returns" if queue > _LONG_QUEUE else "is short"
        )
        yield Finding(name, "warning", f"its queue of {queue} {why}", _commands(name, changes))


def other_interface(channel: str, bus: Bus) -> Finding:
    if bus.interface != "reflexarc_unix":
        return Finding(channel, "failed", why_unguarded(bus))
    if Path(channel).is_socket():
        return Finding(channel, "ok", "an emulator's")
    return Finding(channel, "failed", "its emulator is not running", "reflexarc emulate ROBOT")


def _commands(name: str, changes: list[list[str]]) -> str:
    return "; ".join(shlex.join(["sudo", "ip", "link", "set", name, *words]) for words in changes)
