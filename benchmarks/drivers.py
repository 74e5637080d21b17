"""CPU time for one cycle of twelve devices: our drivers against the makers' SDKs and rustypot.

A cycle reads every device's state into numbers, and sends every device a new target. Ours is the
whole backend, with units, signs, dating and fault flags; the others return raw register values.
Another process answers at once, on a pty or a unix socket, so nobody's waiting is counted.
In the "paced" figures it answers after the replies' wire time at 1 Mbaud, as a bus would.
"""

import contextlib
import math
import os
import select
import statistics
import struct
import time

import _shared  # isort: skip
import _canned
import can
import dynamixel_sdk
import numpy as np
import rustypot
import scservo_sdk
import serial
from robstride_dynamics import Motor, RobstrideBus

from reflexarc.firmware_bridge.backend import DeviceBackend
from reflexarc.firmware_bridge.feetech import protocol as feetech
from reflexarc.runtime.clock import NS_PER_S, RealClock
from reflexarc.runtime.hal import DriveOrder, Gains, JointCommand, RobotState
from reflexarc.runtime.statistics import Tally

IDS = _canned.IDS
ROUNDS, CYCLES = 7, 200


@contextlib.contextmanager
def ours(robot):
    state, clock, tally = RobotState(robot), RealClock(), Tally()
    backend, command = DeviceBackend(robot, state, clock, tally), JointCommand(len(IDS))
    with contextlib.closing(backend):
        backend.open(robot.buses)
        kp, kd = np.full(len(IDS), 10.0), np.ones(len(IDS))
        backend.prepare(Gains(kp, kd, kp, kd, kd, ["position"] * len(IDS)))

        def sense():
            backend.request()
            backend.receive(clock.now_ns() + NS_PER_S)

        give_up_ns = clock.now_ns() + 10 * NS_PER_S
        while any(state.problems) or not state.enabled.all():
            assert clock.now_ns() < give_up_ns, state.problems
            sense()
            if not any(state.problems):
                backend.switch(DriveOrder.ENABLE)
            backend.use_spare_time(clock.now_ns() + NS_PER_S)
        command.kp[:], command.kd[:] = kp, kd

        def cycle(k):
            command.position[:] = k % 100 / 1000
            backend.request(poll=robot.buses["bus"].kind == "serial")  # as the SDK: no extra poll
            backend.receive(clock.now_ns() + NS_PER_S)
            backend.send(command)

        yield cycle
        assert np.isfinite(state.position).all()


@contextlib.contextmanager
def dynamixel_by_sdk(robot, fast):
    port = dynamixel_sdk.PortHandler(robot.buses["bus"].port)
    packets = dynamixel_sdk.PacketHandler(2.0)
    port.setBaudRate(1_000_000)
    read = dynamixel_sdk.GroupSyncRead(port, packets, 126, 10)
    write = dynamixel_sdk.GroupSyncWrite(port, packets, 116, 4)
    for i in IDS:
        read.addParam(i)
        write.addParam(i, [0] * 4)

    def cycle(k):
        assert (read.fastSyncRead() if fast else read.txRxPacket()) == 0
        for i in IDS:
            read.getData(i, 126, 2), read.getData(i, 128, 4), read.getData(i, 132, 4)
            write.changeParam(i, list(struct.pack("<i", 2048 + k % 100)))
        write.txPacket()

    yield cycle
    port.closePort()


@contextlib.contextmanager
def feetech_by_sdk(robot):
    port = scservo_sdk.PortHandler(robot.buses["bus"].port)
    port.setBaudRate(1_000_000)
    packets = scservo_sdk.sms_sts(port)
    read = scservo_sdk.GroupSyncRead(packets, 56, 6)
    write = scservo_sdk.GroupSyncWrite(packets, 42, 2)
    for i in IDS:
        read.addParam(i)
        write.addParam(i, [0] * 2)

    def cycle(k):
        assert read.txRxPacket() == 0
        for i in IDS:
            read.getData(i, 56, 2), read.getData(i, 58, 2), read.getData(i, 60, 2)
            write.changeParam(i, list(struct.pack("<H", 2048 + k % 100)))
        write.txPacket()

    yield cycle
    port.closePort()


