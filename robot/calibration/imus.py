"""Measuring an IMU's mounting while a person tilts the robot."""

import math

import numpy as np

from reflexarc.robot.calibration import mounting
from reflexarc.robot.calibration.prompts import BadMeasurementError, Measured, Prompter, Step
from reflexarc.runtime.files.calibration import ImuCalibration, binding
from reflexarc.runtime.files.robot import Guide, Robot
from reflexarc.runtime.hal import Floats

_ATTITUDES = {
    "upright": "Set the robot upright and level, on a table or a stand, in its starting pose.",
    "nose-down": "Tip the whole robot forward, nose down, by about 30 degrees, and hold it.",
    "left-down": "Level it again. Then lower its own left side by about 30 degrees, and hold it.",
}
_MOST_WOBBLE_RAD = 0.03
_MOST_DISAGREEMENT_RAD = math.radians(15)


def measure_imu(robot: Robot, name: str, prompter: Prompter, exact: bool) -> Measured:
    sensor, site_axes, warnings = robot.sensors[name], robot.guide.get(name, Guide()).site_axes, []
    if sensor.site and not site_axes:
        assumption = f"the site '{sensor.site}' is taken to have x forward and z up"
        prompter.person.tell(f"Without the model, {assumption}. If it has not, press s.")
        warnings.append(assumption)
    ups: list[Floats] = []
    for attitude in _ATTITUDES:
        ups.append(_vertical(name, attitude, ups, prompter))
    if (to_base := mounting.sensor_to_base(*ups)) is None:
        raise BadMeasurementError(
            "the two tilts do not fit together. Left is the robot's own left, as it faces forward."
        )
    assert sensor.mounting
    found = mounting.choose_mounting(to_base, site_axes or (1, 0, 0, 0), sensor.mounting, exact)
    if found.is_measured and not exact:
        warnings.append("it is not square to the robot, so this is only as exact as your tilts")
    if (degrees := math.degrees(found.off_level_rad)) > 1:
        warnings.append(
            f"upright, it was {degrees:.1f} degrees off level. If the robot was truly level, "
            "--level takes that out"
        )
    return Measured(ImuCalibration(**binding(robot, name), mounting=found.value), warnings)


def _vertical(name: str, attitude: str, earlier: list[Floats], prompter: Prompter) -> Floats:
    readings = prompter.readings

    def tilt_rad() -> float:
        return mounting.angle_between(earlier[0], readings.steady_up(name)[0])

    def objection() -> str | None:
        up, wobble = readings.steady_up(name)
        felt = readings.acceleration(name)
        if not wobble <= _MOST_WOBBLE_RAD:
            return "the robot is moving."
        if np.any(felt) and mounting.angle_between(up, felt) > _MOST_DISAGREEMENT_RAD:
            return "its orientation and its accelerometer disagree. Let it settle."
        if earlier and not mounting.LEAST_TILT_RAD < tilt_rad() < mounting.MOST_TILT_RAD:
            return "tip it by 20 to 90 degrees."
        return None

    def show() -> str:
        tilt = f"Tilted {math.degrees(tilt_rad()):.0f} degrees. " if earlier else ""
        return tilt + (objection() or "steady.").capitalize()

    prompter.step(Step(attitude, name, _ATTITUDES[attitude]), [name], show, objection)
    return readings.steady_up(name)[0]
