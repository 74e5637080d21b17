"""How many seeded mistakes `check` notices and names, and how many `efferent doctor` notices."""

import tempfile
from pathlib import Path

import _shared
import numpy as np
from _efferent_doctor import complaints
from _mistakes import MISTAKES, Draft

from reflexarc.hil.preflight.checks import preflight
from reflexarc.runtime.files.policy import load_policy
from reflexarc.runtime.files.robot import load_robot


def files_with(case, make=lambda draft: None):
    make(draft := Draft(case))
    robot, policy = draft.save(Path(tempfile.mkdtemp(dir=_shared.SCRATCH.name)))
    return load_robot(robot), load_policy(policy), draft.rollout


def alarms(robot, policy, rollout, drives=True):
    findings = preflight(robot, policy, rollout, drives=drives)["findings"]
    return [finding for finding in findings if finding["level"] != "note"]


def score(found, clean):
    return {
        "false_alarms": sum(map(len, clean)),
        "noticed": sum(map(bool, found)),
        "named": sum(m.is_named_by(f) for m, f in zip(MISTAKES, found, strict=True)),
    }


def measure(arguments):
    clean = {case: files_with(case) for case in _shared.CASES}
    spoilt = [files_with(mistake.case, mistake.make) for mistake in MISTAKES]
    given = [alarms(*files, drives=arguments.all) for files in spoilt]
    result = {
        "mistakes": len(MISTAKES),
        "with_rollout": score(given, [alarms(*files) for files in clean.values()]),
        "unnamed": [m.what for m, f in zip(MISTAKES, given, strict=True) if not m.is_named_by(f)],
    }
    if arguments.all:
        alone = [alarms(*files[:2], None) for files in spoilt]
        result["without_rollout"] = score(alone, [alarms(*f[:2], None) for f in clean.values()])
        result["beside_efferent"] = beside_efferent(clean, spoilt, given, alone)
    return result


def beside_efferent(clean, spoilt, given, alone):
    """On the mistakes that its manifest can express. A complaint counts if it is a new one."""
    before = {case: complaints(*files) for case, files in clean.items()}
    loadable = {case: found for case, found in before.items() if found}
    rows = []
    for mistake, files, *ours in zip(MISTAKES, spoilt, given, alone, strict=True):
        old, new = loadable.get(mistake.case), complaints(*files)
        if old and new and old.inputs != new.inputs:
            rows.append(
                [*map(bool, ours), bool(new.given - old.given), bool(new.alone - old.alone)]
            )
    names = "ours_with_rollout", "ours_without", "efferent_with_rollout", "efferent_without"
    return {
        "cases": {case: sorted(found.given) for case, found in loadable.items()},
        "mistakes": len(rows),
        "noticed": dict(zip(names, np.sum(rows, axis=0).tolist(), strict=True)),
    }


if __name__ == "__main__":
    parser = _shared.parser(__doc__)
    parser.add_argument(
        "--all", action="store_true", help="also without a rollout, and efferent: four minutes"
    )
    _shared.report(measure, parser.parse_args())
