"""Bringing a release's CAN interfaces up. One that is right already is left alone."""

import json
import sys
from pathlib import Path
from typing import Any

from reflexarc.deploy.agent.machine import Machine
from reflexarc.deploy.agent.manifest import Manifest
from reflexarc.robot.service import bit_timing
from reflexarc.runtime.errors import DeviceError

QUEUE_FRAMES = 10  # a longer queue plays old commands out when the motors' power returns
FD_MTU = 72
_RECOVERS_BY_ITSELF = "gs_usb"  # in its firmware, and many refuse a `restart-ms`
Settings = list[str]
RESTART = ["type", "can", "restart-ms", "100"]  # apart, so that a refusal spoils nothing else


def changes_for(
    link: dict[str, Any], bitrate: int, data_bitrate: int | None, sample_point: float | None = None
) -> list[Settings]:
    """The arguments of each `ip link set`. `link` is from `ip -details -json link show`."""
    info = link.get("linkinfo", {})
    timing = info.get("info_data", {})
    is_fd, changes = link["mtu"] >= FD_MTU, []
    # An slcan adapter's rate is slcand's to set, and the kernel may show none.
    if info.get("info_kind") == "can" and timing.get("bittiming_const"):
        rates = _rates(bitrate, data_bitrate)
        if not has_rates(link, bitrate, data_bitrate) or not all(
            bit_timing.has_timing(timing, *rate, sample_point) for rate in rates if sample_point
        ):
            words = [bit_timing.arguments(timing, *rate, sample_point) for rate in rates]
            fd = "fd on" if data_bitrate else "fd off" if is_fd else ""
            changes = [" ".join(["type can", *words, fd]).split()]
        if changes or "UP" not in link["flags"] or _stays_off(timing):
            changes.append(RESTART)
    elif info.get("info_kind") == "vcan" and data_bitrate and not is_fd:
        changes = [["mtu", str(FD_MTU)]]
    down = [["down"]] if changes and "UP" in link["flags"] else []
    queue = [["txqueuelen", str(QUEUE_FRAMES)]] if link.get("txqlen") != QUEUE_FRAMES else []
    return [*down, *changes, *queue, *([["up"]] if changes or "UP" not in link["flags"] else [])]


def has_rates(link: dict[str, Any], bitrate: int, data_bitrate: int | None) -> bool:
    timing, is_fd = link.get("linkinfo", {}).get("info_data", {}), link["mtu"] >= FD_MTU
    agree = (bit_timing.has_bitrate(timing, *rate) for rate in _rates(bitrate, data_bitrate))
    return all(agree) and is_fd == bool(data_bitrate)


def _rates(bitrate: int, data_bitrate: int | None) -> list[tuple[bit_timing.Phase, int]]:
    data = [(bit_timing.DATA, data_bitrate)] if data_bitrate else []
    return [(bit_timing.ARBITRATION, bitrate), *data]


def _stays_off(timing: dict[str, Any]) -> bool:
    """After a bus-off."""
    driver = timing["bittiming_const"].get("name")
    return timing.get("restart_ms") == 0 and driver != _RECOVERS_BY_ITSELF


def bring_up(machine: Machine, manifest: Manifest) -> list[str]:
    """Returns what could not be set. An interface that is absent gets its turn when it appears."""
    problems = []
    for link in json.loads(machine.run("ip", "-details", "-json", "link", "show")):
        name = link["ifname"]
        for settings in changes_for(link, *manifest.can[name]) if name in manifest.can else ():
            try:
                machine.run("ip", "link", "set", "dev", name, *settings)
            except DeviceError as error:
                problems.append(f"{name}: cannot set {' '.join(settings)}: {error}")
                if "bitrate" in settings:  # at a wrong rate it would disturb the whole bus
                    break
    return problems


if __name__ == "__main__":
    for problem in bring_up(Machine(), Manifest.of(Path(sys.argv[1]))):
        print(f"<4>{problem}", file=sys.stderr)
