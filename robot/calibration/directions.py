"""Which way each joint turns, in words: from the robot file's [guide], or else from its model."""

from collections.abc import Callable

from reflexarc.runtime.errors import InputError, NotInstalledError
from reflexarc.runtime.files.calibration import toml_value
from reflexarc.runtime.files.robot import Guide, Robot

Guides = dict[str, Guide]
_NO_MODEL = (
    "so `calibrate` cannot say in words which way to move each joint. `reflexarc deploy` sends the "
    "words along from a computer that can read the model. Without a deploy, add the output of "
    "`reflexarc calibrate ROBOT --print-guide` on such a computer to the robot file"
)


def guides_for(robot: Robot, from_model: Callable[[Robot], Guides]) -> tuple[Guides, str | None]:
    """The robot file's own guides beat the model's. The second value says why some are missing."""
    if robot.guide.keys() >= {*robot.joints, *robot.sensors_of("imu")}:
        return robot.guide, None
    try:
        return from_model(robot) | robot.guide, None
    except NotInstalledError:
        return robot.guide, f"the twin is not installed, {_NO_MODEL}"
    except InputError as error:
        return robot.guide, f"the model cannot be read ({str(error).splitlines()[0]}), {_NO_MODEL}"


def guide_text(guides: Guides) -> str:
    lines = ["", "# From `reflexarc calibrate --print-guide`. Make it again if the model changes."]
    for name, guide in guides.items():
        lines.append(f"[guide.{toml_value(name)}]")
        values = {key: value for key, value in guide if value}
        lines += [f"{key} = {toml_value(value)}" for key, value in values.items()]
    return "\n".join(lines)
