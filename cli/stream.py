"""`reflexarc stream`"""

import os
import sys
from pathlib import Path
from typing import Any

import click

from reflexarc.cli import options
from reflexarc.cli.output import print_json
from reflexarc.cli.summary import print_summary
from reflexarc.cli.worlds import run_in_world


@click.command()
@click.argument("robot", type=options.PATH)
@options.world
@click.option(
    "--policy", type=options.PATH, metavar="FILE", help="Use its gains, default pose and rate."
)
@click.option("--kp", type=options.POSITIVE, help="Every joint's stiffness.  [default: hold_kp]")
@click.option("--kd", type=options.NOT_NEGATIVE, help="Every joint's damping.  [default: hold_kd]")
@click.option(
    "--rate", type=options.Count(20, 1000), metavar="HZ", help="Of the loop.  [default: 50]"
)
@click.option(
    "--timeout",
    type=options.Seconds(),
    default=0.2,
    show_default=True,
    help="A longer silence of the client is a fault.",
)
@click.option("--duration", type=options.Seconds(), help="Park and end after this time.")
@click.option("--gantry", is_flag=True, help="Hold the twin's base until the start.")
@options.faults
@options.seed
@options.record
@options.view
@options.socket
@options.as_json
def stream(robot: Path, on: Any, as_json: bool, **given: Any) -> None:
    """Let another program send ROBOT's joint targets, under all of its guards and limits.

    It waits, idle, for `reflexarc arm` and `reflexarc start`. Ctrl-C parks the robot; a second one
    stops it at once.
    """
    os.environ.setdefault("MUJOCO_GL", "disable")
    from reflexarc.robot.devices import robot_for
    from reflexarc.robot.gains import GainSources
    from reflexarc.robot.options import Options
    from reflexarc.robot.streaming import make_stream
    from reflexarc.runtime.control.address import default_socket
    from reflexarc.runtime.files.policy import load_policy
    from reflexarc.runtime.files.robot import load_robot

    machine = robot_for(load_robot(robot), on)
    policy = load_policy(given["policy"]) if given["policy"] else None
    gains = GainSources(policy, given["kp"], given["kd"])
    controller = make_stream(machine, gains, on == "hardware", given["rate"], given["timeout"])
    settings = Options(
        on=on,
        realtime=True,
        seed=given["seed"],
        gantry=given["gantry"],
        record=given["record"],
        socket=given["socket"] or default_socket(machine.name, on),
        view=given["view"],
        console=True,
        duration_s=given["duration"],
    )
    summary = run_in_world(controller, settings, faults=given["faults"])
    (print_json if as_json else print_summary)(summary)
    sys.exit(0 if summary["ok"] else 1)
