"""`reflexarc train`"""

import os
import sys
from pathlib import Path
from typing import Any

import click

from reflexarc.cli import options
from reflexarc.cli.output import print_json
from reflexarc.runtime.errors import require_extra

_MAX_LAYERS, _MAX_WIDTH = 8, 2048


def _layer_sizes(context: object, option: object, text: str) -> list[int]:
    sizes = [int(part) if part.strip().isdecimal() else 0 for part in text.split(",")]
    if len(sizes) > _MAX_LAYERS or not all(1 <= size <= _MAX_WIDTH for size in sizes):
        raise click.BadParameter(
            f"write it as 128,128, with up to {_MAX_LAYERS} layers of up to {_MAX_WIDTH}"
        )
    return sizes


@click.command(context_settings={"show_default": True})
@click.argument("robot", type=options.PATH)
@click.argument("policy", type=options.PATH)
@options.output_folder("For the checkpoint and the policy.")
@click.option("--steps", type=options.Count(1, 10**10), default=2_000_000, help="Total PPO steps.")
@options.file("--task", help="Python with a `reward` or a `teacher`.")
@click.option(
    "--randomize",
    type=click.Choice(["none", "fixed", "auto"]),
    default="fixed",
    help="Use no ranges, the gate's, or ones that widen while the policy copes.",
)
@options.gate_settings
@options.recordings("A recording of the robot, for its delays and for episodes to start from.")
@click.option(
    "--recorded-share",
    type=options.SHARE,
    default=0.1,
    help="The share of episodes that start from a recording.",
)
@click.option(
    "--hidden", default="128,128", metavar="SIZES", callback=_layer_sizes, help="Layer widths."
)
@click.option("--envs", type=options.Count(1, 4096), default=128, help="Robots at a time.")
@click.option("--horizon", type=options.Seconds(), default=1.0, help="How far ahead rewards count.")
@click.option("--quantize/--no-quantize", default=True, help="End with an int8 policy.")
@options.jobs
@options.seed
@options.as_json
def train(output: Path, as_json: bool, **given: Any) -> None:
    """Train a network for POLICY with PPO on the twin of ROBOT, and quantize it.

    POLICY says what it observes and drives, and needs no [network]. The same command again goes
    on from the checkpoint. Exits with 1 if the result is too poor to be quantized.
    """
    os.environ.setdefault("MUJOCO_GL", "disable")
    require_extra("train", "mujoco", "gymnasium", "stable_baselines3")
    from reflexarc.cli.progress import Progress
    from reflexarc.training.train import Training, TrainingConfig

    with Progress() as progress:
        report = Training(TrainingConfig(folder=output, **given), progress).run()
    (print_json if as_json else _print_report)(report)
    sys.exit(0 if report["ok"] else 1)


def _print_report(report: dict[str, Any]) -> None:
    click.echo(f"Trained for {report['steps']:,} steps in {report['seconds']:.0f} s.")
    if report["passed"] is not None:
        click.echo(f"Of its last episodes, with exploration noise, {report['passed']:.0%} passed.")
    click.echo(f"float  {report['float_policy']}")
    if report["policy"]:
        click.echo(f"int8   {report['policy']}\nJudge it with `reflexarc gate`.")
    elif report["problem"]:
        click.echo(f"It was not quantized: {report['problem']}")
