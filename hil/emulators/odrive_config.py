"""What an emulated ODrive has in its flash: its firmware and its saved settings."""

from collections.abc import Sequence

from reflexarc.firmware_bridge.odrive import protocol
from reflexarc.firmware_bridge.odrive.settings import (
    HARD_MAX,
    INPUT_SCALES,
    TORQUE_CONSTANT,
    WATCHDOG_ON,
    WATCHDOG_TIMEOUT,
    Settings,
)
from reflexarc.hil.wire.devices import EmulatorContext

Version = tuple[int, ...]
# These have no endpoint that the driver knows.
NODE_ID, BITRATE, CALIBRATED, DIRECTION = "node_id", "baud_rate", "calibrated", "direction"
ENCODER_CPR, HEARTBEAT_MS, ANTICOGGING_NM = "cpr", "heartbeat_rate_ms", "anticogging_nm"
ANY_BITRATE = 0
HAS_ADDRESS_FROM, _DETECTS_BITRATE_FROM = (0, 6, 9), (0, 6, 11)  # the second is assumed
_NEWEST_OF_0_5 = "0.5.6"
_AS_SOLD = {
    WATCHDOG_ON: 0.0,
    WATCHDOG_TIMEOUT: 0.0,
    TORQUE_CONSTANT: 0.04,
    HARD_MAX: 18.0,  # assumed
    **dict.fromkeys(INPUT_SCALES, protocol.INPUT_SCALE),
    NODE_ID: 0,
    BITRATE: 250_000,
    CALIBRATED: 0,
    DIRECTION: 0,
    ENCODER_CPR: 8192,
    HEARTBEAT_MS: 100,
    ANTICOGGING_NM: 0,
}


def version_of(context: EmulatorContext, settings: Settings, generations: Sequence[str]) -> Version:
    """Unless one is chosen, it has the firmware that its `device` and its `endpoints` are for."""
    name = context.firmware(generations)
    if not context.settings.firmware and settings.spec.model == "0.5":
        name = _NEWEST_OF_0_5
    elif not context.settings.firmware and settings.endpoints:
        name = settings.endpoints.versions[1]
    return numbers(name)


def numbers(version: str) -> Version:
    return tuple(map(int, version.split(".")))


def stored_settings(
    context: EmulatorContext, settings: Settings, version: Version
) -> dict[str, float]:
    spec, options, torque_constant, _ = settings
    stored = dict(_AS_SOLD)
    if version >= HAS_ADDRESS_FROM:
        stored[NODE_ID] = protocol.BROADCAST
    if version >= _DETECTS_BITRATE_FROM:
        stored[BITRATE] = ANY_BITRATE
    if not context.settings.factory_id:
        stored |= {NODE_ID: spec.id, BITRATE: stored[BITRATE] and spec.bus.bitrate}
    if not context.settings.factory:
        stored |= {
            CALIBRATED: 1,
            DIRECTION: options.encoder_direction or 1,
            ENCODER_CPR: options.encoder_cpr,
            TORQUE_CONSTANT: torque_constant,
            HARD_MAX: 3 * spec.torque_cap_nm / torque_constant,
            WATCHDOG_ON: float(options.watchdog_s is not None),
            WATCHDOG_TIMEOUT: options.watchdog_s or 0.0,
        }
    return stored | context.stored({name.rpartition(".")[2]: name for name in stored})
