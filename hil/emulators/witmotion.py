"""A WitMotion IMU as it leaves the factory, but for its baud rate, which is the robot file's."""

import math
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from reflexarc.firmware_bridge.witmotion import protocol
from reflexarc.firmware_bridge.witmotion.protocol import BAUDS, Kind, Register
from reflexarc.hil.emulators.mounted_imu import ImuReading, MountedImu
from reflexarc.hil.faults.active import ActiveFault
from reflexarc.hil.wire.devices import EmulatorContext
from reflexarc.hil.wire.serial_wire import SerialWire
from reflexarc.runtime.clock import NS_PER_MS, NS_PER_S, to_ns

FACTORY: dict[int, int] = {
    Register.CONTENT: 0x1E,
    Register.RATE: protocol.RATE_CODES[10],
    Register.BANDWIDTH: protocol.BANDWIDTH_CODES[21],  # assumed
}
_BAUD_CODES = {baud: code for code, baud in enumerate(BAUDS, 1)}
# For each name, its register and the code of each value.
_STORED: dict[str, tuple[int, Mapping[Any, int]]] = {
    "baud": (Register.BAUD, _BAUD_CODES),
    "rate_hz": (Register.RATE, protocol.RATE_CODES),
    "bandwidth_hz": (Register.BANDWIDTH, protocol.BANDWIDTH_CODES),
    "six_axis": (Register.SIX_AXIS, {0: 0, 1: 1}),
}
_BANDWIDTHS_HZ = {code: hz for hz, code in protocol.BANDWIDTH_CODES.items()}
UNLOCKED_NS = 10 * NS_PER_S
_SAVE, _FACTORY_RESET, _RESTART = 0, 1, 0xFF
_SET_ANGLE_REFERENCE = 8
_ONCE = 0x0C
_COMMAND = struct.Struct("<2xBh")  # a register and its value
_PERIODS_NS = {code: to_ns(1 / rate_hz) for rate_hz, code in protocol.RATE_CODES.items()}
_CENTIDEGREES = 3000
_VERSION = 1  # made up
# These three are assumed.
_BOOT_NS = 500 * NS_PER_MS
_AT_REST_RAD_S = 0.01
_ANGLE_REFERENCE_RAD = 0.1


def _euler(reading: ImuReading) -> tuple[float, float, float]:
    """Of Rz(yaw) Ry(pitch) Rx(roll)."""
    w, x, y, z = reading.orientation
    return (
        math.atan2(2 * (w * x + y * z), 1 - 2 * (x * x + y * y)),
        math.asin(max(-1.0, min(1.0, 2 * (w * y - x * z)))),
        math.atan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z)),
    )


def _stored_in(context: EmulatorContext) -> dict[int, int]:
    registers = {}
    for name, value in context.stored({name: name for name in _STORED}).items():
        register, codes = _STORED[name]
        context.check_stored(name, value in codes, f"Choose from: {', '.join(map(str, codes))}")
        registers[register] = codes[value]
    return registers


