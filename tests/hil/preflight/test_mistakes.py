"""The seven public policies, clean and with mistakes seeded into them."""

import re

import pytest
from _mistakes import GO1, GO2, LAB, LSTM, MISTAKES, Draft, setting

from reflexarc.hil.preflight.checks import preflight
from reflexarc.runtime.files.policy import load_policy
from reflexarc.runtime.files.robot import load_robot

from support import change_scene, data_folder, example

UNSEEN = "yaw rate scaled like speed"  # the rollout never turns


def alarms(case, make, folder, with_rollout=True, drives=False):
    data_folder()
    make(draft := Draft(case))
    robot, policy = draft.save(folder)
    rollout = draft.rollout if with_rollout else None
    report = preflight(load_robot(robot), load_policy(policy), rollout, drives=drives)
    return [finding for finding in report["findings"] if finding["level"] != "note"]


def without_twin(mistake):
    """Most need none, and it is what takes the time."""
    needs_it = mistake.code == "gains" or mistake.subject == "imu"
    return lambda draft: (mistake.make(draft), needs_it or draft.robot.pop("twin"))


@pytest.mark.parametrize("with_rollout", [True, False])
@pytest.mark.parametrize("case", sorted({mistake.case for mistake in MISTAKES}))
def test_a_clean_example_raises_no_alarm(case, with_rollout, tmp_path):
    assert alarms(case, lambda _: None, tmp_path, with_rollout, drives=not with_rollout) == []


@pytest.mark.parametrize("mistake", MISTAKES, ids=lambda m: f"{m.case}: {m.what}")
def test_a_mistake_is_named_given_the_rollout(mistake, tmp_path):
    found = alarms(mistake.case, without_twin(mistake), tmp_path)
    assert mistake.is_named_by(found) == (mistake.what != UNSEEN), found
    assert len(found) <= 2, found


@pytest.mark.parametrize(
    ("case", "what", "words"),
    [
        (GO2, "thigh and calf exchanged", "RL_calf_joint and RL_thigh_joint"),
        (LAB, "joints in the SDK's order", "Isaac Lab's breadth-first order"),
    ],
)
def test_the_network_alone_shows_swapped_joints(case, what, words, tmp_path):
    (mistake,) = (m for m in MISTAKES if (m.case, m.what) == (case, what))
    (found,) = alarms(case, mistake.make, tmp_path, with_rollout=False)
    assert words in found["message"]


def test_the_network_alone_shows_a_joint_that_the_scene_has_reversed(tmp_path):
    files = example(LSTM, tmp_path)
    scene = data_folder() / "policies" / LSTM / "scene.xml"
    files.robot.with_name("scene.xml").write_text(scene.read_text())
    files.edit({"twin.scene": "scene.xml"})
    (line,) = (x for x in scene.read_text().splitlines() if '<joint name="left_hip_yaw_joint"' in x)
    change_scene(files, line, line.replace('axis="0 0 1"', 'axis="0 0 -1"'))
    report = preflight(load_robot(files.robot), load_policy(files.policy), drives=False)
    (found,) = (finding for finding in report["findings"] if finding["level"] != "note")
    assert found["code"] == "sign"
    assert "left_hip_yaw_joint or right_hip_yaw_joint" in found["message"]


def test_the_trainers_gains_are_read_from_how_its_joints_move(tmp_path):
    (found,) = alarms(GO1, setting("policy.gains.kp", 20), tmp_path)
    assert re.search("the trainer's kp is about 3[456]", found["message"])
