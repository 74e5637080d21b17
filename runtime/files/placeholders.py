"""The values that `reflexarc init` had to make up. A comment marks each until its owner has seen
to it, and real motors are refused until then.
"""

import re
import tomllib
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files.names import by_pattern
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.wording import some_of

WORDS = {
    "range_rad": "travel",
    "max_torque_nm": "torque",
    "max_velocity_rad_s": "speed",
    "rest_rad": "rest pose",
}
_MARK = "# TODO: placeholder"
_MARKED = re.compile(r"([^\n]*?)#\s*TODO: placeholder(.*)")
_HEADER = re.compile(r"\s*\[.*\]\s*(#.*)?")


class Placeholder(NamedTuple):
    line: int
    key: str
    joints: list[str]  # those that get their value from it


def mark(keys: Iterable[str]) -> str:
    """For the end of the line that has these keys."""
    words = ", ".join(WORDS[key] for key in keys)
    return f"  {_MARK} {words}" if words else ""


def placeholders(robot: Robot, only: Collection[str] | None = None) -> list[Placeholder]:
    """A marked value does not count if no joint uses it, or none of `only`."""
    found, header, file = [], "", _parsed(robot.text)
    for number, line in enumerate(robot.text.split("\n"), 1):
        if is_header := bool(_HEADER.fullmatch(line) and _parsed(line)):
            header = line
        match = _MARKED.match(line)
        if not match or match[1].lstrip().startswith("#"):
            continue
        marked = _parsed(line if is_header else f"{header}\n{line}")
        for key in (key for key, word in WORDS.items() if word in match[2]):
            joints = [
                name
                for name in _users(key, marked, file)
                if name in robot.joints
                and (only is None or name in only)
                and getattr(robot.joints[name], key) is not None
            ]
            if joints:
                found.append(Placeholder(number, key, joints))
    return found


def _parsed(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        return {}


def _users(key: str, marked: dict[str, Any], file: dict[str, Any]) -> list[str]:
    """Where an editor has moved the mark off its entry, it stands for every joint."""
    joints, defaults = file["joints"], file.get("defaults", {})
    if own := [name for name in marked.get("joints", {}) if name in joints]:
        return [name for name in own if key in joints[name]]
    if patterns := marked.get("defaults", {}).keys() & defaults.keys():
        giving = {pattern: pattern for pattern, table in defaults.items() if key in table}
        sources = by_pattern(giving, list(joints), "defaults")
        return [n for n in joints if key not in joints[n] and sources.get(n) in patterns]
    return list(joints)


def describe(found: list[Placeholder]) -> str:
    """What they are, and what to do."""
    places = []
    for line, key, joints in found:
        whose = ", ".join(joints) if len(joints) <= 2 else f"{len(joints)} joints"
        places.append(f"{key} of {whose} (line {line})")
    return (
        f"`reflexarc init` made up these values, so real motors are refused: {some_of(places, 6)}. "
        f"Set each to the real robot's value, then delete the `{_MARK}` comment on its line."
    )


def refuse_placeholders(robot: Robot, only: Collection[str] | None = None) -> None:
    if found := placeholders(robot, only):
        raise InputError(f"{robot.path}: {describe(found)}")
