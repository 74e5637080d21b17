"""How soon the drift monitor names doubled friction and added delay, and whether it stays quiet.

There is a new random command every 3 s, but in the part `steady` every 30 s. --full takes ten
minutes of baseline and of each clean part, and tries every joint. Without it, there are two
minutes, one minute of `clean`, and the last joint.
"""

import random
from pathlib import Path

import _shared

from reflexarc.analysis.baseline import make_baseline
from reflexarc.hil.run import start_in_gantry
from reflexarc.hil.session import TwinSession
from reflexarc.robot.options import Options
from reflexarc.runtime.policy.pipeline import Pipeline

HEAD = [(-0.2, 0.5), (-0.4, 0.4), (-0.8, 0.8), (-0.3, 0.3)]
COMMANDS = {
    _shared.GO2: [(-0.6, 1), (-0.4, 0.4), (-0.8, 0.8)],
    "open_duck_mini": [(-0.15, 0.15), (-0.15, 0.15), (-0.8, 0.8), *HEAD],
    "balancer": [(-1, 1), (0, 0), (-2, 2)],  # its wheels have no dry friction to double
}
PARTS = "clean", "steady", "friction", "late_commands", "late_frames", "all_late"
WITHIN_S, AFTERWARDS_S = 30, 3


def drive(name, seed, seconds, change=None, healthy_s=0, held_s=3, **options):
    """Returns the warnings and faults, timed from the change."""
    chance, events, ranges = random.Random(seed), [], COMMANDS[name]
    settings = Options(seed=seed, **options)
    with TwinSession(Pipeline(*_shared.example(name)), settings) as session:
        session.loop.on_event.append(events.append)
        start_in_gantry(session, {})
        changed_s, end_s = 0, healthy_s + seconds
        for second in range(0, end_s, held_s):
            if change and second == healthy_s:
                change(session)
                changed_s = session.time_s
            rests = chance.random() < 0.1
            session.set_command([0 if rests else chance.uniform(*ends) for ends in ranges])
            if session.run(held_s, lambda: session.loop.faults) or second >= end_s:
                break
            if change and session.helpers.drift.summary()["findings"]:
                end_s = min(end_s, second + AFTERWARDS_S)
        return [
            {"after_s": round(e["time_s"] - changed_s, 1), "code": e["code"], "who": e["subject"]}
            for e in events
            if e["event"] == "fault" or (e["event"] == "warning" and "drift" in e["code"])
        ]


def doubled_friction(joint):
    def change(session):
        model = session.rig.twin.model
        model.dof_frictionloss[model.joint(joint).dofadr[0]] *= 2

    return change


def late_frames(target, ms):
    return lambda session: session.inject(f"delay:{target},ms={ms}")


def late_commands(joint):
    """Inside the drive, where no time stamp shows it."""

    def change(session):
        twin, clock = session.rig.twin, session.loop.clock
        obey, late = twin.drive, twin.motors[joint]

        def drive(index, *law):
            if isinstance(index, slice):  # `sim` drives all joints at once
                for each, own in enumerate(zip(*law, strict=True)):
                    drive(each, *own)
            elif index == late:
                clock.call_at(clock.now_ns() + 10_000_000, lambda: obey(index, *law))
            else:
                obey(index, *law)

        twin.drive = drive

    return change


def judged(trials, code):
    """A trial counts if its first finding is the right one, in time."""
    right = {
        who: found[0]["after_s"]
        for who, found in trials.items()
        if found and (found[0]["code"], found[0]["who"]) == (code, who) and found[0]["after_s"] > 0
    }
    return {
        "named": f"{len(right)} of {len(trials)}",
        "after_s": [min(right.values()), max(right.values())] if right else None,
        "with_further_findings": {who: trials[who][1:] for who in right if trials[who][1:]},
        "others": {who: found for who, found in trials.items() if who not in right},
    }


def measure(arguments):
    if not _shared.has_data():
        return {"skipped": "needs the reference data (see examples/README.md)"}
    baseline_s, clean_s = (600, 600) if arguments.full else (120, 60)
    name, seed, path = arguments.robot, 1000 * arguments.seed, arguments.baseline
    path = path or Path(_shared.SCRATCH.name, "baseline.json")
    if not path.exists():
        recording = Path(_shared.SCRATCH.name, "healthy.mcap")
        drive(name, 0, baseline_s, on=arguments.on, record=recording)
        path.write_text(make_baseline([recording]).model_dump_json())
    joints = list(_shared.example(name)[0].joints)[0 if arguments.full else -1 :]
    clean_s, options = arguments.clean_s or clean_s, {"on": arguments.on, "baseline": path}

    def trials(first_seed, code, changes):
        healthy_s = 21 if code == "drift_friction" else 9  # so that the window is full
        found = {
            who: drive(name, seed + first_seed + i, WITHIN_S, change, healthy_s, **options)
            for i, (who, change) in enumerate(changes.items())
        }
        return judged(found, code)

    parts = {
        "clean": lambda: drive(name, seed + 1, clean_s, **options),
        "steady": lambda: drive(name, seed + 2, clean_s, held_s=30, **options),
        "friction": lambda: trials(100, "drift_friction", {j: doubled_friction(j) for j in joints}),
        "late_commands": lambda: trials(200, "drift_delay", {j: late_commands(j) for j in joints}),
        "late_frames": lambda: trials(300, "drift_delay", {j: late_frames(j, 5) for j in joints}),
        "all_late": lambda: trials(400, "drift_delay", {"joints": late_frames("*", 5)}),
    }
    if not (arguments.full or arguments.only):
        del parts["steady"]
    return {"robot": name, "baseline_s": baseline_s, "clean_s": clean_s} | {
        part: parts[part]() for part in arguments.only or parts
    }


if __name__ == "__main__":
    parser = _shared.parser(__doc__)
    parser.add_argument("--robot", choices=COMMANDS, default=_shared.GO2)
    parser.add_argument("--on", choices=("wire", "sim"), default="wire")
    parser.add_argument("--clean-s", type=int, help="how long each clean part runs")
    parser.add_argument("--full", action="store_true", help="about ten minutes for each robot")
    parser.add_argument("--seed", type=int, default=3, help="of the trials; the baseline's is 0")
    parser.add_argument("--baseline", type=Path, help="made if it is not there, and kept")
    parser.add_argument("--only", action="append", choices=PARTS)
    _shared.report(measure, parser.parse_args())
