"""A whole robot as a backend. Its joints are weightless, and its port is a file of JSON lines."""

import json
import os

import numpy as np

from reflexarc.runtime.backend_plugin import RobotBackend
from reflexarc.runtime.errors import DeviceError
from reflexarc.runtime.files.toml_file import Table
from reflexarc.runtime.hal import DriveOrder


def encode(**values):
    return json.dumps(values).encode() + b"\n"


def encode_command(command):
    return encode(
        position=command.position.tolist(), kp=command.kp.tolist(), kd=command.kd.tolist()
    )


class Port:
    descriptor = -1

    def stop_frames(self, stop, keep_holding):
        last = encode_command(stop) if keep_holding else encode(order="DISABLE")
        return [(self.descriptor, encode_command(stop))], [(self.descriptor, last)]

    def write(self, descriptor, frame):
        if descriptor == self.descriptor:
            os.write(descriptor, frame)

    def descriptors(self):
        return [self.descriptor]

    def reopened(self):
        return []


class ToyRobot(RobotBackend):
    has_motor_timeout = True

    class Options(Table):
        port: str

    def __init__(self, robot, state, clock, tally):
        super().__init__(robot, state, clock, tally)
        self.port = Port()
        self.ports = [self.port]
        self.position, self.is_on = np.zeros(len(robot.joints)), False

    def open(self):
        try:
            self.port.descriptor = os.open(self.options.port, os.O_WRONLY | os.O_APPEND)
        except OSError as error:
            raise DeviceError(f"cannot open {self.options.port}: {error.strerror}") from None

    def close(self):
        if self.port.descriptor >= 0:
            os.close(self.port.descriptor)

    def receive(self, deadline_ns, moment=None):
        state = self.state
        state.position[:], state.velocity[:], state.torque[:] = self.position, 0, 0
        state.enabled[:], state.time_ns[:] = self.is_on, self.clock.now_ns()
        return 0

    def send(self, command):
        np.copyto(self.position, command.position, where=command.kp > 0)
        os.write(self.port.descriptor, encode_command(command))
        return 0

    def switch(self, order):
        if order is not DriveOrder.CLEAR_FAULTS:
            self.is_on = order is DriveOrder.ENABLE
        os.write(self.port.descriptor, encode(order=order.name))


class WithoutPorts(ToyRobot):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.ports = []


class WithoutTimeout(ToyRobot):
    has_motor_timeout = False
