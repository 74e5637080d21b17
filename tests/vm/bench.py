"""The test arm, slowed down for the guest, with its emulator on this computer."""

import json
import shlex
import subprocess
import time

import numpy as np
from guest import URGENT

from support import COMMAND, ROOT, Files, change_scene, eventually, linear_model

SLOW = {
    "safety.stop": "damp",
    "safety.needs_calibration": False,  # its motors are emulated from this same file
    "safety.max_joint_age_s": 4,
    "safety.max_action_age_s": 4,
    "safety.hang_timeout_s": 5,
    "safety.motor_timeout_s": 60,  # so long that it is never what stops the motors here
    "safety.max_frozen_s": 60,
    "safety.tracking_s": 10,
    "safety.command_timeout_s": 600,
    "safety.max_missed_share": 1,
    "buses.can": {"channel": "cable0"},
    "buses.spare": {"channel": "can0", "bitrate": 500_000},  # QEMU's SJA1000, which has rates
    "buses.imu": {"port": "/dev/ttyUSB0", "baud": 115200},
    "sensors.imu": {
        "type": "imu",
        "site": "imu",
        "device": "hipnuc",
        "bus": "imu",
        "rate_hz": 10,
        "max_age_s": 4,
        "mounting": ["forward", "left", "up"],
    },
}
POLICY = {"rate_hz": 5, "observation.terms": [{"term": "command"}, {"term": "angular_velocity"}]}
ASK = """
import _socket  # the lightest way, since the guest is slow
(s := _socket.socket(1)).connect("/run/reflexarc/arm.hardware.sock")
s.send(b'{"op": "status"}\\n')
print(open(s.fileno(), closefd=False).readline())
"""


def slow_arm(folder, gain=1.0):
    files = Files.copy(ROOT / "tests/robots/arm", folder).edit(SLOW, POLICY)
    change_scene(files, "<light", '<site name="imu"/><light')
    return files.with_model(linear_model(gain * np.eye(5, 2)))


class Bench:
    def __init__(self, guest):
        self.guest, self._emulator = guest, None
        self.files = slow_arm(guest.folder / "arm")

    def power_the_motors(self):
        ptys = self.guest.ptys
        buses = "--bus", f"can=slcan:{ptys['can']}", "--bus", f"imu={ptys['imu']}"
        command = [*URGENT, *COMMAND, "emulate", self.files.robot, *buses, "--json"]
        self._emulator = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        assert json.loads(self._emulator.stdout.readline())["ok"]

    def switch_off(self):
        if self._emulator:
            self._emulator.kill()
            self._emulator.communicate()
            self._emulator = None
        self.guest.cut_the_power()

    def command(self, target, files=None, *arguments):
        """A make target, as its user would run it."""
        files = files or self.files
        options = shlex.join(["--ssh", shlex.join(self.guest.ssh), "--json", *map(str, arguments)])
        cache = f"XDG_CACHE_HOME={self.guest.folder}/cache"  # for all the tests, and not each
        names = cache, f"ROBOT={files.robot}", f"POLICY={files.policy}", f"ARGS={options}"
        return ["make", "-s", "-C", ROOT, target, "HOST=guest", *names]

    def make(self, *given):
        done = subprocess.run(self.command(*given), capture_output=True, text=True, timeout=1800)
        assert "Traceback" not in done.stderr, done.stderr
        result = json.loads(done.stdout)
        assert result["ok"] == (done.returncode == 0)
        return result

    def loop(self, condition=lambda status: status["waiting_for"] is None):
        """The loop's status, once it is so."""

        def wanted():
            time.sleep(1)
            said = self.guest.run(f"sudo python3 -IS -c {shlex.quote(ASK)}", check=False).stdout
            status = said and json.loads(said)
            return status and "joints" in status and condition(status) and status

        return eventually(wanted, 300)

    def journal(self):
        return "\n".join(self.make("logs", None, "-n", 2000)["lines"])
