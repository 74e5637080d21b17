import pytest

from reflexarc.runtime.errors import InputError

from body import SILENCE_S
from families import FAMILIES, FD, SERIAL, light_arm
from support import counts, motors, noticed, refusal, true_positions


def mixed(arm, shoulder, elbow, changes=()):
    _, device, options = FAMILIES[elbow]
    other = {"joints.elbow.device": device, "joints.elbow.options": options}
    other |= {"safety.accept_no_motor_timeout": True, "safety.stop": "damp"}
    return light_arm(arm, shoulder).edit(other | dict(changes))


@pytest.mark.parametrize(
    ("shoulder", "elbow", "changes"),
    [
        ("robstride", "cybergear", {}),
        ("robstride", "damiao", {}),
        ("odrive_0.6", "robstride", {}),
        ("damiao", "cubemars", {}),
        ("moteus", "damiao_fd", {"joints.shoulder.id": 20}),
        ("moteus", "feetech", {"buses.servos": SERIAL, "joints.elbow.bus": "servos"}),
        (
            "dynamixel",
            "bridge",
            {"buses.board": SERIAL | {"port": "b"}, "joints.elbow.bus": "board"},
        ),
    ],
)
def test_two_families_move_one_robot_and_stop_together(running, arm, shoulder, elbow, changes):
    session = running(mixed(arm, shoulder, elbow, changes), command=[0.2, -1.3])
    assert true_positions(session) == pytest.approx([-0.1, -0.8], abs=0.1)
    assert counts(session) == {}
    assert noticed(session, "silent:elbow", SILENCE_S) == ("stale_joint", "elbow")


@pytest.mark.parametrize(
    ("shoulder", "elbow", "changes", "message"),
    [
        ("damiao", "odrive_0.6", {}, "identifier 0x7ff, on which elbow would act too"),
        ("cubemars", "odrive_0.5", {"joints.elbow.id": 0}, "other ids will do"),
        ("moteus", "robstride", {}, "cannot share a bus with CAN FD"),
        ("robstride", "moteus", {}, "needs CAN FD"),
        ("feetech", "dynamixel", {}, "Give each family its own bus"),
        ("robstride", "feetech", {}, "needs a serial bus"),
    ],
)
def test_families_that_would_misread_each_other_are_refused(arm, shoulder, elbow, changes, message):
    with pytest.raises(InputError, match=message):
        mixed(arm, shoulder, elbow, changes).session()


def test_a_damiao_whose_replies_would_command_its_neighbour_is_refused(arm):
    with mixed(arm, "damiao_fd", "moteus", {"buses.can": FD, "joints.elbow.id": 17}).session() as s:
        assert "shoulder answers on the identifier 0x11, which elbow uses" in refusal(s)
        assert motors(s)[1].mode == 0
