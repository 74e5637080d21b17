"""Drives as users find them: old, new from the box, or set up otherwise than the file says."""

import json

import numpy as np
import pytest

from reflexarc.firmware_bridge.odrive import protocol
from reflexarc.firmware_bridge.odrive.protocol import Command
from reflexarc.firmware_bridge.odrive.settings import HARD_MAX, INPUT_SCALES
from reflexarc.hil.wire.can_wire import CanFrame

from families import ENDPOINTS, ODRIVE, USUAL_SAG, each, light_arm, sag
from scanning import Workshop
from support import (
    motors,
    refusal,
    restart,
    true_positions,
    until_holding,
    until_ready,
    until_running,
)

REVERSED = {"stored": {"direction": -1}}
WATCHDOG = {
    "defaults.*.options": ODRIVE | {"watchdog_s": 0.2},
    "safety.accept_no_motor_timeout": False,
    "safety.stop": "damp",
}


def built(arm, emulator, family="odrive_0.5"):
    """On 0.5, with only the option that is required."""
    options = {"defaults.*.options": ODRIVE} if family == "odrive_0.5" else {}
    return light_arm(arm, family).edit({"joints.shoulder.emulator": emulator} | options)


def facts_of(session):
    return session.loop._backend.motors.facts.of["shoulder"]


def true_torques(session):
    session.rig.twin.sync()
    return session.rig.twin.torque.copy()


def watched(session, seconds, measure):
    """Its values at every millisecond, so also between ticks."""
    values = []
    session.loop.clock.call_every(1_000_000, lambda: values.append(measure(session)))
    session.run(seconds)
    return np.array(values)


def failed_arming(session):
    """Why it failed. Meanwhile no motor may have pulled, and in the end all are off."""
    until_ready(session)
    session.order("arm")
    assert np.abs(watched(session, 0.8, true_torques)).max() < 0.02
    assert not any(motor.running for motor in motors(session))
    return session.loop.faults[0]["message"]


@pytest.mark.parametrize("firmware", ["0.5.6", "0.5.5", "0.6.11"])
def test_the_spring_carries_its_load_between_ticks_too(arm, firmware):
    with built(arm, {"firmware": firmware}, f"odrive_{firmware[:3]}").session() as session:
        assert sag(session) == USUAL_SAG
        assert watched(session, 0.5, true_torques)[:, 0] == pytest.approx(1.06, abs=0.05)


@pytest.mark.parametrize("firmware", ["0.5.6", "0.5.5"])
@pytest.mark.parametrize("direction", [1, -1])
def test_torque_has_its_true_sign_whichever_way_the_motor_is_wired(arm, firmware, direction):
    emulator = {"firmware": firmware, "stored": {"direction": direction}}
    with built(arm, emulator).session() as session:
        assert sag(session) == USUAL_SAG
        assert session.pipeline.state.torque == pytest.approx(true_torques(session), abs=0.02)
        assert firmware in facts_of(session)["firmware"].text
        assert facts_of(session)["ranges"].is_proved


@pytest.mark.parametrize("order", ["arm", "park"])
@pytest.mark.parametrize(("options", "least_nm"), [({}, -0.05), ({"encoder_direction": -1}, 0.7)])
def test_a_reversed_axis_that_is_found_holding_is_never_pulled_down(arm, order, options, least_nm):
    files = built(arm, REVERSED).edit({"joints.shoulder.options": ODRIVE | options})
    with files.session() as session:
        until_running(session)
        session.run(0.5)
        session.order("stop")
        session.run(1)
        restart(session, files)
        until_ready(session)
        session.order(order)
        before = true_positions(session)[0]
        assert watched(session, 0.06, true_torques)[:, 0].min() > least_nm
        assert true_positions(session)[0] == pytest.approx(before, abs=0.02 if options else 0.05)
        session.run(0.2)
        assert session.pipeline.state.torque == pytest.approx(true_torques(session), abs=0.15)


def test_a_wrong_direction_in_the_robot_file_is_named(arm):
    files = built(arm, REVERSED).edit({"defaults.*.options.encoder_direction": 1})
    with files.session() as session:
        assert "shoulder needs options.encoder_direction = -1" in failed_arming(session)


def find_running(session, control_mode):
    """Another program has left the shoulder in closed loop."""
    frames = {Command.SET_MODE: protocol.set_mode(control_mode), Command.SET_STATE: b"\x08"}
    for command, data in frames.items():
        motors(session)[0].receive(CanFrame(protocol.can_id(1, command), data))
    session.loop.clock.sleep_until(10**7)
    until_ready(session)
    assert motors(session)[0].running


def test_an_axis_that_is_found_running_in_another_mode_gets_its_spring(arm):
    with light_arm(arm, "odrive_0.5").session() as session:
        find_running(session, protocol.TORQUE_MODE)
        assert sag(session) == USUAL_SAG


