"""Bringing a release's CAN interfaces up. One that is right already is left alone."""

import json
import math
import sys
from pathlib import Path
from typing import Any

from reflexarc.deploy.agent.machine import Machine
from reflexarc.deploy.agent.manifest import Manifest
from reflexarc.runtime.errors import DeviceError

QUEUE_FRAMES = 10  # a longer queue plays old commands out when the motors' power returns
_FD_MTU = 72
Settings = list[str]


def changes_for(link: dict[str, Any], bitrate: int, data_bitrate: int | None) -> list[Settings]:
    """The arguments of each `ip link set`. `link` is from `ip -details -json link show`."""
    info = link.get("linkinfo", {})
    timing = info.get("info_data", {})
    rates = [timing.get(key, {}).get("bitrate") for key in ("bittiming", "data_bittiming")]
    is_fd, changes = link["mtu"] >= _FD_MTU, []
    # An slcan adapter's rate is slcand's to set, and the kernel may show none.
    if info.get("info_kind") == "can" and timing.get("bittiming_const"):
        wanted = [bitrate, data_bitrate] if data_bitrate else [bitrate]
        agree = (
            math.isclose(a or 0, b, rel_tol=0.005) for a, b in zip(rates, wanted, strict=False)
        )
        if not all(agree) or is_fd != bool(data_bitrate):
            fd = f"dbitrate {data_bitrate} fd on" if data_bitrate else "fd off" * is_fd
            changes = [f"type can bitrate {bitrate} {fd}".split()]
        if changes or "UP" not in link["flags"]:  # else it would stay off after a bus-off
            changes.append(["type", "can", "restart-ms", "100"])
    elif info.get("info_kind") == "vcan" and data_bitrate and not is_fd:
        changes = [["mtu", str(_FD_MTU)]]
    down = [["down"]] if changes and "UP" in link["flags"] else []
    queue = [["txqueuelen", str(QUEUE_FRAMES)]] if link.get("txqlen") != QUEUE_FRAMES else []
    return [*down, *changes, *queue, *([["up"]] if changes or "UP" not in link["flags"] else [])]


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
