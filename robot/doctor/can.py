"""CAN interfaces."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from reflexarc.deploy.agent.manifest import CanSettings
from reflexarc.firmware_bridge.transports.links import why_unguarded
from reflexarc.robot.doctor.finding import Finding
from reflexarc.robot.service import bit_timing
from reflexarc.robot.service.can_up import FD_MTU, QUEUE_FRAMES, RESTART, changes_for, has_rates
from reflexarc.runtime.files.robot import Bus

Link = dict[str, Any]  # from `ip -details -json link show`
_LONG_QUEUE = 5 * QUEUE_FRAMES
_WIRING = "Check the motors' power, their bit rate, and for 60 ohms between H and L. Then:"


def socketcan(name: str, wanted: CanSettings | None, links: dict[str, Link]) -> list[Finding]:
    """If nothing is `wanted`, any rate will do."""
    if name not in links:
        text = f"is not there. CAN interfaces that are: {', '.join(links) or 'none'}. See why:"
        return [Finding(name, "failed", text, "sudo dmesg | grep -i can")]
    link = links[name]
    timing = link.get("linkinfo", {}).get("info_data", {})
    rates = [timing.get(key, {}).get("bitrate") for key in ("bittiming", "data_bittiming")]
    wanted = wanted or (rates[0] or 1_000_000, rates[1] if link["mtu"] >= FD_MTU else None)
    speed = f" at {' and '.join(f'{rate / 1000:g}' for rate in rates if rate)} kbit/s"
    state = ("up" if "UP" in link["flags"] else "down") + (speed if any(rates) else "")
    found = list(_problems(name, link, timing, wanted, state))
    return found or [Finding(name, "ok", f"{state}, with a queue of {link.get('txqlen', 0)}")]


def _problems(
    name: str, link: Link, timing: dict[str, Any], wanted: CanSettings, state: str
) -> Iterator[Finding]:
    changes = changes_for(link, *wanted)
    if "UP" not in link["flags"] or any({"bitrate", "mtu"} & {*words} for words in changes):
        mismatch = f", {_mismatch(link, timing, wanted)}" if "UP" in link["flags"] else ""
        yield Finding(name, "failed", f"is {state}{mismatch}", _commands(name, changes))
        return
    if RESTART in changes:
        text = "has `restart-ms 0`, so after a bus-off it would stay off"
        yield Finding(name, "warning", text, _commands(name, [["down"], RESTART, ["up"]]))
    if (errors := timing.get("state", "ERROR-ACTIVE")) != "ERROR-ACTIVE":
        text = f"is {errors}: its frames are not acknowledged, or arrive damaged. {_WIRING}"
        yield Finding(name, "failed", text, _commands(name, [["down"], ["up"]]))
    queue = link.get("txqlen", 0)
    if queue > _LONG_QUEUE or 0 < queue < QUEUE_FRAMES:
        why = (
            "would play old commands out when power returns" if queue > _LONG_QUEUE else "is short"
        )
        fix = _commands(name, [["txqueuelen", str(QUEUE_FRAMES)]])
        yield Finding(name, "warning", f"its queue of {queue} {why}", fix)


def _mismatch(link: Link, timing: dict[str, Any], wanted: CanSettings) -> str:
    if len(wanted) < 3 or not has_rates(link, *wanted[:2]):
        return "which is not the robot file's"
    first, data = (
        bit_timing.timing_of(timing, p) for p in (bit_timing.ARBITRATION, bit_timing.DATA)
    )
    return (
        f"with sample points of {first.sample_point:g} and {data.sample_point:g}, and SJWs of "
        f"{first.sjw} and {data.sjw}. A moteus needs {wanted[-1]:g}, and wide SJWs"
    )


def other_interface(channel: str, bus: Bus) -> Finding:
    if bus.interface != "reflexarc_unix":
        return Finding(channel, "failed", why_unguarded(bus))
    if Path(channel).is_socket():
        return Finding(channel, "ok", "an emulator's")
    return Finding(channel, "failed", "its emulator is not running", "reflexarc emulate ROBOT")


def _commands(name: str, changes: list[list[str]]) -> str:
    return "; ".join(shlex.join(["sudo", "ip", "link", "set", name, *words]) for words in changes)
