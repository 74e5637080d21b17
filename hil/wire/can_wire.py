"""One CAN bus: frames take time, the lowest identifier goes first, and someone must acknowledge."""

import errno
import heapq
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol

from reflexarc.firmware_bridge.transports import can_frame
from reflexarc.hil.faults.active import ActiveFaults, Episode
from reflexarc.runtime.clock import NS_PER_MS, VirtualClock

HOST_QUEUE_FRAMES = 10  # Linux's default txqueuelen for a CAN device
_FOREIGN_EVERY_NS = 10 * NS_PER_MS


class CanFrame(NamedTuple):
    can_id: int  # with the flags of `struct can_frame`
    data: bytes
    sent_ns: int | None = None  # when the host queued it
    sender: str = ""  # the device, for a frame to the host
    on_arrival: Callable[[], None] | None = None
    fd: bool = False

    def packed(self) -> bytes:
        return can_frame.packed(self.can_id, self.data, self.fd)


class CanNode(Protocol):
    name: str
    powered: bool

    def is_for(self, frame: CanFrame) -> bool: ...

    def receive(self, frame: CanFrame) -> None: ...

    def foreign_command(self) -> CanFrame:
        """What another controller might send to it."""


def _priority(can_id: int) -> int:
    return (can_id & can_frame.ID_MASK) << (0 if can_id & can_frame.EXTENDED else 18)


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
        self.queue_frames = HOST_QUEUE_FRAMES
        self.to_host: Callable[[bytes], None] = lambda frame: None
        self.to_adapter: Callable[[CanFrame], None] | None = None  # which then tells the host
        self._name, self._bitrate, self._clock, self._faults = name, bitrate, clock, faults
        self._from_host: deque[CanFrame] = deque()  # a kernel queue: first in, first out
        self._from_nodes: list[tuple[int, int, CanFrame]] = []
        self._sent_by_nodes = 0
        self._in_flight: CanFrame | None = None
        self._busy = self._down = self._jammed = False
        self._last_due_ns: dict[tuple[str, bool], int] = {}
        faults.on_change.append(self._on_fault)

    @property
    def has_room(self) -> bool:
        return len(self._from_host) < self.queue_frames

    def host_send(self, packed: bytes | memoryview, sent_ns: int | None = None) -> None:
        """Raises what a SocketCAN socket would. `sent_ns` is for one that came by an adapter."""
        if self._down:
            raise OSError(errno.ENETDOWN, "Network is down")
        if not self.has_room:
            raise OSError(errno.ENOBUFS, "No buffer space available")
        can_id, data, fd = can_frame.split(packed)
        if fd and not self.data_bitrate:
            raise OSError(errno.EINVAL, "Invalid argument")
        sent_ns = self._clock.now_ns() if sent_ns is None else sent_ns
        self._from_host.append(CanFrame(can_id, data, sent_ns, fd=fd))
        if not self._busy:
            self._start_next()

    def drop_host_queue(self) -> None:
        if self._from_host and self._in_flight is self._from_host[0]:
            self._in_flight = None
        self._from_host.clear()

    def node_send(self, frame: CanFrame) -> None:
        self._sent_by_nodes += 1
        heapq.heappush(self._from_nodes, (_priority(frame.can_id), self._sent_by_nodes, frame))
        if not self._busy:
            self._start_next()

    def node_woke(self) -> None:
        """Now somebody acknowledges what has been waiting in the host's queue."""
        if not self._busy:
            self._start_next()

    def _start_next(self) -> None:
        host, nodes = self._from_host, self._from_nodes
        # Unacknowledged, the host's frame stays at the head of its queue until a node wakes.
        host_can = host and not self._jammed and any(node.powered for node in self.nodes)
        if host_can and not (nodes and nodes[0][0] < _priority(host[0].can_id)):
            frame = host[0]
        elif nodes:
            frame = heapq.heappop(nodes)[2]
        else:
            return
        self._busy, self._in_flight = True, frame
        wire_ns = can_frame.frame_time_ns(
            0 if frame.can_id & can_frame.REMOTE else len(frame.data),
            frame.can_id >= can_frame.EXTENDED,
            self._bitrate,
            self.data_bitrate if frame.fd else None,
        )
        self._clock.call_at(self._clock.now_ns() + (0 if self.instant else wire_ns), self._arrive)

    def _arrive(self) -> None:
        if frame := self._in_flight:
            if frame.sent_ns is None:
                self._arrive_at_host(frame)
            else:
                self._arrive_at_nodes(frame)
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

    def _on_fault(self, episode: Episode, started: bool) -> None:
        if self._name not in episode.fault.buses:
            return
        self._down = self._faults.on_bus(self._name, "bus_off", "unplug")
        self._jammed = self._faults.on_bus(self._name, "queue_full")
        if self._down:  # the kernel empties the queue of a link that goes down
            self._from_host.clear()
            self._in_flight = None
        if episode.fault.kind == "bus_off":
            self._error_frame(can_frame.BUS_OFF if started else can_frame.RESTARTED)
        if episode.fault.kind == "foreign" and started:
            self._intrude(episode)
        if not self._busy:
            self._start_next()

    def _intrude(self, episode: Episode) -> None:
        if episode in self._faults.now:
            frame = self.nodes[0].foreign_command()
            self.nodes[0].receive(frame)
            self._give_host(frame)
            self._clock.call_at(
                self._clock.now_ns() + _FOREIGN_EVERY_NS, partial(self._intrude, episode)
            )
