"""The real drivers in virtual time, with light devices that answer at once."""

import time
from collections import deque

import can
from _light_devices import IMU_PERIOD_NS, Motor, answer, imu_frame, poses

from reflexarc.firmware_bridge.backend import DeviceBackend
from reflexarc.firmware_bridge.transports.can_link import CanPort
from reflexarc.robot.world import World
from reflexarc.runtime.clock import VirtualClock


class InstantWorld:
    """`open` is a session's opener. `devices_ns` is the time that the motors have taken."""

    def __init__(self):
        self.devices_ns = 0

    def open(self, controller, options, tally, stack):
        robot, clock = controller.robot, VirtualClock()
        self.motors = {i: Motor(i, position) for i, position in poses(robot, controller.fastest)}
        backend = DeviceBackend(robot, controller.state, clock, tally)
        backend.open(
            robot.buses,
            lambda name, _: CanPort(can.Bus(name, "virtual", ignore_config=True), Bus(self)),
            lambda *_: Imu(clock),
        )
        stack.callback(backend.close)
        return World(clock, backend)


class Bus:
    def __init__(self, world):
        self._world, self._replies = world, deque()

    def send(self, frame):
        start_ns = time.perf_counter_ns()
        self._replies.append(answer(self._world.motors, frame))
        self._world.devices_ns += time.perf_counter_ns() - start_ns

    def recv(self, size):
        if not self._replies:
            raise BlockingIOError
        return self._replies.popleft()

    def fileno(self):
        return -1


class Imu:
    def __init__(self, clock):
        self._clock, self._next_ns = clock, 0

    def read(self, size):
        times_ns = range(self._next_ns, self._clock.now_ns() + 1, IMU_PERIOD_NS)
        self._next_ns += len(times_ns) * IMU_PERIOD_NS
        return b"".join(map(imu_frame, times_ns))

    def write(self, data):
        pass

    def fileno(self):
        return -1

    def close(self):
        pass
