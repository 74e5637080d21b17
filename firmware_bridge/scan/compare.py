"""How what was found differs from a robot file, and the likeliest fix for each difference."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from reflexarc.firmware_bridge.bridge.settings import BoardSettings
from reflexarc.firmware_bridge.scan.found import Findings, Found
from reflexarc.firmware_bridge.scan.serial_search import BAUD_ADVICE, SERVO_FAMILIES
from reflexarc.firmware_bridge.scan.survey import FAMILIES
from reflexarc.runtime.files.robot import Device, Joint, Robot
from reflexarc.runtime.files.toml_file import in_file

FACTORY_IDS = {"robstride": 127, "cybergear": 127, "odrive": 63} | dict.fromkeys(
    ("damiao", "moteus", *SERVO_FAMILIES), 1
)  # of the families whose ids can be set from here
_IF_SILENT = {
    "loopback": "Release the switch, and check its wires.",
    "damiao": "Check power and cables. One that is set above 1 Mbit/s needs a `data_bitrate`.",
    "odrive": "Check power and cables. Before firmware 0.6.11, a new one is at 250000 bit/s.",
    "robstride": "Check power and cables. One in its CANopen or MIT protocol does not answer.",
}


class Difference(NamedTuple):
    kind: str
    bus: str
    names: list[str]  # of the joints and sensors that it concerns
    text: str  # with the fix
    found_id: int | None = None


def names_of(found: Found, findings: Findings) -> list[str]:
    """What the robot file has in its place. Of two with one id, the better fit has the place."""
    names = []
    for name, device in findings.search.expected.items():
        rivals = [one for one in findings.found if _is_in_place(one, device)]
        ranks = [(one.fits(device), one.baud == findings.search.bus.baud) for one in rivals]
        if rivals and rivals[ranks.index(max(ranks))] is found:
            names.append(name)
    return names


def _is_in_place(found: Found, device: Device) -> bool:
    if isinstance(device, Joint) and device.family != "bridge":
        return found.id == device.id
    return found.id is None and found.fits(device)


def shared_id_text(found: Found) -> str:
    is_new = found.id == FACTORY_IDS.get(found.family, 1)
    return f"several devices answer on id {found.id}" + (", as new motors do" if is_new else "")


def _shared_id_fix(found: Found) -> str:
    if found.family not in FACTORY_IDS:
        return "Give each its own id with the maker's tool."
    return (
        "Disconnect all but one of them, and give that its own id with --set-id. With a robot "
        "file, --assign numbers them one after another."
    )


def compare(surveyed: Mapping[str, Findings], robot: Robot | None = None) -> list[Difference]:
    """Without a robot, only what is wrong in itself."""
    differences = []
    for bus, findings in surveyed.items():
        if findings.error:
            names = list(findings.search.expected)
            differences.append(Difference("unreachable", bus, names, findings.error))
        for found in findings.found:
            names = names_of(found, findings)
            for kind, text in _faults_of(found, names, findings, robot):
                differences.append(Difference(kind, bus, names, text, found.id))
    reached = {bus: findings for bus, findings in surveyed.items() if not findings.error}
    return differences + (_misplaced(reached) if robot else [])


def _faults_of(
    found: Found, names: list[str], findings: Findings, robot: Robot | None
) -> Iterator[tuple[str, str]]:
    who, bus = names[0] if len(names) == 1 else f"the {found}", findings.search.bus
    if found.is_shared:
        yield "shared_id", f"{shared_id_text(found)}. {_shared_id_fix(found)}"
    elif found.problem:
        yield "unusable", f"{who} {found.problem}"
    elif found.lacks:
        fix = "--assign" if robot and names else f"--set-id {found.id}={found.id}"
        yield "unusable", f"{who} {found.lacks}. To fix that, add {fix}"
    if not (robot and names):
        return
    if not found.fits(wanted := findings.search.expected[names[0]]) and not found.is_shared:
        text = f"{who} should be a {wanted.device}, and id {found.id} is a {found.kind}."
        yield "wrong_device", f"{text} Correct its `device`, or see whether two ids are exchanged."
    if found.baud != bus.baud:
        fix = f"Set `baud = {found.baud}`, or change the device's rate."
        if found.family in SERVO_FAMILIES:
            fix = f"To change it, add --set-id {who}"
        elif found.family in BAUD_ADVICE and (found.baud or 0) < (bus.baud or 0):
            fix = f"To change it, {BAUD_ADVICE[found.family](bus.baud or 0)}."
        yield "wrong_baud", f"{who} answers at {found.baud} baud, not {bus.baud}. {fix}"
    if found.data_bitrate and found.data_bitrate != bus.data_bitrate:
        fix = f"Give its bus `data_bitrate = {found.data_bitrate}`."
        yield "wrong_baud", f"{who} is set to CAN FD. {fix}"
    if found.board:
        with in_file(robot.path):
            mismatch = BoardSettings(robot.at_motors(), names).mismatch(found.board)
        if mismatch:
            yield "wrong_device", mismatch


def _misplaced(surveyed: Mapping[str, Findings]) -> list[Difference]:
    """What is missing and what is unexpected, paired up where one explains the other."""
    spare = [(bus, one) for bus, f in surveyed.items() for one in f.found if not names_of(one, f)]
    missing: dict[str, dict[str, Device]] = {}
    differences: list[Difference] = []
    for bus, findings in surveyed.items():
        there = {name for one in findings.found for name in names_of(one, findings)}
        missing[bus] = {n: d for n, d in findings.search.expected.items() if n not in there}
        differences += _unchecked(bus, findings, missing[bus])
        differences += _on_other_buses(bus, missing[bus], spare)
    for bus, findings in surveyed.items():
        differences += _with_other_ids(bus, missing[bus], spare)
        differences += _missing(bus, findings, missing[bus])
    for bus, one in spare:
        fitting = [name for name, device in missing[bus].items() if one.fits(device)]
        fix = "Add it to the file, or disconnect it."
        if fitting and one.id is not None:
            fix = f"If it is {fitting[0]}, say, add --set-id {one.id}={fitting[0]}"
        text = f"the {one}{one.at_baud} is unexpected. {fix}"
        differences.append(Difference("unexpected", bus, [], text, one.id))
    return differences


# These three take what they explain out of `missing` and `spare`.


def _unchecked(bus: str, findings: Findings, missing: dict[str, Device]) -> Iterator[Difference]:
    for family in dict.fromkeys(device.family for device in missing.values()):
        why = findings.unasked.get(family)
        if why or family not in FAMILIES:
            names = [name for name in [*missing] if missing[name].family == family]
            for name in names:
                del missing[name]
            why = why or "scan does not know this family. Use its maker's tool."
            yield Difference("unchecked", bus, names, f"{family} was not asked: {why}")


def _on_other_buses(
    bus: str, missing: dict[str, Device], spare: list[tuple[str, Found]]
) -> Iterator[Difference]:
    moved: dict[str, list[str]] = {}
    for other, one in [*spare]:
        names = [n for n, d in missing.items() if _is_in_place(one, d) and one.fits(d)]
        if names and other != bus:
            spare.remove((other, one))
            moved.setdefault(other, []).extend(names)
            for name in names:
                del missing[name]
    for other, names in moved.items():
        fix = "Exchange the two adapters or their places in the file, or move the cable."
        text = f"{_listed(names)} on bus '{other}', not '{bus}'. {fix}"
        yield Difference("wrong_bus", bus, names, text)


def _with_other_ids(
    bus: str, missing: dict[str, Device], spare: list[tuple[str, Found]]
) -> Iterator[Difference]:
    motors = [one for where, one in spare if where == bus and one.id is not None]
    pairs = [(name, one) for name, device in missing.items() for one in motors if one.fits(device)]
    for name, one in pairs:
        if sum(n == name or o is one for n, o in pairs) == 1 and not one.is_shared:
            spare.remove((bus, one))
            joint = missing.pop(name)
            assert isinstance(joint, Joint)
            text = (
                f"{name} (id {joint.id}) is missing, and id {one.id} is unexpected. "
                f"If that is {name}, add --set-id {one.id}={name}"
            )
            yield Difference("wrong_id", bus, [name], text, one.id)


def _missing(bus: str, findings: Findings, missing: dict[str, Device]) -> Iterator[Difference]:
    if missing:
        family = next(iter(missing.values())).family
        fix = _IF_SILENT.get(family, "Check power and cables.")
        if shared := [one.id for one in findings.found if one.is_shared]:
            fix = f"Look among those on id {shared[0]}."
        elif family in SERVO_FAMILIES and not findings.search.thorough:
            fix += " --thorough asks every id at every baud rate."
        yield Difference("missing", bus, [*missing], f"{_listed([*missing])} missing. {fix}")


def _listed(names: list[str]) -> str:
    return f"{names[0]} is" if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]} are"
