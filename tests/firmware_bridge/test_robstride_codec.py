"""The whole-bus codec against the one for single frames, which the golden frames check."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reflexarc.firmware_bridge.robstride import protocol
from reflexarc.firmware_bridge.robstride.codec import CommandEncoder, FeedbackDecoder
from reflexarc.firmware_bridge.robstride.settings import settings_of
from reflexarc.firmware_bridge.transports.can_frame import CAN_FRAME, ID_MASK
from reflexarc.runtime.files.robot import load_robot

from support import ROOT

ROBOT = load_robot(ROOT / "tests/robots/arm/robot.toml")
models = st.sampled_from(sorted(protocol.RANGES))


def motors(*names):
    """In the opposite order to the robot's joints."""
    settings = [settings_of(ROBOT, joint) for joint in reversed(ROBOT.joints)]
    return [s._replace(ranges=protocol.RANGES[n]) for s, n in zip(settings, names, strict=True)]


def codes(can_id, data):
    return np.array([can_id >> 8 & 0xFFFF, *np.frombuffer(data, ">u2")], int)


@given(
    models, models, st.lists(st.floats(-200, 6000) | st.floats(-15, 15), min_size=10, max_size=10)
)
def test_commands_agree_to_the_last_bit_or_its_neighbour(first, second, values):
    command, bus = np.reshape(values, (5, 2)), motors(first, second)
    encoder = CommandEncoder(bus, 2)
    encoder.encode(command)
    for motor, frame in zip(bus, encoder.frames, strict=True):
        flagged_id, length, data = CAN_FRAME.unpack(frame)
        can_id, expected = protocol.impedance(
            motor.spec.id, motor.ranges, *command[:, motor.spec.index]
        )
        assert (flagged_id & ID_MASK & ~0xFFFF00, length) == (can_id & ~0xFFFF00, 8)
        assert np.abs(codes(flagged_id, data) - codes(can_id, expected)).max() <= 1


@pytest.mark.parametrize("model", protocol.RANGES)
def test_a_limp_command_is_exactly_limp(model):
    encoder = CommandEncoder(bus := motors(model, model), 2)
    encoder.encode(np.zeros((5, 2)))
    assert bytes(encoder.frames[0][8:]) == protocol.impedance(1, bus[0].ranges, 0, 0, 0, 0, 0)[1]


@given(models, models, st.lists(st.binary(min_size=8, max_size=8), min_size=1, max_size=4))
def test_feedback_agrees_and_a_motor_not_yet_heard_has_none(first, second, replies):
    state, bus = np.zeros((7, 2)), motors(first, second)
    decoder = FeedbackDecoder(bus, state)
    for data in replies:
        decoder.take(0, data)
        decoder.decode()
        expected = protocol.parse_feedback(0, data, bus[0].ranges)[:4]
        assert state[:4, 1] == pytest.approx(expected, abs=1e-9)
        assert np.isnan(state[:4, 0]).all()
