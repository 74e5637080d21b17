"""Choosing a world by `--on`. A robot's own computer has only the real one."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from reflexarc.cli.signals import count_interruptions
from reflexarc.runtime.errors import InputError, require_extra

if TYPE_CHECKING:
    from reflexarc.robot.options import Options
    from reflexarc.robot.session import SessionMaker
    from reflexarc.robot.world import Opener
    from reflexarc.runtime.controller import Controller
    from reflexarc.runtime.policy.pipeline import Pipeline


def run_in_world(
    controller: "Controller | Pipeline",
    options: "Options",
    command: object = None,
    faults: Sequence[str] = (),
    manual: bool = True,
    switches: Sequence[tuple[float, str]] = (),
) -> dict[str, Any]:
    if options.on != "hardware":
        require_extra("sim", "mujoco")
        from reflexarc.hil.run import run

        return run(controller, options, command, faults, manual, count_interruptions(), switches)
    from reflexarc.robot.run import run_on_hardware

    if faults:
        raise InputError(
            f"fault '{faults[0]}': faults are for sim and wire, never hardware. Use --on wire."
        )
    if switches:
        raise InputError("--switch is for scripted runs. Use `reflexarc switch NAME`.")
    return run_on_hardware(controller, options, command, count_interruptions())


def hanging_sessions(on: str) -> "SessionMaker":
    """For a robot that hangs with its limbs free."""
    if on == "hardware":
        from reflexarc.robot.session import Session

        return Session
    require_extra("sim", "mujoco")
    from reflexarc.hil.session import hanging_session

    return hanging_session


def unarmed_world(on: str) -> "Opener":
    if on == "hardware":
        from reflexarc.robot.world import open_hardware_unarmed

        return open_hardware_unarmed
    require_extra("sim", "mujoco")
    from reflexarc.hil.worlds import open_twin_unarmed

    return open_twin_unarmed
