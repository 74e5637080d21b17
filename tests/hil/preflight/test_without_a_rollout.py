import json

import numpy as np
import pytest

from reflexarc.hil.preflight.checks import preflight
from reflexarc.models.check.kinematics import mirrored
from reflexarc.runtime.files.policy import load_policy
from reflexarc.runtime.files.robot import load_robot

from support import REMOVE, change_scene, linear_model, reflexarc

COMMAND = {"term": "command"}


def alarms(files, drives=False):
    report = preflight(load_robot(files.robot), load_policy(files.policy), drives=drives)
    found = [f for f in report["findings"] if f["level"] != "note"]
    assert report["ok"] == all(f["level"] == "warning" for f in found)
    return {f["code"]: f"{f['subject']}: {f['message']}" for f in found}


@pytest.mark.parametrize(
    ("robot", "policy", "code", "words"),
    [
        ({}, {"network.sha256": "0" * 64}, "digest", "does not match"),
        ({}, {"network.input": "state"}, "model", "no free tensor"),
        ({}, {"joints": ["shoulder", "elbo"]}, "name", "Did you mean 'elbow'"),
        ({}, {"default_pose": [0, 30]}, "default_pose", "outside the joint's travel"),
        ({}, {"observation.terms": [COMMAND, COMMAND]}, "width", "give 4 values"),
        ({}, {"observation.terms": [{"term": "contact", "sensors": ["a"]}]}, "sensor", "contact"),
        ({}, {"observation.terms": [COMMAND | {"scale": [1, 0]}]}, "dead_input", "constant"),
        ({}, {"gains.kp": 9000}, "device", "at most"),
        ({}, {"gains": {"kp": 2, "kd": 4}}, "gains", "exchanged"),
        ({}, {"action.scale": 28.6}, "degrees", "0.4992 rad"),
        ({"timing.bus_rate_hz": 2000}, {}, "budget", "lower timing.bus_rate_hz"),
        ({"twin.keyframe": "home"}, {}, "scene", "no keyframe 'home'"),
    ],
)
def test_a_mistake_is_named(arm, robot, policy, code, words):
    assert alarms(arm) == {}
    assert words in alarms(arm.edit(robot, policy))[code]


def test_one_mistake_does_not_hide_the_next(arm):
    arm.edit({"timing.bus_rate_hz": 2000}, {"network.sha256": "0" * 64, "action.scale": 28.6})
    assert alarms(arm).keys() == {"digest", "budget", "degrees"}


@pytest.mark.parametrize(
    ("weights", "words"), [([[1, 1], [0, 0]], "ignores"), (np.zeros((2, 2)), "depends on no input")]
)
def test_an_input_that_the_network_ignores_is_named(arm, weights, words):
    assert words in alarms(arm.with_model(linear_model(weights)))["dead_input"]


def test_a_turned_imu_is_named(balancer):
    change_scene(balancer, '<site name="imu"', '<site name="imu" quat="1 0 0 1"')
    assert "turned by 90 degrees" in alarms(balancer)["frame"]


def test_a_failed_drive_comes_with_the_change_that_mends_it(balancer):
    terms = load_policy(balancer.policy).observation.terms
    balancer.edit(policy={"observation.terms": [terms[0] | {"scale": -1}, *terms[1:]]})
    found = alarms(balancer, drives=True)
    assert "off its command" in found["drive"]
    assert found["sign"].startswith("gravity: the drive goes well with scale = 1.")


def test_joints_are_paired_by_their_names():
    names = ["FL_hip", "FR_hip", "RL_hip", "RR_hip", "l_ankle_roll", "r_ankle_roll", "waist_roll"]
    assert [mirrored(names).get(name) for name in names] == [
        *("FR_hip", "FL_hip", "RR_hip", "RL_hip", "r_ankle_roll", "l_ankle_roll", None)
    ]


def test_the_exit_status_tells_fine_from_failed_from_unreadable(arm):
    arm.edit({"twin": REMOVE}, {"gains": {"kp": 2, "kd": 4}})
    passed = reflexarc("check", *arm)
    assert (passed.returncode, passed.stdout.splitlines()[-1]) == (0, "Passed, with 1 warning.")
    strict = reflexarc("check", *arm, "--strict", "--json")
    assert (strict.returncode, json.loads(strict.stdout)["ok"]) == (1, False)
    unreadable = reflexarc("check", *arm, "--rollout", arm.robot)
    assert unreadable.returncode == 2
    assert "numpy.savez" in unreadable.stderr
