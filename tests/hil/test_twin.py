import pytest

from reflexarc.hil.run import run
from reflexarc.robot.options import Options
from reflexarc.runtime.errors import DeviceError, InputError

from support import REMOVE, change_scene, true_positions, until_running

ACTUATORS = {
    "motor": '<actuator><motor joint="shoulder" gear="50" ctrlrange="-1 1"/></actuator>',
    "position": '<actuator><position joint="elbow" kp="500" kv="9" timeconst="0.2"/></actuator>',
    "velocity": '<actuator><velocity name="v" joint="elbow" kv="50"/></actuator>'
    '<sensor><actuatorfrc actuator="v"/></sensor>',
    "muscle": '<actuator><muscle joint="elbow" lengthrange="-2 2"/></actuator>',
    "tendon": '<tendon><fixed name="t"><joint joint="elbow" coef="1"/></fixed></tendon>'
    '<actuator><position tendon="t" kp="90"/></actuator>',
    "defaults": '<default><general gear="9" ctrlrange="0 0.1" '
    'dyntype="filter" dynprm="5" biasprm="3"/></default>',
}


@pytest.mark.parametrize("kind", ACTUATORS)
def test_the_scenes_own_actuators_make_no_difference(arm, kind):
    def reached():
        with arm.session("sim") as session:
            until_running(session, [0.3, 0.6])
            session.run(0.3)
            return true_positions(session)

    without = reached()
    change_scene(arm, "</worldbody>", f"</worldbody>{ACTUATORS[kind]}")
    assert reached() == pytest.approx(without, abs=1e-9)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"twin": REMOVE}, "twin: is missing"),
        ({"twin.scene": "none.xml"}, "there is no file"),
        ({"twin.scene": "robot.toml"}, "MuJoCo cannot load"),
        ({"twin.keyframe": "parkd"}, "Did you mean 'parked'"),
        ({"sensors.imu.site": "head"}, "the scene has no site 'head'"),
        ({"sensors.foot": {"type": "contact"}}, "the scene has no body 'foot'"),
    ],
)
def test_a_twin_that_does_not_fit_is_refused(balancer, changes, message):
    with pytest.raises(InputError, match=message):
        balancer.edit(changes).session("sim")


def test_the_gantry_holds_the_base_until_it_lets_go(balancer):
    change_scene(balancer, 'qpos="0 0 0.07', 'qpos="0 0 1')
    with balancer.edit({"sensors.wheel": {"type": "contact", "body": "left_wheel"}}).session(
        "sim"
    ) as session:
        session.run(1)
        touching = session.pipeline.state.sensors["wheel"]
        assert (session.rig.twin.base_pose[2], touching[0]) == (pytest.approx(1), 0)
        session.rig.set_gantry(False)
        session.run(2)
        assert (session.rig.twin.base_pose[2], touching[0]) == (pytest.approx(0.07, abs=0.01), 1)


def test_a_fall_is_reported(balancer):
    change_scene(balancer, 'size="0.007"', 'size="0.007" contype="0"')
    summary = run(balancer.edit(policy={"action.scale": -20}).pipeline(), Options(duration_s=5))
    assert (summary["ok"], summary["fell"], summary["faults"][0]["code"]) == (False, True, "tilt")


def test_physics_that_diverges_is_an_error_and_not_a_silent_restart(arm):
    with arm.session("sim") as session:
        session.rig.twin.data.qfrc_applied[0] = 1e15
        with pytest.raises(DeviceError, match="unstable"):
            session.run(1)


def test_a_light_link_gets_a_step_at_which_it_does_not_chatter(arm):
    for old, new in (
        ("implicitfast", "Euler"),
        ('armature="0.01" damping="0.05"', ""),
        ('mass="1"', 'mass="0.002"'),
        ('mass="0.3"', 'mass="0.02"'),
    ):
        change_scene(arm, old, new)
    summary = run(arm.pipeline(), Options(duration_s=0.5))
    assert (summary["ok"], summary["counts"]) == (True, {})
    assert "elbow is too light for its gains" in summary["notices"][0]


def test_a_scene_whose_ranges_are_in_degrees_by_mistake_gets_a_notice(arm):
    change_scene(arm, '<compiler angle="radian"/>', "")
    with arm.session("sim") as session:
        assert "the scene stops shoulder at -0.0349" in session.notices[0]
