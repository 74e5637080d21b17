import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reflexarc.firmware_bridge.bridge import framing, protocol
from reflexarc.firmware_bridge.bridge.board_clock import BoardClock
from reflexarc.firmware_bridge.bridge.protocol import HEADER, LAW, WRAP, Kind, Order

from support import ROOT

MS = 1_000_000
GOOD = framing.frame(HEADER.pack(1, Kind.SENSORS, 7, 8, 9) + b"\x03\x00\x01\x00")
DECODED = protocol.Sensors(session=7, sequence=8, time_us=9, known=3, closed=1, imu=())
# Behind a good CRC too, since random bytes alone would never get past it.
PAYLOADS = st.builds(
    lambda kind, body: bytes([protocol.VERSION, kind]) + body,
    st.sampled_from(Kind),
    st.binary(max_size=70),
)
NOISE = st.lists(
    st.binary(max_size=600)
    | st.builds(framing.frame, PAYLOADS | st.binary(max_size=20))
    | st.builds(lambda count: GOOD[:count], st.integers(0, len(GOOD))),
    max_size=8,
)


@given(NOISE, st.integers(0, len(GOOD)))
def test_no_stream_makes_the_parser_raise_or_grow_and_it_takes_the_next_good_frame(noise, cut):
    parser = protocol.Parser()
    for piece in noise:
        parser.feed(piece)
        assert len(parser._splitter.unfinished) <= framing.MAX_STUFFED_BYTES + 1
    assert (parser.feed(GOOD[:cut]) + parser.feed(GOOD[cut:]))[-1] == DECODED


def test_a_line_that_never_sends_a_zero_fills_no_memory_and_spoils_one_frame():
    parser = protocol.Parser()
    for _ in range(1000):
        parser.feed(b"\x55" * 4096)
    assert len(parser._splitter.unfinished) < 500
    assert (parser.feed(GOOD), parser.corrupt) == ([DECODED], 1)


@given(st.binary(min_size=1, max_size=400) | st.integers(245, 400).map(lambda n: b"\x01" * n))
def test_any_payload_survives_framing_within_its_budget(payload):
    frame = framing.frame(payload)
    assert (frame.count(0), framing.unframe(frame[1:-1])) == (2, payload)
    assert len(frame) <= framing.frame_bytes(len(payload))


def test_no_flipped_bit_gets_through():
    for bit in range(8, 8 * len(GOOD) - 8):
        parser, spoilt = protocol.Parser(), int.from_bytes(GOOD) ^ 1 << bit
        assert (parser.feed(spoilt.to_bytes(len(GOOD))), parser.corrupt > 0) == ([], True)


def test_the_checksum_is_the_usual_crc_32():
    assert framing.frame(b"123456789") == b"\x00\x0e123456789\x26\x39\xf4\xcb\x00"


def test_the_hosts_own_frames_coming_back_are_neither_messages_nor_corruption():
    parser = protocol.Parser()
    assert parser.feed(protocol.hello(1) + protocol.order(1, 2, 3, Order()) + GOOD) == [DECODED]
    assert parser.corrupt == 0


def test_another_version_is_known_from_its_first_two_bytes():
    assert protocol.Parser().feed(framing.frame(b"\x02\x81")) == [protocol.OtherVersion(2)]


def test_the_manuals_example_is_what_goes_on_the_wire():
    text = re.search(r"^    (00 .* 00)$", (ROOT / "docs/bridge.md").read_text(), re.M | re.S)[1]
    order = Order(off=2, command=1, laws=LAW.pack(0.5, 0, 20, 1, 0))
    assert bytes.fromhex(text) == protocol.order(0x11223344, 7, 1_000_000, order)


def exchanges(clock, board_us_at, times_ms, there_ms=0, back_ms=0):
    """Returns by how much the last reply's date is too late."""
    for sent_ms in times_ms:
        stamped_ns = round((sent_ms + there_ms) * MS)
        board_us = round(board_us_at(stamped_ns)) % WRAP
        clock.note(board_us, sent_ms * MS, stamped_ns + back_ms * MS)
    return (clock.host_ns(board_us) - stamped_ns) / MS


@pytest.mark.parametrize("rate", [0.99, 0.9995, 1, 1.0005, 1.01])
def test_the_clocks_stay_aligned_through_wraps_and_drift(rate):
    clock = BoardClock(0, 0)
    for end_ms in range(1_000_000, 10_000_000, 1_000_000):  # over two wraps
        times_ms = range(end_ms - 1_000_000, end_ms, 5000)
        assert abs(exchanges(clock, lambda ns: ns * rate / 1000, times_ms, 0.3, 1)) <= 1
    assert clock.board_us(clock.host_ns(WRAP - 1) + 2000) == 1


def test_a_slow_exchange_does_not_move_a_clock_that_quick_ones_have_set():
    clock = BoardClock(0, 0)
    assert -0.2 < exchanges(clock, lambda ns: ns / 1000, range(0, 100, 20), 30, 5) <= 0


def test_a_constant_delay_makes_samples_look_older_and_never_fresher():
    clock = BoardClock(40_000, 0)
    assert exchanges(clock, lambda ns: ns / 1000, range(0, 1000, 20), 40, 40) == -40


def test_a_silence_longer_than_half_a_wrap_is_mended_by_one_exchange():
    for minutes in (40, 70, 80, 500):
        assert exchanges(BoardClock(0, 0), lambda ns: ns / 1000, [minutes * 60_000], 1, 1) == -1
