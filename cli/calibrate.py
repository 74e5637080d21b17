"""`reflexarc calibrate`."""

import shlex
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from reflexarc.cli import options
from reflexarc.cli.output import print_json, print_marked
from reflexarc.cli.signals import count_interruptions
from reflexarc.cli.twin import guides_from_model
from reflexarc.runtime.errors import DeviceError, InputError

if TYPE_CHECKING:
    from reflexarc.robot.calibration.store import CalibrationStore
    from reflexarc.runtime.files.robot import Robot

STOP_THE_SERVICE = "\nIf the service runs, stop it first: sudo systemctl stop reflexarc"
_WELCOME = """\
Every motor stays off, so support the robot: nothing will hold it up.
Stand behind it: left, right and forward are always the robot's own.
After each joint, put it back near the model's starting pose, for which the directions hold.
Each part is saved in {path} as soon as it is measured."""


@click.command()
@click.argument("robot", type=options.PATH)
@options.joints("--only", "Only these joints and IMUs. The others keep their calibration.")
@click.option("--resume", is_flag=True, help="Only those that have no calibration yet.")
@click.option(
    "--pose",
    multiple=True,
    metavar="[JOINTS=]ANGLE",
    help="Take the zero from a pose, not from the stops: 0, rest, 'knee=90deg', '*_calf=low'.",
)
@click.option("--keep-travel", is_flag=True, help="For joints without stops. It needs a pose.")
@click.option("--level", is_flag=True, help="The robot will be exactly level: trim the IMU to it.")
@click.option("--release", is_flag=True, help="Switch off motors that are found holding.")
@click.option("--from-lerobot", type=options.PATH, metavar="FILE", help="Import LeRobot's file.")
@options.joints("--forget", "Remove these from the calibration.")
@click.option(
    "--print-guide",
    is_flag=True,
    help="Print the directions as TOML, for a robot without MuJoCo. A deploy sends them itself.",
)
@options.as_json
def calibrate(robot: Path, as_json: bool, **given: Any) -> None:
    """Measure ROBOT's zeros, directions, travel and IMU mounting, with its torque off.

    You move each joint by hand to its two stops, and then tilt the robot.
    """
    from reflexarc.robot.calibration.directions import guide_text
    from reflexarc.robot.calibration.lerobot import import_lerobot
    from reflexarc.robot.calibration.procedure import chosen_parts
    from reflexarc.robot.calibration.store import CalibrationStore
    from reflexarc.runtime.files.calibration_place import calibration_path, is_deployed
    from reflexarc.runtime.files.robot import load_robot
    from reflexarc.runtime.files.robot_checks import require_buses

    _refuse_mixtures(given)
    machine = load_robot(robot)
    require_buses(machine, "`reflexarc calibrate`")
    if given["print_guide"]:
        guides = guides_from_model(machine)
        if as_json:
            print_json({"ok": True, "guide": {name: dict(each) for name, each in guides.items()}})
        else:  # those that are there already would be duplicate tables
            click.echo(guide_text({n: guides[n] for n in guides if n not in machine.guide}))
        return
    names, store = (
        chosen_parts(machine, given["only"]),
        CalibrationStore(machine, calibration_path(machine)),
    )
    names = [name for name in names if not (given["resume"] and name in store.entries)]
    if given["forget"]:
        store.forget(chosen_parts(machine, given["forget"], "--forget"))
    elif given["from_lerobot"]:
        import_lerobot(given["from_lerobot"], machine, names, store)
    elif names:
        _measure(machine, names, store, given)
    report = store.report()
    if as_json:
        print_json(report)
    else:
        _print(report, shlex.quote(str(robot)), bool(given["from_lerobot"]))
        if is_deployed(machine):
            click.echo("The service reads it as it starts: sudo systemctl restart reflexarc")
    sys.exit(0 if report["ok"] else 1)


def _refuse_mixtures(given: dict[str, Any]) -> None:
    allowed = {"print_guide": (), "forget": (), "from_lerobot": ("only", "resume")}
    for mode in filter(given.get, allowed):
        for other in (key for key in given if given[key] and key not in (mode, *allowed[mode])):
            flags = f"--{other} does not go with --{mode}".replace("_", "-")
            raise InputError(f"{flags}. Give one of them.")


def _measure(
    robot: "Robot", names: list[str], store: "CalibrationStore", given: dict[str, Any]
) -> None:
    from reflexarc.cli.calibrate_terminal import PersonAtTerminal, Terminal
    from reflexarc.robot.calibration.angles import parse_pose
    from reflexarc.robot.calibration.directions import guides_for
    from reflexarc.robot.calibration.procedure import CalibrationOptions, Procedure
    from reflexarc.robot.calibration.readings import Readings
    from reflexarc.robot.devices import without_devices
    from reflexarc.runtime.clock import RealClock
    from reflexarc.runtime.files.calibration_place import is_deployed

    flags = {key: given[key] for key in ("keep_travel", "level", "release")}
    settings = CalibrationOptions(pose=parse_pose(given["pose"], robot, names), **flags)
    guides, why_no_guides = guides_for(robot, guides_from_model)
    # A bus on which nothing is to be measured need not be plugged in.
    buses = {robot.devices()[name].bus for name in names}
    elsewhere = [name for name, device in robot.devices().items() if device.bus not in buses]
    readings = Readings(without_devices(robot, elsewhere), RealClock())
    try:
        readings.backend.open(robot.buses)
    except DeviceError as error:
        advice = STOP_THE_SERVICE if is_deployed(robot) else ""
        raise DeviceError(f"{error}{advice}") from None
    with closing(readings.backend), Terminal() as terminal:
        terminal.say(_WELCOME.format(path=store.path))
        if why_no_guides:
            terminal.say(f"Note: {why_no_guides}.")
        person = PersonAtTerminal(terminal, count_interruptions())
        Procedure(replace(robot, guide=guides), readings, person, store, settings).run(names)


def _print(report: dict[str, Any], robot: str, is_imported: bool) -> None:
    from reflexarc.cli.calibrate_terminal import echo_wrapped
    from reflexarc.robot.calibration.store import describe

    results = {n: r for n, r in report["results"].items() if r["status"] != "not done"}
    width = max(map(len, results), default=0) + 2
    click.echo()
    for name, result in results.items():
        print_marked(result["status"], f"{name:<{width}}", describe(result))
    click.echo(f"\nSaved in {report['file']}." if report["file"] else "Nothing was changed.")
    if report["previous"]:
        click.echo(f"The calibration before it is kept as {report['previous']}.")
    if is_imported:
        echo_wrapped(
            "Directions are the robot file's, since LeRobot measures none. The file holds only "
            "while the servos keep the offsets that LeRobot stored in them."
        )
    if left := report["uncalibrated"]:
        echo_wrapped(
            f"Not calibrated: {', '.join(left)}.\nGo on: reflexarc calibrate {robot} --resume"
        )
    elif report["file"]:
        click.echo(f"Next, see each joint move the right way: reflexarc jog {robot} JOINT")
