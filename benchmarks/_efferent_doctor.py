"""Our two files as `efferent`'s manifest and descriptor, and what its doctor says of them."""

import json
import os
import tempfile
from collections import namedtuple
from pathlib import Path

import efferent
import numpy as np

from reflexarc.models.check.bound_policy import BoundPolicy
from reflexarc.runtime.policy.network import open_session, read_model

Complaints = namedtuple("Complaints", "inputs alone given")  # without and with the rollout
TERMS = {
    "linear_velocity": "base_lin_vel",
    "angular_velocity": "base_ang_vel",
    "gravity": "projected_gravity",
    "joint_velocity": "joint_vel",
    "joint_torque": "joint_torque",
    "previous_action": "last_action",
    "command": "command",
}


def complaints(robot, policy, rollout):
    """None where the manifest has no way to say it."""
    history = policy.observation.history
    if {a.mode for a in policy.actions.values()} != {"position"} or (
        history and history.layout != "by_term"
    ):
        return None
    model, manifest = os.path.expandvars(policy.network.file), _manifest(robot, policy)
    joints = [
        {"name": name, "torque_limit": joint.max_torque_nm, "pos_limit": joint.travel}
        for name, joint in robot.joints.items()
    ]
    descriptor = {"robot": robot.name, "backend": {"id": "mock"}, "joints": joints}
    with tempfile.TemporaryDirectory() as folder:
        paths = {name: Path(folder, f"{name}.yaml") for name in ("manifest", "robot")}
        paths["manifest"].write_text(json.dumps(manifest))
        paths["robot"].write_text(json.dumps(descriptor))
        arrays, reference = np.load(rollout), Path(folder, "reference.npz")
        np.savez(reference, obs=arrays["obs"].astype("f"), actions=arrays["action"])
        reports = [
            efferent.doctor(policy.path.parent / model, **paths, reference=given)
            for given in (None, reference)
        ]
    found = [{f"{c.status}: {c.name}" for c in r.checks if c.status != "PASS"} for r in reports]
    return Complaints((policy.network.sha256, manifest, descriptor), *found)


def _manifest(robot, policy):
    session, state = open_session(read_model(policy)), policy.network.state
    shapes = {node.name: node.shape for node in session.get_inputs()}
    network = {"input": session.get_inputs()[0].name, "output": session.get_outputs()[0].name}
    if state:
        network |= {
            "state_input": [pair.input for pair in state],
            "state_output": [pair.output for pair in state],
            "state_init": [shapes[pair.input] for pair in state],
        }
    joints = policy.joints.values()
    return {
        "policy": network,
        "control": {
            "rate_hz": policy.rate_hz,
            "action_scale": [action.scale for action in policy.actions.values()],
            "gains": {"kp": [j.kp for j in joints], "kd": [j.kd for j in joints]},
        },
        "joints": [{"name": name, "default": j.default_rad} for name, j in policy.joints.items()],
        "observation": [_term(term) for term in BoundPolicy(robot, policy).terms],
    }


def _term(term):
    name = TERMS.get(term.name, f"custom.{term.name}")
    if term.name == "joint_position":
        name = "joint_pos_rel" if term.settings.minus_default else "joint_pos"
    named = {"names": term.labels} if name == "command" else {}
    return {
        "term": name,
        "scale": term.scale.tolist(),
        "history": term.length,
        "dim": term.size,
    } | named
