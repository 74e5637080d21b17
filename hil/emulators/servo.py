"""What emulated position servos share: a table of registers, and a loop that sets a PWM duty."""

import math
from collections.abc import Callable, Mapping
from typing import ClassVar

from reflexarc.firmware_bridge.servos.settings import MIDDLE, TICK_RAD, ServoSettings
from reflexarc.hil.emulators.motor import EmulatedMotor
from reflexarc.hil.emulators.shaft import LIMP, Shaft
from reflexarc.hil.monitor.drive import Law
from reflexarc.hil.wire.devices import EmulatorContext
from reflexarc.hil.wire.servo_wire import ServoNode, ServoWire

_STEP = Law(TICK_RAD, 1e-9, 0, 0, 1e-9)


class EmulatedServo(EmulatedMotor, ServoNode):
    """`stored` is its EEPROM, and `table` what it works with."""

    half_duplex = True
    boot_ns = 500_000_000  # less kind than the 1.8 s that Feetech gives
    sizes: ClassVar[Mapping[int, int]]
    full_duty: ClassVar[int]
    id_register: ClassVar[int]  # the next one holds the baud rate's code
    bauds: ClassVar[tuple[int, ...]]  # by that code
    waits_for_its_turn = True

    def __init__(
        self,
        context: EmulatorContext,
        settings: ServoSettings,
        volts: float,
        stored: Mapping[int, int],
        horn_ticks: int,
    ) -> None:
        """`horn_ticks` is what its encoder has more than it would if the horn were centred."""
        assert isinstance(context.wire, ServoWire)
        self._settings, self._volts = settings, volts
        self._store(stored)
        self.table = bytearray(self.stored)
        self.stored_writes = 0
        self._pending: tuple[int, bytes] | None = None  # a write that waits for an action
        shaft = Shaft(context, _STEP, math.tau, -math.pi)
        shaft.set_zero(shaft.measure()[0] + horn_ticks * TICK_RAD)
        super().__init__(context, shaft)
        watched = self.shaft.watched
        watched.is_servo = watched.takes_pieces = True
        self.shaft.add_own_damping(settings.damping)
        context.wire.nodes.append(self)

    @property
    def id(self) -> int:
        return self[self.id_register]

    @property
    def baud(self) -> int:
        return self.bauds[self[self.id_register + 1] % len(self.bauds)]

    def __getitem__(self, register: int) -> int:
        return int.from_bytes(self.table[register : register + self.sizes[register]], "little")

    def __setitem__(self, register: int, value: int) -> None:
        self._put(self.table, register, value)

    def _put(self, table: bytearray, register: int, value: int) -> None:
        size = self.sizes[register]
        table[register : register + size] = (value % (1 << 8 * size)).to_bytes(size, "little")

    def _store(self, values: Mapping[int, int]) -> None:
        self.stored = bytearray(256)
        for register, value in values.items():
            self._put(self.stored, register, value)

    def _measure(self) -> tuple[int, float, int, Callable[[], None]]:
        """Ticks, speed, duty, and what to call once the host has been told."""
        position, velocity, torque = self.shaft.measure()
        ticks = round(position / TICK_RAD)
        share = torque / self._settings.stall_torque_nm
        duty = round(share * self.full_duty) if self.running else 0
        return ticks + MIDDLE, velocity, duty, self.shaft.on_report(ticks * TICK_RAD, velocity)

    def _supply_v(self) -> float:
        return self._sensors.supply_v(self.name, self._volts)

    def _pull(self, goal_ticks: int, p_gain: int, most_duty: int, sent_ns: int | None) -> None:
        stall_nm, kp = self._settings.stall_torque_nm, p_gain * self._settings.kp_per_count
        self.shaft.set_limits(max(most_duty / self.full_duty * stall_nm, 1e-9), self._timeout_ns)
        law = Law((goal_ticks - MIDDLE) * TICK_RAD, 0, kp, 0, 0)
        self._obey(law if most_duty else LIMP, sent_ns)

    def _obey(self, law: Law, sent_ns: int | None) -> None:
        self.shaft.obey(law, sent_ns)


def calibrated_offset(context: EmulatorContext, settings: ServoSettings) -> int:
    """The one that the robot's calibration expects, unless the servo is new."""
    return 0 if context.settings.factory else settings.options.homing_offset or 0


def stored_in(
    context: EmulatorContext, settings: Mapping[str, tuple[int, range]]
) -> dict[int, int]:
    """What the robot file has put into it. Each name has its register and its possible values."""
    values = {}
    for name, value in context.stored({name: name for name in settings}).items():
        register, possible = settings[name]
        advice = f"Give the register's value, a whole number from {possible[0]} to {possible[-1]}"
        context.check_stored(name, value == int(value) and int(value) in possible, advice)
        values[register] = int(value)
    return values


def row_for(servo: int, rows: bytes, size: int) -> bytes | None:
    """Its data in a sync write."""
    place = rows[:: size + 1].find(servo)
    return None if place < 0 else rows[place * (size + 1) + 1 :][:size]
