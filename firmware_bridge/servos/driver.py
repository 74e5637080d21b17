"""The servos on one serial line: a group read and a group write in each tick."""

import math
from collections.abc import Sequence

from reflexarc.firmware_bridge.driver import Driver, DriverContext, Link
from reflexarc.firmware_bridge.motors.motor import Control
from reflexarc.firmware_bridge.servos.codec import ServoCodec
from reflexarc.firmware_bridge.servos.housekeeping import ServoHousekeeping
from reflexarc.firmware_bridge.servos.line import ServoLine
from reflexarc.firmware_bridge.servos.reader import RETRIES, ServoReader
from reflexarc.firmware_bridge.servos.servo import Servo
from reflexarc.firmware_bridge.transports.serial_link import SerialLink, byte_time_ns
from reflexarc.runtime.hal import Floats, Gains, Traffic

_MOST_SERVOS = 26  # a Feetech packet ends at 250 bytes
_ALL = slice(None)


class ServoDriver(Driver):
    bus_kind = "serial"

    def __init__(self, context: DriverContext, servos: Sequence[Servo]) -> None:
        super().__init__(context)
        if len(servos) > _MOST_SERVOS:
            why = f"one line carries at most {_MOST_SERVOS} servos. Spread them over more."
            raise servos[-1].spec.refusal("bus", why)
        self._wiring, self._servos, self._kind = context, servos, type(servos[0])
        self._arrival_ns = 0
        self._commands_ask = self._has_asked = False  # the latter since the last request
        self._for_stop: tuple[ServoCodec, ServoCodec] | None = None  # the reader's, and a copy

    def attach(self, link: Link) -> None:
        assert isinstance(link, SerialLink)
        context = self._wiring
        self._line = ServoLine(link, self._kind.packets, context.clock, context.tally)
        self._reader = ServoReader(context, self._servos, self._line)
        self._housekeeping = ServoHousekeeping(context, self._servos, self._line, self._reader)

    def untimed_motors(self) -> dict[str, str]:
        return {servo.name: servo.timeout_advice for servo in self._servos if not servo.has_timeout}

    def traffic(self) -> Traffic:
        ids, baud = bytes(servo.id for servo in self._servos), self._servos[0].spec.bus.baud or 0
        read = self._reader.group(ids, self._kind.state_block)
        write_ns = byte_time_ns(len(self._reader.codec.goal_packets(_ALL)), baud)
        spread_ns = write_ns - byte_time_ns(len(read.request), baud)
        return Traffic(self._bus, len(ids), write_ns + round(self._line.time_ns(read)), spread_ns)

    def prepare(self, gains: Gains) -> None:
        for servo in self._servos:
            servo.prepare(gains)
        self._reader.review()

    def known_origins(self) -> dict[str, str]:
        return {servo.name: servo.origin for servo in self._servos if servo.origin}

    def request(self, poll: bool) -> None:
        if poll or not self._has_asked:
            self._reader.ask_state()
        self._reader.retries, self._commands_ask, self._has_asked = RETRIES, not poll, False

    def collect(self) -> bool:
        is_complete = self._reader.collect()
        if is_complete and self._reader.has_pending_read:  # once, as a servo raises a flag
            self._housekeeping.make_pending_reads()
        return is_complete

    def retry_at_ns(self) -> float:
        return self._line.give_up_ns if self._reader.retries else math.inf

    def retry(self) -> None:
        self._reader.retry()

    def use_spare_time(self, until_ns: int) -> None:
        self._housekeeping.do(until_ns)

    def send(self, command: Floats) -> None:
        reader, servos = self._reader, self._servos
        if self._line.missing:
            reader.finish()
        codec = reader.codec
        codec.aim(command)
        if reader.is_steady and not codec.limp:
            packets = codec.goal_packets(_ALL)
        else:
            packets = self._packets(codec, [i for i, s in enumerate(servos) if s.takes_commands()])
            reader.is_steady = all(servo.takes_goals() for servo in servos)
        self._arrival_ns = self._line.write(packets) if packets else 0
        if self._commands_ask:
            self._has_asked = True
            reader.ask_state()

    def transmit(self, most: int | None = None) -> int:
        return self._arrival_ns

    def _packets(self, codec: ServoCodec, places: list[int]) -> bytes:
        limp = [i for i in places if i in codec.limp]
        stiff = [i for i in places if i not in limp and self._servos[i].takes_goals()]
        return (codec.limp_packets(limp) if limp else b"") + (
            codec.goal_packets(stiff) if stiff else b""
        )

    def enable(self) -> None:
        self._reader.finish()
        if places := [i for i, servo in enumerate(self._servos) if servo.start_enabling()]:
            self._reader.codec.aim_at_rest()
            self._write(self._reader.codec.enabling_packets(places))

    def disable(self) -> None:
        for servo in self._servos:
            servo.switched_off()
        self._write(self._torque_off(self._servos))

    def clear_faults(self) -> None:
        self._write(b"".join(servo.clearing() for servo in self._servos if servo.forget_faults()))

    def _write(self, packets: bytes) -> None:
        self._reader.finish()
        self._reader.review()
        if packets:
            self._line.write(packets)

    def stop_frames(self, stop: Floats, keep_holding: bool) -> tuple[list[bytes], list[bytes]]:
        servos, state, in_use = self._servos, self._wiring.state, self._reader.codec
        if not self._for_stop or self._for_stop[0] is not in_use:
            self._for_stop = in_use, self._kind.codec(servos, in_use.layout, state.joints)
        (codec := self._for_stop[1]).aim(stop)
        on = [s for s in servos if s.control is not Control.OFF and state.enabled[s.joint]]
        first = self._packets(codec, [i for i, servo in enumerate(servos) if servo in on])
        off = [servo for servo in servos if servo.origin and not (keep_holding and servo in on)]
        final = self._torque_off(off) if off else b""
        if keep_holding:
            final += b"".join(servo.disabling_timeout() for servo in on) + first
        return [first] if first else [], [final] if final else []

    def _torque_off(self, servos: Sequence[Servo]) -> bytes:
        rows = bytes(byte for servo in servos for byte in (servo.id, 0))
        return self._kind.packets.sync_write(self._kind.torque_enable, 1, rows)
