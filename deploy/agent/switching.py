"""Changing the running release, while nobody can arm the robot."""

import contextlib
import fcntl
from collections.abc import Callable, Iterator
from pathlib import Path

from reflexarc.deploy.agent import health, system
from reflexarc.deploy.agent.health import Health
from reflexarc.deploy.agent.machine import DEPLOY_MARKER, Machine
from reflexarc.deploy.agent.releases import ReleaseStore
from reflexarc.runtime.errors import DeviceError, RefusedError

_ORDER_S = 1.5  # an order that the service has let through takes effect within this
Say = Callable[[str], None]


@contextlib.contextmanager
def robot_at_rest(machine: Machine) -> Iterator[None]:
    """Refuses unless the motors are off, and keeps them so."""
    with machine.path(f"{DEPLOY_MARKER}.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise RefusedError("another deploy is under way. Wait for it to end.") from None
        machine.path(DEPLOY_MARKER).touch()
        try:
            if machine.status():
                machine.sleep(_ORDER_S)
            if reason := why_not_at_rest(machine):
                raise RefusedError(reason)
            yield
        finally:
            if not system.on_trial(machine):  # an unproven release must not be armed
                machine.path(DEPLOY_MARKER).unlink(missing_ok=True)


def why_not_at_rest(machine: Machine) -> str | None:
    status, unit = machine.status(), machine.unit()
    if machine.other_statuses() or (status and str(status["pid"]) != unit["MainPID"]):
        return "a runtime that was started by hand has the robot's buses. End that first."
    if status is None:
        if unit["SubState"] == "running" and not health.bus_awaited(machine):
            return (
                "the service does not answer, so the robot may be armed. Try again, or support "
                "it and run `sudo systemctl stop reflexarc` there."
            )
        return None
    if status["state"] not in ("idle", "fault"):
        return f"the robot is armed ({status['state']}). Park it first: reflexarc park"
    if holding := [name for name, joint in status.get("joints", {}).items() if joint["enabled"]]:
        return (
            f"motors are on: {', '.join(holding)}. Bring it to rest with `reflexarc clear` and "
            "`reflexarc park`, or support it and use `reflexarc release`."
        )
    return None


def undo_trial(machine: Machine, store: ReleaseStore) -> None:
    """Back to the release that a reboot would bring."""
    system.stop(machine)
    system.end_trial(machine)
    if store.current:
        system.start(machine)


def switch(
    machine: Machine, store: ReleaseStore, release: Path, say: Say, is_rollback: bool
) -> Health:
    """Try the release, and keep it if it is well. Otherwise the current one runs again."""
    if system.on_trial(machine):
        say("undoing a deploy that was cut short")
        undo_trial(machine, store)
        if store.current:
            health.measure_once_started(machine, Health(failure="unknown"))
    before = health.measure(machine) if store.current else Health(failure="there is none")
    say(f"starting release {release.name}, and watching its health")
    try:
        if store.current:
            system.stop(machine)
        after = system.journal_end(machine)
        system.begin_trial(machine, release)
        system.start(machine)
        now = health.measure_once_started(machine, before)
        if not (problem := health.regression(now, before)):
            store.make_current(release.name, is_rollback)
            system.end_trial(machine)
            return now
        said = system.journal(machine, "--output=cat", "--lines=8", *after)
    except BaseException:
        undo_trial(machine, store)
        raise
    say(f"bringing release {store.current} back" if store.current else "stopping it")
    undo_trial(machine, store)
    lines = "".join(f"\n  {line}" for line in said.splitlines())
    raise DeviceError(
        f"release {release.name} is not healthy: {problem.rstrip('.')}.{lines}\n"
        + _what_runs(machine, store, before)
    )


def _what_runs(machine: Machine, store: ReleaseStore, before: Health) -> str:
    if not store.current:
        return "There is no earlier release, so nothing runs."
    if problem := health.regression(health.measure_once_started(machine, before), before):
        return f"Release {store.current} is back, and is NOT healthy either: {problem}"
    return f"Release {store.current} is back, and healthy."
