"""Whether the buses, the sensors and the network can keep the rates, and what to do if not."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from reflexarc.runtime.clock import NS_PER_MS, NS_PER_S, to_ns
from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files.control import ControlSpec
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.hal import Problem, Traffic
from reflexarc.runtime.timing.layout import (
    USABLE,
    Durations,
    TickLayout,
    freshest_layout,
    held_layout,
    idle_layout,
    longest_round_trip_ns,
)
from reflexarc.runtime.timing.rates import LEAST_BUS_HZ, least_slots, rates_for

DELAY_TOLERANCE_NS = NS_PER_MS
_FASTEST_CAN_BITRATE = 1_000_000
_LEAST_STOP_NS = 10 * NS_PER_MS  # a stop reaches all motors in this, or in half a policy period


class Budget:
    """Wire times are calculated, and `inference_ns` is measured: in virtual time it is 0."""

    def __init__(
        self, robot: Robot, spec: ControlSpec, traffic: Sequence[Traffic], inference_ns: int
    ) -> None:
        self._robot, self._spec, self._traffic = robot, spec, traffic
        self.rates, self.inference_ns = rates_for(robot, spec), inference_ns
        self._wanted_hz = robot.timing.bus_rate_hz
        self._asked = asked = [bus for bus in traffic if bus.exchange_ns]
        self.exchange_ns = max((bus.exchange_ns for bus in asked), default=0)
        self._spread_ns = max((bus.spread_ns for bus in asked), default=0)
        self._delay_ns = None if spec.timing.delay_s is None else to_ns(spec.timing.delay_s)
        self.idle = idle_layout(self.rates, self.exchange_ns)
        room_ns = USABLE * self.rates.bus_ns - self.exchange_ns
        can_wait = self.rates.slots_per_step > 1 or spec.chunk.steps > 1
        # Half, since the loop has work of its own, and inference is slower on cold caches.
        is_slow = can_wait and inference_ns > room_ns / 2
        self.beside = is_slow if spec.timing.beside is None else spec.timing.beside
        self._check_wires()
        self._check_inference(room_ns)
        if excess := self._too_slow_for_delay(self.layout()):
            raise InputError(f"{spec.path}: timing.delay_s: {excess}")

    def layout(self, round_trip_ns: int = 0, own_ns: int = 0) -> TickLayout:
        """For a robot under control, given what the loop has learnt of its bus and its own work."""
        waits = self.beside and self._spec.chunk.steps == 1
        took = Durations(
            self.exchange_ns,
            self._spread_ns,
            max(round_trip_ns, self.exchange_ns),
            own_ns + (0 if self.beside else self.inference_ns),
            self._inference_slots if waits else 0,
        )
        if self._delay_ns is None:
            return freshest_layout(self.rates, took)
        return held_layout(self.rates, took, self._delay_ns)

    def against_arming(self, round_trip_ns: int, own_ns: int) -> Problem | None:
        """What only measuring shows: an adapter that adds its own time to the wire's."""
        listen_ns = self.idle.listen_ns
        if self._asked and round_trip_ns >= longest_round_trip_ns(self.rates, self.exchange_ns):
            took = f"over {_ms(listen_ns)}" if round_trip_ns >= listen_ns else _ms(round_trip_ns)
            key = "timing.bus_rate_hz" if self._has_spare_slots else "the policy's rate_hz"
            return Problem(
                "budget",
                "buses",
                f"the motors take {took} to answer, of which {_ms(self.exchange_ns)} is wire time: "
                f"too long for {self._bus_hz:g} Hz. Use an adapter that does not buffer, give it "
                f"a USB port of its own, or lower {key}.",
            )
        if excess := self._too_slow_for_delay(self.layout(round_trip_ns, own_ns)):
            return Problem("budget", "delay", f"the policy's timing.delay_s {excess}")
        return None

    def check_sensors(self, max_ages_ns: Mapping[str, int]) -> None:
        for bus in self._traffic:
            if bus.sensor in max_ages_ns and bus.oldest_ns > max_ages_ns[bus.sensor]:
                fix = _timer_advice(bus) or "Raise its rate or its baud rate."
                raise InputError(
                    f"{self._robot.path}: sensors.{bus.sensor}: a sample can be "
                    f"{_ms(bus.oldest_ns)} old, and its limit is {_ms(max_ages_ns[bus.sensor])}. "
                    f"{fix}"
                )

    def notices(self) -> list[str]:
        notices = [advice for bus in self._traffic if (advice := _timer_advice(bus))]
        if self._wanted_hz and not math.isclose(self._wanted_hz, self._bus_hz, rel_tol=2e-3):
            notices.append(f"the bus rate is {self._bus_hz:g} Hz, a multiple of the policy's")
        held_ns = self.layout().latency_ns
        if self._delay_ns is not None and abs(held_ns - self._delay_ns) > NS_PER_MS / 10:
            notices.append(f"the delay is held at {_ms(held_ns)}, the nearest that the buses allow")
        return notices

    def as_dict(self, layout: TickLayout) -> dict[str, Any]:
        return {
            "bus_rate_hz": self._bus_hz,
            "policy_rate_hz": self._spec.rate_hz,
            "sensing": "poll" if layout.polls else "command",
            "inference": "beside" if self.beside else "inline",
            "inference_ms": _number(self.inference_ns),
            "exchange_ms": {bus.bus: _number(bus.exchange_ns) for bus in self._asked},
            "oldest_sample_ms": {b.sensor: _number(b.oldest_ns) for b in self._traffic if b.sensor},
            "expected_latency_ms": _number(layout.latency_ns + self._wait_for_a_chunk_ns(layout)),
            "delay_is_held": layout.holds_delay,
        }

    def _wait_for_a_chunk_ns(self, layout: TickLayout) -> int:
        """What the steps that are dropped add to the latency of the first that is played."""
        if not self.beside or self._spec.chunk.steps == 1:
            return 0
        slots = self._inference_slots
        whole_steps = slots - slots % self.rates.slots_per_step
        return max(slots - layout.lag_slots, whole_steps) * self.rates.bus_ns

    @property
    def _inference_slots(self) -> int:
        return math.ceil(self.inference_ns / self.rates.bus_ns)

    @property
    def _bus_hz(self) -> float:
        return round(self._spec.rate_hz * self.rates.slots_per_step, 6)

    @property
    def _has_spare_slots(self) -> bool:
        return self.rates.slots_per_step > least_slots(self._spec)

    def _slow_down(self, most_hz: float) -> str:
        """The bus rate can go no lower than the policy needs."""
        slots, bus_hz = least_slots(self._spec), math.floor(most_hz)
        if bus_hz >= slots * self._spec.rate_hz and self._has_spare_slots:
            return f"lower timing.bus_rate_hz to {bus_hz} or less"
        slots = 2 if self._spec.timing.interpolate or self._spec.timing.beside else 1
        advice = f"use a policy with a rate_hz of {bus_hz // slots} or less"
        return f"{advice}, with timing.bus_rate_hz at most {bus_hz}" if self._wanted_hz else advice

    def _check_wires(self) -> None:
        usable_ns = USABLE * self.rates.bus_ns
        for bus in self._asked:
            if bus.exchange_ns > usable_ns:
                raise InputError(
                    f"{self._robot.path}: buses.{bus.bus}: its {bus.motors} motors need "
                    f"{_ms(bus.exchange_ns)} for a command and a reply each, and {self._bus_hz:g} "
                    f"Hz leaves {_ms(usable_ns)}. {self._wire_advice(bus, usable_ns)}"
                )
            self._check_stop(bus)

    def _check_stop(self, bus: Traffic) -> None:
        """An adapter's serial line carries replies beside commands, so these could fill a tick."""
        allowed_ns = max(self.rates.policy_ns / 2, _LEAST_STOP_NS)
        each_ns = bus.spread_ns / max(bus.motors - 1, 1)
        if self._robot.buses[bus.bus].kind == "can" and bus.motors * each_ns > allowed_ns:
            fix = f"Split the bus, with at most {max(allowed_ns // each_ns, 1):.0f} on each"
            if self._robot.buses[bus.bus].interface == "slcan":
                fix += ", or raise the baud rate after an @ in `channel`"
            raise InputError(
                f"{self._robot.path}: buses.{bus.bus}: a stop would take "
                f"{_ms(bus.motors * each_ns)} to reach its {bus.motors} motors, and it must within "
                f"{_ms(allowed_ns)}. {fix}."
            )

    def _wire_advice(self, bus: Traffic, usable_ns: float) -> str:
        settings, fixes = self._robot.buses[bus.bus], []
        fitting = bus.motors * (usable_ns - bus.timer_ns) // (bus.exchange_ns - bus.timer_ns)
        if fitting >= 1:
            fixes.append(f"split the bus, with at most {fitting:.0f} on each")
        if settings.kind == "serial":
            fixes.append("raise the baud rate")
        elif settings.interface == "slcan":
            fixes.append("raise the bit rate, or the baud rate after an @ in `channel`")
        elif settings.bitrate < _FASTEST_CAN_BITRATE:
            fixes.append("raise the bit rate")
        elif settings.port:
            fixes.append("use a SocketCAN adapter, which is faster")
        if (most_hz := USABLE * NS_PER_S / bus.exchange_ns) >= LEAST_BUS_HZ:
            fixes.append(self._slow_down(most_hz))
        return f"{', or '.join(fixes).capitalize()}. {_timer_advice(bus)}".rstrip()

    def _check_inference(self, room_ns: float) -> None:
        rates, chunk = self.rates, self._spec.chunk
        fix = "Use a smaller network, a faster computer or a lower rate_hz."
        if not self.beside:
            allowed_ns = room_ns
            if self._spec.timing.beside is False:
                fix += " Or take out timing.beside = false."
        elif chunk.steps == 1:
            allowed_ns = rates.policy_ns - rates.bus_ns
        else:  # each chunk must last until the next has come
            allowed_ns = min(chunk.steps // 2, chunk.steps - chunk.renew_after) * rates.policy_ns
            sooner = 2 * chunk.renew_after > chunk.steps
            fix += " Or renew its chunks sooner." if sooner else " Or export longer chunks."
        if self.inference_ns > allowed_ns:
            raise InputError(
                f"{self._spec.path}: network: inference takes {_ms(self.inference_ns)} on this "
                f"computer, and there is time for {_ms(allowed_ns)}. {fix}"
            )

    def _too_slow_for_delay(self, layout: TickLayout) -> str | None:
        if self._delay_ns is None or layout.latency_ns <= self._delay_ns + DELAY_TOLERANCE_NS:
            return None
        return (
            f"is {_ms(self._delay_ns)}, and the nearest that can be held is "
            f"{_ms(layout.latency_ns)}. Spread the motors over more buses, change the bus rate, or "
            "leave the delay out to get the freshest state."
        )


def _timer_advice(bus: Traffic) -> str:
    if bus.timer_ns <= NS_PER_MS:
        return ""
    return (
        f"The USB adapter of bus '{bus.bus}' holds bytes back for up to {_ms(bus.timer_ns)}. "
        f"Shorten its latency timer: echo 1 | sudo tee {bus.timer_file}"
    )


def _number(duration_ns: float) -> float:
    return round(duration_ns / NS_PER_MS, 3)


def _ms(duration_ns: float) -> str:
    ms = duration_ns / NS_PER_MS
    return f"{ms:.3g} ms" if ms < 100 else f"{round(ms, 1):g} ms"
