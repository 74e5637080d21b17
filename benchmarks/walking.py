"""How the shipped policies do: the quadruped's tracking, and the Go1's on its estimator."""

import _shared

from reflexarc.hil.run import run
from reflexarc.robot.options import Options
from reflexarc.runtime.files.policy import load_policy
from reflexarc.runtime.policy.pipeline import Pipeline

QUADRUPED_COMMANDS = [
    *([speed, 0, 0] for speed in (0.3, 0.6, -0.6)),
    *([0, speed, 0] for speed in (0.3, 0.6, -0.6)),
    *([0, 0, 1.0], [0.6, 0, 0.6], [0.4, -0.4, -0.5]),
]
GO1_COMMANDS = [0.5, 0, 0], [0.9, 0, 0], [0.6, -0.4, 0.7]


def over_the_wire(robot, policy, command, duration_s, keys):
    summary = run(Pipeline(robot, policy), Options(on="wire", duration_s=duration_s), command)
    return {"command": command, **{key: summary[key] for key in ("ok", *keys)}}


def measure(_):
    quadruped = _shared.example("quadruped")
    go1 = _shared.example(_shared.GO1)[0]
    estimated = load_policy(go1.path.with_name("estimated") / "policy.toml")
    keys = "distance_m", "estimator_error_mps"
    return {
        "quadruped": [
            over_the_wire(*quadruped, c, 10, ["tracking_error_mps"]) for c in QUADRUPED_COMMANDS
        ],
        "go1": [over_the_wire(go1, estimated, c, 20, keys) for c in GO1_COMMANDS],
    }


if __name__ == "__main__":
    _shared.report(measure, _shared.parser(__doc__).parse_args())
