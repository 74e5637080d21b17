"""Serial ports."""

import contextlib
import getpass
import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from reflexarc.deploy.agent.facts import stable_names
from reflexarc.deploy.agent.machine import Machine
from reflexarc.robot.doctor.finding import Finding

_INTERFERING = {
    "ModemManager": "sends AT commands to new ports",
    "brltty": "takes some USB adapters for Braille displays",
}


def usb_ports(machine: Machine) -> list[str]:
    paths = (path for kind in ("USB", "ACM") for path in machine.root.glob(f"dev/tty{kind}*"))
    return sorted(f"/dev/{path.name}" for path in paths)


def serial_port(machine: Machine, port: str, is_in_file: bool) -> list[Finding]:
    path = machine.path(port) if port.startswith("/") else Path(port)
    if not path.exists():
        names = stable_names(machine)
        others = ", ".join(names.get(other, other) for other in usb_ports(machine)) or "none"
        text = (
            f"is not there. USB ports that are: {others}. Plug it in, and see what the kernel says:"
        )
        return [Finding(port, "failed", text, "sudo dmesg | tail")]
    found = list(_problems(machine, port, path.resolve(), is_in_file))
    return found or [Finding(port, "ok", "can be used")]


def _problems(machine: Machine, port: str, device: Path, is_in_file: bool) -> Iterator[Finding]:
    if not os.access(device, os.R_OK | os.W_OK):
        group = device.group()
        fix = shlex.join(["sudo", "usermod", "-aG", group, getpass.getuser()])
        if group == "root" or device.stat().st_mode & 0o060 != 0o060:
            fix = shlex.join(["sudo", "setfacl", "-m", f"u:{getpass.getuser()}:rw", port])
        yield Finding(port, "failed", "you may not use it. Log in again after:", fix)
    timer = f"/sys/bus/usb-serial/devices/{device.name}/latency_timer"
    if (ms := _read(machine.path(timer)).strip()) not in ("", "0", "1"):
        text = f"its adapter holds bytes back for {ms} ms. Until it is unplugged:"
        yield Finding(port, "warning", text, f"echo 1 | sudo tee {timer}")
    if device.name in _read(machine.path("/sys/class/tty/console/active")).split():
        text = (
            f"it is the kernel's console. Take console={device.name} out of the boot options, and:"
        )
        yield Finding(port, "failed", text, f"sudo systemctl mask --now serial-getty@{device.name}")
    stable = stable_names(machine).get(port)
    if stable and is_in_file and re.fullmatch(r"/dev/tty(USB|ACM)\d+", port):
        text = f"this name can change at any boot. In the robot file, write {stable}"
        yield Finding(port, "warning", text)


def interfering_programs(machine: Machine) -> Iterator[Finding]:
    running = {_read(path).strip() for path in machine.root.glob("proc/[0-9]*/comm")}
    for name in sorted(running & _INTERFERING.keys()):
        yield Finding(
            name, "warning", f"it {_INTERFERING[name]}", f"sudo systemctl mask --now {name}"
        )


def _read(path: Path) -> str:
    with contextlib.suppress(OSError, ValueError):
        return path.read_text()
    return ""
