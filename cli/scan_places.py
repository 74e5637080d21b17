"""Where `reflexarc scan` looks: the robot file's buses, those given, or this computer's."""

import contextlib
import json
import os
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from reflexarc.deploy.agent.facts import stable_names
from reflexarc.deploy.agent.machine import Machine
from reflexarc.firmware_bridge.scan.found import Search
from reflexarc.firmware_bridge.scan.survey import searches_of
from reflexarc.firmware_bridge.transports.channels import parse_channel
from reflexarc.runtime.errors import DeviceError, InputError, suggest
from reflexarc.runtime.files.robot import MAKERS_ADAPTERS, Bus, Robot

_FIRST_BAUD = 115_200
_ARPHRD_CAN = "280"
_NAMED = re.compile(r"([\w-]+)=(.*)", re.ASCII)


def searches(
    robot: Robot | None,
    places: Sequence[str],
    bitrate: int | None,
    search_options: Mapping[str, Any],
    machine: Machine | None = None,
) -> dict[str, Search]:
    machine = machine or Machine()
    if robot:
        chosen = _of_robot(searches_of(robot, **search_options), places, robot)
    else:
        buses = _named(places or _offer_adapters(machine), machine)
        chosen = {name: Search(bus, **search_options) for name, bus in buses.items()}
    for name, search in chosen.items():
        if bitrate:  # a serial port may turn out to be an adapter
            if search.bus.kind == "can" and search.bus.interface == "socketcan":
                channel = shlex.quote(search.bus.channel or "")
                raise InputError(
                    f"--bitrate: SocketCAN's is set outside. Run: sudo ip link set {channel} down "
                    f"&& sudo ip link set {channel} up type can bitrate {bitrate}"
                )
            chosen[name] = replace(search, bus=search.bus.model_copy(update={"bitrate": bitrate}))
    return chosen


def _of_robot(every: dict[str, Search], places: Sequence[str], robot: Robot) -> dict[str, Search]:
    if not every:
        raise InputError(f"{robot.path} has no [buses]. Scan without it, to have them drafted.")
    chosen = {}
    for spec in places:
        name, has_place, place = spec.partition("=")
        name = next((n for n, s in every.items() if spec in (s.bus.port, s.bus.channel)), name)
        if name not in every:
            hint = f"{suggest(name, every)} For one that is elsewhere, write NAME=PLACE."
            raise InputError(f"--bus '{spec}': the robot has no such bus. {hint}")
        search = every[name]
        if has_place:
            changes = _keys_of(place, spec)
            is_plain_port = "interface" not in changes
            if not (search.bus.port if is_plain_port else search.bus.kind == "can"):
                kind = "a serial port" if search.bus.kind == "serial" else "a CAN channel"
                raise InputError(f"--bus '{spec}': in the robot file this is {kind}. Give one.")
            search = replace(search, bus=search.bus.moved_to(changes, f"--bus '{spec}'"))
        chosen[name] = search
    return chosen or every


def _keys_of(place: str, spec: str) -> dict[str, str]:
    key = f"--bus '{spec}'"
    if not place:
        raise InputError(f"{key}: names no place. Give one, as can0 or /dev/ttyUSB0")
    interface, _, port = place.partition(":")
    if port and interface in MAKERS_ADAPTERS.values():
        return {"interface": interface, "port": str(Path(port).absolute())}
    if "/" not in place.partition(":")[0]:  # a name by path has colons further on
        return parse_channel(place, key)
    with contextlib.suppress(OSError):
        if Path(place).is_socket():  # an emulator's
            return parse_channel(f"reflexarc_unix:{place}", key)
    return {"port": str(Path(place).absolute())}


def _named(places: Sequence[str], machine: Machine) -> dict[str, Bus]:
    buses: dict[str, Bus] = {}
    for spec in places:
        name, place = match.groups() if (match := _NAMED.fullmatch(spec)) else ("", spec)
        keys: dict[str, Any] = _keys_of(place, spec)
        if "port" in keys:
            port = stable_names(machine).get(os.path.realpath(keys["port"]), keys["port"])
            keys |= {"port": port} if "interface" in keys else {"port": port, "baud": _FIRST_BAUD}
        elif keys["interface"] == "socketcan":
            keys |= _rates_of(keys["channel"], machine)
        bus = Bus.parse(keys, f"--bus '{spec}'")
        if name in buses or bus in buses.values():
            raise InputError(f"--bus '{spec}': is given twice. Give each name and place once.")
        is_plain = bus.kind == "can" and re.fullmatch(r"[a-z]\w*", place, re.ASCII)
        names = [
            name or (place if is_plain else ""),
            *(f"{bus.kind}{n}" for n in range(len(places))),
        ]
        buses[next(n for n in names if n and n not in buses)] = bus
    return buses


def _rates_of(channel: str, machine: Machine) -> dict[str, int]:
    """As the interface is set, where `ip` tells."""
    try:
        (link,) = json.loads(machine.run("ip", "-details", "-json", "link", "show", "dev", channel))
        timings = link["linkinfo"]["info_data"]
    except (DeviceError, ValueError, LookupError):
        return {}
    keys = {"bitrate": "bittiming", "data_bitrate": "data_bittiming"}
    return {
        key: rate for key, kind in keys.items() if (rate := timings.get(kind, {}).get("bitrate"))
    }


def _offer_adapters(machine: Machine) -> list[str]:
    """They may lead to a printer or a modem, so nothing is opened unasked."""
    kinds = sorted(machine.path("/sys/class/net").glob("*/type"))
    places = [kind.parent.name for kind in kinds if kind.read_text().strip() == _ARPHRD_CAN]
    ports = sorted(
        p.name for kind in ("USB", "ACM") for p in machine.path("/dev").glob(f"tty{kind}*")
    )
    stable = stable_names(machine)
    places += [stable.get(f"/dev/{port}", f"/dev/{port}") for port in ports]
    if not places:
        raise InputError(
            "there is no CAN interface and no USB serial adapter. Plug one in, or name a port, as "
            "in --bus /dev/ttyAMA0"
        )
    if not sys.stdin.isatty():
        given = shlex.join(word for place in places for word in ("--bus", place))
        raise InputError(f"say where to look. This computer has: {given}")
    return [p for p in places if click.confirm(f"Scan {p}?", default=True, err=True)]
