"""How a release is joined to systemd and udev.

The lasting files are links through `current`, in /usr/local. A release on trial has its own in
/run, which both programs prefer, and which a power cut wipes. So a robot always boots into the
last release that proved healthy.
"""

import os
import shutil
from pathlib import Path

from reflexarc.deploy.agent.machine import HOME, UNIT, USER, Machine, replace_link

CURRENT = f"{HOME}/current"
_PLACES = {
    UNIT: "systemd/system",
    "reflexarc-can.service": "systemd/system",
    "70-reflexarc.rules": "udev/rules.d",
}
_LINKS = {
    **{f"/usr/local/lib/{place}/{n}": f"{CURRENT}/system/{n}" for n, place in _PLACES.items()},
    f"/etc/systemd/system/multi-user.target.wants/{UNIT}": f"/usr/local/lib/systemd/system/{UNIT}",
    "/usr/local/bin/reflexarc": f"{CURRENT}/bin/reflexarc",
}
_TRIAL = "/run/reflexarc-trial"


def add_user(machine: Machine) -> None:
    """Whoever deploys joins the service's group, and so may give it orders."""
    if not machine.run("getent", "passwd", USER, check=False):
        options = "--system", "--user-group", "--home-dir=/nonexistent", "--shell=/usr/sbin/nologin"
        machine.run("useradd", *options, USER)
    if (operator := os.environ.get("SUDO_USER", "root")) != "root":
        machine.run("usermod", "--append", f"--groups={USER}", operator, check=False)


def link(machine: Machine) -> list[str]:
    """Returns the paths at which somebody's own file is in the way, and stays."""
    paths = {name: machine.path(name) for name in _LINKS}
    theirs = [name for name, path in paths.items() if path.exists() and not path.is_symlink()]
    for name in _LINKS.keys() - theirs:
        replace_link(paths[name], _LINKS[name])
    return theirs


def overriding_unit(machine: Machine) -> str | None:
    """A unit in /etc beats both of ours."""
    path = f"/etc/systemd/system/{UNIT}"
    found = machine.path(path)
    is_ours = found.is_symlink() and str(found.readlink()).startswith((HOME, "/usr/local"))
    return path if os.path.lexists(found) and not is_ours else None


def on_trial(machine: Machine) -> str | None:
    marker = machine.path(_TRIAL)
    return marker.read_text() if marker.exists() else None


def begin_trial(machine: Machine, release: Path) -> None:
    machine.path(_TRIAL).write_text(release.name)
    for name, place in _PLACES.items():
        text = (release / "system" / name).read_text()
        (path := machine.path(f"/run/{place}/{name}")).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text.replace(CURRENT, f"{HOME}/releases/{release.name}"))
    _reload(machine)


def end_trial(machine: Machine) -> None:
    for name, place in _PLACES.items():
        machine.path(f"/run/{place}/{name}").unlink(missing_ok=True)
    _reload(machine)
    machine.path(_TRIAL).unlink(missing_ok=True)


def stop(machine: Machine) -> None:
    machine.run("systemctl", "stop", UNIT, check=False)  # it may never have been there


def start(machine: Machine) -> None:
    """It is not waited for."""
    devices = [f"--sysname-match={name}" for name in ("ttyUSB*", "ttyACM*", "cpu_dma_latency")]
    machine.run("udevadm", "trigger", "--action=add", *devices, check=False)
    machine.run("systemctl", "reset-failed", UNIT, check=False)
    machine.run("systemctl", "start", "--no-block", UNIT)


def journal(machine: Machine, *options: str) -> str:
    units = "--unit", UNIT, "--unit", "reflexarc-can.service"
    return machine.run("journalctl", *units, "--quiet", "--no-pager", *options, check=False)


def journal_end(machine: Machine) -> list[str]:
    """The options that select what comes after now."""
    cursor = journal(machine, "--lines=1", "--show-cursor").rpartition("-- cursor: ")[2].strip()
    return [f"--after-cursor={cursor}"] if cursor else []


def remove(machine: Machine) -> None:
    """The user stays, since the recordings are its own."""
    stop(machine)
    for name in _LINKS:
        if machine.path(name).is_symlink():
            machine.path(name).unlink()
    end_trial(machine)
    shutil.rmtree(machine.path(HOME), ignore_errors=True)
    machine.sync()


def _reload(machine: Machine) -> None:
    machine.run("systemctl", "daemon-reload")
    machine.run("udevadm", "control", "--reload", check=False)
