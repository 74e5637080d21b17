"""Permissions, and how the processor is run."""

import getpass
import os
import shlex
from collections.abc import Collection, Iterator

from reflexarc.deploy.agent.machine import Machine
from reflexarc.robot.doctor.finding import Finding
from reflexarc.runtime import realtime
from reflexarc.runtime.files.robot import Timing

_GOVERNORS = "sys/devices/system/cpu/cpufreq/policy*/scaling_governor"
_THROTTLED = "sys/devices/platform/soc*/*firmware/get_throttled"  # on a Raspberry Pi
_UNDER_VOLTAGE, _TOO_HOT = 0x10001, 0xE000E  # now, or since boot


def permissions(denied: Collection[str], timing: Timing) -> Iterator[Finding]:
    """`denied` has the codes that asking for real time has given."""
    user = getpass.getuser()
    for name, limit in ("priority", "rtprio 50"), ("memory", "memlock unlimited"):
        if name in denied:
            line = shlex.quote(f"{user} - {limit}")
            fix = f"echo {line} | sudo tee -a /etc/security/limits.d/reflexarc.conf"
            text = f"{user} lacks `{limit}`. A deployed service has it. Or log in again after:"
            yield Finding(name, "warning", text, fix)
        else:
            yield Finding(name, "ok", "real-time" if name == "priority" else "can be locked")
    if "core" in denied:
        text = f"timing.core is {timing.core}, and there are {os.cpu_count()}, counted from 0"
        yield Finding("core", "failed", text)
    if "keep_awake" in denied:
        fix = f"sudo setfacl -m {shlex.quote(f'u:{user}:w')} {realtime.WAKE_LATENCY_DEVICE}"
        yield Finding("keep_awake", "warning", "it is not permitted", fix)


def processor(machine: Machine) -> Iterator[Finding]:
    governors = {path.read_text().strip() for path in machine.root.glob(_GOVERNORS)}
    if not governors:
        yield Finding("governor", "skipped", "this computer does not show one")
    elif others := sorted(governors - {"performance"}):
        text = f"{others[0]} slows the processor between ticks. Until the next boot:"
        yield Finding("governor", "warning", text, f"echo performance | sudo tee /{_GOVERNORS}")
    else:
        yield Finding("governor", "ok", "performance")
    for path in machine.root.glob(_THROTTLED):
        flags = int(path.read_text(), 16)
        if flags & _UNDER_VOLTAGE:
            text = "its supply has sagged since boot. Give it a regulator apart from the motors'."
            yield Finding("power", "warning", text)
        elif flags & _TOO_HOT:
            yield Finding("power", "warning", "it has been slowed down since boot. Cool it.")
        else:
            yield Finding("power", "ok", "no sag and no throttling since boot")
