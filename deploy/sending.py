"""Sending a release: only those of its files that the robot lacks."""

from typing import Any

from reflexarc.deploy.agent.requests import PIECE_BYTES
from reflexarc.deploy.connection import Link
from reflexarc.deploy.release import Release
from reflexarc.models.progress import Progress
from reflexarc.runtime.errors import RefusedError

MB = 1_000_000


def plan(link: Link, release: Release) -> dict[str, Any]:
    """What a deploy would do, and its `obstacle` if it would be refused."""
    manifest = release.manifest
    found = link.ask("inspect", manifest=manifest.as_dict())
    room = release.room_bytes(found["lacking"], found["has_runtime"])
    full = (
        f"the robot's disk is full: this release needs {room / MB:.0f} MB, and "
        f"{found['free_bytes'] / MB:.0f} MB can be spared. Make room in /opt."
    )
    return {
        "host": link.host,
        "release": manifest.name,
        "replaces": found["current"],
        "platform": manifest.platform,
        "robot": manifest.robot,
        "policies": manifest.policies,
        "can": manifest.can,
        "ports": {bus: stable for bus, (_, stable) in manifest.ports.items()},
        "sent": release.names_of(found["lacking"]),
        "sent_bytes": sum(len(release.contents[digest]) for digest in found["lacking"]),
        "disk_bytes": room,
        "obstacle": found["obstacle"] or (full if room > found["free_bytes"] else None),
    }


def send(link: Link, release: Release, budget_bytes: int, progress: Progress) -> dict[str, Any]:
    link.ask("begin")
    planned, manifest = plan(link, release), release.manifest
    if obstacle := planned.pop("obstacle"):
        raise RefusedError(obstacle)
    progress.begin(f"sending {planned['sent_bytes'] / MB:.1f} MB", planned["sent_bytes"])
    for digest in {(manifest.wheels | manifest.files)[name]: None for name in planned["sent"]}:
        data = release.contents[digest]
        for offset in range(0, len(data) or 1, PIECE_BYTES):
            piece, is_last = data[offset : offset + PIECE_BYTES], offset + PIECE_BYTES >= len(data)
            link.ask("receive", digest=digest, offset=offset, is_last=is_last, data=piece)
            progress.advance(len(piece))
    return planned | link.ask("activate", manifest=manifest.as_dict(), budget_bytes=budget_bytes)
