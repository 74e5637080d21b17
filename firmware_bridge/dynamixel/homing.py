"""Which operating mode keeps the zero that a Dynamixel's homing offset gives it. No I/O.

Every mode adds the offset to the encoder's count, except that position mode ignores a large one.
Position mode also stays within the encoder's own turn, which the offset has shifted.
"""

import math

from reflexarc.firmware_bridge.dynamixel.protocol import EXTENDED_POSITION_MODE, POSITION_MODE
from reflexarc.firmware_bridge.servos.servo import LIMIT_TOLERANCE_RAD
from reflexarc.firmware_bridge.servos.settings import TICK_RAD

_MOST_OFFSET = 1024  # in position mode


def is_ignored(offset: int, mode: int) -> bool:
    return mode == POSITION_MODE and abs(offset) > _MOST_OFFSET


def mode_for(offset: int, travel_rad: tuple[float, float]) -> int:
    reach_rad = max(abs(end - offset * TICK_RAD) for end in travel_rad)
    if is_ignored(offset, POSITION_MODE) or reach_rad > math.pi + LIMIT_TOLERANCE_RAD:
        return EXTENDED_POSITION_MODE
    return POSITION_MODE
