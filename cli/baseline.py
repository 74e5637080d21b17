"""`reflexarc baseline`."""

from pathlib import Path

import click

from reflexarc.cli import new_file, options
from reflexarc.cli.output import print_json, print_table
from reflexarc.runtime.errors import InputError

_COLUMNS = "delay_ms", "delay_limit_ms", "friction_limit_nm"


@click.command()
@click.argument("recordings", metavar="RECORDING...", nargs=-1, required=True, type=options.PATH)
@new_file.output("baseline.json")
@click.option("--policy", metavar="NAME", help="Of several.  [default: the one that ran longest]")
@options.as_json
def baseline(recordings: tuple[Path, ...], output: Path, policy: str | None, as_json: bool) -> None:
    """Learn how the robot behaves in good health, for the drift monitor.

    Give it about ten minutes of all that the robot does, in one recording or in several.
    """
    from reflexarc.analysis.baseline import ADVISED_S, make_baseline
    from reflexarc.runtime.files.outputs import BASELINE, check_output, write_output

    if output.suffix.lower() != ".json":
        raise InputError(f"--output: {output} should end in .json. Choose another name.")
    check_output(output, BASELINE, recordings)
    made = make_baseline(recordings, policy, lambda text: click.echo(text, err=True))
    write_output(output, BASELINE, made.model_dump_json().encode())
    joints = {name: joint.model_dump() for name, joint in made.joints.items()}
    notices = []
    if made.seconds < 0.9 * ADVISED_S:
        notices.append(
            f"the limits are wide, since the recording is short. Record {ADVISED_S // 60} minutes "
            "for the monitor to notice smaller changes."
        )
    if still := [name for name, joint in made.joints.items() if joint.sliding < 0.1]:
        notices.append(
            f"friction cannot be judged where there was little motion: {', '.join(still)}"
        )
    if as_json:
        about = {"ok": True, "path": str(output), "seconds": made.seconds}
        print_json(about | {"joints": joints, "commands": made.commands, "notices": notices})
        return
    click.echo(f"\n{output}, from {made.seconds:g} s. It warns of a change beyond these limits:\n")
    print_table(
        ([name, *(f"{joint[key]:.2g}" for key in _COLUMNS)] for name, joint in joints.items()),
        header=["joint", "delay, ms", "its limit", "friction, N m"],
    )
    if spans := [f"{name} {low:.2g} to {high:.2g}" for name, (low, high) in made.commands.items()]:
        click.echo(f"\nIt judges the torque only under the commands it saw: {', '.join(spans)}")
    for notice in notices:
        click.echo(f"notice: {notice}")
