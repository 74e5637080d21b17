"""`reflexarc doctor`"""

import os
import sys
from pathlib import Path

import click

from reflexarc.cli import options
from reflexarc.cli.output import print_json, print_marked


@click.command()
@click.argument("robot", type=options.PATH, required=False)
@click.argument("policy", type=options.PATH, required=False)
@options.as_json
def doctor(robot: Path | None, policy: Path | None, as_json: bool) -> None:
    """See whether this computer is fit to run ROBOT and POLICY, and how to mend it if not.

    Run it on the robot's own computer. It takes a few seconds, and changes nothing.
    """
    from reflexarc.deploy.agent.machine import Machine
    from reflexarc.robot.doctor.checks import run_checks
    from reflexarc.runtime.files.policy import load_policy
    from reflexarc.runtime.files.robot import load_robot
    from reflexarc.runtime.policy.pipeline import Pipeline

    os.environ["PATH"] = os.environ.get("PATH", "") + ":/usr/sbin:/sbin"
    loaded = load_robot(robot) if robot else None
    pipeline = Pipeline(loaded, load_policy(policy)) if loaded and policy else None
    findings = run_checks(Machine(), loaded, pipeline)
    ok = all(finding.status != "failed" for finding in findings)
    if as_json:
        print_json({"ok": ok, "findings": [finding._asdict() for finding in findings]})
    else:
        for name, status, text, fix in findings:
            label, start = (f"{name:<13} ", "") if len(name) <= 13 else ("", f"{name}: ")
            print_marked(status, label, start + text + (f"\n$ {fix}" if fix else ""))
        click.echo(f"\nThis computer is {'fit' if ok else 'not fit yet'}.")
    sys.exit(0 if ok else 1)
