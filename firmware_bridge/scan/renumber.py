"""Giving one motor another id, and a servo another baud rate."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from reflexarc.firmware_bridge.damiao import scan as damiao
from reflexarc.firmware_bridge.moteus import scan as moteus
from reflexarc.firmware_bridge.odrive import scan as odrive
from reflexarc.firmware_bridge.robstride import scan as robstride
from reflexarc.firmware_bridge.scan.can_line import CanLine
from reflexarc.firmware_bridge.scan.compare import FACTORY_IDS, names_of, shared_id_text
from reflexarc.firmware_bridge.scan.found import Findings, Found, Search
from reflexarc.firmware_bridge.scan.serial_search import SERVO_FAMILIES
from reflexarc.firmware_bridge.scan.survey import BusAccess, searched
from reflexarc.firmware_bridge.servos import scan as servos
from reflexarc.runtime.errors import InputError, RefusedError
from reflexarc.runtime.files.robot import Joint

_CAN_IDS = {
    "robstride": robstride.IDS,
    "cybergear": robstride.IDS,
    "damiao": damiao.IDS,
    "odrive": odrive.IDS,
    "moteus": moteus.IDS,
}
_SETTERS = {"robstride": robstride.set_id, "odrive": odrive.set_id, "moteus": moteus.set_id}
_OR_NAME_IT = ", or give --set-id OLD=NEW"
_ELSEWHERE = {
    "cubemars": "a CubeMars's id cannot be set over CAN. Use CubeMars's tool, on its serial port.",
    "bridge": "a bridge's ids are its channels. Change the `id` in the file, or its firmware.",
}


class Change(NamedTuple):
    bus: str
    device: str
    old_id: int
    new_id: int
    old_baud: int | None
    new_baud: int | None
    remark: str


def assigning_order(joints: Mapping[str, Joint]) -> list[str]:
    """Those that can be given an id. One that is to keep the factory's comes last, or every new
    motor would collide with it.
    """
    able = [name for name, joint in joints.items() if joint.family in FACTORY_IDS]
    able = [name for name in able if joints[name].device != "odrive/0.5"]
    return sorted(able, key=lambda name: joints[name].id == FACTORY_IDS[joints[name].family])


def set_id(
    bus: str,
    search: Search,
    access: BusAccess,
    new: int | str,
    old_id: int | None = None,
    new_baud: int | None = None,
    settled: Collection[str] | None = None,
) -> Change:
    """`new` is an id, or a joint, whose id and baud rate are then meant.

    Without `old_id`, it goes to the only motor that has no place in the robot file. Given the
    joints that are `settled`, a motor on any other joint's id counts as having none.
    """
    joint = None
    if isinstance(new, str):
        joint = search.expected[new]
        assert isinstance(joint, Joint) and joint.id is not None
        new, new_baud = joint.id, new_baud or search.bus.baud
        _check_request(joint.family, new, new_baud)
    elif search.families and {*search.families} <= _ELSEWHERE.keys():
        _check_request(min(search.families), new, new_baud)
    findings = Findings(replace(search, release=False))
    with searched(bus, findings, access) as line:
        found = _choose(findings, old_id, new, settled)
        assert found.id is not None
        new_baud = new_baud or found.baud
        _check_request(found.family, new, new_baud)
        if joint and not found.fits(joint) and not found.is_shared:
            raise RefusedError(f"the {found} is not a {joint.device}. Check it and the file.")
        _check_motor(found, findings, new)
        access.tell(bus, f"giving the {found} id {new}")
        if (new, new_baud) == (found.id, found.baud) and not is_unfinished(found):
            remark = "It had that already, so nothing was written."
        elif not isinstance(line, CanLine):
            remark = servos.set_id(line, SERVO_FAMILIES[found.family], found, new, new_baud or 0)
        elif found.family == "damiao":
            remark = damiao.set_id(line, found, new, findings)
        else:
            remark = _SETTERS[found.family](line, found, new)
    return Change(bus, found.kind, found.id, new, found.baud, new_baud, remark)


def is_unfinished(found: Found) -> bool:
    """Whether setting the id that it has already would change something."""
    return bool(found.lacks) or damiao.is_unfinished(found)


def _check_request(family: str, new_id: int, new_baud: int | None) -> None:
    if family not in FACTORY_IDS:
        raise RefusedError(_ELSEWHERE.get(family, f"use its maker's tool for a {family}'s id."))
    servo = SERVO_FAMILIES.get(family)
    if new_id not in (ids := servo.ids if servo else _CAN_IDS[family]):
        raise InputError(f"a {family} cannot have id {new_id}. Use {ids[0]} to {ids[-1]}.")
    if new_baud and not servo:
        raise InputError("--set-baud is for serial servos. Set a CAN rate with the maker's tool.")
    if servo and new_baud not in servo.bauds:
        choices = ", ".join(map(str, sorted(servo.bauds)))
        raise InputError(f"a {family} has no baud rate {new_baud}. Use {choices}.")


def _choose(
    findings: Findings, old_id: int | None, new_id: int, settled: Collection[str] | None
) -> Found:
    motors = [one for one in findings.found if one.id is not None]
    own_baud = findings.search.bus.baud
    loose = [one for one in motors if not names_of(one, findings) or one.baud != own_baud]
    if old_id is not None:
        choices = [one for one in motors if one.id == old_id]
        choices = [one for one in choices if one in loose] or choices
    elif settled is not None:
        choices = loose or [one for one in motors if names_of(one, findings)[0] not in settled]
    else:
        choices = [one for one in loose if one.id == new_id] or loose
    if len(choices) == 1:
        return choices[0]
    if choices:
        listed = ", ".join(f"id {one.id}{one.at_baud}" for one in choices)
        fix = "Connect only one of them" + (_OR_NAME_IT if old_id is None else "")
        raise RefusedError(f"several motors could be meant: {listed}. {fix}.")
    if motors:
        what = "no new motor answers" if old_id is None else f"nothing answers on id {old_id}"
        fix = "Check its power and its cable" + (_OR_NAME_IT if settled is None else "")
        raise RefusedError(f"{what}, only {', '.join(f'id {m.id}' for m in motors)}. {fix}.")
    why = findings.unasked.get("damiao")
    unasked = f" Damiao was not asked: {why}" if why else ""
    raise RefusedError(f"no motor answers. Check its power and its cable.{unasked}")


def _check_motor(found: Found, findings: Findings, new_id: int) -> None:
    if found.is_shared:
        raise RefusedError(f"{shared_id_text(found)}. Disconnect all but one.")
    for other in findings.found:
        if other.id == new_id and other is not found:
            raise RefusedError(f"id {new_id} is taken by a {other.device}. Move that one first.")
        would_obey = other is not found and other.facts.get("master_id", 0) & 0xFF == new_id
        if found.family == "damiao" and would_obey and found.id != new_id:
            raise RefusedError(
                f"the {other} answers on an identifier that id {new_id} would obey. Choose "
                "another, or change its master id with Damiao's tool."
            )
    # A RobStride is asked only when it comes to the change.
    if found.is_on or (found.is_on is None and "robstride" not in found.could_be):
        state = "is on" if found.is_on else "does not say whether it is on"
        raise RefusedError(f"the {found} {state}. Support what it holds, and cycle its power.")
