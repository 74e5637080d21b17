"""Finding a way to draw without a window. MuJoCo chooses once, when it is first imported."""

import contextlib
import os
import subprocess
import sys

from reflexarc.runtime.errors import InputError

_PROBE = """
import mujoco
context = mujoco.GLContext(16, 16)
context.make_current()
mujoco.MjrContext(mujoco.MjModel.from_xml_string("<mujoco/>"), 100)
"""


def choose_opengl() -> None:
    """Each way is tried in a process of its own, since a broken driver can crash."""
    ways = ["egl", "osmesa", "glfw"] if sys.platform == "linux" else [""]
    for way in [given] if (given := os.environ.get("MUJOCO_GL")) else ways:
        with contextlib.suppress(subprocess.SubprocessError):
            command, env = [sys.executable, "-c", _PROBE], os.environ | {"MUJOCO_GL": way}
            subprocess.run(command, env=env, capture_output=True, timeout=60, check=True)
            os.environ["MUJOCO_GL"] = way
            return
    problem = f"MUJOCO_GL={given} does not work" if given else "none works"
    raise InputError(
        f"--video needs OpenGL, and {problem} here. "
        "On Debian or Ubuntu, run: sudo apt install libosmesa6"
    )
