from hypothesis import assume, given
from hypothesis import strategies as st

from reflexarc.runtime.timing.layout import (
    USABLE,
    Durations,
    freshest_layout,
    held_layout,
    idle_layout,
)
from reflexarc.runtime.timing.rates import Rates

US = 1000
GO2 = Durations(
    exchange_ns=1920 * US, spread_ns=800 * US, round_trip_ns=2000 * US, work_ns=200 * US
)


@st.composite
def feasible(draw):
    rates = Rates(draw(st.integers(500, 50_000)) * US, draw(st.integers(1, 20)))
    exchange_ns = draw(st.integers(1, 15)) * 320 * US
    trip_ns, work_ns = exchange_ns + draw(st.integers(0, 1000)) * US, draw(st.integers(0, 500)) * US
    assume(trip_ns + work_ns <= USABLE * rates.bus_ns)
    return rates, Durations(exchange_ns, exchange_ns // 2 - 160 * US, trip_ns, work_ns)


def test_it_polls_where_two_exchanges_fit_and_otherwise_lets_the_command_ask():
    roomy, tight = (
        freshest_layout(Rates(20_000 * US, 1), GO2),
        freshest_layout(Rates(4000 * US, 5), GO2),
    )
    assert (roomy.polls, roomy.early_ns, roomy.latency_ns) == (True, 0, 3000 * US)
    assert (tight.polls, tight.early_ns, tight.latency_ns) == (False, 2000 * US, 3000 * US)


@given(feasible(), st.integers(0, 500_000))
def test_a_held_command_leaves_after_the_replies_and_clears_the_wire_for_the_next_poll(case, us):
    rates, took = case
    plan = held_layout(rates, took, us * US)
    assert plan.lag_slots >= 0
    assert took.work_ns <= plan.send_after_ns <= rates.bus_ns
    if plan.polls:
        assert took.round_trip_ns <= plan.settle_ns <= plan.send_after_ns
        assert took.round_trip_ns < plan.listen_ns
        assert plan.send_after_ns + took.exchange_ns <= rates.bus_ns + took.work_ns


@given(feasible(), st.integers(0, 500_000))
def test_any_delay_of_a_period_or_more_is_met_to_half_a_period(case, us):
    rates, took = case
    delay_ns = rates.bus_ns + took.spread_ns + us * US
    assert abs(held_layout(rates, took, delay_ns).latency_ns - delay_ns) <= rates.bus_ns / 2


@given(feasible())
def test_an_idle_robots_ticks_have_room_for_a_poll_and_a_setting(case):
    rates, took = case
    assert idle_layout(rates, took.exchange_ns).slots * rates.bus_ns >= 2 * took.exchange_ns
