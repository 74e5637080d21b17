"""Random fault schedules over the wire, in virtual time, under the invariant monitor."""

import os
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import cache

import _shared

from reflexarc.hil.sweep import run_scenario
from reflexarc.runtime.errors import InputError

ROBOTS = {
    "balancer": ("balancer",),
    "demo": ("quadruped",),
    "go2": (_shared.GO2,),
    **{
        f"go2-{family}": (_shared.GO2, f"robot-{family}.toml")
        for family in ("cubemars", "cybergear", "damiao", "moteus", "odrive")
    },
    "duck": ("open_duck_mini",),
    "g1": ("g1_rl_gym_lstm",),
    "upkie": ("upkie_mjlab_wheeled",),
}
# Seeds take these in turn: half as the files are, and the rest in each other layout of a tick.
TIMINGS = [
    *[{}] * 6,
    {"bus_rate_hz": 200, "interpolate": True},
    {"bus_rate_hz": 400},
    {"bus_rate_hz": 200, "beside": True, "extrapolate": True},
    {"delay_s": 0.012},
    {"delay_s": 0.0208},
    {"bus_rate_hz": 200, "delay_s": 0.017},
]
files = cache(_shared.example)


def one(job):
    robot, seed = job
    both, timing = files(*ROBOTS[robot]), TIMINGS[seed % len(TIMINGS)]
    try:
        return robot, run_scenario(*_shared.retimed(*both, **timing), seed)
    except InputError:  # its buses are too slow for that timing
        return robot, run_scenario(*both, seed)


def measure(arguments):
    if arguments.seed is not None:
        scenario = one((arguments.robot or "balancer", arguments.seed))[1]
        found = {"details": scenario.violations, "violations": len(scenario.violations)}
        return {"scenarios": 1, **scenario._asdict(), **found}
    counts = {"balancer": 200, "go2": 20 * _shared.has_data()}
    if arguments.robot or arguments.scenarios:
        counts = {
            arguments.robot or "balancer": arguments.scenarios or counts.get(arguments.robot, 20)
        }
    jobs = [(robot, arguments.first + n) for robot, count in counts.items() for n in range(count)]
    failing, noticed, violations = [], Counter(), 0
    with ProcessPoolExecutor(arguments.jobs) as pool:
        for done, (robot, scenario) in enumerate(pool.map(one, jobs, chunksize=4), 1):
            noticed.update({fault["code"] for fault in scenario.announced})
            violations += len(scenario.violations)
            if scenario.violations:
                failing.append(f"--robot {robot} --seed {scenario.seed}")
            if sys.stderr.isatty():
                print(f"{done} of {len(jobs)}, {violations} violations", end="\r", file=sys.stderr)
    return {
        "scenarios": len(jobs),
        "violations": violations,
        "by_robot": counts,
        "faults_announced": dict(noticed.most_common()),
        "replay_with": failing[:20],
    }


if __name__ == "__main__":
    parser = _shared.parser(__doc__)
    parser.add_argument("--robot", choices=ROBOTS)
    parser.add_argument(
        "--scenarios", type=int, help="how many (default: a short run of each robot)"
    )
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--seed", type=int, help="replay this one scenario, and show it")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="processes")
    sys.exit(1 if _shared.report(measure, parser.parse_args())["violations"] else 0)
