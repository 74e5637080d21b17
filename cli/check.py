"""`reflexarc check`"""

import sys
from pathlib import Path
from typing import Any

import click

from reflexarc.cli import options
from reflexarc.cli.output import print_json, print_marked


@click.command()
@click.argument("robot", type=options.PATH)
@click.argument("policy", type=options.PATH)
@click.option(
    "--rollout",
    type=options.PATH,
    metavar="FILE",
    help="An .npz file recorded in the trainer, to compare term by term.",
)
@click.option("--no-drive", is_flag=True, help="Leave out the short drive on the twin.")
@click.option("--strict", is_flag=True, help="Fail on a warning too, and without a calibration.")
@options.as_json
def check(
    robot: Path, policy: Path, rollout: Path | None, no_drive: bool, strict: bool, as_json: bool
) -> None:
    """Look for mistakes in ROBOT and POLICY, and name them. No bus is opened."""
    from reflexarc.cli.progress import Progress
    from reflexarc.hil.preflight.checks import preflight
    from reflexarc.runtime.files.policy import load_policy
    from reflexarc.runtime.files.robot import load_robot

    files = load_robot(robot), load_policy(policy)
    with Progress() as progress:
        report = preflight(*files, rollout, drives=not no_drive, progress=progress)
    for finding in report["findings"]:
        if strict and finding["code"] == "calibration":
            finding["level"] = "warning"
    report["ok"] &= not (strict and _count(report, "warning"))
    (print_json if as_json else _print)(report)
    sys.exit(0 if report["ok"] else 1)


def _print(report: dict[str, Any]) -> None:
    for each in report["checks"]:
        print_marked(each["status"], f"{each['name']:<12} ", each["summary"])
    for finding in report["findings"]:
        click.echo()
        print_marked(finding["level"], "", f"{finding['subject']}: {finding['message']}")
    counts = [(_count(report, level), level) for level in ("error", "warning")]
    found = " and ".join(f"{n} {level}{'s' if n > 1 else ''}" for n, level in counts if n)
    verdict = "Passed" if report["ok"] else "Failed"
    click.echo(f"\n{verdict}, with {found}." if found else f"\n{verdict}.")


def _count(report: dict[str, Any], level: str) -> int:
    return sum(finding["level"] == level for finding in report["findings"])
