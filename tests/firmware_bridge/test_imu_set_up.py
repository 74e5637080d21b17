"""IMUs from the factory, with old firmware, and behind a delay."""

import re

import numpy as np
import pytest

from reflexarc.firmware_bridge.witmotion.protocol import Register
from reflexarc.runtime.errors import InputError

from scanning import Workshop
from support import (
    ESTOP,
    counts,
    facts_of,
    noticed,
    refusal,
    until_holding,
    until_ready,
    warnings_of,
)

WITMOTION = {"sensors.imu.device": "witmotion", "buses.imu.baud": 115200}
UNITS = {"hipnuc": {}, "witmotion": WITMOTION, "bridge": {"sensors.imu.device": "bridge"}}
each_unit = pytest.mark.parametrize("unit", ["hipnuc", "witmotion"])


def emulated(balancer, unit, **settings):
    return balancer.edit(UNITS[unit] | {"sensors.imu.emulator": settings})


def milliseconds_in(text):
    return float(re.search(r"([\d.]+) ms", text)[1])


# Delay


@each_unit
@pytest.mark.parametrize("delay_ms", [50, 100, 300])
def test_an_imu_that_is_late_from_the_start_is_refused_with_its_delay(balancer, unit, delay_ms):
    with balancer.edit(UNITS[unit]).session() as session:
        session.inject(f"delay:imu,ms={delay_ms}")
        why = refusal(session, 2 + delay_ms / 50)
        assert why.startswith("cannot arm: imu answers")
        assert milliseconds_in(why) == pytest.approx(delay_ms, abs=4)


@each_unit
@pytest.mark.parametrize("delay_ms", [100, 610, 1000])
def test_a_late_imu_is_at_no_time_ready(balancer, unit, delay_ms):
    with balancer.edit(UNITS[unit]).session() as session:
        session.inject(f"delay:imu,ms={delay_ms}")
        assert not session.run(8, lambda: session.loop.core.problem is None)


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize("delay_ms", [0, 7])
def test_a_small_delay_is_on_record_and_raises_nothing(balancer, unit, delay_ms):
    with balancer.edit(UNITS[unit]).session() as session:
        session.inject(*[f"delay:imu,ms={delay_ms}"] if delay_ms else [])
        until_holding(session)
        is_proved, text = facts_of(session)["imu"]["delay"]
        assert (is_proved, counts(session)) == (True, {})
        ways = 2 if unit == "bridge" else 1  # that the emulated line delays
        assert milliseconds_in(text) == pytest.approx(ways * delay_ms, abs=2)


@each_unit
@pytest.mark.parametrize(("delay_ms", "changes"), [(22, {}), (60, {"sensors.imu.max_age_s": 0.1})])
def test_a_delay_that_the_robot_file_allows_is_a_warning(balancer, unit, delay_ms, changes):
    with balancer.edit(UNITS[unit] | changes).session() as session:
        session.inject(f"delay:imu,ms={delay_ms}")
        until_ready(session)
        session.run(0.1)
        assert counts(session) == {"late_sensor_warning": {"imu": 1}}
        assert milliseconds_in(warnings_of(session)[0]) == pytest.approx(delay_ms, abs=3)


@each_unit
def test_an_idle_robot_notices_a_delay_begin_and_end(balancer, unit):
    with balancer.edit(UNITS[unit]).session() as session:
        until_ready(session)
        session.inject("delay:imu+4,ms=60")
        assert "imu" in refusal(session, 3.5)
        session.run(0.5)
        until_holding(session)


@each_unit
def test_nothing_is_asked_of_an_imu_while_the_robot_runs(running, balancer, unit):
    session, heard = running(balancer.edit(UNITS[unit])), []
    session.rig.devices.wires["imu"].to_device = heard.append
    session.run(2.5)
    assert (heard, session.mode) == ([], "running")


# From the factory


@pytest.mark.parametrize(("stored_hz", "wanted_hz", "period_ms"), [(100, 125, 8), (400, 200, 2.5)])
def test_a_hipnuc_is_sped_up_before_arming_and_never_slowed(
    balancer, stored_hz, wanted_hz, period_ms
):
    files = emulated(balancer, "hipnuc", stored={"rate_hz": stored_hz})
    with files.edit({"sensors.imu.rate_hz": wanted_hz}).session() as session:
        until_ready(session)
        assert session.rig.devices.emulators["imu"].period_ns == period_ms * 1e6
        facts = facts_of(session)["imu"]
        assert (facts["model"], facts["firmware"]) == ((True, "emulator"), (True, "156"))
        assert (facts["settings"].is_proved, counts(session)) == (True, {})


