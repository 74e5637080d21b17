"""Twelve devices in another process that answer at once, or after their wire time."""

import contextlib
import dataclasses
import os
import select
import socket
import struct
import sys
import time
import tty
from pathlib import Path

import _shared  # isort: skip
import tomlkit
from _light_devices import Motor, answer

from reflexarc.firmware_bridge.dynamixel import protocol as dynamixel
from reflexarc.firmware_bridge.feetech import protocol as feetech
from reflexarc.runtime.files.robot import parse_robot
from reflexarc.runtime.helper_process import LIFELINE, HelperProcess, serve

IDS = list(range(1, 13))
CORES = sorted(os.sched_getaffinity(0))
DEVICES = {
    "dynamixel": "dynamixel/XM430-W350",
    "feetech": "feetech/STS3215",
    "robstride": "robstride/RS06",
}
TABLES = {  # address, layout and values: the model, the limits, and a state that is not all zeros
    "dynamixel": [(0, "<HIB", 1020, 0, 48), (12, "B", 255), (36, "<H", 885), (48, "<i", 4095),
                  (124, "<hhii", -90, -40, -7, 2100)],
    "feetech": [(3, "<H", 777), (11, "<H", 4095), (16, "<H", 1000),
                (56, "<HHHBB", 2100, 0x8032, 0x450, 74, 31)],
}  # fmt: skip


@contextlib.contextmanager
def devices(family, paced=False):
    helper = HelperProcess("responder", [sys.executable, __file__], ())
    try:
        helper.tell(
            {"family": family, "paced": paced, "path": str(Path(_shared.SCRATCH.name, family))}
        )
        joint = {"device": DEVICES[family], "bus": "bus", "range_rad": [-2, 2]}
        joint |= {"max_torque_nm": 3, "max_velocity_rad_s": 5}
        file = {"format": 1, "name": family, "buses": {"bus": helper.wait_until_ready()}}
        file["safety"] = {"stop": "damp", "accept_no_motor_timeout": True}
        file["joints"] = {f"m{i}": joint | {"id": i} for i in IDS}
        os.sched_setaffinity(0, {CORES[-1]})
        yield parse_robot(tomlkit.dumps(file), Path("robot.toml"))
    finally:
        os.sched_setaffinity(0, CORES)
        helper.close()


def with_options(robot, **options):
    joints = {name: j.model_copy(update={"options": options}) for name, j in robot.joints.items()}
    return dataclasses.replace(robot, joints=joints)


class Servos:
    """They share one table, and know only group reads and writes."""

    def __init__(self, family):
        self._is_dynamixel, self._table = family == "dynamixel", bytearray(256)
        self._parser = (dynamixel if self._is_dynamixel else feetech).Parser()
        self._span = struct.Struct("<HH" if self._is_dynamixel else "BB")
        for address, layout, *values in TABLES[family]:
            struct.pack_into(layout, self._table, address, *values)

        self._known = {}

    def answer(self, data):
        """A read of the state is answered from memory, or a client that spins would pay for it."""
        for request, said in self._known.items():
            if data.endswith(request):
                return said
        said = b""
        for _, instruction, parameters in self._parser.feed(data):
            (address, size), rest = (
                self._span.unpack_from(parameters),
                parameters[self._span.size :],
            )
            block = bytes(self._table[address : address + size])
            if instruction == feetech.Instruction.SYNC_WRITE:
                self._table[address : address + size] = rest[1 : 1 + size]
                continue
            for i in rest:
                if instruction == dynamixel.Instruction.FAST_SYNC_READ:
                    said += dynamixel.fast_reply(said, len(rest), i, 0, block)
                else:
                    said += (dynamixel.reply if self._is_dynamixel else feetech.packet)(i, 0, block)
            if size > 4:
                protocol = dynamixel if self._is_dynamixel else feetech
                self._known[protocol.packet(protocol.BROADCAST, instruction, parameters)] = said
        return said


def serve_servos(family, paced):
    master, slave = os.openpty()
    tty.setraw(slave)

    def run():
        servos = Servos(family)
        while LIFELINE not in select.select([LIFELINE, master], (), ())[0]:
            said = servos.answer(os.read(master, 4096))
            if paced:
                time.sleep(len(said) * 10 / 1_000_000)
            os.write(master, said)

    return {"port": os.ttyname(slave), "baud": 1_000_000}, run


def serve_motors(path):
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    listener.bind(path)
    listener.listen()

    def run():
        while LIFELINE not in select.select([LIFELINE, listener], (), ())[0]:
            motors = {i: Motor(i, 0.1) for i in IDS}
            with listener.accept()[0] as client, contextlib.suppress(OSError):
                while frame := client.recv(16):
                    client.send(answer(motors, frame))

    return {"interface": "reflexarc_unix", "channel": path}, run


if __name__ == "__main__":
    os.sched_setaffinity(0, {CORES[0]})
    serve(
        lambda s: (
            serve_motors(s["path"])
            if s["family"] == "robstride"
            else serve_servos(s["family"], s["paced"])
        )
    )
