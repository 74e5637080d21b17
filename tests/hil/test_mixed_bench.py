"""Real motors on a desk, and the twin for the rest. A second emulator plays the desk."""

import pytest

from reflexarc.hil.faults.spec import parse_fault
from reflexarc.hil.run import run
from reflexarc.robot.devices import choose_joints
from reflexarc.robot.options import Options
from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files.robot import load_robot

from support import ESTOP, PATIENT, emulated_hardware, eventually, fault_of, served, until_holding

NO_TIMEOUT = {"safety.motor_timeout_s": 0, "safety.accept_no_motor_timeout": True}


def driven(rig):
    return [name for name, drive in rig.drives().items() if drive["law"]]


def test_each_joint_is_driven_on_its_own_side_and_the_twin_follows_the_real_one(arm):
    with (
        emulated_hardware(arm.edit(PATIENT)) as desk,
        arm.session("wire", real=["el*"]) as session,
    ):
        until_holding(session)
        session.run(0.3)
        assert (driven(desk), driven(session.rig)) == (["elbow"], ["shoulder"])
        assert desk.pose[0] < -1.5  # the desk's own shoulder hangs
        assert session.pipeline.state.position == pytest.approx([-0.3, 0.5], abs=0.1)
        assert session.rig.pose == pytest.approx([-0.3, 0.5], abs=0.1)
        # The command still says 0.5, so only the measurement can take the twin's elbow down.
        desk.inject(parse_fault("limp:elbow", session.pipeline.robot))
        assert session.run(10, lambda: session.rig.pose[1] < 0.2)
        assert session.rig.outcome()["violations"] == []


def test_only_a_person_arms_real_motors(arm):
    with emulated_hardware(arm.edit(PATIENT | ESTOP | {"sensors.button.max_age_s": 5})) as desk:
        summary = run(arm.pipeline(), Options(on="wire", real=["elbow"], duration_s=1))
        assert desk.drives()["elbow"]["stopped_ns"] == 0  # it has never made torque
    assert (summary["realtime"], summary["duration_s"]) == (True, 0)
    assert summary["real_joints"] == ["elbow"]


def test_the_real_e_stop_is_read(arm):
    with emulated_hardware(arm.edit(PATIENT | ESTOP | {"sensors.button.max_age_s": 5})) as desk:
        desk.inject(parse_fault("estop", desk.robot))
        with arm.session(real=["elbow"]) as session:
            assert session.run(20, lambda: fault_of(session) == ("estop", "button"))


def test_the_guardian_stops_the_real_motors_when_the_loop_is_killed(arm, socket_path):
    arm.edit(PATIENT | NO_TIMEOUT | {"safety.stop": "release"})
    with (
        emulated_hardware(arm) as desk,
        served(arm, socket_path, "--on", "wire", "--real", "elbow,el*") as (process, client),
    ):
        assert client.status()["state"] == "idle"
        client.arm()
        eventually(lambda: driven(desk) == ["elbow"])
        process.kill()
        eventually(lambda: not driven(desk))


@pytest.mark.parametrize(
    ("on", "real", "faults", "message"),
    [
        ("sim", "elbow", [], "Use it with --on wire"),
        ("hardware", "elbow", [], "Use it with --on wire"),
        ("wire", "elbo", [], "--real: nothing is named 'elbo'"),
        ("wire", "elbow", ["silent:shoulder"], "never for real motors"),
    ],
)
def test_what_cannot_be_mixed_is_refused(arm, tmp_path, on, real, faults, message):
    arm.edit({"buses.can": {"interface": "reflexarc_unix", "channel": str(tmp_path / "none")}})
    with pytest.raises(InputError, match=message):
        run(arm.pipeline(), Options(on=on, real=[real]), faults=faults)


def test_coupled_joints_are_real_together_or_not_at_all(arm):
    arm.edit({"couplings.pair": {"joints": ["shoulder", "elbow"], "matrix": [[1, 1], [1, -1]]}})
    robot = load_robot(arm.robot)
    assert choose_joints(robot, ["elbow", "s*"], "--real") == ["shoulder", "elbow"]
    with pytest.raises(InputError, match="elbow shares its motors with shoulder"):
        choose_joints(robot, ["elbow"], "--real")
