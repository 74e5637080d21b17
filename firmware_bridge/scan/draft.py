"""The sections of a robot file that a scan can know, as TOML. Comments say what it cannot."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from reflexarc.firmware_bridge.bridge.protocol import Imu, Info
from reflexarc.firmware_bridge.scan.found import Findings, Found

_UNSURE = {
    "robstride": "No frame tells a RobStride's model: put RS00 to RS06 or EL05 for MODEL.",
    "cybergear": 'A CyberGear answers like some RobStrides. For one, put "cybergear".',
    "damiao": "This Damiao firmware does not name its model: put the one on the label for MODEL.",
    "cubemars": "No frame tells a CubeMars's model: put it for MODEL, and its ranges in `options`.",
    "odrive": "Give each ODrive `options = { torque_constant_nm_a = ... }`.",
}
_HEADS = {
    "buses": [],
    "joints": [
        "# Name each as in your model. Add range_rad, max_torque_nm and max_velocity_rad_s."
    ],
    "sensors": [],
}
_MOUNTING = "# Set `mounting` to where the x, y and z that are printed on the IMU point."
_LEVEL = {"mounting": ["forward", "left", "up"]}
_WITMOTION_FULL_RATE_BAUD = 115_200
Entry = tuple[str, str, dict[str, Any]]  # a section, a name and its keys


def draft(surveyed: Mapping[str, Findings]) -> str:
    """Of the buses on which something was found. Their names must be bare TOML keys."""
    used = {bus: findings for bus, findings in surveyed.items() if findings.found}
    entries = [entry for bus, findings in used.items() for entry in _entries(bus, findings)]
    sections = {section: [*head] for section, head in _HEADS.items()}
    found = [one for findings in used.values() for one in findings.found]
    unsure = {name for one in found for name in one.could_be}
    unsure |= {one.family for one in found if one.family == "odrive"}
    sections["joints"] += [f"# {text}" for family, text in _UNSURE.items() if family in unsure]
    if any("mounting" in keys for _, _, keys in entries):
        sections["sensors"].append(_MOUNTING)
    counts = Counter[tuple[str, str]]()
    for section, name, keys in entries:
        counts[section, name] += 1
        suffix = f"_{counts[section, name]}" if counts[section, name] > 1 else ""
        sections[section].append(f"{name}{suffix} = {_toml(keys)}")
    filled = {section for section, _, _ in entries}
    return "\n".join("\n".join([f"[{s}]", *sections[s], ""]) for s in sections if s in filled)


def _entries(bus: str, findings: Findings) -> Iterator[Entry]:
    yield "buses", bus, _bus_keys(findings)
    for one in findings.found:
        lacks_model = one.device in ("robstride", "damiao", "cubemars", "feetech", "dynamixel")
        device = f"{one.device}/MODEL" if lacks_model else one.device
        keys: dict[str, Any] = {"device": device, "bus": bus}
        if one.board:
            yield from _board_entries(bus, one.board, keys)
        elif one.id is not None:
            yield "joints", f"{bus}_{one.id}", keys | {"id": one.id}
        elif one.family == "loopback":
            yield "sensors", "estop", {"type": "estop"} | keys
        elif one.family != "bridge":
            yield "sensors", "imu", {"type": "imu"} | keys | _LEVEL | _slow_rate(one)


def _slow_rate(imu: Found) -> dict[str, int]:
    is_slow = imu.family == "witmotion" and (imu.baud or 0) < _WITMOTION_FULL_RATE_BAUD
    return {"rate_hz": 20} if is_slow else {}


def _bus_keys(findings: Findings) -> dict[str, Any]:
    bus, found = findings.search.bus, findings.found
    if bus.kind == "serial":
        return {"port": bus.port, "baud": Counter(one.baud for one in found).most_common(1)[0][0]}
    data_bitrate = max(one.data_bitrate or 0 for one in found) or None
    bus = bus.model_copy(update={"data_bitrate": data_bitrate})
    return bus.model_dump(exclude_defaults=True)


def _board_entries(bus: str, board: Info, keys: dict[str, Any]) -> Iterator[Entry]:
    for channel in range(len(board.max_torques_nm)):
        yield "joints", f"{bus}_{channel}", keys | {"id": channel}
    if board.imu:
        filtered = {"options": {"orientation": "host"}} if board.imu == Imu.RATES else {}
        yield "sensors", "imu", {"type": "imu"} | keys | _LEVEL | filtered
    for number in range(board.inputs):
        options = {"input": number}
        yield "sensors", f"input_{number}", {"type": "contact", **keys, "options": options}


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_toml(item)}" for key, item in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False)
