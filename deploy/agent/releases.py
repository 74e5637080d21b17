"""The releases on the robot's disk. Each thing is made aside, synced, and renamed into place.

store/DIGEST     every file that has been sent
runtimes/NAME    the wheels, unpacked
releases/NAME    a release's files, and a link to its runtime
current          a link to the last release that proved healthy
history          the names of those that have, oldest first
"""

import contextlib
import hashlib
import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from reflexarc.deploy.agent import manifest as manifests
from reflexarc.deploy.agent import runtimes
from reflexarc.deploy.agent.machine import HOME, Machine, replace_link
from reflexarc.deploy.agent.manifest import Manifest
from reflexarc.runtime.errors import DeviceError, InputError


class ReleaseStore:
    def __init__(self, machine: Machine) -> None:
        self._machine, self.home = machine, machine.path(HOME)
        self._blobs, self._staging = self.home / "store", self.home / "partial"

    def release(self, name: str) -> Path:
        return self.home / "releases" / name

    def manifest(self, name: str | None) -> Manifest | None:
        with contextlib.suppress(InputError):
            return Manifest.of(self.release(name)) if name else None
        return None

    @property
    def current(self) -> str | None:
        link = self.home / "current"
        return link.readlink().name if link.is_symlink() else None

    @property
    def earlier(self) -> list[str]:
        """Those that a rollback would go through, newest first."""
        history = self.home / "history"
        names = history.read_text().split() if history.exists() else []
        before = names[: names.index(self.current)] if self.current in names else []
        return [name for name in reversed(before) if self.release(name).is_dir()]

    def missing(self, digests: set[str]) -> list[str]:
        return sorted(digest for digest in digests if not _has(self._blobs / digest, digest))

    def receive(self, digest: str, offset: int, data: bytes, is_last: bool) -> None:
        self._blobs.mkdir(parents=True, exist_ok=True)
        with (partial := self._blobs / "partial").open("ab" if offset else "wb") as file:
            file.write(data)
        if is_last:
            if not _has(partial, digest):
                raise DeviceError("a file was damaged on its way to the robot. Deploy again.")
            partial.replace(self._blobs / digest)

    def install(self, manifest: Manifest, say: Callable[[str], None]) -> Path:
        """What is there already is used if it is whole, and made again if it is not."""
        if self.missing(manifest.digests):
            raise DeviceError("a file on the robot does not match its digest. Deploy again.")
        runtime = self.home / "runtimes" / manifest.runtime
        wheels = [self._blobs / digest for digest in manifest.wheels.values()]
        if not runtimes.is_intact(runtime, wheels):
            say("unpacking the runtime")
            runtimes.build(self._machine, manifest.python, wheels, self._fresh_folder())
            self._put_in_place(runtime)
        release = self.release(manifest.name)
        files_match = all(_has(release / path, digest) for path, digest in manifest.files.items())
        if not (files_match and self.manifest(manifest.name)):
            folder = self._fresh_folder()
            for path, digest in manifest.files.items():
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(self._blobs / digest, folder / path)
                (folder / path).chmod(0o755 if path.startswith("bin/") else 0o644)
            (folder / "runtime").symlink_to(f"../../runtimes/{manifest.runtime}")
            (folder / manifests.FILE).write_text(json.dumps(manifest.as_dict(), indent=1))
            self._put_in_place(release)
        return release

    def make_current(self, name: str, is_rollback: bool) -> None:
        """The rename of the link is the one moment at which a deploy takes effect for good."""
        if not is_rollback:
            before = [*reversed(self.earlier), *filter(None, [self.current])]
            partial = self.home / "history.partial"
            partial.write_text("\n".join([*(other for other in before if other != name), name]))
            self._machine.sync()
            partial.replace(self.home / "history")
        self._machine.sync()
        replace_link(self.home / "current", f"releases/{name}")
        self._machine.sync()

    def prune(self, budget_bytes: int, spared: frozenset[str] = frozenset()) -> None:
        """The current release and the one before it stay, whatever they take. So do the files of
        the `spared` digests.
        """
        kept = [*filter(None, [self.current]), *self.earlier]
        while True:
            self._remove_all_but(kept, spared)
            if len(kept) <= 2 or self.size_bytes() <= budget_bytes:
                return
            kept.pop()

    def size_bytes(self) -> int:
        return sum(
            Path(folder, name).lstat().st_blocks * 512
            for folder, _, names in os.walk(self.home)
            for name in names
        )

    def free_bytes(self) -> int:
        existing = next(path for path in (self.home, *self.home.parents) if path.exists())
        return shutil.disk_usage(existing).free

    def _remove_all_but(self, names: list[str], spared: frozenset[str]) -> None:
        found = [manifest for name in names if (manifest := self.manifest(name))]
        needed = {
            "releases": set(names),
            "runtimes": {self.release(name).joinpath("runtime").resolve().name for name in names},
            "store": spared.union(*(manifest.digests for manifest in found)),
        }
        for folder, kept in needed.items():
            for path in (self.home / folder).glob("*"):
                if path.name not in kept:
                    self._remove(path)
        shutil.rmtree(self._staging, ignore_errors=True)

    def _remove(self, path: Path) -> None:
        """No half of a folder is ever left under its name."""
        if path.is_dir():
            shutil.rmtree(old := self.home / "old", ignore_errors=True)
            shutil.rmtree(path.rename(old))
        else:
            path.unlink(missing_ok=True)

    def _fresh_folder(self) -> Path:
        shutil.rmtree(self._staging, ignore_errors=True)
        self._staging.mkdir(parents=True)
        return self._staging

    def _put_in_place(self, place: Path) -> None:
        place.parent.mkdir(exist_ok=True)
        self._machine.sync()
        self._remove(place)
        self._staging.rename(place)
        self._machine.sync()


def _has(path: Path, digest: str) -> bool:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == digest
    except OSError:
        return False
