"""The Dynamixel models, and one servo's settings."""

from reflexarc.firmware_bridge.dynamixel import protocol
from reflexarc.firmware_bridge.servos.settings import (
    TICK_RAD,
    ServoModel,
    ServoSettings,
    check_baud,
    servo_settings,
)
from reflexarc.runtime.files.robot import Robot

FULL_DUTY = 885
FIRST_WITH_WATCHDOG = 38  # of the firmware of the 430 and 540 series
MODELS = {  # as their maker rates them
    "XL330-M077": ServoModel(1190, 0.215, 40.1, 5),
    "XL330-M288": ServoModel(1200, 0.52, 10.8, 5),
    "XC330-T181": ServoModel(1210, 0.76, 10.9, 11.1),
    "XC330-T288": ServoModel(1220, 0.92, 6.8, 11.1),
    "XL430-W250": ServoModel(1060, 1.4, 6.0, 11.1),
    "XM430-W210": ServoModel(1030, 3.0, 8.1, 12),
    "XM430-W350": ServoModel(1020, 4.1, 4.8, 12),
    "XM540-W150": ServoModel(1130, 7.3, 5.6, 12),
    "XM540-W270": ServoModel(1120, 10.6, 3.1, 12),
    "XH540-W150": ServoModel(1110, 7.1, 7.3, 12),
    "XH540-W270": ServoModel(1100, 9.9, 4.1, 12),
}
_DUTY_PER_COUNT_RAD = 1 / 128 / TICK_RAD / FULL_DUTY


def settings_of(robot: Robot, name: str) -> ServoSettings:
    settings = servo_settings(robot, name, MODELS, range(protocol.MAX_ID + 1), _DUTY_PER_COUNT_RAD)
    is_small = "330" in settings.spec.model  # it lacks the highest rate
    check_baud(settings.spec, protocol.BAUDS[:-1] if is_small else protocol.BAUDS)
    return settings


def factory_d_gain(model: str) -> int:
    return 4000 if model.startswith("XL430") else 0


def has_later_features(model: str, firmware: int) -> bool:
    """Fast sync read, and torque at power-up."""
    return firmware >= (46 if "330" in model else 45)


def has_watchdog(model: str, firmware: int) -> bool:
    return "330" in model or firmware >= FIRST_WITH_WATCHDOG
