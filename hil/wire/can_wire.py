"""One CAN bus: frames take time, the lowest identifier goes first, and someone must acknowledge.

Senders that begin the same identifier together collide, unless their frames are the same.
"""

import bisect
import errno
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol

from reflexarc.firmware_bridge.transports import can_frame
from reflexarc.hil.faults.active import ActiveFault, ActiveFaults
from reflexarc.hil.wire.can_errors import RECOVERY_BITS, ErrorCounters
from reflexarc.runtime.clock import NS_PER_MS, NS_PER_S, VirtualClock

HOST_QUEUE_FRAMES = 10  # Linux's default txqueuelen for a CAN device
_FOREIGN_EVERY_NS = 10 * NS_PER_MS
_HOST_RESTART_NS = 100 * NS_PER_MS  # the `restart-ms` that a deploy sets
HOST = None  # as a sender. The others have their names.


class CanFrame(NamedTuple):
    can_id: int  # with the flags of `struct can_frame`
    data: bytes
    sent_ns: int | None = None  # when the host queued it
    sender: str = ""  # the device, for a frame to the host
    on_arrival: Callable[[], None] | None = None
    fd: bool = False

    def packed(self) -> bytes:
        return can_frame.packed(self.can_id, self.data, self.fd)

    @property
    def origin(self) -> str | None:
        return self.sender if self.sent_ns is None else HOST

    @property
    def bits(self) -> bytes:
        """What follows the identifier. Of two frames, the lower is dominant where they differ."""
        return bytes([self.fd, len(self.data)]) + self.data


class CanNode(Protocol):
    name: str
    powered: bool

    def is_for(self, frame: CanFrame) -> bool: ...

    def receive(self, frame: CanFrame) -> None: ...

    def foreign_command(self) -> CanFrame:
        """What another controller might send to it."""


def _priority(can_id: int) -> int:
    """All that takes part in arbitration: a standard frame and a data frame win their ties."""
    is_extended, is_remote = bool(can_id & can_frame.EXTENDED), bool(can_id & can_frame.REMOTE)
    return (can_id & can_frame.ID_MASK) << (2 if is_extended else 20) | is_extended << 1 | is_remote


def _bytes_until_they_differ(one: CanFrame, other: CanFrame) -> int:
    pairs = zip(one.data, other.data, strict=False) if len(one.data) == len(other.data) else ()
    return next((count for count, (a, b) in enumerate(pairs, 1) if a != b), 0)


