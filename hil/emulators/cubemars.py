"""A CubeMars motor. Its firmware is closed, so this takes the less kind of the two open ones."""

import math

from reflexarc.firmware_bridge.cubemars import protocol
from reflexarc.firmware_bridge.cubemars.settings import settings_of
from reflexarc.firmware_bridge.motors import mit
from reflexarc.firmware_bridge.transports.can_frame import EXTENDED
from reflexarc.hil.emulators.motor import EmulatedCanMotor
from reflexarc.hil.emulators.shaft import LIMP, Shaft, mit_step
from reflexarc.hil.monitor.drive import Law
from reflexarc.hil.wire.can_wire import CanFrame
from reflexarc.hil.wire.devices import Seat
from reflexarc.runtime.clock import NS_PER_MS

_HOT, _OVERCURRENT, _UNDERVOLTAGE = 1, 2, 4
_MIN_VOLTS, _MAX_CELSIUS = 12, 100  # assumed
_MARK_EVERY_NS = 50 * NS_PER_MS


class CubemarsEmulator(EmulatedCanMotor):
    """It has no timeout. An error lasts until it is disabled, which is assumed."""

    reply_delay_ns = 30_000, 100_000

    def __init__(self, seat: Seat) -> None:
        spec, self._ranges, lost_turn_rad, self._options = settings_of(seat.robot, seat.name)
        self.id = spec.id
        # Where firmware differs:
        self.reply_bytes, self.replies_on_own_id, self.stores_while_off = 8, True, False
        self._marked_ns = -math.inf
        super().__init__(seat, Shaft(seat, mit_step(self._ranges), lost_turn_rad))
        self.shaft.watched.has_cap = self.shaft.watched.can_time_out = False
        self.shaft.set_limits(self._ranges.torque_nm, 0)

    def _boot(self) -> None:
        self.error = 0
        self._target: tuple[Law, int | None] = LIMP, None  # and when the host sent it
        self.shaft.forget_turns()

    def _trip_on_overcurrent(self) -> None:
        self._trip(_OVERCURRENT)

    def _trip(self, error: int) -> None:
        self.error, self._target = error, (LIMP, None)
        self._switch_off()

    def is_for(self, frame: CanFrame) -> bool:
        return frame.can_id == self.id and len(frame.data) == 8

    def foreign_command(self) -> CanFrame:
        return CanFrame(self.id, mit.command(self._ranges, 0, 0, 0, 0, 0))

    def receive(self, frame: CanFrame) -> None:
        if not self.powered:
            return
        if frame.data == mit.ENABLE:
            self.running = not self.error
        elif frame.data == mit.DISABLE:
            self._switch_off()
        elif frame.data == mit.SET_ZERO:
            self.shaft.set_zero()
        elif self.running or self.stores_while_off:
            self._target = Law(*mit.parse_command(frame.data, self._ranges)), frame.sent_ns
        if self.running:  # so enabling replays the last command
            self.shaft.obey(*self._target)
        self._reply()
        if frame.data == mit.DISABLE:
            self.error = 0
        if frame.data != mit.ENABLE and not self.running:
            self._make_itself_known()

    def _reply(self) -> None:
        celsius = self._senses.temperature_c(self.name)
        if celsius >= _MAX_CELSIUS:
            self._trip(_HOT)
        if self._senses.supply_v(self.name) < _MIN_VOLTS:
            self._trip(_UNDERVOLTAGE)
        position, velocity, torque = self.shaft.measure()
        code = round(celsius + self._options.temperature_offset_c)
        state = protocol.Reply(position, velocity, torque * self.running, code, self.error)
        data = protocol.reply(self.id, self._ranges, state)[: self.reply_bytes]
        self._send(self.id * self.replies_on_own_id, data, (position, velocity))

    def _make_itself_known(self) -> None:
        if self._clock.now_ns() - self._marked_ns >= _MARK_EVERY_NS:
            self._marked_ns = self._clock.now_ns()
            self._send(EXTENDED | protocol.EMULATOR_MARK_ID | self.id, b"")
