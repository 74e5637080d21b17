"""The robot's computer: where things are on it, and the few things that are asked of it."""

import os
import subprocess
import time
from pathlib import Path
from typing import Any

from reflexarc.runtime.control.client import Client
from reflexarc.runtime.errors import DeviceError, ReflexarcError

UNIT, USER = "reflexarc.service", "reflexarc"
HOME = "/opt/reflexarc"
DEPLOY_MARKER = "/run/reflexarc-deploying"
SOCKETS = "/run/reflexarc"
STATE = "/var/lib/reflexarc"  # the robot's own: no deploy writes there
RECORDINGS = f"{STATE}/recordings"
_HAND_STARTED = ("run/user/*/reflexarc", "tmp/reflexarc-*")
_TIMEOUT_S = 900
Status = dict[str, Any]


class Machine:
    """Tests give it a folder for its root, and stand in for systemd."""

    def __init__(self, root: Path = Path("/")) -> None:
        self.root = root

    def path(self, absolute: str) -> Path:
        return self.root / absolute.lstrip("/")

    def run(self, *command: str | Path, check: bool = True) -> str:
        """Its output. A failure raises `DeviceError` with the end of what it said."""
        try:
            done = subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_TIMEOUT_S,
                cwd="/",
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise DeviceError(f"cannot run {command[0]} on the robot: {error}") from None
        if check and done.returncode:
            said = "\n  ".join((done.stderr or done.stdout).strip().splitlines()[-6:])
            how = f"signal {-done.returncode}" if done.returncode < 0 else done.returncode
            raise DeviceError(said or f"{Path(command[0]).name} ended with {how}")
        return done.stdout

    def unit(self) -> dict[str, str]:
        asked = "--property=ActiveState,SubState,MainPID,NRestarts"
        lines = self.run("systemctl", "show", asked, UNIT).splitlines()
        return dict(line.split("=", 1) for line in lines)

    def status(self) -> Status | None:
        """That of the service's loop, if it answers."""
        return next(iter(self._statuses(SOCKETS.lstrip("/"))), None)

    def other_statuses(self) -> list[Status]:
        """Those of loops that somebody has started by hand."""
        return [status for folder in _HAND_STARTED for status in self._statuses(folder)]

    def _statuses(self, folder: str) -> list[Status]:
        found = []
        for path in sorted(self.root.glob(f"{folder}/*.hardware.sock")):
            try:
                with Client(path, timeout_s=10) as client:
                    found.append(client.status())
            except ReflexarcError:
                continue
        return found

    def sync(self) -> None:
        os.sync()

    def now_s(self) -> float:
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


def replace_link(link: Path, target: str | Path) -> None:
    if link.is_symlink() and link.readlink() == Path(target):
        return
    link.parent.mkdir(parents=True, exist_ok=True)
    (partial := link.with_name(f".{link.name}.partial")).unlink(missing_ok=True)
    partial.symlink_to(target)
    partial.replace(link)
