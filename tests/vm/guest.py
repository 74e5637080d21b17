"""Debian under QEMU, with a CAN cable and a USB serial adapter that lead to this computer."""

import re
import socket
import subprocess

from images import guest_image, run

from support import eventually

KERNEL_OPTIONS = "root=/dev/vda rw console=ttyS0 net.ifnames=0 mitigations=off quiet"
URGENT = "nice", "-n", "-15"  # other work on this computer must not stall the robot


class Guest:
    def __init__(self, folder):
        self.folder, self._image, self._process = folder, guest_image(), None
        base, self._disk = self._image / "base.raw", folder / "disk.qcow2"
        run("qemu-img", "create", "-q", "-f", "qcow2", "-b", base, "-F", "raw", self._disk)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]
        (config := folder / "ssh_config").write_text(
            f"Host guest\n HostName 127.0.0.1\n Port {self._port}\n User robot\n"
            f" IdentityFile {self._image}/key\n IdentitiesOnly yes\n BatchMode yes\n"
            f" UserKnownHostsFile {folder}/known_hosts\n StrictHostKeyChecking accept-new\n"
            " ConnectTimeout 60\n LogLevel ERROR\n"
        )
        self.ssh = ["ssh", "-F", str(config)]

    def boot(self):
        console, said = self.folder / "console.log", self.folder / "qemu.log"
        console.write_text("")
        network = f"user,id=n,restrict=on,ipv6=off,hostfwd=tcp:127.0.0.1:{self._port}-10.0.2.15:22"
        options = f"""
            -accel tcg -M q35 -cpu Nehalem -smp 1 -m 1024 -nodefaults -display none
            -kernel {self._image}/vmlinuz -initrd {self._image}/initrd
            -drive file={self._disk},if=virtio,format=qcow2 -device virtio-rng-pci
            -netdev {network} -device virtio-net-pci,netdev=n,romfile= -serial file:{console}
            -chardev pty,id=can -device virtio-serial-pci -device virtconsole,chardev=can
            -chardev pty,id=imu -device qemu-xhci
            -device usb-serial,chardev=imu,serial=IMU12345,always-plugged=on
            -object can-bus,id=spare -device kvaser_pci,canbus=spare
        """
        with said.open("w") as output:
            command = [*URGENT, "qemu-system-x86_64", *options.split(), "-append", KERNEL_OPTIONS]
            self._process = subprocess.Popen(command, stdout=output, stderr=output)

        def is_up():
            assert self._process.poll() is None, said.read_text()
            return "login:" in console.read_text(errors="replace")

        eventually(is_up, 600)
        found = re.findall(r"(/dev/pts/\d+) \(label (\w+)\)", said.read_text())
        self.ptys = {label: path for path, label in found}
        eventually(lambda: self.run("true", check=False).returncode == 0, 300)
        # The cable's bytes are passed on by kernel threads, which our own ssh would crowd out.
        for unit in ("user.slice", "system.slice", "init.scope"):
            self.run(f"sudo systemctl set-property {unit} CPUWeight=2")

    def run(self, command, check=True):
        done = subprocess.run(
            [*self.ssh, "guest", command], capture_output=True, text=True, timeout=600
        )
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done

    def says(self, command):
        return self.run(command).stdout.strip()

    def cut_the_power(self):
        if self._process:
            self._process.kill()
            self._process.wait()
