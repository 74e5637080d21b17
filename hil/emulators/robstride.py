"""A RobStride or CyberGear motor. Where nothing is known, it takes the less kind reading."""

import math
import struct

from reflexarc.firmware_bridge.robstride import protocol
from reflexarc.firmware_bridge.robstride.protocol import Frame, Parameter, Type
from reflexarc.firmware_bridge.robstride.settings import GAIN_ERROR, GAINS_FIXED_IN, settings_of
from reflexarc.firmware_bridge.transports.can_frame import EXTENDED
from reflexarc.hil.emulators.motor import EmulatedCanMotor
from reflexarc.hil.emulators.shaft import LIMP, Shaft
from reflexarc.hil.monitor.drive import Law
from reflexarc.hil.wire.can_wire import CanFrame
from reflexarc.hil.wire.devices import Seat
from reflexarc.runtime.clock import to_ns

_UNDERVOLTAGE, _OVERCURRENT, _OVERTEMPERATURE = 1 << 16, 1 << 17, 1 << 18
_MIN_VOLTS, _MAX_CELSIUS, _CYBERGEAR_MAX_CELSIUS = 12, 135, 80  # the first two are the RS02's


class RobstrideEmulator(EmulatedCanMotor):
    def __init__(self, seat: Seat) -> None:
        settings = settings_of(seat.robot, seat.name)
        self.id, self._ranges = settings.spec.id, settings.ranges
        self._is_cybergear, self._stored_timeout = settings.is_cybergear, 0
        position, velocity, torque, kp, kd = (limit / 65535 for limit in settings.ranges)
        step = Law(2 * position, 2 * velocity, kp * GAIN_ERROR, kd * GAIN_ERROR, 2 * torque)
        self._unique_id = protocol.EMULATOR_MARK + bytes([settings.spec.index, self.id])
        self._gains_fixed_in = GAINS_FIXED_IN.get(settings.spec.model, (0, 0, 0, 0))
        self.version = (0, 1, 0, 0) if settings.gain_factor == GAIN_ERROR else (0, 9, 9, 9)
        super().__init__(seat, Shaft(seat, step, settings.lost_turn_rad))
        self.shaft.watched.can_time_out = settings.has_timeout

    def _boot(self) -> None:
        self.flags, self._host = 0, protocol.HOST_ID
        self._target: tuple[Law, int | None] = LIMP, None  # and when the host sent it
        self.parameters: dict[int, float] = {
            Parameter.RUN_MODE: protocol.IMPEDANCE_MODE,
            Parameter.TORQUE_CAP: self._ranges.torque_nm,
        } | ({} if self._is_cybergear else {Parameter.TIMEOUT: 0})
        self._use_parameters()
        self.shaft.forget_turns(keeps_zero=not self._is_cybergear)

    def _announce(self) -> None:
        self._say(protocol.ping_reply(self.id, self._unique_id))

    def _trip_on_overcurrent(self) -> None:
        self._trip(_OVERCURRENT)

    def _trip(self, flags: int) -> None:
        self.flags |= flags
        self._switch_off()

    # Frames

    def is_for(self, frame: CanFrame) -> bool:
        return frame.can_id & (EXTENDED | 0xFF) == EXTENDED | self.id and len(frame.data) == 8

    def foreign_command(self) -> CanFrame:
        can_id, data = protocol.impedance(self.id, self._ranges, 0, 0, 0, 0, 0)
        return CanFrame(EXTENDED | can_id, data)

    def receive(self, frame: CanFrame) -> None:
        if not self.powered:
            return
        kind, host, _ = protocol.split_id(frame.can_id)
        data = frame.data
        if kind == Type.IMPEDANCE:  # kept while disabled, and obeyed once enabled
            self._target = (
                Law(*protocol.parse_impedance(frame.can_id, data, self._ranges)),
                frame.sent_ns,
            )
            self._obey()
            self._give_feedback()
        elif kind in (Type.PING, Type.SET_ID):
            self.id = frame.can_id >> 16 & 0xFF if kind == Type.SET_ID else self.id
            self._say(protocol.ping_reply(self.id, self._unique_id))
        elif kind == Type.READ:
            index = protocol.parse_parameter(data)[0]
            self._say(protocol.read_reply(self.id, host, index, self._read(index)))
        elif kind == Type.SAVE:
            self._say(protocol.ping_reply(self.id, self._unique_id))
            if self._is_cybergear and data[0] in (2, 3, 4):  # here that sets a lower bit rate
                self._wire.nodes.remove(self)
        elif kind == Type.WRITE_CONFIG and self._is_cybergear:
            self._write_config(*struct.unpack("<H2xI", data))
        elif kind == Type.DISABLE and data[1] and not self._is_cybergear:
            self._say(protocol.version_reply(self.id, host, self.version))
        elif self._carry_out(kind, data):
            self._host = host
            self._give_feedback()

    def _carry_out(self, kind: int, data: bytes) -> bool:
        if kind == Type.ENABLE:
            self.running = not self.flags
            self._obey()
        elif kind == Type.DISABLE:
            self._switch_off()
            self.flags = 0 if data[0] == 1 else self.flags
        elif kind == Type.SET_ZERO:
            self.shaft.set_zero()
        elif kind == Type.WRITE:
            index, value = protocol.parse_parameter(data)
            locked = index == Parameter.RUN_MODE and self.running
            if index in self.parameters and not locked and 0 <= value < math.inf:
                self.parameters[index] = value
                self._use_parameters()
        else:
            return False
        return True

    def _write_config(self, index: int, value: int) -> None:
        if index == protocol.CYBERGEAR_TIMEOUT:
            self._stored_timeout = value
            self._use_parameters()

    def _obey(self) -> None:
        if self.running and self.parameters[Parameter.RUN_MODE] == protocol.IMPEDANCE_MODE:
            law, sent_ns = self._target
            if self.version < self._gains_fixed_in:
                law = law._replace(kp=law.kp * GAIN_ERROR, kd=law.kd * GAIN_ERROR)
            self.shaft.obey(law, sent_ns)
        self._feed()  # only commands and enables do

    def _read(self, index: int) -> float | None:
        if index in (Parameter.POSITION, Parameter.VELOCITY):
            return self.shaft.measure()[index == Parameter.VELOCITY]
        return (
            self._senses.supply_v(self.name)
            if index == Parameter.VOLTAGE
            else self.parameters.get(index)
        )

    def _give_feedback(self) -> None:
        celsius = self._senses.temperature_c(self.name)
        if self._faults.now:
            if celsius >= (_CYBERGEAR_MAX_CELSIUS if self._is_cybergear else _MAX_CELSIUS):
                self._trip(_OVERTEMPERATURE)
            if self._senses.supply_v(self.name) < _MIN_VOLTS:
                self._trip(_UNDERVOLTAGE)
        position, velocity, torque = self.shaft.measure()
        velocity = min(max(velocity, -self._ranges.velocity_rad_s), self._ranges.velocity_rad_s)
        wrapped, mode = math.remainder(position, protocol.WRAP_RAD), protocol.RUNNING * self.running
        state = protocol.Feedback(
            wrapped, velocity, torque * self.running, celsius, mode, self.flags
        )
        can_id, data = protocol.feedback(self.id, self._host, self._ranges, state)
        self._send(EXTENDED | can_id, data, (position, velocity))

    def _say(self, frame: Frame) -> None:
        self._send(EXTENDED | frame[0], frame[1])

    def _use_parameters(self) -> None:
        timeout = self.parameters.get(Parameter.TIMEOUT, self._stored_timeout)
        self._timeout_ns = to_ns(timeout * protocol.TIMEOUT_UNIT_S)
        self.shaft.set_limits(
            min(self.parameters[Parameter.TORQUE_CAP], self._ranges.torque_nm), self._timeout_ns
        )
        self._watch_timeout()
