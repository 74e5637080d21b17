"""What a driver has found out reaches the operator, and stops the robot only where it must."""

import math

import pytest

from reflexarc.runtime.errors import RefusedError
from reflexarc.runtime.hal import Problem

from support import counts, until_ready


def test_a_drivers_warning_is_given_once_and_stops_nothing(running, arm):
    session, heard = running(arm, "sim"), []
    session.loop.on_event.append(heard.append)
    for volts in 8.4, 8.3:
        session.pipeline.state.warn(Problem("supply", "elbow", f"elbow is at {volts} V"))
        session.run(0.2)
    assert [(event["event"], event["message"]) for event in heard] == [
        ("warning", "elbow is at 8.4 V")
    ]
    assert (session.mode, counts(session)) == ("running", {"supply_warning": {"elbow": 1}})


@pytest.mark.parametrize(
    ("delay_ns", "why"), [(math.nan, "imu has not been timed"), (36e6, "imu answers 36 ms late")]
)
def test_a_sensor_that_is_late_or_not_yet_timed_refuses_arming(balancer, delay_ns, why):
    with balancer.session("sim") as session:
        delays_ns = session.pipeline.state.sensor_delay_ns
        delays_ns["imu"] = delay_ns
        session.run(0.5)
        with pytest.raises(RefusedError, match=why):
            session.order("arm")
        delays_ns["imu"] = 34e6
        until_ready(session)
