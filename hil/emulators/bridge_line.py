"""The serial line to an emulated board, with its faults, in both directions.

One frame carries many devices. So `lose` and `silent` take the devices that they name out of a
frame, and drop it only if none is left. The other faults strike whole frames.
"""

from collections.abc import Callable, Collection
from functools import partial

from reflexarc.firmware_bridge.bridge import framing, protocol
from reflexarc.firmware_bridge.bridge.protocol import HEADER, INPUTS, JOINT, LAW, MASKS, Kind
from reflexarc.firmware_bridge.bridge.settings import BoardSettings
from reflexarc.hil.faults.spec import DELAYING
from reflexarc.hil.wire.devices import EmulatorContext
from reflexarc.hil.wire.serial_wire import SerialWire

OnArrival = Callable[[], None] | None


class BridgeLine:
    """`hear` is given each frame for the board, and when the host sent it. `on_send` is given each
    payload for the host, and returns what to call if it arrives.
    """

    def __init__(
        self,
        context: EmulatorContext,
        settings: BoardSettings,
        hear: Callable[[bytes, int], None],
        on_send: Callable[[bytes], OnArrival],
    ) -> None:
        assert isinstance(context.wire, SerialWire)
        self._wire, self._faults, self._clock = context.wire, context.faults, context.clock
        self._random, self._bus = context.random, context.robot.devices()[context.name].bus or ""
        self._settings, self._hear, self._on_send = settings, hear, on_send
        self._asked = [joint.name for joint in settings.joints] or settings.sensors
        self._splitter = framing.Splitter()
        self._board_due_ns = self._host_due_ns = 0
        self._wire.to_device = self._arrive

    def _arrive(self, data: bytes) -> None:
        sent_ns, now_ns = self._wire.sent_ns, self._clock.now_ns()
        if self._faults.on_bus(self._bus, "echo"):
            self._wire.to_host(data)
        for stuffed in self._splitter.feed(data):
            frame, due_ns = b"\0" + stuffed + b"\0", now_ns
            if self._faults.now:
                if payload := framing.unframe(stuffed):
                    payload = self._without_lost(payload, self._asked)
                    frame = payload and framing.frame(payload)
                frame = self._spoil(frame, self._asked)[0]
                # A joint cannot be told late while its neighbours in the frame are told on time.
                due_ns += min(self._faults.delay_ns(name) for name in self._asked)
            self._board_due_ns = max(self._board_due_ns, due_ns)  # a delay keeps the order
            self._clock.call_at(self._board_due_ns, partial(self._give_board, frame, sent_ns))

    def _give_board(self, frame: bytes, sent_ns: int) -> None:
        if frame and not self._wire.is_unplugged:
            self._hear(frame, sent_ns)

    def send(self, data: bytes) -> None:
        """Whole frames, from the board."""
        for stuffed in filter(None, data.split(b"\0")):
            frame, payload = b"\0" + stuffed + b"\0", framing.unframe(stuffed)
            assert payload, "the firmware has sent a frame that is not sound"
            due_ns, held_ns, is_sound = self._clock.now_ns(), 0, True
            if self._faults.now:
                names = self._settings.sensors if payload[1] == Kind.SENSORS else self._asked
                if not (payload := self._without_lost(payload, names)):
                    continue
                frame, is_sound = self._spoil(framing.frame(payload), names)
                due_ns += self._faults.delay_ns(self._named(names, *DELAYING))
                held_ns = self._faults.overtaken_ns(self._named(names, "reorder"))
            self._host_due_ns = max(self._host_due_ns, due_ns)
            on_arrival = self._on_send(payload) if is_sound else None
            # It names no device, so that the wire adds its time and no faults of its own.
            leave = partial(self._wire.device_send, "", frame, on_arrival)
            self._clock.call_at(self._host_due_ns + held_ns, leave)

    def _named(self, names: Collection[str], *kinds: str) -> str:
        """One of the devices that has such a fault now, so that its rate counts once a frame."""
        return next((n for kind in kinds for n in names if self._faults.find(kind, n)), "")

    def _spoil(self, frame: bytes, names: Collection[str]) -> tuple[bytes, bool]:
        """What becomes of it, and whether that is still sound."""
        if frame and self._faults.strikes("corrupt", self._named(names, "corrupt")):
            spoilt = bytearray(frame)
            spoilt[self._random.randrange(1, len(frame) - 1)] ^= 1 << self._random.randrange(8)
            return bytes(spoilt), False
        twice = self._faults.strikes("duplicate", self._named(names, "duplicate"))
        return frame * 2 if twice else frame, True

    def _without_lost(self, payload: bytes, names: Collection[str]) -> bytes:
        lost: set[str] = set()
        for fault, _, _ in self._faults.now:
            if fault.kind == "silent" or (
                fault.kind == "lose" and self._random.random() < fault.settings["rate"]
            ):
                lost |= fault.devices.intersection(names)
        if len(lost) == len(names):
            return b""
        if not lost or len(payload) < HEADER.size:
            return payload
        return payload[: HEADER.size] + self._trim(payload[1], payload[HEADER.size :], lost)

    def _trim(self, kind: int, body: bytes, lost: set[str]) -> bytes:
        settings = self._settings
        kept = ~sum(1 << joint.channel for joint in settings.joints if joint.name in lost)
        if kind in (Kind.ORDER, Kind.STOP_ORDER) and len(body) >= MASKS.size:
            masks, laws = MASKS.unpack_from(body), _pieces(body[MASKS.size :], LAW.size)
            commanded = [i for i in range(protocol.MAX_JOINTS) if masks[-1] >> i & 1]
            laws = [law for i, law in zip(commanded, laws, strict=False) if kept >> i & 1]
            return MASKS.pack(*(mask & kept for mask in masks)) + b"".join(laws)
        if kind == Kind.STATE:
            joints = _pieces(body[1:], JOINT.size)
            return body[:1] + b"".join(joint for joint in joints if joint and kept >> joint[0] & 1)
        if kind == Kind.SENSORS and len(body) >= INPUTS.size:
            known, closed = INPUTS.unpack_from(body)
            known &= ~sum(1 << number for name, number in settings.inputs.items() if name in lost)
            imu = b"" if settings.imu in lost else body[INPUTS.size :]
            return INPUTS.pack(known, closed) + imu
        return body


def _pieces(data: bytes, size: int) -> list[bytes]:
    return [data[at : at + size] for at in range(0, len(data), size)]