def test_old_firmware_that_is_found_holding_is_named_as_it_is_taken_over(arm):
    with built(arm, {"firmware": "0.5.4"}).session() as session:
        find_running(session, protocol.POSITION_MODE)
        session.order("arm")
        assert session.run(0.5, lambda: session.mode == "fault")
        assert "older than 0.5.5" in session.loop.faults[0]["message"]


def test_an_axis_with_anticogging_is_armed_and_its_torque_has_the_true_sign(arm):
    with built(arm, {"stored": {"direction": -1, "anticogging_nm": -0.02}}).session() as session:
        assert sag(session) == USUAL_SAG
        assert session.pipeline.state.torque == pytest.approx(true_torques(session), abs=0.02)
        assert not facts_of(session)["ranges"].is_proved


@pytest.mark.parametrize(
    ("emulator", "words"),
    [
        ({"firmware": "0.5.3"}, "older than 0.5.5"),
        ({"firmware": "0.5.4"}, "older than 0.5.5"),
        ({"stored": {"torque_constant": 0.6}}, "has the torque constant 0.6"),
        ({"firmware": "0.5.5", "stored": {"torque_constant": 0.04}}, "torque constant 0.04"),
    ],
)
def test_old_firmware_or_another_torque_constant_is_named_before_any_torque(arm, emulator, words):
    with built(arm, emulator).session() as session:
        assert words in failed_arming(session)


@each("odrive_0.5", "odrive_0.6")
def test_an_axis_that_is_not_calibrated_is_named(arm, family):
    with built(arm, {"stored": {"calibrated": 0}}, family).session() as session:
        assert "shoulder reports that it is not calibrated" in failed_arming(session)


@pytest.mark.parametrize(
    ("stored", "changes", "words"),
    [
        ({"enable_watchdog": 0}, WATCHDOG, "did not time out"),
        ({"watchdog_timeout": 2}, WATCHDOG, "did not time out"),
        ({"enable_watchdog": 1, "watchdog_timeout": 0.002}, {}, "has its watchdog on"),
        ({"heartbeat_rate_ms": 0}, {}, "heartbeat_rate_ms"),
        ({"baud_rate": 250_000}, {}, "bit rate"),
    ],
)
def test_a_stored_setting_that_cannot_be_read_is_found_out(arm, stored, changes, words):
    with built(arm, {"stored": stored}).edit(changes).session() as session:
        assert words in refusal(session)


def test_a_watchdog_that_would_drop_a_hold_is_named_although_it_has_been_cleared(arm):
    with built(arm, {"stored": {"enable_watchdog": 1, "watchdog_timeout": 0.5}}).session() as s:
        s.loop.clock.sleep_until(10**9)
        assert "has its watchdog on" in refusal(s)


def test_a_stored_watchdog_is_proved_while_the_axis_is_idle(arm):
    with light_arm(arm, "odrive_0.5").edit(WATCHDOG).session() as session:
        until_holding(session)
        assert facts_of(session)["settings"].is_proved
        assert list(session.loop.faults) == []


@pytest.mark.parametrize(
    ("stored", "words"),
    [
        ({"input_torque_scale": 100}, "input_torque_scale = 1000"),
        ({"current_hard_max": 8}, "would trip at 8 A"),
    ],
)
def test_other_settings_are_checked_through_the_endpoints(arm, stored, words):
    files = built(arm, {"stored": stored}, "odrive_0.6")
    more = {name: {"id": 400 + i, "type": "uint32"} for i, name in enumerate(INPUT_SCALES)}
    endpoints = ENDPOINTS["endpoints"] | more | {HARD_MAX: {"id": 410, "type": "float"}}
    text = json.dumps(ENDPOINTS | {"endpoints": endpoints})
    files.robot.with_name("flat_endpoints.json").write_text(text)
    with files.session() as session:
        assert words in refusal(session)


def test_drives_from_their_boxes_are_told_apart_and_then_named_as_not_calibrated(arm):
    shop = Workshop(arm, "odrive_0.6", {"defaults.*.emulator.factory_id": True})
    assert "shared_id" in [difference.kind for difference in shop.differences()]
    shop.inject("power:shoulder")
    shop.set_id("elbow", settled=())
    assert shop.emulators["elbow"].stored_id == 2
    with arm.edit({"joints.elbow.emulator.factory": True}).session() as session:
        assert "odrivetool" in refusal(session)


@pytest.mark.parametrize("firmware", ["0.5.6", "0.6.10"])
def test_a_scan_names_the_bit_rate_of_a_drive_from_its_box(arm, firmware):
    emulator = {"defaults.*.emulator": {"factory_id": True, "firmware": firmware}}
    (difference,) = Workshop(arm, f"odrive_{firmware[:3]}", emulator).differences()
    assert "250000" in difference.text
