"""The conversation with one board: the handshake, sequence numbers, and the time of each frame."""

import math
from collections import deque
from typing import Protocol

from reflexarc.firmware_bridge.bridge import protocol
from reflexarc.firmware_bridge.bridge.board_clock import BoardClock
from reflexarc.firmware_bridge.bridge.protocol import WRAP, Info, Order, Sensors, State, difference
from reflexarc.firmware_bridge.bridge.settings import BoardSettings
from reflexarc.firmware_bridge.transports.serial_link import SerialLink, byte_time_ns
from reflexarc.runtime.clock import Clock
from reflexarc.runtime.statistics import Tally

_REMEMBERED = 1024  # frames; the answer to an older one is ignored


class Poller(Protocol):
    def on_open(self, board: Info) -> None: ...

    def on_close(self, has_restarted: bool) -> None:
        """Otherwise another program has claimed the board."""

    def on_state(self, state: State, sequence: int, time_ns: int) -> None: ...

    def on_sensors(self, sensors: Sensors, time_ns: int) -> None: ...


class Connection:
    """The poller hears each message of the open session once, and none after a newer one."""

    def __init__(
        self,
        settings: BoardSettings,
        link: SerialLink,
        clock: Clock,
        tally: Tally,
        poller: Poller,
    ) -> None:
        self._settings, self._link, self._clock, self._tally = settings, link, clock, tally
        self._listener, self._parser = poller, protocol.Parser()
        self.session: int | None = None
        self.mismatch: str | None = None  # why the board that answers cannot be used
        self.round_trip_ns = math.inf  # the shortest, less the request's time on the wire
        # Of the last frame sent; it wraps only on the wire. Starting from the clock keeps the
        # answers to an earlier runtime from passing for ours.
        self.sequence = self._answered = clock.now_ns() // 1000
        self._earliest_ns: deque[int] = deque(maxlen=_REMEMBERED)  # when each could have arrived
        self._free_ns = self._streamed = 0
        self._board_clock = BoardClock(0, 0)

    @property
    def is_answered(self) -> bool:
        return self._answered == self.sequence

    def send(self, order: Order) -> int:
        """Until a session is open, a hello goes in its place. Returns when it will have arrived."""
        sequence = (self.sequence + 1) % WRAP
        if self.session is None:
            return self._write(protocol.hello(sequence))
        due_us = self._board_clock.board_us(self._clock.now_ns())
        return self._write(protocol.order(self.session, sequence, due_us, order))

    def _write(self, frame: bytes) -> int:
        now_ns, wire_ns = self._clock.now_ns(), byte_time_ns(len(frame), self._link.baud)
        self.sequence += 1
        self._earliest_ns.append(now_ns + wire_ns)
        self._free_ns = max(self._free_ns, now_ns) + wire_ns
        self._link.write(frame)
        return self._free_ns

    def read(self) -> None:
        if not (data := self._link.read()):
            return
        was_open, now_ns, parser = self.session is not None, self._clock.now_ns(), self._parser
        for message in parser.feed(data):
            if isinstance(message, Sensors):
                self._on_sensors(message, now_ns)
            elif isinstance(message, protocol.OtherVersion):
                self._on_other_version(message.version)
            else:
                self._on_answer(message, now_ns)
        if parser.corrupt and was_open:  # a port may be opened in the middle of a frame
            self._tally.add("corrupt_frames", self._link.name, parser.corrupt)
        parser.corrupt = 0

    def _on_sensors(self, sensors: Sensors, now_ns: int) -> None:
        if sensors.session == self.session and difference(sensors.sequence, self._streamed) > 0:
            self._streamed = sensors.sequence
            time_ns = min(self._board_clock.host_ns(sensors.time_us), now_ns)
            self._listener.on_sensors(sensors, time_ns)

    def _on_answer(self, answer: Info | State, now_ns: int) -> None:
        age = difference(self.sequence, answer.sequence)  # in frames
        if not 0 <= age < min(len(self._earliest_ns), self.sequence - self._answered):
            return
        earliest_ns = self._earliest_ns[-1 - age]
        if isinstance(answer, Info):
            self._answered = self.sequence - age
            self._on_info(answer, earliest_ns)
        elif answer.session == self.session:
            self._answered = self.sequence - age
            self.round_trip_ns = min(self.round_trip_ns, now_ns - earliest_ns)
            self._board_clock.note(answer.time_us, earliest_ns, now_ns)
            time_ns = self._board_clock.host_ns(answer.time_us)
            self._listener.on_state(answer, self._answered, time_ns)

    def _on_info(self, board: Info, earliest_ns: int) -> None:
        if board.claimed and board.session == self.session:
            return
        self._close(has_restarted=not board.claimed)
        self.mismatch = self._settings.mismatch(board)
        if self.mismatch:
            return
        if board.grants_claim:
            self.session, self._streamed = board.session, 0
            self._board_clock = BoardClock(board.time_us, earliest_ns)
            self._listener.on_open(board)
        else:
            terms = self._settings.terms(len(board.max_torques_nm))
            self._write(protocol.claim(board.session, (self.sequence + 1) % WRAP, terms))

    def _on_other_version(self, version: int) -> None:
        self._close(has_restarted=True)
        self.mismatch = (
            f"buses.{self._link.name}: the board speaks version {version} of the bridge protocol, "
            f"and this reflexarc speaks version {protocol.VERSION}. Build its firmware from this "
            "release's firmware_bridge/mcu, and flash it."
        )

    def _close(self, has_restarted: bool) -> None:
        if self.session is not None:
            self.session = None
            self._listener.on_close(has_restarted)
