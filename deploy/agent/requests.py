"""What the deploying computer can ask of the robot. Each public method is one request."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from reflexarc.deploy.agent import health, switching, system
from reflexarc.deploy.agent.facts import platform_facts
from reflexarc.deploy.agent.machine import RECORDINGS, STATE, Machine
from reflexarc.deploy.agent.manifest import Manifest
from reflexarc.deploy.agent.shelf import Shelf
from reflexarc.runtime.errors import DeviceError, RefusedError

PIECE_BYTES = 2 << 20
_SPARE_BYTES = 50 << 20
Reply = dict[str, Any]


class Agent:
    """`stack` holds what must be undone when the connection ends."""

    def __init__(self, machine: Machine, say: Callable[[str], None], stack: ExitStack) -> None:
        self._machine, self._shelf, self._say, self._stack = machine, Shelf(machine), say, stack

    def facts(self) -> Reply:
        current = self._shelf.manifest(self._shelf.current)
        return platform_facts(self._machine) | {"ports": current.ports if current else {}}

    def survey(self, manifest: dict[str, Any]) -> Reply:
        """What a deploy would find. Nothing is changed."""
        wanted, shelf = Manifest.parse(manifest), self._shelf
        obstacle = switching.against_changing(self._machine)
        if path := system.in_the_way(self._machine):
            obstacle = f"{path} would hide the release's unit. Remove it, or unmask the service."
        return {
            "current": shelf.current,
            "lacking": shelf.lacking(wanted.digests),
            "has_runtime": (shelf.home / "runtimes" / wanted.runtime).is_dir(),
            "free_bytes": max(shelf.free_bytes() - _SPARE_BYTES, 0),
            "obstacle": obstacle,
        }

    def begin(self) -> Reply:
        self._stack.enter_context(switching.robot_at_rest(self._machine))
        return {}

    def receive(self, digest: str, offset: int, is_last: bool, data: bytes = b"") -> Reply:
        self._shelf.receive(digest, offset, data, is_last)
        return {}

    def activate(self, manifest: dict[str, Any], budget_bytes: int) -> Reply:
        wanted, shelf, machine = Manifest.parse(manifest), self._shelf, self._machine
        try:
            release = shelf.install(wanted, self._say)
            self._verify(release)
            system.add_user(machine)
            theirs = system.link(machine)
            reply = self._switch(release, is_rollback=False)
        except DeviceError:
            if not system.on_trial(machine):  # its files stay, so a second try need not send them
                shelf.prune(budget_bytes, frozenset(wanted.digests))
            raise
        shelf.prune(budget_bytes)
        reply["warnings"] += [f"{path} is not the release's, and was left" for path in theirs]
        return reply

    def tidy(self) -> Reply:
        """Remove all that no kept release needs."""
        if not system.on_trial(self._machine):
            self._shelf.prune(budget_bytes=1 << 62)
        return {}

    def rollback(self) -> Reply:
        shelf = self._shelf
        # After a deploy that was cut short, the one to go back to is the current one.
        names = [shelf.current] if system.on_trial(self._machine) else shelf.earlier
        if not (names and names[0]):
            raise RefusedError("the robot has no earlier release. Deploy the one that you want.")
        self.begin()
        self._verify(shelf.release(names[0]))
        return self._switch(shelf.release(names[0]), is_rollback=True)

    def status(self) -> Reply:
        machine, shelf = self._machine, self._shelf
        unit, sizes = machine.unit(), self.recordings()["sizes"]
        return {
            "release": shelf.current,
            "earlier": shelf.earlier,
            "on_trial": system.on_trial(machine),
            "service": unit["SubState"],
            "restarts": int(unit["NRestarts"] or 0),
            "waiting_for_bus": health.bus_awaited(machine),
            "releases_bytes": shelf.size_bytes(),
            "recordings": len(sizes),
            "recordings_bytes": sum(sizes.values()),
            "free_bytes": shelf.free_bytes(),
            "runtime": machine.status(),
        }

    def logs(self, lines: int, cursor: str | None) -> Reply:
        choice = f"--after-cursor={cursor}" if cursor else f"--lines={lines}"
        found = system.journal(self._machine, choice, "--no-hostname", "--show-cursor")
        text, _, end = found.partition("-- cursor: ")
        return {"text": text, "cursor": end.strip() or cursor}

    def recordings(self) -> Reply:
        paths = sorted(self._machine.path(RECORDINGS).glob("*.mcap"))
        return {
            "sizes": {path.name: path.stat().st_size for path in paths if not path.is_symlink()}
        }

    def read_recording(self, name: str, offset: int) -> Reply:
        with (self._machine.path(RECORDINGS) / name).open("rb") as file:
            file.seek(offset)
            return {"data": file.read(PIECE_BYTES)}

    def uninstall(self) -> Reply:
        self.begin()
        was_there = self._shelf.home.exists()
        system.remove(self._machine)
        return {"was_installed": was_there, "kept": STATE}

    def _verify(self, release: Path) -> None:
        self._say("running its policies on the robot's processor")
        try:
            self._machine.run(release / "bin/reflexarc", "service", "verify", release)
        except DeviceError as error:
            raise DeviceError(
                f"release {release.name} fails on the robot, and was not started:\n  {error}"
            ) from None

    def _switch(self, release: Path, is_rollback: bool) -> Reply:
        machine, shelf = self._machine, self._shelf
        is_running = shelf.current == release.name and not system.on_trial(machine)
        found = health.measure(machine) if is_running else None
        is_unchanged = bool(found and not health.against(found, found))
        if not (found and is_unchanged):
            found = switching.switch(machine, shelf, release, self._say, is_rollback)
        return {
            "release": release.name,
            "previous": next(iter(shelf.earlier), None),
            "unchanged": is_unchanged,
            "ready": found.is_ready,
            "rate_hz": found.rate_hz,
            "missed_share": round(found.missed, 4),
            "answering": sorted(found.answering),
            "silent": sorted(found.silent),
            "warnings": health.remarks(found),
        }
