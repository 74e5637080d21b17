"""How many times faster than real time a run goes, beside a plain script on the same scene."""

import time

import _shared
import mujoco
import numpy as np
import onnxruntime

from reflexarc.hil.run import run
from reflexarc.robot.options import Options
from reflexarc.runtime.files.toml_file import resolve_path
from reflexarc.runtime.policy.network import read_model
from reflexarc.runtime.policy.pipeline import Pipeline

SECONDS = 20


def ours(name, world):
    summary = run(
        Pipeline(*_shared.example(name)), Options(on=world, duration_s=SECONDS), [0.5, 0, 0]
    )
    assert summary["ok"], summary
    return summary["realtime_factor"]


def plain_go1():
    robot, policy = _shared.example(_shared.GO1)
    model = mujoco.MjModel.from_xml_path(str(resolve_path(robot.twin.scene, robot.path, "scene")))
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, 0)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    network = onnxruntime.InferenceSession(read_model(policy), options)
    default, action, start = data.qpos[7:].copy(), np.zeros(12), time.perf_counter()
    for _ in range(50 * SECONDS):
        mujoco.mj_forward(model, data)
        sensed = (
            data.sensor("ref_linvel").data,
            data.sensor("ref_gyro").data,
            -data.site("imu").xmat[6:],
        )
        parts = [*sensed, data.qpos[7:] - default, data.qvel[6:], action, [0.5, 0, 0]]
        action = network.run(None, {"obs": np.concatenate(parts, dtype=np.float32)[None]})[0][0]
        data.ctrl[:] = default + 0.5 * action
        mujoco.mj_step(model, data, 5)
    assert data.qpos[0] > 8
    return round(SECONDS / (time.perf_counter() - start), 1)


def measure(_):
    runs = [(ours(_shared.GO1, "sim"), plain_go1(), ours(_shared.GO2, "wire")) for _ in range(3)]
    sim, script, wire = np.median(runs, axis=0).tolist()
    return {
        "sim_go1": sim,
        "script_go1": script,
        "sim_vs_script": round(sim / script, 2),
        "wire_go2": wire,
    }


if __name__ == "__main__":
    _shared.report(measure, _shared.parser(__doc__).parse_args())
