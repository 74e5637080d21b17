"""What the robot's own commands borrow from the twin, on a computer that has it."""

import os
from typing import TYPE_CHECKING

from reflexarc.runtime.errors import require_extra

if TYPE_CHECKING:
    from reflexarc.analysis.twin_error import Twin
    from reflexarc.runtime.files.robot import Guide, Robot


def require_twin() -> None:
    require_extra("sim", "mujoco", "reflexarc.hil")
    os.environ.setdefault("MUJOCO_GL", "disable")  # OpenGL loads slowly, and only a video needs it


def viewer_module(context: object, option: object, is_wanted: bool) -> str | None:
    if not is_wanted:
        return None
    require_twin()
    return "reflexarc.hil.viewer"


def guides_from_model(robot: "Robot") -> dict[str, "Guide"]:
    require_twin()
    from reflexarc.hil import directions

    return directions.guides_from_model(robot)


def open_twin(robot: "Robot") -> "Twin":
    require_twin()
    from reflexarc.hil.evidence.replaying import Replayer

    return Replayer(robot)