def test_a_hipnuc_that_was_unplugged_gets_its_rate_again(running, balancer):
    session = running(balancer)
    noticed(session, "unplug:imu+0.3", 0.11)
    session.run(3)
    assert session.rig.devices.emulators["imu"].period_ns == 5e6


@pytest.mark.parametrize("stored_hz", [100, 200])
def test_a_hipnuc_that_answers_no_command_is_used_with_what_is_unknown_on_record(
    balancer, stored_hz
):
    files = emulated(balancer, "hipnuc", firmware="AT", stored={"rate_hz": stored_hz})
    with files.session() as session:
        assert session.run(2.5, lambda: session.loop.core.problem is None)
        until_holding(session)
        facts = facts_of(session)["imu"]
        assert not (facts["firmware"].is_proved or facts["delay"].is_proved)
        assert facts["settings"].is_proved == (stored_hz == 200)
        slow = ["imu sends 100 samples a second, not 200"] if stored_hz == 100 else []
        assert [warning[:39] for warning in warnings_of(session)] == slow


@pytest.mark.parametrize(("rate_hz", "code"), [(200, 0), (100, 1), (50, 2), (20, 4)])
def test_a_witmotions_bandwidth_is_the_lowest_above_its_rate(balancer, rate_hz, code):
    with balancer.edit(WITMOTION | {"sensors.imu.rate_hz": rate_hz}).session() as session:
        until_ready(session)
        assert session.rig.devices.emulators["imu"].registers[Register.BANDWIDTH] == code


def test_a_witmotion_from_the_factory_shows_a_turn_with_no_lag(balancer):
    with emulated(balancer, "witmotion", factory=True).session() as session:
        until_ready(session)
        session.run(0.1)
        twin = session.rig.twin
        twin.sync()
        twin.base_velocity[5] = 1
        session.tick()
        turning = np.linalg.norm(session.pipeline.state.sensors["imu"][4:7])
        assert turning == pytest.approx(1, abs=0.01)


def test_a_witmotion_without_a_bandwidth_setting_is_used_with_a_warning(balancer):
    with balancer.edit(WITMOTION).session() as session:
        unit = session.rig.devices.emulators["imu"]
        write = unit._write
        unit._write = lambda *args: args[0] == Register.BANDWIDTH or write(*args)
        until_holding(session)
        assert "does not take a bandwidth of 256 Hz" in warnings_of(session)[0]


def test_an_old_witmotion_is_refused_until_its_rate_has_been_saved_in_it(balancer):
    with emulated(balancer, "witmotion", firmware="2020").session() as session:
        assert "does not send at 200 Hz. Set and save that" in refusal(session)
    files = emulated(balancer, "witmotion", firmware="2020", stored={"rate_hz": 200})
    with files.session() as session:
        until_holding(session)


@pytest.mark.parametrize(
    ("unit", "fix"),
    [
        ("hipnuc", "`SERIALCONFIG 921600`, `SAVECONFIG` and `REBOOT`"),
        ("witmotion", "set its baud rate to 115200 with WitMotion's tool, and save"),
    ],
)
def test_a_unit_at_its_factory_baud_rate_is_named_with_the_fix(balancer, unit, fix):
    files = emulated(balancer, unit, factory_id=True)
    (difference,) = Workshop(files).differences()
    assert (difference.kind, fix in difference.text) == ("wrong_baud", True)
    assert "`baud =" not in difference.text  # which could not carry its rate
    with files.session() as session:
        assert fix in refusal(session)


@pytest.mark.parametrize(
    ("unit", "settings", "message"),
    [
        ("hipnuc", {"firmware": "1"}, "Choose from: 156, AT"),
        ("hipnuc", {"stored": {"rate_hz": 0}}, "cannot be 0. Give 1 to 1000"),
        ("witmotion", {"stored": {"bandwidth_hz": 20}}, "cannot be 20. Choose from: 256"),
        ("bridge", {"stored": {"rate_hz": 1}}, "has no setting 'rate_hz'"),
    ],
)
def test_settings_that_no_unit_has_are_refused(balancer, unit, settings, message):
    with pytest.raises(InputError, match=message):
        emulated(balancer, unit, **settings).session()


def test_a_closed_switch_is_not_taken_for_proof_that_it_opens(balancer):
    with balancer.edit(ESTOP).session() as session:
        until_ready(session)
        assert not facts_of(session)["button"]["model"].is_proved
        session.inject("estop+0.2")
        session.run(0.1)
        assert facts_of(session)["button"]["model"].is_proved
