"""`reflexarc demo`"""

import sys
import tempfile
from importlib.resources import files
from pathlib import Path

import click

from reflexarc.cli import new_file, options
from reflexarc.cli.output import print_json
from reflexarc.cli.signals import count_interruptions
from reflexarc.cli.summary import print_summary
from reflexarc.cli.twin import open_twin, require_twin

_OPENING = """\
A quadruped stands up and walks on an int8 policy, through the real drivers. Its twelve CubeMars
motors (CAN) and its HiPNUC IMU (serial) are emulated byte for byte, over MuJoCo.
"""


@click.command()
@new_file.output("reflexarc-demo.html")
@options.realtime
@options.record
@options.view
@options.as_json
def demo(
    output: Path, realtime: bool, record: Path | None, view: str | None, as_json: bool
) -> None:
    """Walk a quadruped through lost frames, a push and a dead motor, and report on that."""
    require_twin()
    from reflexarc.analysis.report.making import make_report
    from reflexarc.hil.demo import play_demo
    from reflexarc.robot.options import Options
    from reflexarc.runtime.control.address import default_socket
    from reflexarc.runtime.files.outputs import REPORT, check_output
    from reflexarc.runtime.files.policy import load_policy
    from reflexarc.runtime.files.robot import load_robot
    from reflexarc.runtime.policy.pipeline import Pipeline

    check_output(output, REPORT)
    folder = Path(str(files("reflexarc.demo")))
    pipeline = Pipeline(load_robot(folder / "robot.toml"), load_policy(folder / "policy.toml"))
    if not as_json:
        click.echo(_OPENING, err=True)
    with tempfile.TemporaryDirectory() as scratch:
        recording = record or Path(scratch, "demo.mcap")
        settings = Options(
            on="wire",
            realtime=realtime,
            record=recording,
            socket=default_socket(pipeline.robot.name, "wire") if realtime else None,
            view=view,
            console=realtime or not as_json,
        )
        summary = play_demo(pipeline, settings, count_interruptions())
        make_report(recording, output, open_twin)
    summary |= {"report": str(output), "recording": summary["recording"] if record else None}
    if as_json:
        print_json(summary)
    else:
        print_summary(summary)
        click.echo(f"\nOpen {output} to see what led up to the stop.")
    sys.exit(0 if summary["ok"] else 1)
