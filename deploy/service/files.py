"""A release's own robot and policies."""

from pathlib import Path
from typing import NamedTuple

from reflexarc.deploy.agent.manifest import Manifest
from reflexarc.runtime.files.policy import Policy, load_policy
from reflexarc.runtime.files.robot import load_robot
from reflexarc.runtime.policy.pipeline import Pipeline


class Loaded(NamedTuple):
    manifest: Manifest
    pipeline: Pipeline
    other_policies: list[Policy]


def load_release(release: Path) -> Loaded:
    release = release.resolve()  # `current` may move on
    manifest = Manifest.of(release)
    paths = [release / f"policies/{number}/policy.toml" for number in range(len(manifest.policies))]
    first, *others = map(load_policy, paths)
    return Loaded(manifest, Pipeline(load_robot(release / "robot.toml"), first), others)
