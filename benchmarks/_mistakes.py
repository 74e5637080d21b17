"""Mistakes that people make, seeded into the examples, each with the finding that names it."""
# ruff: noqa: E501

import hashlib
import os
import tomllib
from collections import namedtuple
from pathlib import Path

import numpy as np
import onnx
import tomlkit

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
GO1, GO2, DUCK = "go1_playground", "go2_himloco_history", "open_duck_mini"
G1, LSTM, LAB = "g1_playground_phase", "g1_rl_gym_lstm", "g1_rl_lab_history"
UPKIE = "upkie_mjlab_wheeled"
DEGREES = 57.2958


class Mistake(namedtuple("Mistake", "case what code subject make")):
    def is_named_by(self, findings):
        return any(
            f["code"] == self.code and self.subject in f["subject"] and f["level"] != "note"
            for f in findings
        )


class Draft:
    """An example's files, to be spoilt and then saved."""

    def __init__(self, case):
        self.robot, self.policy = (
            tomllib.loads((EXAMPLES / case / f"{name}.toml").read_text())
            for name in ("robot", "policy")
        )
        self.terms, self.model = self.policy["observation"]["terms"], None
        self.rollout = Path(os.environ["REFLEXARC_DATA"], "policies", case, "reference.npz")

    def term(self, name):
        return next(table for table in self.terms if table["term"] == name)

    def graph(self):
        self.model = onnx.load(os.path.expandvars(self.policy["network"]["file"]))
        return self.model.graph

    def save(self, folder):
        if self.model:
            (folder / "policy.onnx").write_bytes(data := self.model.SerializeToString())
            digest = hashlib.sha256(data).hexdigest()
            self.policy["network"] |= {"file": "policy.onnx", "sha256": digest}
        for name in ("robot", "policy"):
            (folder / f"{name}.toml").write_text(tomlkit.dumps(getattr(self, name)))
        return folder / "robot.toml", folder / "policy.toml"


def setting(dotted, value):
    def make(draft):
        table, *parents, key = dotted.split(".")
        table = getattr(draft, table)
        for parent in parents:
            table = table.setdefault(parent, {})
        table.pop(key) if value is None else table.update({key: value})

    return make


def history(**keys):
    return lambda draft: draft.policy["observation"]["history"].update(keys)


def term(name, **keys):
    return lambda draft: draft.term(name).update(keys)


def exchanged_terms(a, b):
    def make(draft):
        i, j = (draft.terms.index(draft.term(name)) for name in (a, b))
        draft.terms[i], draft.terms[j] = draft.terms[j], draft.terms[i]

    return make


def without(name):
    return lambda draft: draft.terms.remove(draft.term(name))


def added(index, **table):
    return lambda draft: draft.terms.insert(index, table)


def joints(reorder):
    """The default pose stays with its joints."""

    def make(draft):
        names, pose = draft.policy["joints"], draft.policy["default_pose"]
        if isinstance(pose, list):
            draft.policy["default_pose"] = dict(zip(names, pose, strict=True))
        draft.policy["joints"] = reorder(names, draft)

    return make


def exchanged_joints(a, b):
    return joints(lambda names, _: [{a: b, b: a}.get(name, name) for name in names])


def pose_times(factor):
    def make(draft):
        pose = draft.policy["default_pose"]
        draft.policy["default_pose"] = {name: angle * factor for name, angle in pose.items()}

    return make


def lost_normalizer(draft):
    graph = draft.graph()
    graph.node[2].input[0] = graph.node[0].input[0]
    for node in graph.node[:2]:
        graph.initializer.remove(next(t for t in graph.initializer if t.name == node.input[1]))
    del graph.node[:2]


def lost_tanh(draft):
    draft.graph().node[-1].op_type = "Identity"


def lost_state(draft):
    graph = draft.graph()
    for value in [value for value in graph.input if value.name != "obs"]:
        zeros = np.zeros([size.dim_value for size in value.type.tensor_type.shape.dim], "f")
        graph.initializer.append(onnx.numpy_helper.from_array(zeros, value.name))
        graph.input.remove(value)
    del graph.output[1:]
    del draft.policy["network"]["state"]