@contextlib.contextmanager
def by_rustypot(robot, kind, state, goal, fast=False):
    bus = kind(robot.buses["bus"].port, 1_000_000, 1.0)
    if fast:
        bus.set_fast_sync_read(True)
    (state_at, state_layout), (goal_at, goal_layout) = state, goal
    state_layout, goal_layout = struct.Struct(state_layout), struct.Struct(goal_layout)

    def cycle(k):
        for data in bus.sync_read_raw_data(IDS, state_at, state_layout.size):
            state_layout.unpack(bytes(data))
        bus.sync_write_raw_data(IDS, goal_at, [list(goal_layout.pack(2048 + k % 100)) for _ in IDS])

    yield cycle
    bus = None  # which closes its port


@contextlib.contextmanager
def feetech_floor(robot):
    """Only the four system calls, with ready-made packets and nothing parsed."""
    read, write = feetech.sync_read(bytes(IDS), 56, 6), feetech.sync_write(42, 2, bytes(36))
    with serial.Serial(robot.buses["bus"].port) as port:
        descriptor = port.fileno()

        def cycle(k):
            os.write(descriptor, read)
            select.select([descriptor], (), ())
            assert len(os.read(descriptor, 4096)) == 12 * len(IDS)
            os.write(descriptor, write)

        yield cycle


@contextlib.contextmanager
def robstride_by_sdk(robot):
    names = [f"m{i}" for i in IDS]
    with contextlib.redirect_stdout(None):  # it prints a warning
        sdk = RobstrideBus("unused", {f"m{i}": Motor(i, "rs-06") for i in IDS})
    with can.Bus(robot.buses["bus"].channel, "reflexarc_unix", ignore_config=True) as bus:
        sdk.channel_handler = bus

        def cycle(k):
            for name in names:  # it cannot tell replies apart, so it awaits each
                sdk.write_operation_frame(name, k % 100 / 1000, kp=10, kd=1)
                sdk.read_operation_frame(name)

        yield cycle
        sdk.channel_handler = None


def compare(family, clients, paced=False):
    """The clients take turns, and each is given the median of its rounds' medians, in us."""
    rounds = {name: [] for name in clients}
    with _canned.devices(family, paced) as robot:
        for _ in range(ROUNDS):
            for name, client in clients.items():
                with client(robot) as cycle:
                    cycles = range(CYCLES // 5 if paced else CYCLES)
                    rounds[name].append(statistics.median(cpu_us(cycle, k) for k in cycles))
    return {name: statistics.median(medians) for name, medians in rounds.items()}


def cpu_us(cycle, k):
    start_ns = time.thread_time_ns()
    cycle(k)
    return (time.thread_time_ns() - start_ns) / 1000


def measure(_):
    xl330 = rustypot.Xl330PyController, (126, "<hii"), (116, "<i")
    sts3215 = rustypot.Sts3215PyController, (56, "<HHH"), (42, "<H")
    plain = {
        "ours": lambda robot: ours(_canned.with_options(robot, fast_sync_read=False)),
        "sdk": lambda robot: dynamixel_by_sdk(robot, fast=False),
        "rustypot": lambda robot: by_rustypot(robot, *xl330),
    }
    fast = {
        "ours": ours,
        "sdk": lambda robot: dynamixel_by_sdk(robot, fast=True),
        "rustypot": lambda robot: by_rustypot(robot, *xl330, fast=True),
    }
    sts = {"ours": ours, "sdk": feetech_by_sdk, "rustypot": lambda r: by_rustypot(r, *sts3215)}
    times = {
        "dynamixel": compare("dynamixel", plain),
        "dynamixel_fast": compare("dynamixel", fast),
        "dynamixel_paced": compare("dynamixel", plain, paced=True),
        "feetech": compare("feetech", sts | {"floor": feetech_floor}),
        "feetech_paced": compare("feetech", sts, paced=True),
        "robstride": compare("robstride", {"ours": ours, "sdk": robstride_by_sdk}),
    }
    result = {}
    for family, took in times.items():
        result |= {f"{family}_{name}_us": round(us, 1) for name, us in took.items()}
        ratios = {
            name: us / took["ours"] for name, us in took.items() if name in ("sdk", "rustypot")
        }
        result |= {f"{family}_vs_{name}": math.floor(100 * r) / 100 for name, r in ratios.items()}
    return result


if __name__ == "__main__":
    _shared.report(measure, _shared.parser(__doc__).parse_args())
