"""Watching and driving a running robot, as clients of its control socket."""

import contextlib
import math
from pathlib import Path

import click

from reflexarc.cli import options
from reflexarc.runtime.errors import InputError, require_extra

_SEARCH = "auto"


@click.command()
@options.socket
def top(socket: Path | None) -> None:
    """Watch the robot live in this terminal, and give it orders. Space stops it."""
    from reflexarc.cli.top.app import watch
    from reflexarc.cli.top.link import Link
    from reflexarc.cli.top.terminal import require_terminal

    require_terminal()
    if parting := watch(Link(socket)):
        click.echo(parting)


@click.command(context_settings={"show_default": True})
@click.option(
    "--pad",
    is_flag=False,
    flag_value=_SEARCH,
    metavar="[PATH]",
    help="Use the only gamepad, or the one at PATH, in place of the keyboard.",
)
@click.option(
    "--speed",
    type=options.POSITIVE,
    default=0.3,
    metavar="SHARE",
    help="How much of the policy's ranges a full stick asks for, up to 1.",
)
@click.option(
    "--axes",
    metavar="NAMES",
    help="The commands for forward, left and turning left.  [default: vx,vy,yaw_rate]",
)
@click.option(
    "--dead-zone",
    type=options.POSITIVE,
    default=0.15,
    metavar="SHARE",
    help="How much of a stick's travel counts as centred.",
)
@click.option(
    "--max-still",
    type=options.NOT_NEGATIVE,
    default=0.4,
    metavar="S",
    help="Fade to rest within so long of the pad's last report, as when out of range. 0 is never.",
)
@options.socket
def drive(
    pad: str | None,
    speed: float,
    axes: str | None,
    dead_zone: float,
    max_still: float,
    socket: Path | None,
) -> None:
    """Drive the robot by keyboard or gamepad, on the screen of `top`. Letting go means rest."""
    from reflexarc.cli.drive.gamepad import Gamepad
    from reflexarc.cli.drive.keyboard import Keyboard
    from reflexarc.cli.drive.teleop import Teleop
    from reflexarc.cli.top.app import watch
    from reflexarc.cli.top.link import Link
    from reflexarc.cli.top.terminal import require_terminal

    for name, share, most in (("--speed", speed, 1), ("--dead-zone", dead_zone, 0.5)):
        if share > most:
            raise InputError(f"{name} is {share:g}. Give a share between 0 and {most}.")
    require_terminal()
    path = Path(pad) if pad and pad != _SEARCH else None
    controls = Keyboard() if pad is None else Gamepad(path, dead_zone, max_still or math.inf)
    with contextlib.closing(controls):
        link = Link(socket)
        if parting := watch(link, Teleop(link, controls, axes, speed)):
            click.echo(parting)


@click.command(context_settings={"show_default": True})
@click.argument("robot", type=options.PATH)
@click.option("--host", default="127.0.0.1", help="The address to listen on.")
@click.option("--port", type=options.Count(1, 65535), default=8080, metavar="N", help="Its port.")
@options.socket
def view(robot: Path, host: str, port: int, socket: Path | None) -> None:
    """Show the running robot in 3D in a browser, on ROBOT's scene. It cannot command it."""
    require_extra("sim", "mujoco")
    require_extra("view", "viser", "trimesh")
    import time

    from reflexarc.cli.signals import count_interruptions
    from reflexarc.cli.top.link import Link
    from reflexarc.hil.browser.figure import Figure
    from reflexarc.hil.browser.page import Page
    from reflexarc.runtime.files.robot import load_robot

    figure, link = Figure(load_robot(robot)), Link(socket)
    if mismatch := figure.mismatch(link.status):
        raise InputError(f"{robot}: {mismatch}")
    with contextlib.closing(link), contextlib.closing(Page(figure, host, port)) as page:
        interruptions = count_interruptions()
        click.echo(f"Open {page.url}. Ctrl-C ends the view, and leaves the robot alone.")
        if not page.is_private:
            click.echo("Anyone who can reach that address can watch. There is no password.")
        while not interruptions():
            if page.is_watched:
                link.refresh()
                page.show(link.status, link.trouble)
            time.sleep(1 / 30)


COMMANDS = [top, drive, view]
