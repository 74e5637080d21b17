"""Twelve RobStride motors on six buses at 1 kHz, with the Go2's policy at 50 Hz."""

import time
from pathlib import Path

import _shared
from _responder import light_go2

from reflexarc.robot.options import Options
from reflexarc.robot.session import Session
from reflexarc.runtime.policy.pipeline import Pipeline

BUSES, RATE_HZ = 6, 1000


def measure(arguments):
    options = Options(on="hardware", socket=Path(_shared.SCRATCH.name, "control.sock"))
    with light_go2(BUSES, RATE_HZ) as files, Session(Pipeline(*files), options) as session:
        loop, schedule = session.loop, session.loop.schedule
        _shared.start_policy(session, [0.5, 0, 0])
        before = schedule.slot, schedule.missed, lost(loop), time.thread_time()
        session.run(arguments.seconds)
        assert session.mode == "running", loop.faults
        after = schedule.slot, schedule.missed, lost(loop), time.thread_time()
    slots, missed, unanswered, busy_s = (b - a for a, b in zip(before, after, strict=True))
    return {
        "missed_fraction": round(missed / slots, 5),
        "slots": slots,
        "missed": missed,
        "late_reply_fraction": round(unanswered / slots / len(files[0].joints), 5),
        "latency_ms": loop.meter.latency.summary_ms(),
        "stages_p50_us": {name: us["p50"] for name, us in loop.meter.stages.summary_us().items()},
        "stages_p99_us": {name: us["p99"] for name, us in loop.meter.stages.summary_us().items()},
        "loop_cpu_share": round(busy_s / arguments.seconds, 2),
    }


def lost(loop):
    return sum(loop.tally.as_dict().get("lost_replies", {}).values())


if __name__ == "__main__":
    parser = _shared.parser(__doc__)
    parser.add_argument("--seconds", type=float, default=40)
    _shared.report(measure, parser.parse_args())
