"""Building the firmware for tests, as strictly as the compilers allow."""

import os
import shutil
import subprocess

import pytest

from reflexarc.hil.emulators.bridge_firmware import SOURCES

CORE = sorted(SOURCES.glob("*.c"))
STRICT = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", "-Wconversion", "-Wshadow"]
_PACKAGES = {"cc": "gcc libc6-dev", "arm-none-eabi-gcc": "gcc-arm-none-eabi"}


def go_without(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require(*programs):
    for program in programs:
        if not shutil.which(program):
            go_without(f"needs {program}: sudo apt install {_PACKAGES.get(program, program)}")


def output_of(*command):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(autouse=True)
def needs_cc():
    """For a module to import."""
    require("cc")
