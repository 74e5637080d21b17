"""`reflexarc scan --set-id` and `--assign`."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager

import click

from reflexarc.cli.new_file import wrapped
from reflexarc.firmware_bridge.scan.compare import FACTORY_IDS, names_of
from reflexarc.firmware_bridge.scan.found import Findings, Search
from reflexarc.firmware_bridge.scan.renumber import Change, assigning_order, is_unfinished, set_id
from reflexarc.firmware_bridge.scan.survey import BusAccess, survey
from reflexarc.runtime.errors import DeviceError, InputError, RefusedError, suggest
from reflexarc.runtime.files.robot import Joint

OpenAccess = Callable[[], AbstractContextManager[BusAccess]]


def _joints(searches: Mapping[str, Search]) -> dict[str, Joint]:
    devices = (item for search in searches.values() for item in search.expected.items())
    return {name: device for name, device in devices if isinstance(device, Joint)}


def _number(text: str) -> int | None:
    return int(text) if text.isdecimal() and len(text) < 10 else None


def set_one(
    searches: Mapping[str, Search], change: str, new_baud: int | None, open_access: OpenAccess
) -> Change:
    old, has_old, new = change.rpartition("=")
    joints, key = _joints(searches), f"--set-id '{change}'"
    if has_old and _number(old) is None:
        raise InputError(f"{key}: begin with the id that it has now, as in 1=5 or 1=elbow")
    new_id = None if new in joints else _number(new)
    if new_id is None and new not in joints:
        hint = suggest(new, joints) if joints else "A joint's name needs a robot file."
        raise InputError(f"{key}: '{new}' is neither an id nor a joint on these buses. {hint}")
    if new_id is not None and len(searches) != 1:
        raise InputError(f"{key}: say on which bus, with one --bus. {suggest('', searches)}")
    bus = joints[new].bus or "" if new_id is None else next(iter(searches))
    with open_access() as access:
        wanted = new if new_id is None else new_id
        return set_id(bus, searches[bus], access, wanted, _number(old), new_baud)


def describe(change: Change) -> str:
    has = "keeps" if change.new_id == change.old_id else "now has"
    text = f"The {change.device} with id {change.old_id} {has} id {change.new_id}"
    if change.new_baud != change.old_baud:
        text += f", at {change.new_baud} baud"
    return wrapped(f"{text}. {change.remark}")


def assign(searches: Mapping[str, Search], open_access: OpenAccess) -> list[Change]:
    joints = _joints(searches)
    if not (able := {name: joints[name] for name in assigning_order(joints)}):
        raise RefusedError(
            "none of these motors can be given an id from here. Use the maker's tool."
        )
    with open_access() as access:
        surveyed = survey({j.bus or "": searches[j.bus or ""] for j in able.values()}, access)
    for error in filter(None, (findings.error for findings in surveyed.values())):
        _say(wrapped(error, "note: ", "  "))
    settled = {name for findings in surveyed.values() for name in _settled(findings)}
    waiting = [name for name in able if name not in settled]
    _say(f"{len(able) - len(waiting)} of {len(able)} motors have their ids.")
    changes = []
    for bus, findings in surveyed.items():
        for name, found_id in _unfinished(findings, settled):
            with open_access() as access:
                changes.append(set_id(bus, searches[bus], access, name, found_id))
            _say(describe(changes[-1]))
    if waiting:
        _say("Cut the power whenever you plug one in. Those that are done can stay connected.")
    for name in waiting:
        bus = able[name].bus or ""
        while _is_connected(name, bus):
            try:
                with open_access() as access:
                    changes.append(set_id(bus, searches[bus], access, name, settled=settled))
            except (DeviceError, RefusedError) as error:
                _say(wrapped(str(error), "  not yet: ", "  "))
            else:
                _say(f"{describe(changes[-1])} Label it {name}.")
                settled.add(name)
                break
    if left := [name for name in joints if name not in settled]:
        raise RefusedError(f"these have not been given their ids: {', '.join(left)}.")
    return changes


def _has_factory_id(joint: Joint) -> bool:
    return joint.id == FACTORY_IDS.get(joint.family)


def _settled(findings: Findings) -> list[str]:
    """A lone motor on the factory's id may be any joint's, fresh from its box."""
    search, settled = findings.search, []
    for one in findings.found:
        for name in names_of(one, findings):
            joint = search.expected[name]
            is_right = one.fits(joint) and one.baud == search.bus.baud and not one.is_shared
            is_alone = len(findings.found) == 1 < len(search.expected)
            if is_right and not (is_alone and isinstance(joint, Joint) and _has_factory_id(joint)):
                settled.append(name)
    return settled


def _unfinished(findings: Findings, settled: set[str]) -> list[tuple[str, int | None]]:
    """Motors that have their joints' ids, but not all that goes with one."""
    motors = filter(is_unfinished, findings.found)
    return [(name, one.id) for one in motors for name in names_of(one, findings) if name in settled]


def _is_connected(name: str, bus: str) -> bool:
    question = f"\nConnect the motor for {name} to bus '{bus}', and press Enter (s skips it)"
    answer: str = click.prompt(question, default="", show_default=False, err=True)
    return answer.strip().lower() != "s"


def _say(text: str) -> None:
    click.echo(text, err=True)
