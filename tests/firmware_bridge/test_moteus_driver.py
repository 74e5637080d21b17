import pytest

from reflexarc.firmware_bridge.moteus.config import BOUNDS, KD, KP, TIMEOUT_MODE
from reflexarc.hil.emulators.moteus import PREFIX
from reflexarc.runtime.errors import RefusedError
from reflexarc.runtime.files.robot import load_robot

from body import SILENCE_S
from families import FD, USUAL_SAG, light_arm, sag
from support import (
    motors,
    noticed,
    refusal,
    restart,
    true_positions,
    until_running,
)


def test_a_moteus_gets_the_same_spring_whatever_gains_it_is_configured_with(arm):
    with light_arm(arm, "moteus").session() as session:
        motors(session)[0].console.values |= {KP: 400, KD: 0.003}
        session.inject("lose+2,rate=0.2", "duplicate+2,rate=0.3")
        session.run(2.1)
        assert sag(session) == USUAL_SAG


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({BOUNDS[0]: -0.01, BOUNDS[1]: 0.01}, "position limits of -0.01 to 0.01 turns"),
        ({KD: 0}, "kd above zero"),
    ],
)
def test_a_moteus_that_is_not_configured_refuses_arming(arm, config, message):
    with light_arm(arm, "moteus").session() as session:
        motors(session)[1].console.values |= config
        assert message in refusal(session)


def test_a_moteus_with_only_a_rotor_encoder_says_how_ambiguous_it_is(arm):
    truth = load_robot(
        light_arm(arm, "moteus").edit({"defaults.*.options.lost_turn_rad": 1.0}).robot
    )
    with arm.edit({"defaults.*.options": {}}).session(twin_robot=truth) as session:
        assert "shoulder could be at -1.57 or -0.57" in refusal(session)


@pytest.mark.parametrize("ending", ["park", "kill"])
def test_a_moteus_is_back_on_its_own_prefix_once_it_is_off(running, arm, ending):
    session = running(light_arm(arm, "moteus").edit({"safety.stop": "damp", "buses.can": FD}))
    assert [motor.console.values[PREFIX] for motor in motors(session)] == [0xA5] * 2
    session.inject("kill") if ending == "kill" else session.order("park")
    session.run(5)
    assert [motor.console.values[PREFIX] for motor in motors(session)] == [0] * 2


def test_without_its_armed_prefix_a_moteus_would_obey_a_command_from_before_a_power_cut(arm):
    files = light_arm(arm, "moteus").edit({"defaults.*.options.armed_prefix": 0})
    with files.edit(policy={"timing.delay_s": 0.012}).session() as session:
        until_running(session)
        session.run(0.5)
        session.inject("power@0.012+0.3")
        session.run(1)
        assert {violation["rule"] for violation in session.rig.outcome()["violations"]} >= {1}


@pytest.mark.parametrize("restarts", [False, True])
def test_a_moteus_that_holds_by_its_own_timeout_is_left_holding(arm, restarts):
    files = light_arm(arm, "moteus")
    with files.session() as session:
        for motor in motors(session):
            motor.console.values |= {TIMEOUT_MODE: 10, KP: 600, KD: 6}
        until_running(session)
        assert noticed(session, "bus_off+0.5", SILENCE_S)[0] == "stale_joint"
        session.run(0.3)
        if restarts:
            session.was_killed = True
            restart(session, files)
            session.was_killed = False
        session.run(3)
        assert true_positions(session) == pytest.approx([-0.35, 0.5], abs=0.1)
        assert session.pipeline.state.problems[0].code == "other_mode"


def test_a_moteus_that_another_program_left_holding_is_not_taken_over_unprotected(arm):
    files = light_arm(arm, "moteus").edit({"defaults.*.options.armed_prefix": 0})
    with files.session() as session:
        until_running(session)
        restart(session, files.edit({"defaults.*.options": {}}))
        session.run(3)
        with pytest.raises(RefusedError, match="then order `release`"):
            session.order("arm")