CROSSED = [{"input": "h_in", "output": "c_out"}, {"input": "c_in", "output": "h_out"}]
ROBOTS_ORDER = joints(lambda _, draft: list(draft.robot["joints"]))
OTHER_SIDE = joints(lambda n, _: n[3:6] + n[:3] + n[9:] + n[6:9])
BY_LEVEL = joints(lambda n, _: n[::3] + n[1::3] + n[2::3])
POSITION, VELOCITY, GYRO = "joint_position", "joint_velocity", "angular_velocity"

# fmt: off
MISTAKES = [Mistake(*row) for row in [
    (GO1, "left legs first", "order", "joint", OTHER_SIDE),
    (GO1, "hips, then thighs, then calves", "order", "joint", BY_LEVEL),
    (GO1, "gravity points up", "sign", "gravity", term("gravity", scale=-1)),
    (GO1, "legged_gym's velocity scale", "scale", VELOCITY, term(VELOCITY, scale=0.05)),
    (GO1, "half the action scale", "scale", "action", setting("policy.action.scale", 0.25)),
    (GO1, "normalizer lost", "normalizer", "network", lost_normalizer),
    (GO1, "gravity before the gyro", "term_order", "terms", exchanged_terms("gravity", GYRO)),
    (GO1, "linear velocity left out", "term", "terms", without("linear_velocity")),
    (GO1, "hips' default pose reversed", "default_pose", "pose", setting("policy.default_pose.?R_hip_joint", -0.1)),
    (GO1, "twice the kp", "gains", "kp", setting("policy.gains.kp", 70)),
    (GO1, "actions from the measured pose", "mode", "action", setting("policy.action.mode", "relative")),
    (GO2, "history oldest first", "history", "history", history(order="oldest_first")),
    (GO2, "history by term", "history", "history", history(layout="by_term")),
    (GO2, "history filled with the first", "history", "history", history(fill="first")),
    (GO2, "history too short", "history", "history", history(length=5)),
    (GO2, "thigh and calf exchanged", "order", "joint", exchanged_joints("RL_thigh_joint", "RL_calf_joint")),
    (GO2, "hips scaled like the rest", "scale", "action", setting("policy.action.scale", 0.25)),
    (GO2, "command unscaled", "scale", "command", term("command", scale=1)),
    (GO2, "yaw rate scaled like speed", "scale", "command", term("command", scale=2)),
    (GO2, "command after gravity", "term_order", "terms", exchanged_terms("command", "gravity")),
    (GO2, "gyro upside down", "frame", GYRO, term(GYRO, scale=[0.25, -0.25, -0.25])),
    (GO2, "actions clipped to one", "clip", "action", setting("policy.action.clip", 1)),
    (GO2, "kd beyond the motor", "device", "joints", setting("policy.gains.kd", 200)),
    (GO2, "a bus too slow for its rate", "budget", "buses", setting("robot.timing.bus_rate_hz", 1000)),
    (GO2, "one calf's action reversed", "sign", "action", setting("policy.action.scale.FR_calf_joint", -0.25)),
    (G1, "sine before cosine", "phase", "phase", term("phase", functions=["sin", "cos"])),
    (G1, "a slower gait", "phase", "phase", term("phase", frequency_hz=1.25)),
    (G1, "absolute joint positions", "offset", POSITION, term(POSITION, minus_default=False)),
    (G1, "gyro in degrees", "degrees", GYRO, term(GYRO, scale=DEGREES)),
    (G1, "gravity in m/s^2", "scale", "gravity", term("gravity", scale=9.81)),
    (G1, "final tanh lost", "model", "network", lost_tanh),
    (G1, "another robot's knee pose", "default_pose", "pose", setting("policy.default_pose.*_knee_joint", 0.3)),
    (G1, "command with vy first", "order", "command", term("command", names=["vy", "vx", "yaw_rate"])),
    (G1, "wrists exchanged", "order", "joint", exchanged_joints("left_wrist_roll_joint", "left_wrist_yaw_joint")),
    (LSTM, "h and c crossed", "state", "state", setting("policy.network.state", CROSSED)),
    (LSTM, "state not exported", "state", "state", lost_state),
    (LSTM, "gyro unscaled", "scale", GYRO, term(GYRO, scale=1)),
    (LSTM, "the clock a step behind", "phase", "phase", term("phase", first_step=0)),
    (LSTM, "twice the rate", "rate", "rate_hz", setting("policy.rate_hz", 100)),
    (LSTM, "default pose in degrees", "degrees", "pose", pose_times(DEGREES)),
    (LSTM, "hip roll and yaw exchanged", "order", "joint", exchanged_joints("left_hip_roll_joint", "left_hip_yaw_joint")),
    (LSTM, "gains of one and zero", "gains", "gains", setting("policy.gains", {"kp": 1, "kd": 0})),
    (LSTM, "soft knees", "gains", "kp", setting("policy.gains.kp.*_knee_joint", 100)),
    (LSTM, "velocity before position", "term_order", "terms", exchanged_terms(POSITION, VELOCITY)),
    (LAB, "joints in the SDK's order", "order", "joint", ROBOTS_ORDER),
    (LAB, "history by frame", "history", "history", history(layout="by_frame")),
    (LAB, "history newest first", "history", "history", history(order="newest_first")),
    (LAB, "history filled with zeros", "history", "history", history(fill="zeros")),
    (LAB, "no history", "history", "history", setting("policy.observation.history", None)),
    (LAB, "gyro scale of 0.25", "scale", GYRO, term(GYRO, scale=0.25)),
    (LAB, "positions in degrees", "degrees", POSITION, term(POSITION, scale=DEGREES)),
    (LAB, "the action fed back scaled", "scale", "previous_action", term("previous_action", scale=0.25)),
    (LAB, "one knee read reversed", "sign", POSITION, term(POSITION, scale={"*": 1, "left_knee_joint": -1})),
    (LAB, "torque for velocity", "term", "joint_torque", term(VELOCITY, term="joint_torque")),
    (LAB, "actions without the pose", "offset", "action", setting("policy.action.offset", 0)),
    (DUCK, "accelerometer offset left out", "offset", "acceleration", term("acceleration", offset=0)),
    (DUCK, "gravity for acceleration", "term", "gravity", term("acceleration", term="gravity", offset=0)),
    (DUCK, "no rate limit", "clip", "rate_limit", setting("policy.action.rate_limit", None)),
    (DUCK, "feet exchanged", "order", "contact", term("contact", sensors=["right_foot", "left_foot"])),
    (DUCK, "normalizer lost", "normalizer", "network", lost_normalizer),
    (DUCK, "head after both legs", "order", "joint", joints(lambda n, _: n[:5] + n[9:] + n[5:9])),
    (DUCK, "an action too far back", "delay", "previous_action", lambda d: d.terms[7].update(steps_back=4)),
    (DUCK, "a term too many", "term", "gravity", added(1, term="gravity")),
    (DUCK, "velocity clipped", "clip", VELOCITY, term(VELOCITY, clip=[-1, 1])),
    (UPKIE, "the metadata's wheel scale", "scale", "action", setting("policy.action.scale", 1)),
    (UPKIE, "quaternion with w last", "order", "orientation", term("orientation", form="xyzw")),
    (UPKIE, "one wheel reversed", "sign", "action", setting("policy.action.scale.right_wheel", -100)),
    (UPKIE, "the turned IMU site", "frame", "imu", setting("robot.sensors.imu.site", "imu")),
    (UPKIE, "all joints' velocities", "term", VELOCITY, lambda d: d.term(VELOCITY).pop("joints")),
    (UPKIE, "wheels read right first", "order", VELOCITY, term(VELOCITY, joints=["right_wheel", "left_wheel"])),
    (UPKIE, "pitch rate reversed", "sign", GYRO, term(GYRO, scale=[1, -1, 1])),
    (UPKIE, "command dead", "scale", "command", term("command", scale=0)),
]]
# fmt: on
