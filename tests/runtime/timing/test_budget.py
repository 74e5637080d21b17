import os

import pytest

from reflexarc.firmware_bridge.transports import serial_link
from reflexarc.runtime.errors import InputError, RefusedError
from reflexarc.runtime.policy.network import Network

from support import until_ready

FAST = {"timing.bus_rate_hz": 500}


def refusal(files):
    with pytest.raises(InputError) as error:
        files.session()
    return str(error.value)


@pytest.fixture
def inference_takes(monkeypatch):
    return lambda ms: monkeypatch.setattr(Network, "measure_ns", lambda *_: round(ms * 1e6))


def test_a_bus_too_full_for_its_rate_is_refused_with_advice_that_works(go2):
    message = refusal(go2.edit({"timing.bus_rate_hz": 1000}))
    assert "buses.front: its 6 motors need 1.92 ms" in message
    assert "Split the bus, with at most 2 on each" in message
    assert "lower timing.bus_rate_hz to 468 or less" in message
    with go2.edit({"timing.bus_rate_hz": 468}).session() as session:
        until_ready(session)
        assert session.notices == ["the bus rate is 450 Hz, a multiple of the policy's"]


@pytest.mark.parametrize(("interpolate", "policy_hz"), [(False, 46), (True, 23)])
def test_advice_never_takes_the_bus_rate_below_what_the_policy_needs(go2, interpolate, policy_hz):
    slow = {"timing.bus_rate_hz": 100, "buses.front.bitrate": 100_000}
    message = refusal(go2.edit(slow, {"timing.interpolate": interpolate}))
    assert f"rate_hz of {policy_hz} or less, with timing.bus_rate_hz at most 46" in message
    go2.edit({"timing.bus_rate_hz": 46}, {"rate_hz": policy_hz}).session().close()


def test_a_slow_bus_is_told_to_raise_its_bit_rate(arm):
    assert "raise the bit rate" in refusal(arm.edit(FAST | {"buses.can.bitrate": 250_000})).lower()


def test_a_bus_rate_below_the_policys_is_refused(arm):
    assert "Raise it to 50" in refusal(arm.edit({"timing.bus_rate_hz": 25}))


def test_a_slow_policy_gets_a_bus_rate_at_which_ramps_are_smooth(arm):
    with arm.edit(policy={"rate_hz": 3}).session() as session:
        assert session.loop.budget.as_dict(session.loop.pacer.layout)["bus_rate_hz"] == 21
    assert "Raise it to 21" in refusal(arm.edit({"timing.bus_rate_hz": 20}))


@pytest.mark.parametrize("key", ["interpolate", "beside"])
def test_what_needs_ticks_between_steps_says_so(arm, key):
    assert "bus_rate_hz to 100 or more" in refusal(arm.edit(policy={f"timing.{key}": True}))


def test_a_delay_shorter_than_the_wire_allows_is_refused(go2):
    message = refusal(go2.edit(policy={"timing.delay_s": 0.001}))
    assert "is 1 ms, and the nearest that can be held is 2.72 ms" in message


def test_a_network_too_slow_for_its_period_is_refused(arm, inference_takes):
    inference_takes(19.5)
    assert "inference takes 19.5 ms on this computer" in refusal(arm)
    assert "there is time for 18 ms" in refusal(arm.edit(FAST))


@pytest.mark.parametrize(("ms", "where"), [(0.1, "inline"), (5, "beside")])
def test_a_network_too_slow_for_the_bus_period_goes_beside_the_loop(
    arm, inference_takes, ms, where
):
    inference_takes(ms)
    with arm.edit(FAST).session() as session:
        assert session.loop.budget.as_dict(session.loop.pacer.layout)["inference"] == where


def test_a_network_that_may_not_go_beside_the_loop_is_refused_if_it_is_slow(arm, inference_takes):
    inference_takes(5)
    assert "take out timing.beside = false" in refusal(arm.edit(FAST, {"timing.beside": False}))


def test_an_adapter_that_is_slower_than_its_wire_refuses_arming(arm):
    with arm.edit(FAST).session() as session:
        session.inject("delay+3,ms=1.5")
        session.run(2.5)
        with pytest.raises(
            RefusedError, match=r"take 3\.\d+ ms to answer, of which 0.64 ms is wire"
        ):
            session.order("arm")
        until_ready(session)


def test_a_sensor_too_slow_for_its_age_limit_is_refused(balancer):
    message = refusal(balancer.edit({"sensors.imu.max_age_s": 0.004}))
    assert "sensors.imu: a sample can be 5.89 ms old, and its limit is 4 ms" in message


def test_a_usb_latency_timer_is_counted_and_the_command_to_shorten_it_given(
    balancer, tmp_path, monkeypatch
):
    timer = tmp_path / "ttyUSB7" / "latency_timer"
    timer.parent.mkdir()
    timer.write_text("16\n")
    monkeypatch.setattr(serial_link, "USB_SERIAL_DEVICES", tmp_path)
    monkeypatch.setattr(os, "ttyname", lambda _: "/dev/ttyUSB7")
    with balancer.session() as session:
        assert f"echo 1 | sudo tee {timer}" in session.notices[0]
    assert "21.9 ms old" in (message := refusal(balancer.edit({"sensors.imu.max_age_s": 0.02})))
    assert "latency timer" in message
