"""What emulated motors share, whatever their protocol: power, injected faults, and a timeout."""

import math
from collections.abc import Collection, Mapping
from functools import partial
from typing import ClassVar, TypeVar

from reflexarc.hil.emulators.shaft import Shaft
from reflexarc.hil.faults.active import ActiveFault
from reflexarc.hil.wire.can_wire import CanFrame, CanNode, CanWire
from reflexarc.hil.wire.devices import EmulatorContext

Key = TypeVar("Key")
_MOST_STORED = 1_000_000


def stored_in(
    context: EmulatorContext, keys: Mapping[str, Key], positive: Collection[Key] = ()
) -> dict[Key, float]:
    """`EmulatorContext.stored`, for a device none of whose settings can be negative, or huge."""
    stored = context.stored(keys)
    for name, value in context.settings.stored.items():
        least = 1e-3 if keys[name] in positive else 0
        advice = f"Use {least:g} to {_MOST_STORED}"
        context.check_stored(name, least <= value <= _MOST_STORED, advice)
    return stored


class EmulatedMotor:
    boot_ns: ClassVar[int] = 150_000_000  # assumed

    def __init__(self, context: EmulatorContext, shaft: Shaft) -> None:
        self.name, self.shaft = context.name, shaft
        self._clock, self._random = context.clock, context.random
        self._sensors, self._faults = context.sensors, context.faults
        self.powered, self.running = True, False
        self._timeout_ns = self._fed_ns = self._power_cuts = 0
        self._alarm_ns = math.inf
        self._boot()
        context.faults.on_change.append(self._on_fault)

    def _boot(self) -> None:
        """Put back whatever does not outlast its power."""
        raise NotImplementedError

    def _trip_on_overcurrent(self) -> None:
        raise NotImplementedError

    def _announce(self) -> None:
        """What it says by itself at power-up."""

    def _time_out(self) -> None:
        self._switch_off()

    def _switch_off(self) -> None:
        if self.running:
            self.running = False
            self.shaft.switch_off()

    def _on_fault(self, active: ActiveFault, started: bool) -> None:
        if self.name not in active.fault.devices:
            return
        if active.fault.kind == "drive_fault" and started:
            self._trip_on_overcurrent()
        elif active.fault.kind in ("power", "reboot"):
            self._restart(wakes=not started)

    def _restart(self, wakes: bool = True) -> None:
        self._power_cuts += 1
        self.powered = False
        self._switch_off()
        if wakes:
            wake = partial(self._wake, self._power_cuts)
            self._clock.call_at(self._clock.now_ns() + self.boot_ns, wake)

    def _wake(self, cut: int) -> None:
        still_off = self._faults.find("power", self.name) or self._faults.find("reboot", self.name)
        if cut == self._power_cuts and not still_off:
            self.powered = True
            self._boot()
            self._announce()

    def _feed(self) -> None:
        self._fed_ns = self.shaft.watched.fed_ns = self._clock.now_ns()
        self._watch_timeout()

    def _watch_timeout(self) -> None:
        """One alarm is set at a time, rather than one for every command."""
        now_ns, expiry_ns = self._clock.now_ns(), self._fed_ns + self._timeout_ns
        if now_ns >= self._alarm_ns:
            self._alarm_ns = math.inf
        if self._timeout_ns and self._timeout_counts():
            if now_ns >= expiry_ns:
                self._time_out()
            elif expiry_ns < self._alarm_ns:
                self._alarm_ns = expiry_ns
                self._clock.call_at(expiry_ns, self._watch_timeout)

    def _timeout_counts(self) -> bool:
        return self.running


class EmulatedCanMotor(EmulatedMotor, CanNode):
    reply_delay_ns: ClassVar[tuple[int, int]] = 80_000, 200_000  # assumed, where no maker says

    def __init__(self, context: EmulatorContext, shaft: Shaft) -> None:
        assert isinstance(context.wire, CanWire)
        self._wire = context.wire
        super().__init__(context, shaft)
        self._last_reply_ns = 0
        self._wire.nodes.append(self)

    def _wake(self, cut: int) -> None:
        super()._wake(cut)
        self._wire.node_woke()

    def _send(
        self, can_id: int, data: bytes, motion: tuple[float, float] | None = None, fd: bool = False
    ) -> None:
        """`motion` is the position and velocity that the frame reports, for the monitor."""
        frame = CanFrame(
            can_id, data, None, self.name, motion and self.shaft.on_report(*motion), fd
        )
        due_ns = self._clock.now_ns() + int(self._random.uniform(*self.reply_delay_ns))
        self._last_reply_ns = due_ns = max(due_ns, self._last_reply_ns)
        self._clock.call_at(due_ns, partial(self._wire.node_send, frame))
