"""RobStride motors and an IMU without physics, so that they cost little beside the loop."""

import random
import struct

from reflexarc.firmware_bridge.hipnuc import protocol as hipnuc
from reflexarc.firmware_bridge.robstride import protocol
from reflexarc.firmware_bridge.robstride.protocol import Parameter, Type
from reflexarc.firmware_bridge.transports import can_frame
from reflexarc.firmware_bridge.transports.can_frame import EXTENDED

RANGES = protocol.RANGES["RS06"]
HEAD, CODES = struct.Struct("<IB3x"), struct.Struct(">4H")
MIDDLE = protocol.TOP_CODE // 2
FOLLOW = 0.05  # of the way to its target, with each command
IMU_PERIOD_NS = 2_500_000


def poses(robot, policy):
    """Each motor's id and angle, in the policy's default pose."""
    return [(j.id, j.sign * policy.joints[name].default_rad) for name, j in robot.joints.items()]


def imu_frame(time_ns):
    level = (0.5**0.5, 0, 0, -(0.5**0.5))  # as the Go2's is mounted
    rates = (0, 0, random.gauss(0, 1e-3))
    sample = hipnuc.Sample(time_ns // 1_000_000, level, rates, (0, 0, 9.81))
    return hipnuc.encode(sample._replace(pressure_pa=hipnuc.EMULATOR_PRESSURE_PA))


def answer(motors, frame):
    can_id = HEAD.unpack_from(frame)[0]
    return motors[can_id & 0xFF].answer(can_id, bytes(frame[8:]))


class Motor:
    """It works in the protocol's codes, and creeps towards its target."""

    def __init__(self, motor_id, position_rad):
        self._id, self._running, self._count = motor_id, False, 0
        self._position = MIDDLE * (1 + position_rad / RANGES.position_rad)
        self._parameters = dict.fromkeys(Parameter, 0) | {Parameter.VOLTAGE: 48}

    def answer(self, can_id, data):
        kind, torque = can_id >> 24 & 0x1F, 0
        if kind == Type.IMPEDANCE:
            target, _, kp, _ = CODES.unpack(data)
            if kp and self._running:
                self._position += FOLLOW * (error := target - self._position)
                torque = round(
                    error
                    * kp
                    / protocol.TOP_CODE
                    * RANGES.kp
                    * RANGES.position_rad
                    / RANGES.torque_nm
                )
        elif reply := self._set_up(kind, data):
            return can_frame.packed(EXTENDED | reply[0], reply[1])
        self._count += 1  # in the velocity's last bits, or the encoder would seem frozen
        reply_id = EXTENDED | Type.FEEDBACK << 24 | self._running << 23 | self._id << 8
        torque = MIDDLE + max(-MIDDLE, min(torque, MIDDLE))
        codes = CODES.pack(round(self._position), MIDDLE + self._count % 7, torque, 300)
        return HEAD.pack(reply_id | protocol.HOST_ID, 8) + codes

    def _set_up(self, kind, data):
        index, value = protocol.parse_parameter(data)
        if kind == Type.PING:
            return protocol.ping_reply(self._id, protocol.EMULATOR_MARK + bytes([0, self._id]))
        if kind == Type.READ:
            return protocol.read_reply(self._id, protocol.HOST_ID, index, self._parameters[index])
        if kind == Type.WRITE:
            self._parameters[index] = value
        elif data == protocol.ask_version(self._id)[1]:
            return protocol.version_reply(self._id, protocol.HOST_ID, (0, 9, 9, 9))
        else:
            self._running = kind == Type.ENABLE
        return None
