"""Start a Ray cluster on 127.0.0.1, and print the result of a gate that is played on it."""

import fcntl
import json
import os
import shutil
import socket
import struct
import sys
import tempfile
from pathlib import Path

os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}

from ray.cluster_utils import Cluster

from reflexarc.hil.gate import workers
from reflexarc.hil.gate.settings import Settings
from reflexarc.hil.gate.sweep import run_gate
from reflexarc.runtime.files.policy import load_policy
from reflexarc.runtime.files.robot import load_robot
from reflexarc.runtime.policy.pipeline import Pipeline

SIOCSIFFLAGS, UP = 0x8914, 0x41
robot, policy, settings = sys.argv[1:]
assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))] == []
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", UP))
on_ray = workers.on_ray
workers.on_ray = lambda *given: (shutil.rmtree(Path(robot).parent), on_ray(*given))[1]

with tempfile.TemporaryDirectory(prefix="ray") as folder:
    head = {"num_cpus": 2, "node_ip_address": "127.0.0.1", "include_dashboard": False}
    os.environ |= {"HOME": folder, "RAY_TMPDIR": folder}
    cluster = Cluster(initialize_head=True, head_node_args=head)
    try:
        pipeline = Pipeline(load_robot(robot), load_policy(policy))
        chosen = Settings.model_validate_json(settings)
        result = run_gate(pipeline, chosen, with_margins=False, ray=cluster.address)
    finally:
        cluster.shutdown()
print(json.dumps(result))
