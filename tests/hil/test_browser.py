import contextlib
import socket
import urllib.request

import numpy as np
import pytest

from reflexarc.hil.browser.figure import Figure
from reflexarc.runtime import rotations
from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files.robot import load_robot

from operating import joint, status, told
from support import change_scene

WHEELS = ["left_wheel", "right_wheel"]
ROLLED = np.cos(0.2), np.sin(0.2), 0, 0


def reading(quaternion, **changes):
    sensors = {"imu": dict(zip(("qw", "qx", "qy", "qz"), quaternion, strict=True))}
    return status(WHEELS, sensors=sensors, **changes)


@pytest.fixture
def page_module():
    pytest.importorskip("viser", reason="needs the extra reflexarc[view]")
    from reflexarc.hil.browser import page

    return page


def test_the_base_has_the_measured_attitude_even_if_the_imus_site_is_turned(balancer):
    change_scene(balancer, '<site name="imu"', '<site name="imu" quat="1 0 0 1"')
    figure = Figure(load_robot(balancer.robot))
    poses = figure.measured(reading(rotations.multiply(ROLLED, rotations.about_z(np.pi / 2))))
    assert poses[0, 3:] == pytest.approx(ROLLED)
    assert figure.measured(reading([None] * 4)) == pytest.approx(poses)


def test_the_ghost_has_the_requested_pose_and_only_where_a_position_is_asked_for(arm):
    figure = Figure(load_robot(arm.robot))
    bent = status(joints={"shoulder": joint(), "elbow": joint(position=1.2)})
    expected = figure.measured(bent)
    joints = {"shoulder": joint(requested=told(position=0, kp=0))}
    joints["elbow"] = joint(requested=told(position=1.2))
    measured = figure.measured(asking := status(joints=joints))
    assert figure.requested(asking) == pytest.approx(expected)
    assert figure.measured({}) == pytest.approx(measured) != expected
    joints["elbow"]["requested"]["kp"] = 0
    assert figure.requested(asking) is None


def test_a_scene_with_visual_meshes_is_drawn_without_its_collision_shapes(balancer):
    mesh = '<asset><mesh name="nose" vertex="0 0 0 .1 0 0 0 .1 0 0 0 .1"/></asset>'
    change_scene(balancer, "<worldbody>", f"{mesh}<worldbody>")
    geoms = '<geom type="mesh" mesh="nose" group="2"/><geom size=".777" group="3"/>'
    change_scene(balancer, '<site name="imu"', f'{geoms}<site name="imu"')
    shapes = Figure(load_robot(balancer.robot)).shapes
    assert [[len(part) for part in shape.mesh] for shape in shapes if shape.mesh] == [[4, 4]]
    assert not any(shape.size[0] == 0.777 for shape in shapes)


def test_another_robots_file_is_noticed(arm):
    figure = Figure(load_robot(arm.robot))
    assert figure.mismatch(status(["elbow", "shoulder"])) is None
    assert "a joint elbow" in figure.mismatch(status(["shoulder"]))


def test_names_stay_text_and_old_news_says_so(page_module):
    page = page_module.summary(status(robot="<img src=x>"), "no <answer>")
    assert all(text in page for text in ("&lt;img src=x&gt;", "no &lt;answer&gt;", "not live"))


def test_the_page_is_on_loopback_and_a_taken_port_is_refused(page_module, balancer):
    figure = Figure(load_robot(balancer.robot))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(InputError, match="Choose another --port"):
            page_module.Page(figure, "127.0.0.1", port)
    with contextlib.closing(page_module.Page(figure, "127.0.0.1", port)) as page:
        page.show(reading(ROLLED), None)
        page.show(status(), None)  # a runtime that came back with another robot
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        assert page.is_private
        assert b"<html" in direct.open(page.url, timeout=30).read()
