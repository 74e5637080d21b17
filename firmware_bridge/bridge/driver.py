"""One board on one serial line: its joints are asked, and its sensors stream."""

import math

import numpy as np

from reflexarc.firmware_bridge.bridge import protocol
from reflexarc.firmware_bridge.bridge.channel import Channel
from reflexarc.firmware_bridge.bridge.connection import Connection
from reflexarc.firmware_bridge.bridge.protocol import Info, Order, Sensors, State
from reflexarc.firmware_bridge.bridge.sensors import SensorStream
from reflexarc.firmware_bridge.bridge.settings import BoardSettings
from reflexarc.firmware_bridge.driver import WAKING_NS, Driver, DriverContext, Link
from reflexarc.firmware_bridge.motors.motor import Control
from reflexarc.firmware_bridge.reply_timer import ReplyTimer
from reflexarc.firmware_bridge.transports.serial_link import SerialLink, byte_time_ns
from reflexarc.runtime.clock import NS_PER_MS, NS_PER_S
from reflexarc.runtime.errors import DeviceError, InputError
from reflexarc.runtime.hal import Floats, Traffic

_RETRIES = 2
_CALL_EVERY_NS = 100 * NS_PER_MS  # a board with no joints: to align its clock, and see it restart
_TIMED_CALLS = 3
_STREAM_SHARE, _STREAM_SHARE_BESIDE_JOINTS = 0.9, 0.5  # of the line
_LARGEST = 1e9  # the firmware refuses more


