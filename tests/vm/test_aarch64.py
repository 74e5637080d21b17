import json
import subprocess

from images import arm_tree

from reflexarc.deploy import wheels
from reflexarc.deploy.agent.machine import Machine
from reflexarc.deploy.agent.shelf import Shelf
from reflexarc.deploy.release import assemble
from reflexarc.deploy.target import Target


class NoCompiler(Machine):
    def run(self, *command, check=True):
        return ""


def test_an_aarch64_release_reproduces_its_reference_outputs(balancer, tmp_path):
    tree = arm_tree()
    target = Target("aarch64", 36, "3.11", str(tree / "usr/bin/python3.11"))
    found, notices = wheels.dependency_wheels(target, [])
    assert not notices
    release = assemble([balancer.pipeline()], target, found | dict([wheels.own_wheel()]), 0)
    shelf = Shelf(NoCompiler(tmp_path / "root"))
    for digest, data in release.contents.items():
        shelf.receive(digest, 0, data, is_last=True)
    folder = shelf.install(release.manifest, print)
    (packages,) = folder.glob("runtime/lib/*/site-packages")
    command = ["qemu-aarch64-static", "-cpu", "cortex-a72", "-L", tree, target.python, "-PS"]
    command += ["-m", "reflexarc.cli", "service", "verify", folder, "--json"]
    settings = {"PYTHONHOME": str(tree / "usr"), "PYTHONPATH": str(packages), "PATH": "/usr/bin"}
    done = subprocess.run(command, env=settings, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["inference_ms"]["balancer"] > 0
