"""One half-duplex line that many servos share: only one party can talk at a time."""

import random
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, Protocol

from reflexarc.hil.faults.active import ActiveFaults
from reflexarc.hil.wire.serial_wire import SerialWire
from reflexarc.runtime.clock import NS_PER_MS, VirtualClock

_DROPS_AFTER_NS = 3 * NS_PER_MS // 2  # a servo forgets a request that pauses for this long
Request = tuple[int, int, bytes]  # id, instruction, parameters


class Answer(NamedTuple):
    data: bytes
    delay_ns: int
    on_arrival: Callable[[], None] | None = None
    has_own_slot: bool = False  # so it goes whether or not the one before it has


class RequestParser(Protocol):
    buffer: bytearray

    def feed(self, data: bytes) -> list[Request]: ...


class ServoNode(Protocol):
    name: str
    powered: bool
    waits_for_its_turn: bool  # in a group read: for ever, if the one before it is silent

    @property
    def baud(self) -> int: ...

    def new_parser(self) -> RequestParser: ...

    def turn_in(self, request: Request) -> int | None:
        """Its place among those that the request is for, or None."""

    def receive(self, request: Request, sent_ns: int, said: bytes) -> Answer | None:
        """`said` is what the servos before it have answered."""


class ServoWire(SerialWire):
    def __init__(
        self, name: str, baud: int, clock: VirtualClock, faults: ActiveFaults, rng: random.Random
    ) -> None:
        super().__init__(name, baud, clock, faults, rng)
        self.nodes: list[ServoNode] = []
        self.collisions = 0
        self._parser: RequestParser | None = None
        self._heard_ns = self._delayed_until_ns = 0

    def host_send(self, data: bytes) -> None:
        sent_ns, self.baud = self._clock.now_ns(), self.host_baud()  # each servo has its own
        start_ns = max(self._host_free_ns, sent_ns)
        self._host_free_ns = start_ns + self.time_ns(data)
        if start_ns < self._device_free_ns and not self.instant:
            self.collisions += 1
            data = self._spoil(data[:8]) + data[8:]
        if self._faults.now and self._faults.on_bus(self._name, "echo"):
            self._clock.call_at(self._host_free_ns, partial(self._give_host, data))
        self._clock.call_at(self._host_free_ns, partial(self._hear, data, start_ns, sent_ns))

    def _hear(self, data: bytes, start_ns: int, sent_ns: int) -> None:
        if not self.nodes or self.is_unplugged:
            return
        self._parser = parser = self._parser or self.nodes[0].new_parser()
        if start_ns - self._heard_ns > _DROPS_AFTER_NS:
            parser.buffer.clear()
        self._heard_ns = self._clock.now_ns()
        for request in parser.feed(data):
            turns = [(node.turn_in(request), node) for node in self.nodes if node.baud == self.baud]
            addressed = [(turn, node) for turn, node in turns if turn is not None]
            addressed.sort(key=lambda pair: pair[0])
            if not self._faults.history:
                self._deliver(request, addressed, sent_ns)
                continue
            # A delay is the adapter's, so it holds a packet up for all, and keeps their order.
            delay_ns = max((self._faults.delay_ns(node.name) for _, node in addressed), default=0)
            self._delayed_until_ns = max(self._delayed_until_ns, self._heard_ns + delay_ns)
            deliver = partial(self._deliver, request, addressed, sent_ns)
            self._clock.call_at(self._delayed_until_ns, deliver)

    def _deliver(
        self, request: Request, addressed: Sequence[tuple[int, ServoNode]], sent_ns: int
    ) -> None:
        said, next_turn, faults = b"", 0, self._faults
        for turn, node in addressed:
            if not node.powered or (
                faults.now
                and (not faults.copies(node.name) or faults.strikes("corrupt", node.name))
            ):
                continue
            answer = node.receive(request, sent_ns, said)
            if answer is None:
                continue
            if turn > next_turn and node.waits_for_its_turn and not answer.has_own_slot:
                continue
            data = answer.data
            if turn < next_turn:  # two with one id talk at once
                self.collisions += 1
                data = self._spoil(data)
            said, next_turn = said + data, turn + 1
            self._device_free_ns = max(self._device_free_ns, self._clock.now_ns()) + answer.delay_ns
            self.device_send(node.name, data, answer.on_arrival)
