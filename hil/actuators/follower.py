"""A policy whose targets are its command, so that a script can use the ordinary loop."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

from reflexarc.runtime.files.policy import PolicyJoint, parse_policy
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.policy.pipeline import Pipeline


def follower(robot: Robot, joints: Mapping[str, PolicyJoint], rate_hz: float) -> Pipeline:
    model, quoted = _identity(len(joints)), [json.dumps(n, ensure_ascii=False) for n in joints]
    modes = json.dumps(["position" if joint.kp else "velocity" for joint in joints.values()])
    pose = [joint.default_rad for joint in joints.values()]
    commands = "".join(
        f"  {{ name = {name}, rest = {joint.default_rad}, keep = {json.dumps(joint.kp > 0)} }},\n"
        for name, joint in zip(quoted, joints.values(), strict=True)
    )
    text = f"""\
# Written by `reflexarc actuator record`. The network is the identity.
format = 1
rate_hz = {rate_hz}
joints = [{", ".join(quoted)}]
default_pose = {pose}
commands = [
{commands}]
network = {{ file = "identity.onnx", sha256 = "{hashlib.sha256(model).hexdigest()}" }}
observation = {{ terms = [{{ term = "command" }}] }}
action = {{ mode = {modes}, scale = 1, offset = 0 }}
gains = {{ kp = {[j.kp for j in joints.values()]}, kd = {[j.kd for j in joints.values()]} }}
start = {{ max_tilt_rad = 3.15 }}
"""
    return Pipeline(robot, parse_policy(text, Path("the excitation")), model)


def _identity(size: int) -> bytes:
    """ONNX, spelt out, since a robot does not have the onnx package. Numbers are its fields'."""
    floats = _field(1, _field(1, 1) + _field(2, _field(1, _field(1, size))))
    node = _field(1, b"x") + _field(2, b"y") + _field(4, b"Identity")
    graph = _field(1, node) + _field(2, b"follower")
    for number, name in ((11, b"x"), (12, b"y")):
        graph += _field(number, _field(1, name) + _field(2, floats))
    return _field(1, 8) + _field(7, graph) + _field(8, _field(2, 13))


def _field(number: int, value: int | bytes) -> bytes:
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    return _varint(number << 3 | 2) + _varint(len(value)) + value


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)
