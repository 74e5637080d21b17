import pytest
from hypothesis import given
from hypothesis import strategies as st

from reflexarc.firmware_bridge.witmotion import protocol
from reflexarc.firmware_bridge.witmotion.protocol import Kind, Register

from support import golden

SI_KEYS = {
    Kind.ACCELERATION: "acc_m_s2",
    Kind.GYRO: "gyro_rad_s",
    Kind.EULER: "roll_pitch_yaw_rad",
    Kind.QUATERNION: "quat_wxyz",
}
COMMANDS = {
    "rate_200hz": (Register.RATE, protocol.RATE_CODES[200]),
    "rate_100hz": (Register.RATE, protocol.RATE_CODES[100]),
    "baud_115200": (Register.BAUD, 6),
    "baud_230400": (Register.BAUD, 7),
    "content_acc_gyro_quat": (Register.CONTENT, protocol.content(protocol.Grouper(True).kinds)),
    "content_default": (Register.CONTENT, protocol.content(range(0x51, 0x55))),
    "bandwidth_94hz": (Register.BANDWIDTH, protocol.BANDWIDTH_CODES[94]),
    "start_acc_calibration": (Register.CALIBRATE, 1),
    "stop_acc_calibration": (Register.CALIBRATE, 0),
    "six_axis": (Register.SIX_AXIS, 1),
    "save": (Register.SAVE, 0),
    "restart": (Register.SAVE, 0xFF),
    "negative_offset": (0x05, -100),
    "read_from_rsw": (Register.READ, Register.CONTENT),
}


def frames_of(number):
    """Each of a sample's three frames carries its number."""
    return [
        protocol.encode(Kind.ACCELERATION, [number, 0, 2048, 3000]),
        protocol.encode(Kind.GYRO, [number, 0, 0, 3000]),
        protocol.encode(Kind.QUATERNION, [32767, number, 0, 0]),
    ]


def samples_in(data):
    """For each: the host's count, and the numbers that its three frames carried."""
    grouper = protocol.Grouper(with_quaternion=True)
    return [
        (
            sample.number,
            protocol.counts(Kind.ACCELERATION, sample.acceleration)[0],
            protocol.counts(Kind.GYRO, sample.angular_velocity)[0],
            protocol.counts(Kind.QUATERNION, sample.orientation)[1],
        )
        for sample in filter(None, map(grouper.add, protocol.Parser().feed(data)))
    ]


def test_the_golden_frames_decode_to_the_makers_values_and_encode_back_byte_for_byte():
    vectors = golden("witmotion")["device_to_host"]
    assert len(vectors) == 20
    for vector in vectors:
        data = bytes.fromhex(vector["hex"])
        (frame,) = protocol.Parser().feed(data)
        registers = [word & 0xFFFF for word in vector["maker_c_registers"].values()]
        assert [word & 0xFFFF for word in frame.words[: len(registers)]] == registers
        words = list(frame.words)
        if frame.kind in SI_KEYS:
            si = vector["si"][SI_KEYS[frame.kind]]
            assert frame.values == pytest.approx(si, abs=1e-5), vector["name"]
            words[: len(si)] = protocol.counts(frame.kind, si)
        assert protocol.encode(frame.kind, words) == data, vector["name"]


def test_the_golden_commands_are_encoded():
    vectors = golden("witmotion")["host_to_device"]
    assert {vector["name"] for vector in vectors} == set(COMMANDS)
    for vector in vectors:
        *unlock, command = map(bytes.fromhex, vector["hex"])
        assert unlock in ([], [protocol.UNLOCK])
        assert protocol.write(*COMMANDS[vector["name"]]) == command


@pytest.mark.parametrize("piece", [1, 7, 1000])
def test_every_intact_frame_in_the_golden_streams_is_found(piece):
    for stream in golden("witmotion")["streams"]:
        data, parser = bytes.fromhex(stream["hex"]), protocol.Parser()
        found = [f for i in range(0, len(data), piece) for f in parser.feed(data[i : i + piece])]
        assert [hex(frame.kind) for frame in found] == stream["valid_frame_types"]


def test_values_are_clamped_to_sixteen_bits():
    assert protocol.counts(Kind.QUATERNION, [1, -1]) == [32767, -32768]
    assert protocol.counts(Kind.GYRO, [100, -100]) == [32767, -32768]


cut_frames = st.builds(
    lambda frame, n: frame[:n], st.sampled_from(frames_of(85)), st.integers(1, 11)
)
any_frame = st.builds(
    protocol.encode, st.integers(0x50, 0x5F), st.tuples(*[st.integers(-32768, 32767)] * 4)
)


@given(st.lists(st.binary(max_size=40) | cut_frames | any_frame))
def test_no_stream_makes_the_parser_raise_or_grow_and_it_recovers_at_the_next_frame(noise):
    parser, grouper = protocol.Parser(), protocol.Grouper(with_quaternion=True)
    for piece in noise:
        for frame in parser.feed(piece):
            grouper.add(frame)
        assert len(parser.buffer) < protocol.FRAME_BYTES
    good = frames_of(1) + frames_of(2)
    frames = parser.feed(b"".join(good))
    found = [protocol.encode(frame.kind, frame.words) for frame in frames]
    # The only way to lose the first is for noise to end in bytes that it completes to a good sum.
    assert found == good or (found[1:] == good[1:] and found[0][-1] in good[0])
    assert [grouper.add(frame) for frame in frames][-1].orientation[1] == pytest.approx(2 / 32767)


@pytest.mark.parametrize("lost", [{3}, {4}, {5}, {3, 4}, {4, 5}, {3, 5}])
def test_a_sample_that_lost_a_frame_is_dropped_and_still_counted(lost):
    frames = frames_of(1) + frames_of(2) + frames_of(3)
    kept = b"".join(frame for i, frame in enumerate(frames) if i not in lost)
    assert samples_in(kept) == [(1, 1, 1, 1), (3, 3, 3, 3)]


def test_noise_across_two_samples_does_not_join_their_halves():
    data = bytearray(b"".join(frames_of(1) + frames_of(2) + frames_of(3)))
    data[15:40] = bytes(25)  # from the first gyro frame into the second acceleration frame
    assert [sample[1:] for sample in samples_in(bytes(data))] == [(3, 3, 3)]


def test_other_kinds_of_frame_and_repeats_do_not_break_a_sample():
    acceleration, gyro, quaternion = frames_of(1)
    euler, answer = (protocol.encode(kind, [9] * 4) for kind in (Kind.EULER, Kind.REGISTERS))
    assert samples_in(acceleration + answer + gyro * 2 + euler + quaternion * 2) == [(1, 1, 1, 1)]


@pytest.mark.parametrize("w", [0, 30000])
def test_a_quaternion_of_the_wrong_length_drops_its_sample(w):
    acceleration, gyro, _ = frames_of(1)
    assert samples_in(acceleration + gyro + protocol.encode(Kind.QUATERNION, [w, 0, 0, 0])) == []