class BridgeDriver(Driver):
    bus_kind = "serial"
    has_motor_timeout = True

    def __init__(self, context: DriverContext) -> None:
        super().__init__(context)
        self._robot, self._names = context.robot, context.names
        self._clock, self._tally, self._facts = context.clock, context.tally, context.state.facts
        self._settings = settings = BoardSettings(context.robot, list(context.names))
        estop = next(iter(settings.estops), None)
        self._by_number = {j.channel: Channel(j, context.state, estop) for j in settings.joints}
        self._channels = list(self._by_number.values())
        self._stream = SensorStream(settings, context.state)
        self.asks = bool(self._channels)

        self._baud = baud = context.robot.buses[context.bus].baud or 0
        self._sample_ns = byte_time_ns(protocol.sensors_bytes(bool(settings.imu)), baud)
        self._reply_ns = byte_time_ns(protocol.state_bytes(len(self._channels)), baud)
        if settings.sensors:
            self._check_stream_fits()
            self._reply_ns += self._sample_ns  # one may have the line just then
        self._laws = np.zeros((len(context.robot.joints), 5))
        self._outbox: Order | None = None
        self._reply_timer = ReplyTimer()
        self._awaited = 0  # an answer to this frame, or to a later one, will do
        self._due_ns = self._call_due_ns = self._retries = 0
        self._is_timing = self._commanded = self._was_enabled = False
        self._timed_calls, self._round_trip_ns = 0, math.inf

    def _check_stream_fits(self) -> None:
        share = _STREAM_SHARE_BESIDE_JOINTS if self._channels else _STREAM_SHARE
        if self._settings.rate_hz > (most_hz := math.floor(share * NS_PER_S / self._sample_ns)):
            raise InputError(
                f"sensors.{self._settings.fastest}.rate_hz: {self._baud} baud has room for "
                f"{most_hz} samples a second, not {self._settings.rate_hz:g}. Lower it, or raise "
                "the baud rate, on the board and here."
            )

    def attach(self, link: Link) -> None:
        assert isinstance(link, SerialLink)
        self._link = link
        self._connection = Connection(self._settings, link, self._clock, self._tally, self)

    def traffic(self) -> Traffic:
        traffic, count = Traffic(self._bus), len(self._channels)
        if count:
            exchange_ns = byte_time_ns(protocol.order_bytes(count), self._baud) + self._reply_ns
            traffic = traffic._replace(motors=count, exchange_ns=exchange_ns)
        if sensors := self._settings.sensors:
            oldest_ns = self._stream.period_ns + (self._reply_ns if count else self._sample_ns)
            traffic = traffic._replace(sensor=sensors[0], oldest_ns=oldest_ns)
        return traffic

    # Asking

    def request(self, poll: bool) -> None:
        if self._channels:
            self._is_timing = poll or not self._commanded
            self._retries, self._commanded = _RETRIES, False
            if self._is_timing:
                self._outbox = self._order()

    def transmit(self, most: int | None = None) -> int:
        if self._outbox is not None:
            arrival_ns, self._outbox = self._connection.send(self._outbox), None
            self._awaited, self._due_ns = self._connection.sequence, arrival_ns + self._reply_ns
        return self._due_ns - self._reply_ns if self._missing() else 0

    def collect(self) -> bool:
        self._connection.read()
        self._stream.publish(self.sample_ns)
        # While this runtime holds anything, the board's silence gives a stop that lasts.
        if self._connection.mismatch and not self._was_enabled:
            raise DeviceError(f"{self._robot.path}: {self._connection.mismatch}")
        if self._missing():
            return False
        if self._is_timing and self._outbox is None:
            self._is_timing = False
            self._reply_timer.add(self._clock.now_ns() - self._due_ns, self._retries < _RETRIES)
        return True

    def _missing(self) -> list[Channel]:
        return [channel for channel in self._channels if channel.heard < self._awaited]

    def is_settled(self) -> bool:
        return self._stream.is_settled(self.sample_ns)

    def retry_at_ns(self) -> float:
        return self._due_ns + self._reply_timer.patience_ns if self._retries else math.inf

    def retry(self) -> None:
        self._retries -= 1
        for channel in self._missing():
            if channel.control is Control.OURS:
                self._tally.add("lost_replies", channel.name)
        self._due_ns = self._connection.send(self._order()) + self._reply_ns

    def use_spare_time(self, until_ns: int) -> None:
        if not self._channels and self._clock.now_ns() >= self._call_due_ns:
            self._call_due_ns = self._clock.now_ns() + _CALL_EVERY_NS
            self._connection.send(Order())
            if self._settings.imu and self._timed_calls < _TIMED_CALLS:
                self._await_answer(until_ns - WAKING_NS)

    def _await_answer(self, until_ns: int) -> None:
        """Read only at the next tick, it would seem that late."""
        self._timed_calls += self._connection.session is not None
        while not self._connection.is_answered and self._clock.now_ns() < until_ns:
            self._clock.wait_readable([self._link.fileno()], until_ns)
            self._connection.read()

    # Commanding

    def _order(self, commanded: list[Channel] | None = None, enable: int = 0) -> Order:
        """Each says again what is to be off or cleared, so losing one does no harm."""
        off = sum(channel.bit for channel in self._channels if channel.control is Control.OFF)
        clear = sum(channel.bit for channel in self._channels if channel.is_clearing)
        if not commanded:
            return Order(off, clear, enable)
        rows = self._laws.tolist()
        laws = b"".join([protocol.LAW.pack(*rows[channel.place]) for channel in commanded])
        return Order(off, clear, enable, sum(channel.bit for channel in commanded), laws)

    def enable(self) -> None:
        self._was_enabled = True
        if mask := sum(channel.bit for channel in self._channels if channel.enable()):
            self._connection.send(self._order(enable=mask))

    def send(self, command: Floats) -> None:
        command.T.clip(-_LARGEST, _LARGEST, out=self._laws)
        self._outbox = self._order([one for one in self._channels if one.takes_commands()])
        self._commanded, self._is_timing = True, False

    def disable(self) -> None:
        self._was_enabled = False
        for channel in self._channels:
            channel.disable(self._connection.sequence + 1)
        if self._channels:
            self._connection.send(self._order())

    def clear_faults(self) -> None:
        for channel in self._channels:
            channel.clear(self._connection.sequence + 1)

    def stop_frames(self, stop: Floats, keep_holding: bool) -> tuple[list[bytes], list[bytes]]:
        known = [channel for channel in self._channels if channel.control is not Control.UNKNOWN]
        if (session := self._connection.session) is None or not known:
            return [], []
        stop.T.clip(-_LARGEST, _LARGEST, out=self._laws)
        everything = sum(channel.bit for channel in known)
        first = self._order([one for one in known if one.is_on and one.control is not Control.OFF])
        first = first._replace(off=everything & ~first.command, clear=0)
        final = first if keep_holding else Order(off=everything)
        return (
            [protocol.stop_order(session, first, is_final=False)] if first.command else [],
            [protocol.stop_order(session, final, is_final=True)],
        )

    # What the connection hears

    def on_open(self, board: Info) -> None:
        self.origins.update(dict.fromkeys(self._names, "emulated" if board.emulated else "real"))
        self._record_facts(board)
        for channel in self._channels:
            channel.await_reading()
        self._due_ns = self._connection.send(self._order()) + self._reply_ns

    def _record_facts(self, board: Info) -> None:
        """It has granted our claim, which it does only on the terms that we sent."""
        facts, timeout_s = self._facts, self._robot.safety.motor_timeout_s
        model = f"a board with {len(board.max_torques_nm)} joints and {board.inputs} inputs"
        for name in self._names:
            facts.proved(name, "model", model)
            facts.proved(name, "firmware", f"protocol version {protocol.VERSION}")
        for name in self._settings.sensors:
            facts.proved(name, "settings", f"{self._settings.rate_hz:g} samples a second")
        for joint in self._settings.joints:
            most_nm = board.max_torques_nm[joint.channel]
            timeout = f"{timeout_s:g} s" if timeout_s else "off"
            facts.proved(joint.name, "ranges", f"{most_nm:g} N m at the motor")
            facts.proved(joint.name, "settings", f"cap {joint.cap_nm:g} N m, timeout {timeout}")

    def _record_delay(self, imu: str) -> None:
        """The board's samples are dated so that it counts against their age."""
        self._round_trip_ns = self._connection.round_trip_ns
        on_wire_ns = byte_time_ns(protocol.state_bytes(len(self._channels)), self._baud)
        delay_ms = max(self._round_trip_ns - on_wire_ns, 0) / NS_PER_MS
        self._facts.proved(imu, "delay", f"{delay_ms:.1f} ms, from a request to its answer")

    def on_close(self, has_restarted: bool) -> None:
        self._tally.add("lost_sessions", self._bus)
        for channel in self._channels:
            channel.lose_board(has_restarted)

    def on_state(self, state: State, sequence: int, time_ns: int) -> None:
        if self._connection.round_trip_ns < self._round_trip_ns and self._settings.imu:
            self._record_delay(self._settings.imu)
        if state.verdict:
            self._tally.add("refused_commands", self._bus)
        for report in state.joints:
            if channel := self._by_number.get(report.channel):
                channel.take(report, sequence, time_ns)

    def on_sensors(self, sensors: Sensors, time_ns: int) -> None:
        self._stream.take(sensors, time_ns)
