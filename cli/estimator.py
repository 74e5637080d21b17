"""`reflexarc estimator`"""

import os
from pathlib import Path
from typing import Any

import click

from reflexarc.cli import options
from reflexarc.cli.output import print_json, print_table
from reflexarc.runtime.errors import require_extra


@click.command()
@click.argument("robot", type=options.PATH)
@click.argument("policy", type=options.PATH)
@options.output_folder("Where policy.toml and its models go.")
@click.option(
    "--episodes",
    type=options.Count(4, 10_000),
    default=600,
    show_default=True,
    help="How many to learn from.",
)
@options.gate_settings
@options.recordings("A recording of the robot, for its measured delays and noise.")
@options.jobs
@options.seed
@options.as_json
def estimator(
    robot: Path, policy: Path, output: Path, settings: Path | None, as_json: bool, **given: Any
) -> None:
    """Learn the base velocity that POLICY reads from the joints and the IMU of ROBOT.

    Writes the policy again with that estimator in it, so that it needs no velocity sensor.
    """
    os.environ.setdefault("MUJOCO_GL", "disable")
    require_extra("sim", "mujoco", "onnx", "tomlkit")
    from reflexarc.cli.progress import Progress
    from reflexarc.hil.gate.settings import load_settings
    from reflexarc.runtime.files.policy import load_policy
    from reflexarc.runtime.files.robot import load_robot
    from reflexarc.training.estimator import learn_estimator

    files = load_robot(robot), load_policy(policy), output, load_settings(settings)
    with Progress() as progress:
        report = learn_estimator(*files, progress, **given)
    (print_json if as_json else _print_report)(report)


def _print_report(report: dict[str, Any]) -> None:
    axes = ", ".join(f"{axis} {mps:.3f}" for axis, mps in report["rms_error_by_axis_mps"].items())
    spans = [f"{name} {low:g} to {high:g}" for name, (low, high) in report["commands"].items()]
    click.echo(f"\nIn {report['held_out_episodes']} new episodes on the twin:\n")
    print_table(
        [
            ("RMS error", f"{report['rms_error_mps']:.3f} m/s ({axes})"),
            ("for commands", ", ".join(spans) or "none"),
            ("RMS velocity", f"{report['rms_velocity_mps']:.3f} m/s"),
            (
                "passed",
                f"{report['passed_on_estimate']:.0%}, against "
                f"{report['passed_on_true_velocity']:.0%} of the first on the true velocity",
            ),
        ]
    )
    click.echo(f"\nWrote {report['policy']}. Judge it with `reflexarc gate`.")
