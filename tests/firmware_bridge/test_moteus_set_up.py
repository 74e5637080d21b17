"""Controllers as users find them: old, new from the box, or set up for something else."""

import contextlib
import math

import numpy as np
import pytest

from reflexarc.firmware_bridge.moteus import protocol
from reflexarc.firmware_bridge.moteus.protocol import Mode, Register, Type, write
from reflexarc.firmware_bridge.transports.can_frame import EXTENDED
from reflexarc.hil.wire.can_wire import CanFrame
from reflexarc.runtime.errors import RefusedError

from families import USUAL_SAG, light_arm, sag
from scanning import Workshop
from support import WAIVED, motors, refusal, true_positions, until_ready

OLD = {"firmware": "0.1-20241114"}


def built(arm, emulator, joint="elbow"):
    return light_arm(arm, "moteus").edit({f"joints.{joint}.emulator": emulator})


def facts_of(session):
    return session.loop._backend.motors.facts.of


def stays_put(session, seconds):
    before = true_positions(session)
    return not session.run(seconds, lambda: np.abs(true_positions(session) - before).max() > 0.05)


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_old_firmware_is_refused_before_a_damped_stop_could_drive_it(arm, ending):
    with built(arm, OLD).edit({"safety.stop": "damp"}).session() as session:
        session.run(2)
        with contextlib.suppress(RefusedError):
            session.order("arm")
        session.run(0.1)
        session.inject("kill") if ending == "kill" else session.order("stop")
        assert stays_put(session, 1)
        message = session.pipeline.state.problems[1].message
    assert "firmware ABI 0x0109" in message and "0.1-20250327" in message
    assert "--target 2 --flash" in message


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_old_firmware_that_is_found_holding_is_not_driven_by_a_park_or_its_stop(arm, ending):
    changes = {"safety.stop": "damp", "defaults.*.options.armed_prefix": 0}
    with built(arm, OLD).edit(changes).session() as session:
        hold = write(Type.INT8, Register.MODE, Mode.POSITION)
        hold += write(Type.FLOAT, Register.TARGET, math.nan, 0, 0, 30, 120)
        hold += write(Type.FLOAT, Register.WATCHDOG, math.nan)
        motors(session)[1].receive(CanFrame(2, hold, fd=True))
        session.loop.clock.sleep_until(10**7)  # by when it has started
        session.run(2)
        assert motors(session)[1].running
        with contextlib.suppress(RefusedError):
            session.order("park")
        session.run(0.1)
        session.inject("kill") if ending == "kill" else session.order("stop")
        assert stays_put(session, 1)
        assert "0.1-20250327" in session.pipeline.state.problems[1].message


def test_the_oldest_firmware_that_is_taken_has_the_same_spring(arm):
    with built(arm, {"firmware": "0.1-20250327"}, "shoulder").session() as session:
        assert sag(session) == USUAL_SAG
        facts = facts_of(session)
    assert [facts[name]["firmware"] for name in facts] == [(True, "ABI 0x010a"), (True, "1.1.0")]
    assert facts["elbow"].keys() == {"model", "firmware", "ranges", "settings"}


def test_one_from_its_box_gets_an_id_and_then_every_fix_at_once(arm):
    shop = Workshop(arm, "moteus", {"joints.elbow.emulator": {"factory": True, "factory_id": True}})
    shop.inject("power:shoulder")
    shop.set_id("elbow", settled=())
    stored = shop.emulators["elbow"].console.stored
    with arm.edit({"joints.elbow.emulator.factory": True}).session() as session:
        assert motors(session)[1].console.stored == pytest.approx(stored, nan_ok=True)
        message = refusal(session)
    fixes = "--target 2 --calibrate", "conf set servopos.position_min nan", "conf write"
    assert all(fix in message for fix in fixes), message


def test_a_scan_names_old_firmware(arm):
    shop = Workshop(arm, "moteus", {"joints.elbow.emulator": OLD})
    (difference,) = shop.differences()
    assert difference.text.startswith("elbow has firmware ABI 0x0109")


@pytest.mark.parametrize(
    ("stored", "words"),
    [
        ({"poles": 0}, "is not calibrated"),
        ({"bemf_feedforward": 1}, "conf set servo.bemf_feedforward 0"),
        ({"fixed_voltage_mode": 1}, "conf set servo.fixed_voltage_mode 0"),
        ({"max_position_slip": 0.005}, "its spring would give way"),
        ({"max_velocity_slip": 0.1}, "its damper would give way"),
        ({"position_min": -0.1, "position_max": 0.9}, "limits of -0.1 to 0.9 turns"),
        ({"position_max": 0.1}, "limits of -inf to 0.1 turns"),
    ],
)
def test_a_stored_setting_that_would_spoil_its_commands_is_named(arm, stored, words):
    with built(arm, {"stored": stored}).edit(WAIVED).session() as session:
        assert words in refusal(session)


@pytest.mark.parametrize(
    "stored",
    [
        {"max_position_slip": 0.1, "max_velocity_slip": 2},
        {"bemf_feedforward": 1, "bemf_feedforward_override": 1},
        {"position_min": -0.382, "position_max": 0.176},  # the shoulder's travel
        {"default_velocity_limit": 0.01},
        {"telemetry": 1},
    ],
    ids=str,
)
def test_a_stored_setting_that_does_no_harm_is_accepted_and_kept(arm, stored):
    with built(arm, {"stored": stored}, "shoulder").edit(WAIVED).session() as session:
        assert sag(session) == USUAL_SAG
        console = motors(session)[0].console
        assert console.values | {"can.prefix": 0} == pytest.approx(console.stored, nan_ok=True)


def test_one_that_tview_left_streaming_gets_an_id(arm):
    built = {"joints.elbow.emulator.stored.telemetry": 1, "joints.elbow.id": 9}
    shop = Workshop(arm, "moteus", built)
    shop.set_id("elbow")
    assert shop.emulators["elbow"].console.stored[protocol.ID_SETTING] == 2


def test_a_text_channel_that_never_answers_is_named(arm):
    with light_arm(arm, "moteus").session() as session:
        motors(session)[1].console.hear = lambda text: None
        assert "does not tell its servo.pid_position.kp" in refusal(session, 3)


def test_a_standard_frame_from_another_program_is_noticed_whatever_the_prefix(arm):
    with light_arm(arm, "moteus").edit({"defaults.*.options.prefix": 5}).session() as session:
        until_ready(session)
        session.rig.devices.wires["can"].to_host(CanFrame(2, protocol.STOP, fd=True).packed())
        assert "elbow was commanded by another program" in refusal(session, 0.1)


def test_a_prefix_does_not_let_it_share_an_identifier_with_a_damiao(arm):
    changes = {"joints.shoulder.device": "damiao/DM4310", "joints.elbow.options.prefix": 5}
    with light_arm(arm, "moteus").edit(changes | {"joints.elbow.id": 17}).session() as session:
        assert "identifier 0x11" in refusal(session)


def test_no_frame_is_one_that_a_controller_on_another_prefix_would_obey(arm):
    with light_arm(arm, "moteus").session() as session:
        heard, motor = [], motors(session)[0]
        receive = motor.receive
        motor.receive = lambda frame: (heard.append(frame.can_id), receive(frame))
        until_ready(session)
        session.order("arm")
        session.run(0.2)
    assert min(heard) >= EXTENDED
