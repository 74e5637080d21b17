"""`reflexarc scan`."""

import json
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from reflexarc.cli import options
from reflexarc.cli.output import print_json
from reflexarc.runtime.errors import InputError, suggest

if TYPE_CHECKING:
    from reflexarc.firmware_bridge.scan.survey import BusAccess
    from reflexarc.firmware_bridge.transports.capture import Capture

_BAUD = options.Count(1200, 12_000_000)


@click.command()
@click.argument("robot", type=options.PATH, required=False)
@click.option(
    "--bus",
    "places",
    multiple=True,
    metavar="PLACE",
    help="Scan this serial port or CAN channel: /dev/ttyUSB0, can0, slcan:/dev/ttyACM0. A CAN "
    "adapter on a serial port is recognised. With ROBOT, one of its buses: NAME, or NAME=PLACE "
    "if it is elsewhere.",
)
@click.option(
    "--family",
    "families",
    multiple=True,
    metavar="NAME",
    help="Say what is there. It shortens a serial scan, and damiao and cubemars need it.",
)
@click.option("--baud", "bauds", type=_BAUD, multiple=True, metavar="N", help="Try only this rate.")
@click.option(
    "--bitrate",
    type=options.Count(10_000, 1_000_000),
    metavar="N",
    help="The CAN bit rate, for adapters other than SocketCAN.  [default: 1000000]",
)
@click.option("--thorough", is_flag=True, help="Ask every servo id at every baud rate.")
@click.option("--release", is_flag=True, help="Ask CubeMars motors too, which switches them off.")
@click.option(
    "--set-id",
    "change",
    metavar="[OLD=]NEW",
    help="Give one motor this id, or a joint's id and baud rate: 1=5, 9=elbow, elbow.",
)
@click.option("--set-baud", type=_BAUD, metavar="N", help="With --set-id: a servo's new rate.")
@click.option(
    "--assign", is_flag=True, help="Give ROBOT's motors their ids as you plug them in one by one."
)
@options.capture
@options.as_json
def scan(
    robot: Path | None,
    places: tuple[str, ...],
    bitrate: int | None,
    change: str | None,
    set_baud: int | None,
    assign: bool,
    capture: Path | None,
    as_json: bool,
    **search_options: Any,
) -> None:
    """Find motors and sensors, without enabling or disturbing any.

    With ROBOT it says how they differ from that file. Without, it drafts the file's sections.
    """
    from reflexarc.cli import scan_ids, scan_places, scan_report
    from reflexarc.firmware_bridge.scan.compare import compare
    from reflexarc.firmware_bridge.scan.survey import FAMILIES, survey
    from reflexarc.firmware_bridge.transports.capture import Capture
    from reflexarc.runtime.files.robot import load_robot
    from reflexarc.runtime.files.robot_checks import require_buses

    for family in set(search_options["families"]) - set(FAMILIES):
        raise InputError(f"--family: there is no '{family}'. {suggest(family, FAMILIES)}")
    if set_baud and change is None:
        raise InputError("--set-baud needs to know the servo. For id 3, add --set-id 3=3")
    if assign and (change is not None or not robot):
        raise InputError("--assign takes the ids from a robot file. Give one, and no --set-id.")
    loaded = load_robot(robot) if robot else None
    if loaded:
        require_buses(loaded, "`reflexarc scan`")
    searches = scan_places.searches(loaded, places, bitrate, search_options)
    with Capture(capture, [shlex.join(sys.argv), *([loaded.text] if loaded else [])]) as captured:
        open_access = partial(_open_access, captured)
        if assign or change is not None:
            if change is None:
                changes = scan_ids.assign(searches, open_access)
            else:
                changes = [scan_ids.set_one(searches, change, set_baud, open_access)]
            result: dict[str, Any] = {"ok": True, "changes": [one._asdict() for one in changes]}
            if change is not None and not as_json:
                click.echo(scan_ids.describe(changes[0]))
        else:
            with open_access() as access:
                surveyed = survey(searches, access)
            result = scan_report.result(surveyed, compare(surveyed, loaded), drafts=not loaded)
            if not as_json:
                scan_report.show(result)
        captured.note(json.dumps(result, default=str))
    if as_json:
        print_json(result)
    sys.exit(0 if result["ok"] else 1)


@contextmanager
def _open_access(capture: "Capture") -> Iterator["BusAccess"]:
    """Its progress shows each stage in a terminal, and only each bus in a log."""
    from reflexarc.cli.progress import Progress
    from reflexarc.firmware_bridge.scan.survey import BusAccess

    def tell(bus: str, stage: str) -> None:
        if sys.stderr.isatty():
            progress.begin(f"{bus}: {stage}")
        elif stage == "listening":
            progress.begin(f"scanning {bus}")

    with Progress() as progress:
        yield BusAccess().captured(capture, tell)
