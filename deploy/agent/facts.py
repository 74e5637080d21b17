"""What a release has to suit."""

import os
import platform
import sys
from pathlib import Path
from typing import Any

from reflexarc.deploy.agent.machine import Machine


def platform_facts(machine: Machine) -> dict[str, Any]:
    return {
        "machine": platform.machine(),
        "bits": 64 if sys.maxsize > 2**32 else 32,
        "libc": list(platform.libc_ver()),
        "python_version": list(sys.version_info[:2]),
        "python": os.path.realpath(sys.executable),
        "has_systemd": machine.path("/run/systemd/system").is_dir(),
        "opt_is_apart": os.path.ismount(machine.path("/opt")),
        "adapters": stable_names(machine),
    }


def stable_names(machine: Machine) -> dict[str, str]:
    """For each USB serial port, a name that it keeps: by its serial number if it has one of its
    own, and otherwise by the socket that it is plugged into.
    """
    by_id, by_path = (_links(machine, f"/dev/serial/{kind}") for kind in ("by-id", "by-path"))
    serials = {port: _serial_number(machine, port) for port in by_path}
    names = {}
    for port, (serial, device) in serials.items():
        devices_with_it = {other for number, other in serials.values() if number == serial}
        is_unique = len(serial.lstrip("0")) > 3 and devices_with_it == {device}  # not "0001"
        names[f"/dev/{port}"] = by_id[port] if is_unique and port in by_id else by_path[port]
    return names


def _links(machine: Machine, folder: str) -> dict[str, str]:
    links = sorted(machine.path(folder).glob("*"), reverse=True)
    return {link.readlink().name: f"{folder}/{link.name}" for link in links}


def _serial_number(machine: Machine, port: str) -> tuple[str, Path | None]:
    """And the USB device, which may have several ports."""
    for folder in machine.path(f"/sys/class/tty/{port}/device").resolve().parents:
        if (folder / "idVendor").exists():
            number = folder / "serial"
            return number.read_text().strip() if number.exists() else "", folder
    return "", None
