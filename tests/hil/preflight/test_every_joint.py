"""One check names every joint that has a mistake, and not only the first."""

import pytest

from reflexarc.hil.preflight.checks import preflight
from reflexarc.runtime.files.policy import load_policy
from reflexarc.runtime.files.robot import load_robot

BOTH = "shoulder", "elbow"


@pytest.mark.parametrize(
    ("robot", "policy"),
    [
        ({f"joints.{name}.max_torque_nm": 900 for name in BOTH}, {}),
        ({"joints.shoulder.max_velocity_rad_s": 900, "joints.elbow.id": 9000}, {}),
        ({}, {"gains.kd": 900}),
        ({}, {"default_pose": 9}),
    ],
)
def test_every_joint_that_is_over_a_limit_is_named(arm, robot, policy):
    arm.edit(robot, policy)
    report = preflight(load_robot(arm.robot), load_policy(arm.policy), drives=False)
    errors = [each for each in report["findings"] if each["code"] in ("device", "default_pose")]
    said = " ".join(e["subject"] + e["message"] for e in errors if e["level"] == "error")
    assert [name for name in BOTH if name in said] == [*BOTH]
