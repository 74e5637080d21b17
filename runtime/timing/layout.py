"""How a tick is laid out in its slot. Plain arithmetic on durations; see docs/timing.md."""

import math
from functools import partial
from typing import NamedTuple

from reflexarc.runtime.timing.rates import UNHURRIED_NS, Rates

USABLE = 0.9  # of a period: the rest is for slow reads, and for what varies
_WORK_MARGIN = 1.5  # under a held delay, so that slow work does not make the command late


class Durations(NamedTuple):
    """Each is that of the slowest bus, since all are asked at once."""

    exchange_ns: int  # wire time of a frame to every motor, and of their replies
    spread_ns: int  # from the first motor's hearing its frame to the last one's
    round_trip_ns: int  # an exchange as measured, with the adapter and the motors' own delay
    work_ns: int  # from state to command, inside the tick
    inference_slots: int = 0  # that pass before a result comes from beside the loop


class TickLayout(NamedTuple):
    slots: int  # that a tick lasts
    listen_ns: int  # how long it waits for replies, at most
    polls: bool = True  # otherwise the last tick's command serves as the request
    early_ns: int = 0  # by which a policy step starts ahead of its slot
    holds_delay: bool = False  # whether the delay is held
    lag_slots: int = 0  # from the tick that observes to the one that sends
    send_after_ns: int = 0  # from that tick's start
    settle_ns: int = 0  # from a poll: how long it can wait for stragglers and still send in time
    latency_ns: int = 0  # expected, from the oldest joint sample to the last command delivered


def idle_layout(rates: Rates, exchange_ns: int) -> TickLayout:
    """For a robot that is not under control: slower ticks, with room to set its motors up."""
    roomy_ns = min(max(rates.safety_ns, 4 * exchange_ns), UNHURRIED_NS)
    slots = max(roomy_ns // rates.bus_ns, math.ceil(2 * exchange_ns / USABLE / rates.bus_ns), 1)
    return TickLayout(slots, slots * rates.bus_ns // 2)


def longest_round_trip_ns(rates: Rates, exchange_ns: int) -> float:
    """Only a step waits for replies, so with ticks between steps they may come a little late."""
    in_a_tick_ns = rates.bus_ns * (1.5 if rates.slots_per_step > 1 else 1)
    return min(idle_layout(rates, exchange_ns).listen_ns, in_a_tick_ns)


def freshest_layout(rates: Rates, took: Durations) -> TickLayout:
    """Poll if a period has room for two exchanges. Otherwise each command is the next request,
    and a policy step starts as soon as its replies are due.
    """
    bus_ns, trip_ns = rates.bus_ns, took.round_trip_ns
    after_replies_ns = took.work_ns + took.inference_slots * bus_ns + took.spread_ns
    if _can_poll(bus_ns, took):
        return TickLayout(1, bus_ns // 2, latency_ns=trip_ns + after_replies_ns)
    early_ns = max(bus_ns - trip_ns, 0) if rates.slots_per_step > 1 else 0
    waited_ns = bus_ns - took.work_ns if rates.slots_per_step == 1 else trip_ns
    if took.inference_slots:  # its result is collected on the grid
        waited_ns = bus_ns
    return TickLayout(1, bus_ns // 2, False, early_ns, latency_ns=waited_ns + after_replies_ns)


def held_layout(rates: Rates, took: Durations, delay_ns: int) -> TickLayout:
    """The layout whose latency is nearest to the delay. A command cannot go out while a poll has
    the wire, so near a whole number of periods the command is made the poll.
    """
    bus_ns, work_ns = rates.bus_ns, round(_WORK_MARGIN * took.work_ns)
    wanted_ns = delay_ns - took.spread_ns  # from the request to the command's sending
    # A late reply is still awaited: the sample before it is a whole period older.
    held = partial(TickLayout, slots=1, listen_ns=bus_ns // 2, holds_delay=True)
    layouts = []
    if _can_poll(bus_ns, took):
        latest_ns = bus_ns - max(took.exchange_ns + work_ns, bus_ns // 50)
        for lag in (wanted_ns // bus_ns, wanted_ns // bus_ns + 1):
            lag = max(lag, took.inference_slots)
            after_ns = max(min(wanted_ns - lag * bus_ns, latest_ns), took.round_trip_ns + work_ns)
            settle_ns = min(bus_ns // 2, after_ns - work_ns)
            latency_ns = lag * bus_ns + after_ns + took.spread_ns
            layouts.append(
                held(
                    lag_slots=lag,
                    send_after_ns=after_ns,
                    settle_ns=settle_ns,
                    latency_ns=latency_ns,
                )
            )
    if took.exchange_ns:
        lag = max(round(wanted_ns / bus_ns) - 1, took.inference_slots)
        latency_ns = (lag + 1) * bus_ns + took.spread_ns
        after_ns = min(work_ns, max(bus_ns - took.round_trip_ns, took.work_ns))
        layouts.append(
            held(polls=False, lag_slots=lag, send_after_ns=after_ns, latency_ns=latency_ns)
        )
    return min(layouts, key=lambda layout: abs(layout.latency_ns - delay_ns))


def _can_poll(bus_ns: int, took: Durations) -> bool:
    """The replies to a command must be in before the next poll, or they would pass for its own."""
    return not took.exchange_ns or 2 * took.round_trip_ns + took.work_ns <= USABLE * bus_ns