class CanWire:
    def __init__(
        self,
        name: str,
        bitrate: int,
        clock: VirtualClock,
        faults: ActiveFaults,
        data_bitrate: int | None = None,
    ) -> None:
        self.data_bitrate = data_bitrate  # None where the host's interface has no FD
        self.instant = False  # behind a real channel, where frames have taken their time already
        self.nodes: list[CanNode] = []
        self.collisions = 0  # each repeat counts
        self.errors = ErrorCounters()
        self.queue_frames = HOST_QUEUE_FRAMES
        self.to_host: Callable[[bytes], None] = lambda frame: None
        self.to_adapter: Callable[[CanFrame], None] | None = None  # which then tells the host
        self._name, self._bitrate, self._clock, self._faults = name, bitrate, clock, faults
        self._from_host: deque[CanFrame] = deque()  # a kernel queue: first in, first out
        self._from_nodes: list[tuple[int, int, CanFrame]] = []  # by priority, then by age
        self._sent_by_nodes = 0
        self._in_flight: list[CanFrame] = []  # several only if they are the same
        self._suspended: set[str | None] = set()  # error-passive senders let others go first
        self._busy = self._down = self._jammed = False
        self._last_due_ns: dict[tuple[str, bool], int] = {}
        faults.on_change.append(self._on_fault)

    @property
    def has_room(self) -> bool:
        return len(self._from_host) < self.queue_frames

    def host_send(self, packed: bytes | memoryview, sent_ns: int | None = None) -> None:
        """Raises what a SocketCAN socket would. `sent_ns` is for one that came by an adapter."""
        if self._down or self.errors.is_bus_off(HOST):
            raise OSError(errno.ENETDOWN, "Network is down")
        if not self.has_room:
            raise OSError(errno.ENOBUFS, "No buffer space available")
        can_id, data, fd = can_frame.split(packed)
        if fd and not self.data_bitrate:
            raise OSError(errno.EINVAL, "Invalid argument")
        sent_ns = self._clock.now_ns() if sent_ns is None else sent_ns
        self._from_host.append(CanFrame(can_id, data, sent_ns, fd=fd))
        self._start_next()

    def drop_host_queue(self) -> None:
        self._in_flight = [frame for frame in self._in_flight if frame.origin is not HOST]
        self._from_host.clear()

    def node_send(self, frame: CanFrame) -> None:
        if self.errors.is_bus_off(frame.sender):
            return
        self._sent_by_nodes += 1
        bisect.insort(self._from_nodes, (_priority(frame.can_id), self._sent_by_nodes, frame))
        self._start_next()

    def node_woke(self) -> None:
        """Now somebody acknowledges what has been waiting in the host's queue."""
        self._start_next()

    def _start_next(self) -> None:
        if self._busy or not (frames := self._arbitrate()):
            return
        self._busy, dominant = True, frames[0]
        if len(frames) > 1:
            dominant = min(frames, key=lambda frame: frame.bits)
            losers = [frame for frame in frames if frame.bits != dominant.bits]
            if losers and self._collide(frames, dominant, losers):
                return
            frames = [frame for frame in frames if frame.bits == dominant.bits]
        self._in_flight = frames
        self._take_from_nodes(frames)
        self._occupy(dominant, len(dominant.data), self._arrive)

    def _arbitrate(self) -> list[CanFrame]:
        """The frames with the lowest identifier, one for each sender."""
        host, nodes = self._from_host, self._from_nodes
        best = nodes[0][0] if nodes else None
        senders: dict[str | None, CanFrame] = {}
        # Unacknowledged, the host's frame stays at the head of its queue until a node wakes.
        if host and not self._jammed and any(node.powered for node in self.nodes):
            priority = _priority(host[0].can_id)
            if best is None or priority < best:
                return [host[0]]
            if priority == best:
                senders[HOST] = host[0]
        for priority, _, frame in nodes:
            if priority != best:
                break
            senders.setdefault(frame.sender, frame)
        frames = [frame for sender, frame in senders.items() if sender not in self._suspended]
        frames = frames or list(senders.values())
        return frames[:1] if self.instant else frames  # the real channel does its own colliding

    def _take_from_nodes(self, frames: list[CanFrame]) -> None:
        for frame in frames:
            if frame.origin is not HOST:
                self._from_nodes.remove(next(w for w in self._from_nodes if w[2] is frame))

    def _occupy(self, frame: CanFrame, data_bytes: int, then: Callable[[], None]) -> None:
        wire_ns = can_frame.frame_time_ns(
            0 if frame.can_id & can_frame.REMOTE else data_bytes,
            frame.can_id >= can_frame.EXTENDED,
            self._bitrate,
            self.data_bitrate if frame.fd else None,
        )
        self._clock.call_at(self._clock.now_ns() + (0 if self.instant else wire_ns), then)

    def _collide(self, frames: list[CanFrame], dominant: CanFrame, losers: list[CanFrame]) -> bool:
        """Returns whether the dominant frame is destroyed too. What fails is sent again."""
        self.collisions += 1
        destroyers = [frame for frame in losers if not self.errors.is_passive(frame.origin)]
        self._count_errors([frame.origin for frame in (frames if destroyers else losers)])
        if destroyers:
            data_bytes = min(_bytes_until_they_differ(dominant, frame) for frame in destroyers)
            self._suspended = {f.origin for f in frames if self.errors.is_passive(f.origin)}
            # An error frame takes about as long as the end of a frame would have.
            self._occupy(dominant, data_bytes, self._end_in_error)
        return bool(destroyers)

    def _end_in_error(self) -> None:
        self._error_frame(can_frame.BUS_ERROR)
        self._busy = False
        self._start_next()
        self._suspended = set()

    def _count_errors(self, senders: list[str | None]) -> None:
        """A device is assumed to come back from bus-off by itself, without what it had to say."""
        self.errors.failed(senders)
        for sender in filter(self.errors.is_bus_off, senders):
            if sender is HOST:
                self._from_host.clear()
                self._error_frame(can_frame.BUS_OFF)
                away_ns = _HOST_RESTART_NS
            else:
                self._from_nodes = [w for w in self._from_nodes if w[2].sender != sender]
                away_ns = RECOVERY_BITS * NS_PER_S // self._bitrate
            self._clock.call_at(self._clock.now_ns() + away_ns, partial(self._recover, sender))

    def _recover(self, sender: str | None) -> None:
        self.errors.reset(sender)
        if sender is HOST:
            self._error_frame(can_frame.RESTARTED)

    def _arrive(self) -> None:
        frames, self._in_flight = self._in_flight, []
        for frame in frames:
            self.errors.succeeded(frame.origin)
        if frames:  # the host's is the first, and it does not hear a twin of its own frame
            (self._arrive_at_nodes if frames[0].origin is HOST else self._arrive_at_host)(frames[0])
        self._busy = False
        self._start_next()

    def _arrive_at_nodes(self, frame: CanFrame) -> None:
        addressed = [node for node in self.nodes if node.is_for(frame)]
        if self._faults.now and any(self._is_corrupted(node.name) for node in addressed):
            return  # it stays in the queue, and is sent again
        self._from_host.popleft()
        for node in addressed:
            self._deliver(node.name, False, node.receive, frame)

    def _arrive_at_host(self, frame: CanFrame) -> None:
        if self._faults.now and self._is_corrupted(frame.sender):
            if not any(waiting.sender == frame.sender for _, _, waiting in self._from_nodes):
                self.node_send(frame)  # again, unless its device has something newer to say
        else:
            self._deliver(frame.sender, True, self._give_host, frame)

    def _is_corrupted(self, device: str) -> bool:
        """CAN's CRC catches it: all that shows is an error frame, and the time lost."""
        if corrupted := bool(self._faults.strikes("corrupt", device)):
            self._error_frame(can_frame.BUS_ERROR)
        return corrupted

    def _deliver(
        self, device: str, is_reply: bool, take: Callable[[CanFrame], None], frame: CanFrame
    ) -> None:
        faults, now_ns = self._faults, self._clock.now_ns()
        if not faults.history:
            take(frame)
            return
        # A delay keeps frames in order, also when it ends. Only replies overtake each other.
        due_ns = max(now_ns + faults.delay_ns(device), self._last_due_ns.get((device, is_reply), 0))
        self._last_due_ns[device, is_reply] = due_ns
        due_ns += faults.overtaken_ns(device) if is_reply else 0
        for _ in range(faults.copies(device)):
            self._clock.call_at(due_ns, partial(take, frame))

    def _give_host(self, frame: CanFrame) -> None:
        if self._down or (frame.fd and not self.data_bitrate):
            return
        if self.to_adapter:
            self.to_adapter(frame)
        else:
            self.to_host(frame.packed())
            if frame.on_arrival:
                frame.on_arrival()

    def _error_frame(self, kind: int) -> None:
        self.to_host(CanFrame(can_frame.ERROR | kind, bytes(8)).packed())

    def _on_fault(self, active: ActiveFault, started: bool) -> None:
        if self._name not in active.fault.buses:
            return
        self._down = self._faults.on_bus(self._name, "bus_off", "unplug")
        self._jammed = self._faults.on_bus(self._name, "queue_full")
        if self._down:  # the kernel empties the queue of a link that goes down
            self._from_host.clear()
            self._in_flight = []
        if active.fault.kind == "bus_off":
            self._error_frame(can_frame.BUS_OFF if started else can_frame.RESTARTED)
        if active.fault.kind == "foreign" and started:
            self._intrude(active)
        self._start_next()

    def _intrude(self, active: ActiveFault) -> None:
        if active in self._faults.now:
            frame = self.nodes[0].foreign_command()
            self.nodes[0].receive(frame)
            self._give_host(frame)
            self._clock.call_at(
                self._clock.now_ns() + _FOREIGN_EVERY_NS, partial(self._intrude, active)
            )
