"""The loop's own process under a hardware bench."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from reflexarc.robot.options import Options
from reflexarc.robot.session import Session
from reflexarc.runtime.files.calibration_place import calibrated
from reflexarc.runtime.files.policy import load_policy
from reflexarc.runtime.files.robot import load_robot
from reflexarc.runtime.helper_process import Settings, parent_has_gone, serve
from reflexarc.runtime.policy.pipeline import Pipeline


def _start(settings: Settings) -> tuple[Settings, Callable[[], None]]:
    robot = calibrated(load_robot(settings["robot"]))
    # One that needs support has it all the time here, and nobody is there to say so at each park.
    robot = replace(robot, safety=robot.safety.model_copy(update={"park": "lie_down"}))
    pipeline = Pipeline(robot, load_policy(settings["policy"]))
    record = Path(settings["record"]) if settings["record"] else None
    session = Session(
        pipeline, Options(on="hardware", socket=Path(settings["socket"]), record=record)
    )

    def work() -> None:
        with session:
            while not parent_has_gone(0):
                session.tick()
            session.wind_down()

    return {}, work


if __name__ == "__main__":
    serve(_start)
