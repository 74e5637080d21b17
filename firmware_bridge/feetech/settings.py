"""The Feetech models, and one servo's settings."""

from reflexarc.firmware_bridge.feetech import protocol
from reflexarc.firmware_bridge.servos.settings import (
    ServoModel,
    ServoSettings,
    check_baud,
    servo_settings,
)
from reflexarc.runtime.files.robot import Robot

MODELS = {
    "STS3215": ServoModel(777, 3.33, 5.95, 7.4),  # as Rhoban identified it
    "STS3250": ServoModel(2825, 4.9, 7.9, 12),  # as its maker rates it
}
_DUTY_PER_COUNT_RAD = 0.166  # Rhoban's measurement on the STS3215


def settings_of(robot: Robot, name: str) -> ServoSettings:
    settings = servo_settings(robot, name, MODELS, range(protocol.MAX_ID + 1), _DUTY_PER_COUNT_RAD)
    settings.spec.refuse_option("fast_sync_read", because=True)
    check_baud(settings.spec, sorted(protocol.BAUDS))
    return settings
