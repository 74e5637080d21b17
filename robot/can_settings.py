"""What a robot file asks of a SocketCAN interface."""

from reflexarc.deploy.agent.manifest import CanSettings
from reflexarc.firmware_bridge.moteus.protocol import SAMPLE_POINT
from reflexarc.runtime.files.robot import Robot


def can_settings(robot: Robot, name: str) -> CanSettings:
    bus = robot.buses[name]
    if any(joint.bus == name and joint.family == "moteus" for joint in robot.joints.values()):
        return bus.bitrate, bus.data_bitrate, SAMPLE_POINT
    return bus.bitrate, bus.data_bitrate