class WitmotionEmulator:
    # By the data sheets of 2020, a new rate takes effect only once it is saved and restarted.
    FIRMWARES = "current", "2020"

    def __init__(self, context: EmulatorContext) -> None:
        assert isinstance(context.wire, SerialWire)
        self._wire, self._clock, self._name = context.wire, context.clock, context.name
        self._imu = MountedImu(context)
        self._changes_rate_at_once = is_current = context.firmware(self.FIRMWARES) == "current"
        baud = protocol.FACTORY_BAUD if context.settings.factory_id else context.wire.baud
        self._factory = FACTORY | {Register.BAUD: _BAUD_CODES.get(baud, 0)}
        self._factory[Register.VERSION] = _VERSION if is_current else 0
        self.saved = self._factory | _stored_in(context)
        self.registers, self._rate = dict(self.saved), self.saved[Register.RATE]
        if code := self.saved[Register.BAUD]:
            self._wire.baud = BAUDS[code - 1]
        self._filtered, self._filtered_ns = np.zeros(6), -math.inf
        # As if someone had stored one: it shifts the Euler frame, and not the quaternion.
        self._angle_reference = [context.random.uniform(-1, 1) * _ANGLE_REFERENCE_RAD for _ in "xy"]
        self._heard = b""
        self._booted_ns = self._locks_ns = self._due_ns = 0
        self._wire.to_device = self._receive
        context.faults.on_change.append(self._on_fault)
        self._schedule(context.clock.now_ns() + context.random.randrange(100 * NS_PER_MS))

    def restart(self) -> None:
        """What was not saved is lost."""
        self.registers, self._locks_ns = dict(self.saved), 0
        self._rate = self.saved[Register.RATE]
        self._booted_ns = self._clock.now_ns() + _BOOT_NS
        self._schedule(self._booted_ns)

    def _on_fault(self, active: ActiveFault, started: bool) -> None:
        if active.fault.kind == "unplug" and self._name in active.fault.devices and not started:
            self.restart()  # its power comes through the same plug

    def _schedule(self, due_ns: int) -> None:
        """Replaces the sample that was due."""
        self._due_ns = due_ns
        self._clock.call_at(due_ns, self._tick)

    def _tick(self) -> None:
        if self._clock.now_ns() != self._due_ns:
            return
        self._due_ns, rate = -1, self._rate
        if rate in _PERIODS_NS:
            self._schedule(self._clock.now_ns() + _PERIODS_NS[rate])
        if (rate in _PERIODS_NS or rate == _ONCE) and not self._wire.device_is_sending:
            reading = self._low_passed(self._imu.read())
            for kind in range(Kind.TIME, Kind.TIME + 11):
                if self.registers[Register.CONTENT] & protocol.content([kind]):
                    self._send_measurement(kind, reading)

    def _low_passed(self, reading: ImuReading) -> ImuReading:
        """Its filter is taken to be of the first order, and to leave the orientation alone."""
        now_ns, felt = self._clock.now_ns(), np.array(reading[1] + reading[2])
        if not np.isfinite(felt).all():
            return reading
        bandwidth_hz = _BANDWIDTHS_HZ.get(self.registers[Register.BANDWIDTH], 256)
        kept = math.exp(-math.tau * bandwidth_hz * (now_ns - self._filtered_ns) / NS_PER_S)
        self._filtered, self._filtered_ns = felt + kept * (self._filtered - felt), now_ns
        values = tuple(self._filtered.tolist())
        return ImuReading(reading.orientation, values[:3], values[3:])

    def _send_measurement(self, kind: int, reading: ImuReading) -> None:
        values, spare = self._measurement(kind, reading)
        if not values:  # an unset clock, and sensors that this unit lacks
            self._send(kind, [0] * 4)
        elif math.isfinite(sum(values)):  # no frame can carry a NaN, so that fault loses it
            self._send(kind, protocol.counts(kind, values) + spare)

    def _measurement(self, kind: int, reading: ImuReading) -> tuple[tuple[float, ...], list[int]]:
        match kind:
            case Kind.ACCELERATION:
                return reading.acceleration, [_CENTIDEGREES]
            case Kind.GYRO:
                at_rest = math.hypot(*reading.angular_velocity) < _AT_REST_RAD_S
                return (0, 0, 0) if at_rest else reading.angular_velocity, [protocol.EMULATOR_MARK]
            case Kind.EULER:
                (roll, pitch, yaw), (zero_roll, zero_pitch) = _euler(reading), self._angle_reference
                return (math.remainder(roll - zero_roll, math.tau), pitch - zero_pitch, yaw), [0]
            case Kind.QUATERNION:
                return reading.orientation, []
        return (), []

    def _send(self, kind: int, words: list[int]) -> None:
        self._wire.device_send(self._name, protocol.encode(kind, words))

    def _receive(self, data: bytes) -> None:
        heard = self._heard + data
        while 0 <= (at := heard.find(protocol.COMMAND_START)) <= len(heard) - _COMMAND.size:
            if self._clock.now_ns() >= self._booted_ns:
                self._obey(*_COMMAND.unpack_from(heard, at))
            heard = heard[at + _COMMAND.size :]
        self._heard = heard[1 - _COMMAND.size :]

    def _obey(self, register: int, value: int) -> None:
        now_ns = self._clock.now_ns()
        if register == Register.READ:
            self._send(Kind.REGISTERS, [self.registers.get(value + i, 0) for i in range(4)])
        elif register == Register.KEY:
            self._locks_ns = now_ns + (UNLOCKED_NS if value & 0xFFFF == protocol.KEY else 0)
        elif now_ns < self._locks_ns:
            self._write(register, value)

    def _write(self, register: int, value: int) -> None:
        if (register, value) == (Register.SAVE, _SAVE):
            self.saved = dict(self.registers)
        elif (register, value) == (Register.SAVE, _FACTORY_RESET):
            self.saved = dict(self._factory)
            self.restart()
        elif (register, value) == (Register.SAVE, _RESTART):
            self.restart()
        elif (register, value) == (Register.CALIBRATE, _SET_ANGLE_REFERENCE):
            self._angle_reference = list(_euler(self._imu.read())[:2])
        else:
            self.registers[register] = value
            if register == Register.RATE and self._changes_rate_at_once:
                self._rate = value
                self._schedule(self._clock.now_ns() + _PERIODS_NS.get(value, 0))
