import math

import moteus
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reflexarc.firmware_bridge.moteus import protocol
from reflexarc.firmware_bridge.moteus.protocol import Kind, Mode, Register, Type

from witnesses import can_vectors

FIELDS = {  # by the vectors' names: the register in a command, and in a reply
    "mode": (Register.MODE, Register.MODE),
    "position_rad": (Register.TARGET, Register.POSITION),
    "velocity_rad_s": (Register.TARGET_VELOCITY, Register.VELOCITY),
    "torque_ff_Nm": (Register.FEED_FORWARD, None),
    "kp_scale": (Register.KP_SCALE, None),
    "kd_scale": (Register.KD_SCALE, None),
    "max_torque_Nm": (Register.MAX_TORQUE, None),
    "watchdog_s": (Register.WATCHDOG, None),
    "velocity_limit": (Register.VELOCITY_LIMIT, None),
    "accel_limit": (Register.ACCELERATION_LIMIT, None),
    "ilimit_scale": (Register.INTEGRATOR_SCALE, None),
    "torque_Nm": (None, Register.TORQUE),
    "voltage_V": (None, Register.VOLTAGE),
    "temperature_C": (None, Register.TEMPERATURE),
    "fault": (None, Register.FAULT),
}
MODES = {"stop": Mode.STOPPED, "brake": Mode.BRAKE, "position": Mode.POSITION}
ZEROINGS = {"set_output_exact": Register.SET_EXACT, "set_output_nearest": Register.SET_NEAREST}
READS = {
    "query": protocol.QUERY,
    "prefix_query": protocol.QUERY,
    "read_versions": protocol.read(Type.INT32, Register.FIRMWARE, 2),
    "discover": protocol.read(Type.INT32, Register.UUID, 4) + protocol.read(Type.INT8, 0x158),
}
SATURATED = {Register.TARGET: 3.2767, Register.TARGET_VELOCITY: -8.19175, 0x022: 327.67}


def meant_registers(meaning):
    op = meaning["op"]
    values = {Register.MODE: MODES[op]} if op in MODES else {}
    for key in meaning.keys() - {"op", "motor_id", "reply"}:
        register = ZEROINGS.get(op) or FIELDS[key][op == "reply"]
        values[register] = float(meaning[key]) / (math.tau if "_rad" in key else 1)
    return values


def encoded(subframes, values):
    """In the grouping and types of those subframes."""
    return b"".join(
        protocol.read(s.type, s.register, s.size)
        if s.kind is Kind.READ
        else protocol.write(
            s.type, s.register, *(values[s.register + i] for i in range(s.size)), kind=s.kind
        )
        for s in subframes
    )


def check_registers(name, data, meaning):
    subframes, meant = protocol.parse(data), meant_registers(meaning)
    found = protocol.registers(subframes)
    coarse = {"impedance_i8": 0.008, "impedance_i16": 1e-4, "impedance_i32": 2e-5}.get(name, 1e-7)
    expected = meant | SATURATED if name == "i16_saturated" else meant
    assert found == pytest.approx(expected, abs=coarse, nan_ok=True), name
    # The meanings are rounded to ten digits, and coding truncates. So each is moved off its step.
    nudged = {register: value * (1 + 1e-9) for register, value in meant.items()}
    ours = protocol.padded(encoded(subframes, nudged))
    assert len(ours) == len(data), name
    if name == "impedance_i32":  # where the maker's client is a count short
        assert protocol.registers(protocol.parse(ours)) == pytest.approx(found, abs=1.1e-5)
    else:
        assert ours == data, name


def test_every_golden_frame_is_encoded_and_decoded():
    for name, can_id, data, meaning, vector in can_vectors("moteus", 26):
        op, motor, prefix = meaning["op"], meaning["motor_id"], meaning.get("prefix", 0)
        asks = meaning.get("reply", op in ("query", "tunnel_poll"))
        source, destination = (motor, 0) if op == "reply" else (0, motor)
        assert protocol.can_id(destination, prefix, source, asks) == can_id, name
        assert protocol.split_id(can_id) == (prefix, asks, source, destination)
        assert (can_id > 0x7FF) == vector["flags"]["extended"]
        if op == "query":
            assert READS[name] == data == encoded(protocol.parse(data), {}), name
        elif op == "tunnel_write":
            assert protocol.padded(protocol.text(line := meaning["text"].encode())) == data
            assert [(s.kind, s.text) for s in protocol.parse(data)] == [(Kind.TEXT_TO_MOTOR, line)]
        elif op == "tunnel_poll":
            assert protocol.poll_text(most := meaning["max_bytes"]) == data
            assert [(s.kind, s.size) for s in protocol.parse(data)] == [(Kind.POLL_TEXT, most)]
        else:
            check_registers(name, data, meaning)
            assert name != "stop_query" or protocol.padded(protocol.STOP + protocol.QUERY) == data


@pytest.mark.parametrize("value_type", Type)
def test_the_makers_client_reads_every_scale_as_we_write_it(value_type):
    for register in *range(6), 0x00A, *range(0x00C, 0x010):
        data = protocol.write(value_type, register, 1, kind=Kind.REPLY)
        theirs = moteus.parse_registers(data).response
        assert theirs == pytest.approx({register: 1}, abs=1e-4)


@pytest.mark.parametrize("value_type", Type)
def test_we_read_every_scale_as_the_makers_client_writes_it(value_type):
    asked = {
        "position": (Register.TARGET, 0.5),
        "velocity": (Register.TARGET_VELOCITY, -2),
        "feedforward_torque": (Register.FEED_FORWARD, 1.5),
        "kp_scale": (Register.KP_SCALE, 1),
        "watchdog_timeout": (Register.WATCHDOG, 0.5),
        "velocity_limit": (Register.VELOCITY_LIMIT, 4),
        "accel_limit": (Register.ACCELERATION_LIMIT, 5),
        "ilimit_scale": (Register.INTEGRATOR_SCALE, 1),
    }
    resolution = moteus.PositionResolution()
    for name in asked:
        setattr(resolution, name, int(value_type))
    client = moteus.Controller(position_resolution=resolution, transport=object())
    data = client.make_position(**{name: value for name, (_, value) in asked.items()}).data
    expected = {Register.MODE: Mode.POSITION} | dict(asked.values())
    assert protocol.registers(protocol.parse(data)) == pytest.approx(expected, rel=1e-3)


def test_every_latching_fault_has_a_name():
    assert list(protocol.FAULTS) == list(range(32, 51))


scraps = st.sampled_from(
    [b"\x2c", b"\x2f\x01", b"\x41\x01", b"\x31", b"\x50", b"\xff" * 4 + b"\x7f"]
)
frames = st.lists(scraps | st.binary(max_size=6), max_size=16).map(lambda p: b"".join(p)[:64])


@given(frames)
def test_any_frame_is_read_as_no_more_than_it_holds(data):
    subframes = protocol.parse(data)
    assert sum(2 + len(s.values) + len(s.text) for s in subframes) <= len(data)
    assert len(protocol.registers(subframes)) < max(len(data), 1)


@given(
    st.sampled_from(Type),
    st.integers(0, 1 << 28),
    st.lists(st.floats(width=32), max_size=6),
    frames,
)
def test_any_write_is_read_back_whatever_follows_it(value_type, register, values, rest):
    first = protocol.parse(protocol.write(value_type, register, *values) + rest)[0]
    assert first[:2] == (Kind.WRITE, register)
    assert (first.type, len(first.values)) == (value_type, len(values))
    for ours, asked in zip(first.values, values, strict=True):
        assert not ours * asked < 0  # it saturates, and never wraps
