"""From a robot that is built any old way to one that walks."""

import math
from dataclasses import replace

import numpy as np
import pytest

from reflexarc.firmware_bridge.scan.compare import compare
from reflexarc.firmware_bridge.scan.renumber import set_id
from reflexarc.firmware_bridge.scan.survey import BusAccess, searches_of, survey
from reflexarc.hil.run import run
from reflexarc.hil.wire.hand import scrambled
from reflexarc.robot.options import Options
from reflexarc.runtime.files.calibration_place import calibrated
from reflexarc.runtime.files.policy import load_policy
from reflexarc.runtime.files.robot import load_robot
from reflexarc.runtime.policy.pipeline import Pipeline

from support import example
from workshop import Workshop


@pytest.mark.parametrize(
    ("case", "stray", "speed", "least_m"),
    [
        ("go2_himloco_history", "RL_thigh_joint", 0.5, 0.8),
        ("open_duck_mini", "left_knee", 0.15, 0.15),
    ],
)
def test_a_scrambled_robot_is_scanned_and_calibrated_and_walks(
    tmp_path, case, stray, speed, least_m
):
    files = example(case, tmp_path)
    robot, policy = load_robot(files.robot), load_policy(files.policy)
    truth = scrambled(robot, seed=1)
    misnumbered = truth.joints | {stray: truth.joints[stray].model_copy(update={"id": 77})}
    shop = Workshop(replace(truth, joints=misnumbered))
    assert {joint.sign for joint in truth.joints.values()} == {1, -1}

    access, bus = (
        BusAccess(shop.clock, shop.ports.open_bus, shop.ports.open_port),
        robot.joints[stray].bus,
    )
    searches = searches_of(robot)
    (difference,) = compare(survey(searches, access), robot)
    assert f"--set-id 77={stray}" in difference.text
    set_id(bus, searches[bus], access, stray, difference.found_id)

    report = shop.calibrate(robot)
    assert (report["ok"], report["uncalibrated"]) == (True, []), shop.person.told
    assert shop.ever_on == set()
    found = calibrated(robot)
    for name, joint in truth.joints.items():
        assert found.joints[name].sign == joint.sign
        assert (
            abs(math.remainder(found.joints[name].offset_rad - joint.offset_rad, math.tau)) < 0.01
        )
    mountings = found.sensors["imu"].mounting, truth.sensors["imu"].mounting
    assert abs(np.dot(*mountings)) == pytest.approx(1)

    # Switched off and on again, in another pose.
    options = Options(on="wire", twin_robot=truth, duration_s=2.5)
    summary = run(Pipeline(found, policy), options, {"vx": speed})
    assert (summary["fell"], summary["faults"], summary["violations"]) == (False, [], [])
    assert summary["distance_m"] > least_m
